"""Policies as users get them, and the episodes that they play."""

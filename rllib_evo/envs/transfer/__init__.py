"""Pairs of a source and a target that look or move differently."""

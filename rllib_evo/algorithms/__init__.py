"""The algorithm families. None imports another."""

"""Finding, building and checking environments."""

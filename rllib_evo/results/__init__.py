"""Finding what a run left behind, and using it."""

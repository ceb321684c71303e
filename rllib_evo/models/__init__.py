"""Networks as torch modules, with their RLlib wrappers."""

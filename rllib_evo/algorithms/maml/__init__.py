"""Meta-learning: weights from which a few policy-gradient steps solve a new task."""

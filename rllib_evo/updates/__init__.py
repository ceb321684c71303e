"""Update rules: advantages, losses and the optimiser."""

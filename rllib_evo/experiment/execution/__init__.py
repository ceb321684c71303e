"""Starting an experiment, and watching over it until it ends."""

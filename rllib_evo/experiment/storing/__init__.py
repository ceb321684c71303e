"""An experiment's folder: where it is, what it records, and resuming from it."""

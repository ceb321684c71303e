"""Transfer from a simulator to a target that gives no reward."""

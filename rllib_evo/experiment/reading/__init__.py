"""From a file to a checked experiment and its trials."""

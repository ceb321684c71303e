"""From an experiment file to a Tune run."""

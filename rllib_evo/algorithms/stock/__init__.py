"""RLlib's own algorithms, as `rllib train` runs them: with strict configs, old keys and whole checkpoints."""

"""The strict base config, its checks, and the tables of old RLlib's names."""

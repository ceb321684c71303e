"""The `rllib` command: argument parsing and terminal output."""

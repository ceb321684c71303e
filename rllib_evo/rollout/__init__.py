"""The loop that steps envs, and what it records."""

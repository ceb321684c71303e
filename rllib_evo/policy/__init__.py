"""The trained policy that users get, and ways to watch it."""

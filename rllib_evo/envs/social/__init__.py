"""The grid worlds Cleanup, Harvest and Switch."""

"""Gradient learning rules and their replay, in plain torch and numpy."""

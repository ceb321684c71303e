"""The rover domain: a point of interest counts only when enough rovers are near it at once."""

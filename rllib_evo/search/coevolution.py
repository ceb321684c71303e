"""Forming teams from several populations, and giving each member credit for its teams' scores."""

from typing import Literal

import numpy as np

Credit = Literal["leniency", "mean", "min"]


def form_teams(num_populations: int, size: int, repeats: int, rng: np.random.Generator) -> np.ndarray:
    """Return each team's member from each population [size * repeats, num_populations]. All play equally often."""
    return np.stack([rng.permutation(np.repeat(np.arange(size), repeats)) for _ in range(num_populations)], axis=1)


def credit(members: np.ndarray, scores: np.ndarray, rule: Credit) -> np.ndarray:
    """Return each individual's fitness, given one population's member in each team, and the teams' scores.

    Leniency takes the best, which forgives bad partners. A NaN is left out; with nothing else, it ranks last.
    """
    by_member = np.ma.masked_invalid(scores[np.argsort(members, kind="stable")].reshape(members.max() + 1, -1))
    fitness = getattr(by_member, "max" if rule == "leniency" else rule)(axis=1)
    worst = np.nextafter(fitness.min(), -np.inf) if fitness.count() else 0.0
    return np.asarray(fitness.filled(worst))

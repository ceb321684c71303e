"""Noise on the actions of a deterministic actor."""

import math
from collections.abc import Callable, Iterator

import numpy as np

Explore = Callable[[np.ndarray], np.ndarray]
"""Changes each action of an episode in turn: one within [-1, 1], or the scores of discrete ones."""

STEPS_AT_ONCE = 100


def gaussian_noise(rng: np.random.Generator, size: int, std: float, correlation: float, bound: float = 1) -> Explore:
    """Each step's noise has this `std`, and this `correlation` with that of the step before."""

    def offsets() -> Iterator[np.ndarray]:
        offset = std * rng.standard_normal(size, np.float32)
        while True:
            for fresh in std * math.sqrt(1 - correlation**2) * rng.standard_normal((STEPS_AT_ONCE, size), np.float32):
                yield offset
                offset = correlation * offset + fresh

    coming = offsets()
    return lambda action: np.minimum(np.maximum(action + next(coming), -bound), bound)  # `clip` takes longer


def random_actions(rng: np.random.Generator) -> Explore:
    return lambda action: rng.uniform(-1, 1, len(action))

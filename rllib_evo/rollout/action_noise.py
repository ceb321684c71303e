"""Noise on the actions of a deterministic actor."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

Explore = Callable[[np.ndarray], np.ndarray]
"""Changes the actions [E, 1, A] of each step in turn: those within [-1, 1], or the scores of discrete ones."""

STEPS_AT_ONCE = 100


def lasting_noise(
    rngs: Sequence[np.random.Generator], size: int, std: float, correlation: float
) -> Iterator[np.ndarray]:
    """Each step's noise has this `std`, and this `correlation` with that of the step before. Each env has a `rng`."""

    def drawn(steps: int) -> np.ndarray:
        return std * np.stack([rng.standard_normal((steps, 1, size), np.float32) for rng in rngs], axis=1)

    kept, (offset,) = np.array(correlation, np.float32), drawn(1)  # a Python number would be converted at each step
    while True:
        for fresh in math.sqrt(1 - correlation**2) * drawn(STEPS_AT_ONCE):
            yield offset
            offset = kept * offset + fresh


def gaussian_noise(
    rngs: Sequence[np.random.Generator], size: int, std: float, correlation: float, bound: float = 1
) -> Explore:
    coming = lasting_noise(rngs, size, std, correlation)
    low, high = (np.array(each, np.float32) for each in (-bound, bound))
    return lambda actions: np.minimum(np.maximum(actions + next(coming), low), high)  # `clip` takes longer


def random_actions(rng: np.random.Generator) -> Explore:
    return lambda actions: rng.uniform(-1, 1, actions.shape)

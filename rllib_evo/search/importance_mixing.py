"""Reuse of a generation's individuals in the next (Sun et al. 2009, as CEM-RL applies it)."""

import math
from collections.abc import Sequence

import numpy as np

from rllib_evo.search.gaussian import Gaussian


def mix(
    current: Gaussian, previous: Gaussian, candidates: Sequence[np.ndarray], slots: int, rng: np.random.Generator
) -> tuple[list[int], list[np.ndarray]]:
    """Fill `slots` with draws from `current`, reusing `candidates` that `previous` drew.

    Returns the indices of the candidates kept, and new genomes for the other slots.
    """

    def capped_ratio(genome: np.ndarray, above: Gaussian, below: Gaussian) -> float:
        return math.exp(min(0.0, above.log_density(genome) - below.log_density(genome)))

    kept: list[int] = []
    fresh: list[np.ndarray] = []
    for index, candidate in enumerate(candidates):
        if len(kept) + len(fresh) < slots and rng.random() < capped_ratio(candidate, current, previous):
            kept.append(index)
        if len(kept) + len(fresh) < slots:
            (genome,) = current.sample(1, rng)
            if rng.random() < 1 - capped_ratio(genome, previous, current):
                fresh.append(genome)
    return kept, [*fresh, *current.sample(slots - len(kept) - len(fresh), rng)]

"""Ascent directions from pairs of individuals on opposite sides of the mean.

`fitness` is [N, 2]: for each of N directions, that of the individual along it and of the one against it.
"""

from collections.abc import Sequence

import numpy as np


def direction(seed: int, size: int) -> np.ndarray:
    """A seed stands for its direction, so that none has to be sent or kept."""
    return np.random.default_rng(seed).standard_normal(size, np.float32)


def combine(seeds: Sequence[int], weights: np.ndarray, size: int) -> np.ndarray:
    total = np.zeros(size, np.float32)
    for seed, weight in zip(seeds, weights.tolist(), strict=True):
        if weight:
            total += weight * direction(seed, size)
    return total


def rank_weights(fitness: np.ndarray) -> np.ndarray:
    """Each direction's weight in ES (Salimans et al. 2017, arXiv 1703.03864), from ranks that span 1.

    Equal values share their mean rank, so a flat landscape gives no step.
    """
    _, places, counts = np.unique(fitness, return_inverse=True, return_counts=True)
    ranks = (counts.cumsum() - (counts + 1) / 2)[places] / (fitness.size - 1)  # [N, 2]
    return (ranks[:, 0] - ranks[:, 1]) / fitness.size


def top_weights(fitness: np.ndarray, num_best: int) -> np.ndarray:
    """Each direction's weight in ARS (Mania, Guy & Recht 2018, arXiv 1803.07055).

    Only the `num_best` directions with the fittest individuals count, in units of their returns' spread.
    """
    best = np.argsort(-fitness.max(axis=1), kind="stable")[:num_best]
    weights = np.zeros(len(fitness))
    weights[best] = (fitness[best, 0] - fitness[best, 1]) / (len(best) * (fitness[best].std() or 1))
    return weights

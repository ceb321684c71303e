"""The interquartile mean over seeds, and its bootstrap interval (Agarwal et al. 2021, arXiv 2108.13264)."""

from typing import NamedTuple

import numpy as np

FEWEST_SEEDS = 3
RESAMPLES = 2000
AS_GOOD_AS_ALL = 0.9
"""Trials with the same stop rule end a little apart. One that has this share of the longest has not ended early."""


class Estimate(NamedTuple):
    centre: np.ndarray
    interval: np.ndarray | None
    """The lower and the upper end, at 95%."""


def interquartile_mean(values: np.ndarray) -> np.ndarray:
    """Along the first axis. A value that straddles a quartile counts in part."""
    return _weights(np.ones(len(values))) @ np.sort(values, axis=0)


def estimate(values: np.ndarray, *, are_independent: bool = True) -> Estimate:
    """`values` is [seeds, points], with NaN where a seed has ended. The same values always give the same interval."""
    counts = np.isfinite(values).sum(0)
    if counts.any() and (counts < len(values)).any():
        centre, interval = np.full(len(counts), np.nan), np.full((2, len(counts)), np.nan)
        for left in set(counts.tolist()) - {0}:  # sorting puts NaN last
            part = estimate(np.sort(values[:, counts == left], axis=0)[:left], are_independent=are_independent)
            centre[counts == left] = part.centre
            interval[:, counts == left] = np.nan if part.interval is None else part.interval
        return Estimate(centre, interval if np.isfinite(interval).any() else None)
    count, ordered = len(values), np.sort(values, axis=0)
    if count < FEWEST_SEEDS or not are_independent:
        return Estimate(interquartile_mean(values), None)
    # A resample is only how often it holds each rank, so none has to be sorted.
    times_drawn = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), RESAMPLES)
    return Estimate(interquartile_mean(values), np.percentile(_weights(times_drawn) @ ordered, [2.5, 97.5], axis=0))


def _weights(counts: np.ndarray) -> np.ndarray:
    """Return each rank's share of the middle half."""
    edges = (np.cumsum(counts, axis=-1) / counts.sum(-1, keepdims=True)).clip(0.25, 0.75)
    return 2 * np.diff(edges, prepend=0.25)


def on_one_grid(xs: list[np.ndarray], ys: list[np.ndarray], points: int) -> tuple[np.ndarray, np.ndarray]:
    """Return a grid as far as the longest series go, and the values on it, [series, points]: NaN after a series' end.

    Where a series is denser than the grid, its values are averaged. Those that are not finite are left out.
    """
    kept = [np.isfinite(x + y) for x, y in zip(xs, ys, strict=True)]
    series = [(x[keep], y[keep]) for x, y, keep in zip(xs, ys, kept, strict=True) if keep.any()]
    if not series:
        return np.empty(0), np.empty((0, 0))
    ends = np.array([x.max() for x, _ in series])
    end = ends[ends >= AS_GOOD_AS_ALL * ends.max()].min()
    start = min(ends.min(), max(x.min() for x, _ in series))
    grid = np.linspace(start, end, points if end > start else 1)
    values = np.array([np.interp(grid, *_binned(x, y, grid)) for x, y in series])
    return grid, np.where(grid <= ends[:, None], values, np.nan)


def _binned(x: np.ndarray, y: np.ndarray, grid: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    spacing = grid[1] - grid[0] if len(grid) > 1 else 1
    _, bins, counts = np.unique(np.round((x - grid[0]) / spacing), return_inverse=True, return_counts=True)
    return np.bincount(bins, x) / counts, np.bincount(bins, y) / counts

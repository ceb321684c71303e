"""Rewards for each step, where an env pays only with an episode's last one.

They are a least-squares fit of the returns by sums of features (after Efroni et al. 2021, arXiv 2008.06036). A
population's episodes differ widely, so a few dozen of them are often enough.
"""

import math
from typing import ClassVar

import numpy as np

from rllib_evo.state import Stateful
from rllib_evo.updates.transitions import columns

EPISODES_KEPT, FEWEST_EPISODES = 1000, 20
SHORTEST_EPISODES = 10
"""Their mean length. Over fewer steps a critic needs no help, and a fit would only lose what its features miss."""
RIDGES = np.logspace(-10, 0, 11)
"""As shares of a feature's mean square. The one that best predicts a left-out episode is used."""
GOOD_FIT = 0.9
"""The share of the returns' variance that a fit must explain, or the env's own rewards are used."""


class ReturnDecomposition(Stateful):
    saved: ClassVar[tuple[str, ...]] = ("_episodes", "_is_late", "_weights", "explained")

    def __init__(self, observation_size: int) -> None:
        self._observation_size = observation_size
        self._episodes: list[np.ndarray] = []
        """For each, the sums of its features and then its return."""
        self._is_late, self._weights = True, np.empty(0)
        self.explained = math.nan
        """The share of the returns' variance, with each episode predicted from the others. NaN without a fit."""

    def add(self, episodes: np.ndarray) -> None:
        """Take the rows of whole episodes. One reward before a last step shows that the env needs no help."""
        steps = columns(episodes, self._observation_size)
        is_last = steps.terminated[:, 0] != 0
        self._is_late = self._is_late and not steps.reward[~is_last].any()
        if not self._is_late:
            self._episodes, self.explained = [], math.nan
        elif len(episodes):
            firsts = np.flatnonzero(np.roll(is_last, 1))
            sums = np.add.reduceat(np.hstack([self._features(episodes), steps.reward]), firsts)
            self._episodes = [*self._episodes, *sums][-EPISODES_KEPT:]

    def fit(self) -> None:
        table = np.array(self._episodes)
        if len(table) >= FEWEST_EPISODES and table[:, -2].mean() >= SHORTEST_EPISODES:  # the constant sums to a length
            self._weights, self.explained = ridge_regression(table[:, :-1], table[:, -1])

    def rewards(self, rows: np.ndarray) -> np.ndarray:
        return self._features(rows) @ self._weights

    def _features(self, rows: np.ndarray) -> np.ndarray:
        """With the terminal state among them, a prize for ending an episode stays where it is."""
        steps = columns(rows, self._observation_size)
        own = np.hstack([steps.next_observation, steps.action], dtype=np.float64)
        return np.hstack([own, own * own, steps.terminated == 1, np.ones_like(steps.reward)])


def ridge_regression(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the weights [D] for `x` [N, D], and their leave-one-out R squared, which is NaN if `y` is constant."""
    scale = np.linalg.norm(x, axis=0)
    scale[scale == 0] = 1
    left, values, right = np.linalg.svd(x / scale, full_matrices=False)
    gains, along = values / (values**2 + RIDGES[:, None]), y @ left  # [ridges, K] and [K]
    fitted, leverage = (gains * values * along) @ left.T, (gains * values) @ np.square(left).T
    errors = np.square((y - fitted) / (1 - leverage)).mean(1)
    best = errors.argmin()
    return (gains[best] * along) @ right / scale, 1 - errors[best] / y.var() if np.ptp(y) else math.nan

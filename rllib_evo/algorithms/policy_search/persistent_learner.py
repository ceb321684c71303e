"""The hybrids' Learner: a SAC that is never reset, and that spreads a late reward over its episode's steps."""

import math
from typing import ClassVar

import numpy as np

from rllib_evo.algorithms.policy_search.config import HybridConfig
from rllib_evo.algorithms.policy_search.learners import SACLearner
from rllib_evo.rollout.replay import Replay
from rllib_evo.updates.decomposition import GOOD_FIT, ReturnDecomposition
from rllib_evo.updates.transitions import columns

SAMPLED_REWARDS = 4096


class PersistentLearner(SACLearner):
    saved: ClassVar[tuple[str, ...]] = ("_decomposition",)

    config: HybridConfig

    def build(self) -> None:
        super().build()
        self.forget_returns()

    def forget_returns(self) -> None:
        self._decomposition = ReturnDecomposition(self.replay.observation_size)
        self._choose_rewards()

    def _note_rewards(self, transitions: np.ndarray) -> None:
        if isinstance(self.replay, Replay):  # rewards are not fitted to frames
            self._decomposition.add(transitions)
        self._choose_rewards()
        super()._note_rewards(transitions)

    def decompose_returns(self) -> float:
        """Fit the rewards anew, and return the share of the returns' variance that they explain."""
        if not self.config.decompose_returns:
            return math.nan
        self._decomposition.fit()
        self._choose_rewards()
        if self.replay.relabel and len(self.replay):
            rewards = columns(self.replay.sample(SAMPLED_REWARDS, self.rng), self.replay.observation_size).reward
            self._learn_in_units_of(math.sqrt(np.square(rewards, dtype=np.float64).mean()))
        return self._decomposition.explained

    def _choose_rewards(self) -> None:
        is_used = self.config.decompose_returns and self._decomposition.explained >= GOOD_FIT
        if isinstance(self.replay, Replay):
            self.replay.relabel = self._decomposition.rewards if is_used else None

    def after_restore(self) -> None:
        self._choose_rewards()
        super().after_restore()

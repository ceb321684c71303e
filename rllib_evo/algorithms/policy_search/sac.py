"""SAC (Haarnoja et al. 2018, arXiv 1812.05905) with CrossQ's critics: the hybrids' learner, without a population."""

import numpy as np

from rllib_evo.algorithms.policy_search.config import TunedConfig
from rllib_evo.algorithms.policy_search.exploring import Exploring, ExploringConfig
from rllib_evo.algorithms.policy_search.learners import SACLearner
from rllib_evo.algorithms.policy_search.runner import Acting


class BaselineSACConfig(TunedConfig, ExploringConfig):
    """Settings for `BaselineSAC`."""

    algorithm_name = "BaselineSAC"


class BaselineSAC(Exploring):
    """SAC on this library's engine, to compare with on the same env, metrics and export."""

    config_class = BaselineSACConfig
    learner_class = SACLearner

    def explorer(self) -> tuple[np.ndarray, Acting]:
        return self.scaling.fold(self.layout.with_spreads(), self.learner.call(SACLearner.acting_genome)), "drawn"

    def after_updates(self) -> None:
        self._genome = self.learner.call(SACLearner.averaged_genome)

    def start_from(self, genome: np.ndarray) -> None:
        self._genome = genome
        self.learner.call(SACLearner.pull_actor, genome, 1)

"""ACEM-RL, asynchronous CEM-RL (Lee et al. 2020). Its loop is in `asynchronous.py`."""

import numpy as np

from rllib_evo.algorithms.policy_search.asynchronous import AsynchronousConfig, AsynchronousSearch
from rllib_evo.algorithms.policy_search.config import CrossEntropyConfig
from rllib_evo.search.cem import ACEM, ACEMState


class ACEMRLConfig(AsynchronousConfig, CrossEntropyConfig):
    """Settings for `ACEM-RL`."""

    algorithm_name = "ACEM-RL"


class ACEMRL(AsynchronousSearch[ACEMState]):
    """Each individual moves the mean a little towards the elites among the latest few."""

    config_class = ACEMRLConfig

    config: ACEMRLConfig

    def initial_search(self, mean: np.ndarray, variance: np.ndarray) -> ACEMState:
        return ACEMState(mean, variance, self.config.initial_extra_variance)

    def tell(self, genome: np.ndarray, fitness: float, mean_fitness: float) -> ACEMState:
        rule = ACEM(self.config.population_size, self.config.final_extra_variance, self.config.extra_variance_decay)
        return rule.tell(self.search, genome, fitness)

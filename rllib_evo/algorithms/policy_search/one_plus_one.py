"""(1+1)-ES with gradient individuals (Lee et al. 2020). Its loop is in `asynchronous.py`."""

import numpy as np

from rllib_evo.algorithms.policy_search.asynchronous import AsynchronousSearch, MeanComparisonConfig
from rllib_evo.search.one_plus_one import OnePlusOne, OnePlusOneState
from rllib_evo.settings import Fraction, PositiveFraction


class OnePlusOneESConfig(MeanComparisonConfig):
    """Settings for `(1+1)-ES`."""

    algorithm_name = "(1+1)-ES"

    target_success_rate: Fraction = 0.2
    """The variance grows while more than this share of the last 10 individuals beat the mean."""
    variance_factor: PositiveFraction = 0.99
    """Each individual multiplies or divides the variance by this."""


class OnePlusOneES(AsynchronousSearch[OnePlusOneState]):
    """An individual that beats the mean replaces it."""

    config_class = OnePlusOneESConfig
    metric_names = (*AsynchronousSearch.metric_names, "mean_fitness", "success_rate")

    config: OnePlusOneESConfig

    def initial_search(self, mean: np.ndarray, variance: np.ndarray) -> OnePlusOneState:
        return OnePlusOneState(mean, variance)

    def tell(self, genome: np.ndarray, fitness: float, mean_fitness: float) -> OnePlusOneState:
        rule = OnePlusOne(self.config.target_success_rate, self.config.variance_factor, self.config.variance_floor)
        search = rule.tell(self.search, genome, fitness, mean_fitness)
        self.record(mean_fitness=mean_fitness, success_rate=float(search.recent_successes[-1]))
        return search

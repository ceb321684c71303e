"""AES-RL (Lee, Lee, Shin & Kweon 2020, arXiv 2012.05417). Its loop is in `asynchronous.py`."""

from typing import Annotated

import numpy as np
from pydantic import Field

from rllib_evo.algorithms.policy_search.asynchronous import AsynchronousSearch, MeanComparisonConfig
from rllib_evo.search.aes import AES, AESState, MeanRule, VarianceRule
from rllib_evo.settings import Fraction, NonNegative, Number, Positive, unused_when


class AESRLConfig(MeanComparisonConfig):
    """Settings for `AES-RL`."""

    algorithm_name = "AES-RL"

    gradient_share: Fraction = 0.8
    exploration_noise: NonNegative = 0.2
    exploration_correlation: Fraction = 0.7
    pair_mean_episodes: bool = True
    mean_rule: MeanRule = "baseline-relative"
    """How an individual's fitness, against the mean's, sets the mean's step towards it."""
    variance_rule: VarianceRule = "adaptive"
    """`adaptive` moves the variance the more, the further the mean moves."""
    return_scale: Positive | None = None
    """The paper's r: the difference in return that counts as large. By default, the spread of the last 100."""
    return_baseline: Number | None = None
    """For `baseline-absolute`: a return below any of interest. By default, found from the returns seen."""
    negative_step_ratio: Fraction = 0.0
    """For `fixed-linear`: how strongly the mean moves away from worse individuals."""
    variance_window: Annotated[Number, Field(ge=1)] = 10
    """For the `fixed` variance rule: the variance averages over about this many individuals."""

    def settings_unused(self) -> dict[str, str]:
        is_absolute = self.mean_rule == "baseline-absolute"
        return super().settings_unused() | unused_when(
            (not is_absolute, ["return_baseline"], "`mean_rule` is not baseline-absolute"),
            (is_absolute and self.return_baseline is not None, ["return_scale"], "`return_baseline` replaces it"),
            (self.mean_rule != "fixed-linear", ["negative_step_ratio"], "`mean_rule` is not fixed-linear"),
            (self.variance_rule != "fixed", ["variance_window"], "`variance_rule` is not fixed"),
        )


class AESRL(AsynchronousSearch[AESState]):
    """The mean moves towards each individual, by more the more that one beats it."""

    config_class = AESRLConfig
    metric_names = (*AsynchronousSearch.metric_names, "mean_fitness", "step_size", "return_scale")

    config: AESRLConfig

    def initial_search(self, mean: np.ndarray, variance: np.ndarray) -> AESState:
        return AESState(mean, variance)

    def tell(self, genome: np.ndarray, fitness: float, mean_fitness: float) -> AESState:
        config = self.config
        rule = AES(
            mean_rule=config.mean_rule,
            variance_rule=config.variance_rule,
            variance_floor=config.variance_floor,
            return_scale=config.return_scale,
            return_baseline=config.return_baseline,
            negative_step_ratio=config.negative_step_ratio,
            variance_window=config.variance_window,
        )
        self.record(
            mean_fitness=mean_fitness,
            step_size=rule.step_size(self.search, fitness, mean_fitness),
            return_scale=rule.scale((*self.search.recent_fitness, fitness, mean_fitness)),
        )
        return rule.tell(self.search, genome, fitness, mean_fitness)

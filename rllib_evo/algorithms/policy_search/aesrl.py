"""AES-RL (Lee, Lee, Shin & Kweon 2020, arXiv 2012.05417). The paper's loop is in `asynchronous.py`.

By default it runs beside a persistent learner, in the loop of `hybrid.py`.
"""

from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field

from rllib_evo.algorithms.policy_search.asynchronous import AsynchronousSearch, MeanComparisonConfig
from rllib_evo.algorithms.policy_search.config import OptionalLearnerConfig
from rllib_evo.algorithms.policy_search.hybrid import GaussianHybrid
from rllib_evo.runtime.seeding import draw_seeds
from rllib_evo.search.aes import AES, AESState, MeanRule, VarianceRule
from rllib_evo.search.finite_differences import top_weights
from rllib_evo.settings import Fraction, NonNegative, Number, Positive, PositiveCount, unused_when

FIRST_POLISH, FINEST_POLISH = 0.25, 0.1
"""The noise about a good policy of the learner's, as shares of `output_noise`."""
POLISH_GAP, POLISH_RATE = 0.03, 1.2
"""That noise grows or shrinks at this rate, until a pair typically differs by this share of the returns' range."""


class AESRLConfig(OptionalLearnerConfig, MeanComparisonConfig):
    """Settings for `AES-RL`."""

    algorithm_name = "AES-RL"
    usual_gradient_share = 0.8
    published_settings = (
        *("initial_variance", "variance_floor", "variance_rule", "variance_window"),
        *("mean_rule", "return_scale", "return_baseline", "negative_step_ratio"),
        *("num_mean_episodes", "pair_mean_episodes", "replay_mean_episodes"),
        *("actor_update_ratio", "critic_updates_per_snapshot", "population_control_gain"),
    )
    hybrid_settings = (*OptionalLearnerConfig.hybrid_settings, "num_pairs", "output_noise", "mean_lr")

    exploration_noise: NonNegative = 0.2
    num_pairs: PositiveCount = 8
    """Of plain individuals on opposite sides of the mean, for each of its steps."""
    output_noise: Positive = 0.4
    """The standard deviation of their outputs about the mean's, before the tanh. Polishing uses a part of it."""
    mean_lr: NonNegative = 0.5
    """The size of the mean's step, in units of that noise."""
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
        by_rule = unused_when(
            (not is_absolute, ["return_baseline"], "`mean_rule` is not baseline-absolute"),
            (is_absolute and self.return_baseline is not None, ["return_scale"], "`return_baseline` replaces it"),
            (self.mean_rule != "fixed-linear", ["negative_step_ratio"], "`mean_rule` is not fixed-linear"),
            (self.variance_rule != "fixed", ["variance_window"], "`variance_rule` is not fixed"),
        )
        return by_rule | super().settings_unused()


class AESRL(GaussianHybrid, AsynchronousSearch[AESState]):
    """The mean moves towards each individual, by more the more that one beats it."""

    config_class = AESRLConfig
    metric_names = (
        *AsynchronousSearch.metric_names,
        *GaussianHybrid.own_metric_names,
        "mean_fitness",
        "step_size",
        "return_scale",
    )

    saved: ClassVar[tuple[str, ...]] = ("_polish",)

    config: AESRLConfig
    _polish = FIRST_POLISH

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

    # Beside a persistent learner, each individual is compared with its mirror image, and the mean steps as in ARS.

    def ask(self) -> tuple[np.ndarray, list[int]]:
        """A pair plays from one start, so that its luck cancels."""
        noise = self.config.output_noise * (self._polish if self.standings.is_polishing else 1)
        offsets = noise * self.linear_steps(self.genome, self.config.num_pairs)
        genomes = self.genome + np.stack([offsets, -offsets], axis=1).reshape(2 * len(offsets), -1)
        return genomes.astype(np.float32), np.repeat(draw_seeds(self.rng, len(offsets)), 2).tolist()

    def tell_brood(self, genomes: np.ndarray, fitness: np.ndarray) -> None:
        offsets, pairs = (genomes[::2] - genomes[1::2]) / 2, fitness.reshape(-1, 2)
        if (is_valid := np.isfinite(pairs).all(1)).any():
            step = top_weights(pairs[is_valid], (is_valid.sum() + 1) // 2) @ offsets[is_valid]
            self.search = AESState(self.genome + self.config.mean_lr * step, np.square(offsets, dtype=float).mean(0))
            if self.standings.is_polishing:
                is_coarse = self.standings.leads(np.median(np.ptp(pairs[is_valid], axis=1)), 0, POLISH_GAP)
                self._polish = min(max(self._polish * POLISH_RATE ** (-1 if is_coarse else 1), FINEST_POLISH), 1)

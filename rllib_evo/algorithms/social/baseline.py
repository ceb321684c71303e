"""Independent learners without intrinsic rewards (Hughes et al. 2018, arXiv 1803.08884)."""

import math
from typing import Any, ClassVar

from rllib_evo.algorithms.social.config import PolicyGradientConfig
from rllib_evo.algorithms.social.trainer import PolicyGradient
from rllib_evo.envs.social.outcomes import CLEANED_BY, OUTCOMES, SOCIAL_METRICS
from rllib_evo.runtime.charts import AcrossGroups, ByAgent
from rllib_evo.settings import ConfigError, Count, NonNegative, Positive, PositiveCount

_OUTCOME = "env_runners/info_final/"
_USED_BY = {
    **dict.fromkeys(("num_epochs", "minibatch_size", "clip_param", "vf_clip_param", "kl_coeff", "kl_target"), ("PPO",)),
    **dict.fromkeys(("vtrace_clip_rho_threshold", "vtrace_clip_pg_rho_threshold"), ("IMPALA",)),
    **dict.fromkeys(("min_advantage_std", "sample_while_learning"), ("PPO",)),
    "train_batch_size": ("PPO", "IMPALA"),
    "lambda_": ("PPO", "A3C"),
}


class SocialBaselineConfig(PolicyGradientConfig):
    """Settings for `SocialBaseline`."""

    algorithm_name = "SocialBaseline"
    aliases = PolicyGradientConfig.aliases | {"algorithm": "rl_algorithm", "ppo_sgd_minibatch_size": "minibatch_size"}

    train_batch_size: PositiveCount | None = None
    """For PPO and IMPALA: env steps, rounded up to whole fragments. By default, a fragment from each runner."""
    minibatch_size: PositiveCount | None = None
    """For PPO: env steps in each update. By default, a quarter of the batch."""
    num_epochs: PositiveCount = 10
    """For PPO: passes over each batch."""
    clip_param: Positive = 0.3
    """For PPO: the clip on the probability ratio."""
    vf_clip_param: Positive = 10.0
    """For PPO: how far a value may move on one batch. In today's RLlib it caps the squared error instead."""
    min_advantage_std: Positive = 1e-4
    """For PPO: advantages are divided by at least this. A higher floor keeps a batch without rewards from teaching."""
    sample_while_learning: bool = False
    """For PPO: each remote runner samples its next fragment meanwhile, with the weights from before the update."""
    kl_coeff: NonNegative = 0.2
    """For PPO: the first weight of the KL penalty, which adapts within a factor of a million."""
    kl_target: Positive = 0.01
    """For PPO: the KL that the penalty aims at."""
    vtrace_clip_rho_threshold: Positive = 1.0
    """For IMPALA: the clip on ratios in the value's targets."""
    vtrace_clip_pg_rho_threshold: Positive = 1.0
    """For IMPALA: the clip on ratios in the advantages."""
    min_sample_timesteps_per_iteration: Count = 8_000

    @property
    def fragment_length(self) -> int:
        if self.rollout_fragment_length != "auto" or self.rl_algorithm != "PPO":
            return super().fragment_length
        num_envs = max(1, self.num_env_runners) * self.num_envs_per_env_runner
        return 1000 if self.train_batch_size is None else math.ceil(self.train_batch_size / num_envs)

    @property
    def fragments_per_batch(self) -> int:
        if self.train_batch_size is None:
            return max(1, self.num_env_runners)
        return math.ceil(self.train_batch_size / (self.num_envs_per_env_runner * self.fragment_length))

    @property
    def steps_per_batch(self) -> int:
        return self.fragments_per_batch * self.num_envs_per_env_runner * self.fragment_length

    @property
    def num_minibatches(self) -> int:
        return 4 if self.minibatch_size is None else round(self.steps_per_batch / self.minibatch_size)

    def validate(self) -> None:
        super().validate()
        trains_by_ppo = self.rl_algorithm == "PPO" and not self.in_evaluation  # which has fragments of 1 step
        if trains_by_ppo and (self.minibatch_size or 0) > self.steps_per_batch:
            raise ConfigError(
                f"`minibatch_size` ({self.minibatch_size}) is larger than the batch ({self.steps_per_batch}).",
                "minibatch_size",
            )

    def settings_unused(self) -> dict[str, str]:
        unused = [name for name, users in _USED_BY.items() if self.rl_algorithm not in users]
        alone = (
            {} if self.num_env_runners or self.in_evaluation else {"sample_while_learning": "`num_env_runners` is 0"}
        )
        return super().settings_unused() | alone | dict.fromkeys(unused, f"`rl_algorithm` is {self.rl_algorithm}")


class SocialBaseline(PolicyGradient):
    """Each agent learns from its own reward alone, by PPO, A3C or IMPALA."""

    config_class = SocialBaselineConfig
    result_prefix = "social"
    metric_names: ClassVar[tuple[str, ...]] = (*SOCIAL_METRICS, *PolicyGradient.metric_names, "kl", "kl_coeff")
    episode_keys = {"social/": _OUTCOME}
    charts = (
        *(AcrossGroups(name.capitalize(), meaning, {_OUTCOME + name: ""}) for name, meaning in OUTCOMES.items()),
        *PolicyGradient.charts,
        ByAgent("Each agent's cleaning", "cells cleaned", {_OUTCOME + CLEANED_BY: ""}),
    )

    def own_metrics(self, result: dict[str, Any]) -> dict[str, float]:
        outcomes = result["env_runners"]["info_final"]
        return super().own_metrics(result) | {name: outcomes[name] for name in SOCIAL_METRICS if name in outcomes}

"""PPO, A3C and IMPALA: what each takes as its targets, and its loss for each step."""

from typing import TYPE_CHECKING, ClassVar, NamedTuple

import gymnasium as gym
import numpy as np
from torch import Tensor

from rllib_evo.algorithms.social.config import PolicyGradientConfig
from rllib_evo.learning.advantages import generalised_advantages, vtrace
from rllib_evo.learning.policy_gradient import (
    action_distribution,
    clipped_policy_loss,
    clipped_value_loss,
    kl_divergence,
)

if TYPE_CHECKING:
    from rllib_evo.algorithms.social.baseline import SocialBaselineConfig

Columns = dict[str, Tensor]
"""The fields of some sequences, or of one step in several envs."""


class Term(NamedTuple):
    """A part of a loss. It is reported without its weight."""

    weight: float
    value: Tensor


class Steps(NamedTuple):
    """Each is [T], as `learning.advantages` takes them."""

    rewards: np.ndarray
    values: np.ndarray
    next_values: np.ndarray
    continues: np.ndarray


class A3CRule:
    """Advantage actor-critic (Mnih et al. 2016, arXiv 1602.01783)."""

    sums_over_steps: ClassVar[bool] = True

    def __init__(self, config: PolicyGradientConfig) -> None:
        self.config = config

    def targets(self, steps: Steps, log_ratios: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the advantages and the value targets."""
        return generalised_advantages(*steps, gamma=self.config.gamma, lambda_=self.config.lambda_)

    def terms(self, batch: Columns, outputs: Tensor, values: Tensor, space: gym.Space) -> dict[str, Term]:
        """Return the loss's terms for each step, [B, L]."""
        policy = action_distribution(outputs, space)
        return {
            "policy_loss": Term(1, -policy.log_prob(batch["actions"]) * batch["advantages"]),
            "vf_loss": Term(self.config.value_weight / 2, (values - batch["value_targets"]).square()),
            "entropy": Term(-self.config.entropy_coeff, policy.entropy()),
        }


class IMPALARule(A3CRule):
    """The same loss, with targets that allow for the older weights that the runners acted with."""

    config: "SocialBaselineConfig"

    def targets(self, steps: Steps, log_ratios: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        value_clip, policy_clip = self.config.vtrace_clip_rho_threshold, self.config.vtrace_clip_pg_rho_threshold
        return vtrace(*steps, log_ratios, gamma=self.config.gamma, value_clip=value_clip, policy_clip=policy_clip)


class PPORule(A3CRule):
    """As in Ray 0.8.5, with which the published results were made."""

    sums_over_steps = False
    config: "SocialBaselineConfig"

    def __init__(self, config: "SocialBaselineConfig", kl_weight: float) -> None:
        super().__init__(config)
        self._kl_weight = kl_weight

    def targets(self, steps: Steps, log_ratios: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        advantages, value_targets = super().targets(steps, log_ratios)
        return (advantages - advantages.mean()) / max(self.config.min_advantage_std, advantages.std()), value_targets

    def terms(self, batch: Columns, outputs: Tensor, values: Tensor, space: gym.Space) -> dict[str, Term]:
        config = self.config
        policy, old_policy = action_distribution(outputs, space), action_distribution(batch["old_outputs"], space)
        log_ratios = policy.log_prob(batch["actions"]) - old_policy.log_prob(batch["actions"])
        value_loss = clipped_value_loss(values, batch["old_values"], batch["value_targets"], clip=config.vf_clip_param)
        return {
            "policy_loss": Term(1, clipped_policy_loss(log_ratios, batch["advantages"], clip=config.clip_param)),
            "vf_loss": Term(config.value_weight, value_loss),
            "entropy": Term(-config.entropy_coeff, policy.entropy()),
            "kl": Term(self._kl_weight, kl_divergence(batch["old_outputs"], outputs, space)),
        }

"""Stochastic policies, and the terms of their losses for each step."""

from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor
from torch.distributions import Categorical, Distribution, Independent, Normal

KL_FACTOR_RANGE = (1e-6, 1e6)
"""Unbounded, a long calm would shrink the KL penalty so far that it could never come back."""


def action_distribution(outputs: Tensor, space: gym.Space) -> Distribution:
    """`outputs` [..., K] are logits, or for a Box the means and then the log standard deviations."""
    if isinstance(space, gym.spaces.Discrete):
        return Categorical(logits=outputs, validate_args=False)
    mean, log_std = outputs.chunk(2, dim=-1)
    return Independent(Normal(mean, log_std.exp(), validate_args=False), 1, validate_args=False)


def draw_actions(outputs: np.ndarray, space: gym.Space, rng: np.random.Generator | None) -> np.ndarray:
    """Sample from `action_distribution`, or without `rng` take its mode."""
    if isinstance(space, gym.spaces.Discrete):
        return (outputs if rng is None else outputs + rng.gumbel(size=outputs.shape)).argmax(-1)
    mean, log_std = np.split(outputs, 2, axis=-1)
    return mean if rng is None else mean + np.exp(log_std) * rng.standard_normal(mean.shape, np.float32)


def clipped_policy_loss(log_ratios: Tensor, advantages: Tensor, *, clip: float) -> Tensor:
    """PPO's -min(r A, clip(r, 1 - clip, 1 + clip) A) (Schulman et al. 2017, arXiv 1707.06347)."""
    ratios = log_ratios.exp()
    return -torch.minimum(ratios * advantages, ratios.clamp(1 - clip, 1 + clip) * advantages)


def clipped_value_loss(values: Tensor, old_values: Tensor, targets: Tensor, *, clip: Any) -> Tensor:
    """Limits how far a value moves. Today's RLlib caps the squared error instead, which ignores all large ones."""
    clipped = old_values + (values - old_values).clamp(-clip, clip)
    return torch.maximum((values - targets).square(), (clipped - targets).square())


def kl_adjustment(kl: float, *, target: float) -> float:
    """Return the factor by which PPO's KL penalty changes after a batch, as in RLlib."""
    return 1.5 if kl > 2 * target else 0.5 if kl < target / 2 else 1.0


def kl_divergence(first: Tensor, second: Tensor, space: gym.Space) -> Tensor:
    """KL(first || second) between two `action_distribution`s. It builds no distribution objects."""
    if isinstance(space, gym.spaces.Discrete):
        return (first.softmax(-1) * (first.log_softmax(-1) - second.log_softmax(-1))).sum(-1)
    shift, log_ratio = (first - second).chunk(2, dim=-1)
    scaled_shift = shift * torch.exp(-second.chunk(2, dim=-1)[1])
    return (0.5 * (torch.expm1(2 * log_ratio) + scaled_shift.square()) - log_ratio).sum(-1)

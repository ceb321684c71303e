"""The terms of PPO's loss, for each step."""

from typing import Any

import torch
from torch import Tensor

KL_FACTOR_RANGE = (1e-6, 1e6)
"""Unbounded, a long calm would shrink the KL penalty so far that it could never come back."""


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

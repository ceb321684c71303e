"""The distribution of actions that a network's outputs stand for."""

import math
from typing import Any, Self

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor

from rllib_evo.networks.mlp import Vector

LOG_STD_RANGE = (-10.0, 5.0)
_LOG_STD_CENTRE, _LOG_STD_REACH = -1.0, 3.0
_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


def squashed_log_std(outputs: Vector) -> Vector:
    """Map a network's outputs smoothly into [-4, 2]."""
    return _LOG_STD_CENTRE + _LOG_STD_REACH * (np.tanh(outputs) if isinstance(outputs, np.ndarray) else outputs.tanh())


def log_std_slope(log_std: Tensor) -> Tensor:
    """Return the derivative of `squashed_log_std`, given its result."""
    return _LOG_STD_REACH - (log_std - _LOG_STD_CENTRE).square() / _LOG_STD_REACH


def log_softmax_first(logits: Tensor) -> Tensor:
    """Map [..., A] to log probabilities [A, ...]. Along a short last axis, a CPU is 20 times slower."""
    return logits.movedim(-1, 0).contiguous().log_softmax(0)


class Categorical:
    def __init__(self, logits: Tensor) -> None:
        self._log_probs = log_softmax_first(logits)

    def log_prob(self, actions: Tensor) -> Tensor:
        return self._log_probs.gather(0, actions[None].long())[0]

    def entropy(self) -> Tensor:
        return -(self._log_probs.exp() * self._log_probs).sum(0)

    def kl(self, other: Self) -> Tensor:
        return (self._log_probs.exp() * (self._log_probs - other._log_probs)).sum(0)


class Gaussian:
    def __init__(self, outputs: Tensor) -> None:
        self._mean, log_std = outputs.chunk(2, dim=-1)
        self._log_std = log_std.clamp(*LOG_STD_RANGE)

    def log_prob(self, actions: Tensor) -> Tensor:
        scaled = (actions - self._mean) * torch.exp(-self._log_std)
        return -(scaled.square() / 2 + self._log_std + _LOG_ROOT_TWO_PI).sum(-1)

    def entropy(self) -> Tensor:
        return (self._log_std + _LOG_ROOT_TWO_PI + 0.5).sum(-1)

    def kl(self, other: Self) -> Tensor:
        shift, log_ratio = (self._mean - other._mean) * torch.exp(-other._log_std), self._log_std - other._log_std
        return ((torch.expm1(2 * log_ratio) + shift.square()) / 2 - log_ratio).sum(-1)


def action_distribution(outputs: Tensor, space: gym.Space[Any]) -> Any:
    """`outputs` [..., A] are logits, or for a Box the means and then the log standard deviations."""
    return Categorical(outputs) if isinstance(space, gym.spaces.Discrete) else Gaussian(outputs)


def draw_actions(
    outputs: np.ndarray, space: gym.Space[Any], rng: np.random.Generator | None, *, in_bulk: bool = False
) -> np.ndarray:
    """Sample from `action_distribution`, or without `rng` take its mode.

    `in_bulk` draws faster, from other numbers. A stored policy does without, so that a seed keeps its actions.
    """
    if isinstance(space, gym.spaces.Discrete):
        if rng is None:
            return outputs.argmax(-1)
        noise = -np.log(rng.standard_exponential(outputs.shape)) if in_bulk else rng.gumbel(size=outputs.shape)
        return (outputs + noise).argmax(-1)
    mean, log_std = np.split(outputs, 2, axis=-1)
    if rng is None:
        return mean
    return mean + np.exp(log_std.clip(*LOG_STD_RANGE)) * rng.standard_normal(mean.shape, np.float32)

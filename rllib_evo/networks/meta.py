"""A network that adapts, as a function of a flat parameter vector, so that each task can have its own."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor, nn

from rllib_evo.networks.distributions import LOG_STD_RANGE
from rllib_evo.networks.hardware import Weights
from rllib_evo.networks.layers import ActivationName
from rllib_evo.networks.mlp import LEAKY_SLOPE, Layout
from rllib_evo.networks.network import mlp_settings, mlp_weights
from rllib_evo.networks.numpy_mlp import StackedMLP

_ACTIVATIONS: dict[ActivationName, Callable[[Tensor], Tensor]] = {
    "relu": torch.relu,
    "leaky_relu": lambda x: nn.functional.leaky_relu(x, LEAKY_SLOPE),
    "elu": nn.functional.elu,
    "tanh": torch.sigmoid,  # see `_mlp`
}


@dataclass(frozen=True)
class MetaArchitecture:
    """The vector holds the policy's layers, then any separate value's, then any state-free log deviations."""

    observation_space: gym.Space
    action_space: gym.Space
    hiddens: tuple[int, ...]
    activation: ActivationName
    free_log_std: bool
    value: Literal["none", "shared", "separate"]

    @property
    def is_discrete(self) -> bool:
        return isinstance(self.action_space, gym.spaces.Discrete)

    @cached_property
    def action_size(self) -> int:
        return gym.spaces.flatdim(self.action_space)

    @cached_property
    def _layouts(self) -> list[Layout]:
        trunk = (gym.spaces.flatdim(self.observation_space), *self.hiddens)
        outputs = self.action_size * (1 if self.is_discrete or self.free_log_std else 2) + (self.value == "shared")
        return [Layout((*trunk, size), self.activation) for size in [outputs, 1][: 1 + (self.value == "separate")]]

    @cached_property
    def _sizes(self) -> list[int]:
        has_free_log_std = self.free_log_std and not self.is_discrete
        return [*(layout.num_parameters for layout in self._layouts), self.action_size * has_free_log_std]

    @property
    def settings(self) -> dict[str, Any]:
        """Those of the `Network` that acts as this does."""
        return mlp_settings(self._layouts[0], is_stochastic=True, free_log_std=self.free_log_std)

    def weights(self, parameters: np.ndarray) -> Weights:
        """Return that network's."""
        weights = mlp_weights(self._layouts[0], parameters[: self._sizes[0]])
        if self.value == "shared":
            weights |= {name: weights[name][:-1] for name in ("policy.weight", "policy.bias")}
        return weights | ({"log_std": parameters[-self.action_size :].astype(np.float32)} if self._sizes[-1] else {})

    def initial_parameters(self) -> Tensor:
        parameters = torch.zeros(sum(self._sizes))
        for layout, part in zip(self._layouts, parameters.split(self._sizes), strict=False):
            for weight, _ in layout.split(part):
                nn.init.xavier_uniform_(weight)
        return parameters

    def forward(self, parameters: Tensor, observations: Tensor) -> tuple[Tensor, Tensor]:
        """Map [M, P] and [M, B, O] to the inputs of `action_distribution` [M, B, K], and the values [M, B]."""
        *parts, log_std = parameters.split(self._sizes, dim=1)
        outputs, *separate = (_mlp(*pair, observations) for pair in zip(self._layouts, parts, strict=True))
        values = separate[0][..., 0] if separate else outputs.new_zeros(outputs.shape[:2])
        if self.value == "shared":
            outputs, values = outputs[..., :-1], outputs[..., -1]
        if self.is_discrete:
            return outputs, values
        means, log_std = (outputs, log_std[:, None]) if self.free_log_std else outputs.chunk(2, dim=-1)
        return torch.cat([means, log_std.expand_as(means)], dim=-1), values

    def noise(self, rng: np.random.Generator, *shape: int) -> np.ndarray:
        size = (*shape, self.action_size)
        return rng.gumbel(size=size) if self.is_discrete else rng.standard_normal(size, np.float32)

    def actor(self, parameters: np.ndarray) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
        """Return `forward` in numpy, from observations and `noise` to draws. Zero noise gives the likeliest."""
        network, size = StackedMLP(self._layouts[0], parameters[:, : self._sizes[0]]), self.action_size

        def draw(observations: np.ndarray, noise: np.ndarray) -> np.ndarray:
            outputs = network(observations)
            if self.is_discrete:
                return (outputs[..., :size] + noise).argmax(-1)
            log_std = parameters[:, None, -size:] if self.free_log_std else outputs[..., size : 2 * size]
            return outputs[..., :size] + np.exp(log_std.clip(*LOG_STD_RANGE)) * noise

        return draw


def _mlp(layout: Layout, parameters: Tensor, observations: Tensor) -> Tensor:
    """Steps lie along the last axis inside, where the narrow products are several times quicker."""
    x, layers = observations.mT, layout.split(parameters)
    for index, (weight, bias) in enumerate(layers):
        is_hidden = index < len(layers) - 1
        if layout.activation == "tanh":
            # tanh(z) = 2 sigmoid(2z) - 1, folded into the weights: torch's own can be ten times slower.
            weight, bias = (2 * weight, bias - weight.sum(-1)) if index else (weight, bias)
            weight, bias = (2 * weight, 2 * bias) if is_hidden else (weight, bias)
        x = torch.baddbmm(bias[..., None], weight, x)
        x = _ACTIVATIONS[layout.activation](x) if is_hidden else x
    return x.mT


class MetaNetwork(nn.Module):
    """The weights from which every task starts, and with Meta-SGD (Li et al. 2017) what each adds to the inner rate."""

    def __init__(self, architecture: MetaArchitecture, *, learns_rates: bool = False) -> None:
        super().__init__()
        self.architecture = architecture
        self.start = nn.Parameter(architecture.initial_parameters())
        self.rate_offsets = nn.Parameter(torch.zeros(len(self.start) * learns_rates))

    def forward(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        outputs, values = self.architecture.forward(self.start[None], observations.float().flatten(1)[None])
        return outputs[0], values[0]

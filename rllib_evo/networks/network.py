"""An agent's network.

Shapes: B sequences of L steps, F features and H memory cells. In a stack, one more axis comes before B.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from gymnasium.spaces import Discrete, Space, flatdim
from torch import Tensor, nn

from rllib_evo.envs.agent_spaces import input_space
from rllib_evo.networks.encoders import build_encoder
from rllib_evo.networks.layers import Output, dense, glorot, unit_norm
from rllib_evo.networks.memory import Memory


class Pass(NamedTuple):
    outputs: Tensor  # [B, L, A], for `action_distribution`
    values: Tensor  # [B, L]
    memory: Tensor  # [B, 2, H], after the last step
    features: Tensor  # [B, L, F]


class Network(nn.Module):
    """An encoder, dense layers, an optional memory, and heads for the policy and the value."""

    def __init__(self, observation_space: Space[Any], action_space: Space[Any], settings: Mapping[str, Any]) -> None:
        """`settings` are a config's `model_config`, with the source of a user's class under `encoder`."""
        super().__init__()
        self.input_space, self.action_space, self.settings = input_space(observation_space), action_space, settings
        self.encoder, self.num_features = build_encoder(self.input_space, action_space, settings)
        sizes, activation = [self.num_features, *settings["fcnet_hiddens"]], settings["fcnet_activation"]
        memory_size = settings["lstm_cell_size"] if settings["use_lstm"] else 0
        self.memory_sizes = {"memory": memory_size}
        self.dense = dense(sizes, activation)
        self.memory = Memory(sizes[-1], memory_size) if memory_size else None
        width = memory_size or sizes[-1]
        self.policy = glorot(Output(width, flatdim(action_space)))
        self.log_std = None if isinstance(action_space, Discrete) else nn.Parameter(torch.zeros(flatdim(action_space)))
        self.value_dense = None if settings["vf_share_layers"] else dense(sizes, activation)
        self.value = unit_norm(Output(width if self.value_dense is None else sizes[-1], 1), norm=0.01)

    def forward(self, observations: Tensor, memory: Tensor) -> Pass:
        """`observations` are [B, L, ...], and `memory` [B, 2, H] is from before the first."""
        features = self.encoder(observations)
        x = self.dense(features)
        if self.memory is not None:
            x, memory = self.memory(x, memory)
        outputs = self.policy(x)
        if self.log_std is not None:
            outputs = torch.cat([outputs, self.log_std[..., None, None, :].expand_as(outputs)], dim=-1)
        values = self.value(x if self.value_dense is None else self.value_dense(features))
        return Pass(outputs, values.squeeze(-1), memory, features)

    def blank_memories(self, *shape: int) -> dict[str, Tensor]:
        return {name: self.value.weight.new_zeros(*shape, 2, cells) for name, cells in self.memory_sizes.items()}

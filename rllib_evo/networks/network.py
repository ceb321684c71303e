"""An agent's network.

Shapes: B sequences of L steps, F features and H memory cells. In a stack, one more axis comes before B.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium.spaces import Space
from torch import Tensor, nn

from rllib_evo.envs.actions import Actions
from rllib_evo.envs.inputs import Inputs
from rllib_evo.networks.distributions import masked
from rllib_evo.networks.encoders import build_encoder, needs_encoder
from rllib_evo.networks.flat_encoder import FlatEncoder
from rllib_evo.networks.hardware import Weights
from rllib_evo.networks.layers import Output, Scaler, dense, glorot, unit_norm
from rllib_evo.networks.memory import Memory
from rllib_evo.networks.mlp import Layout
from rllib_evo.networks.numpy_mlp import StackedMLP
from rllib_evo.networks.pixels import Encoder

DEFAULTS: dict[str, Any] = {
    "form": "images",
    "frame_stack": 1,
    "obeys_masks": True,
    "window_lstm": 0,  # the cells of an LSTM that reads the stacked frames
    "encoder": None,  # the source of a user's class
    "pixel_shape": None,  # the fields of a `PixelShape`, for an encoder of stacked frames
    "conv_filters": [],
    "image_features": 0,  # the width of a dense layer after the convolutions of each image in a flat input
    "use_lstm": False,
    "is_stochastic": True,  # or else an action is the tanh of the outputs, or the highest of them
    "free_log_std": True,
    "vf_share_layers": None,  # for no value at all
    "scales_inputs": False,  # of a network without an encoder
    "state_size": 0,  # the numbers that a central critic sees of all agents
}
"""Beside these, settings have `fcnet_hiddens` and `fcnet_activation`, and the rest of a config's `model_config`."""
NETWORK = "network"
"""The key of such settings in an RLModule's config."""
PARTS_THAT_ACT = ("encoder.", "scaler.", "dense.", "memory.", "policy.", "log_std")


class Pass(NamedTuple):
    outputs: Tensor  # [B, L, A], for `action_distribution`
    values: Tensor  # [B, L]
    memory: Tensor  # [B, 2, H] or the earlier frames, after the last step
    features: Tensor  # [B, L, F]


class Network(nn.Module):
    """An encoder, dense layers, an optional memory, and heads for the policy and the value."""

    def __init__(self, observation_space: Space[Any], action_space: Space[Any], settings: Mapping[str, Any]) -> None:
        super().__init__()
        self.settings = settings = DEFAULTS | dict(settings)
        self.inputs, self.action_space = Inputs.of(observation_space, action_space, settings), action_space
        self.actions = actions = replace(Actions.of(action_space), is_masked=self.inputs.is_masked)
        self.encoder, self.num_features = build_encoder(self.inputs, action_space, settings)
        is_scaled = settings["scales_inputs"] and not needs_encoder(self.inputs, settings)
        self.scaler = Scaler(self.num_features) if is_scaled else None
        sizes, activation = [self.num_features, *settings["fcnet_hiddens"]], settings["fcnet_activation"]
        memory_size = settings["lstm_cell_size"] if settings["use_lstm"] else 0
        shape = self.encoder.memory_shape if isinstance(self.encoder, Encoder) else (2, memory_size)
        self.memory_shapes: dict[str, tuple[int, ...]] = {"memory": shape}
        self.dense = dense(sizes, activation)
        self.memory = Memory(sizes[-1], memory_size) if memory_size else None
        width, spreads = memory_size or sizes[-1], settings["is_stochastic"] * actions.num_numbers
        is_free = spreads and settings["free_log_std"]
        self.policy = glorot(Output(width, actions.size if is_free else actions.size + spreads))
        self.log_std = nn.Parameter(torch.zeros(spreads)) if is_free else None
        self.value_dense = self.state_scaler = None
        if settings["vf_share_layers"] is False:
            self.value_dense = dense([sizes[0] + settings["state_size"], *sizes[1:]], activation)
            self.state_scaler = Scaler(settings["state_size"]) if settings["state_size"] else None
        self.value = None
        if settings["vf_share_layers"] is not None:
            own = width if self.value_dense is None else sizes[-1] + settings["state_size"] * (len(sizes) == 1)
            self.value = unit_norm(Output(own, 1), norm=0.01)

    def forward(self, observations: Tensor, memory: Tensor, states: Tensor | None = None) -> Pass:
        """`observations` are [B, L, ...], and `memory` is from before the first. A central critic needs `states`."""
        outputs, x, memory, features = self.act(observations, memory)
        if self.value is None:
            return Pass(outputs, outputs.new_zeros(outputs.shape[:-1]), memory, features)
        if self.value_dense is not None:
            seen = features if self.state_scaler is None else torch.cat([features, self.state_scaler(states)], dim=-1)
            x = self.value_dense(seen)
        return Pass(outputs, self.value(x).squeeze(-1), memory, features)

    def act(self, observations: Tensor, memory: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return a `Pass` that has the last hidden layer in the place of the values."""
        if isinstance(self.encoder, Encoder):
            features, memory = self.encoder.step(observations, memory)
        else:
            features = self.encoder(observations)
        features = features if self.scaler is None else self.scaler(features)
        x = self.dense(features)
        if self.memory is not None:
            x, memory = self.memory(x, memory)
        outputs = self.policy(x)
        if self.log_std is not None:
            means, scores = outputs.tensor_split([self.actions.num_numbers], dim=-1)
            log_std = self.log_std.view(-1, 1, means.shape[-1])  # a stack's copies divide the first axis among them
            log_std = (log_std + torch.zeros_like(means).reshape(len(log_std), -1, means.shape[-1])).view(means.shape)
            outputs = torch.cat([means, log_std, scores], dim=-1)
        return masked(outputs, observations, self.actions), x, memory, features

    def blank_memories(self, *shape: int) -> dict[str, Tensor]:
        weight = self.policy.get_parameter("weight")
        return {name: weight.new_zeros(*shape, *own) for name, own in self.memory_shapes.items()}


def mlp_settings(layout: Layout, **others: Any) -> dict[str, Any]:
    """Return those of a network with these hidden layers. By default it is deterministic, and sees vectors."""
    hidden = {"fcnet_hiddens": list(layout.sizes[1:-1]), "fcnet_activation": layout.activation}
    return {"form": "flat", "is_stochastic": False, **hidden, **others}


def actor_layout(observation_space: Space[Any], action_space: Space[Any], settings: Mapping[str, Any]) -> Layout:
    """Return the shape of the deterministic `Network` with these settings, on one flat vector."""
    settings = DEFAULTS | dict(settings)
    inputs, actions = Inputs.of(observation_space, action_space, settings), Actions.of(action_space, observation_space)
    encoder = FlatEncoder(inputs, action_space, settings) if needs_encoder(inputs, settings) else None
    sizes = (encoder.num_features if encoder else inputs.size, *settings["fcnet_hiddens"], actions.size)
    return Layout(sizes, settings["fcnet_activation"], encoder=encoder, chooses=actions if actions.options else None)


def mlp_weights(layout: Layout, parameters: np.ndarray) -> Weights:
    """Name the parts of a flat vector as a network does."""
    parts = (part for layer in layout.split(parameters.astype(np.float32)) for part in layer)
    of_encoder = layout.encoder.weights(parameters) if layout.encoder else {}
    own = dict(zip(_layer_names(len(layout.sizes) - 2), parts, strict=True))
    return {f"encoder.{name}": array for name, array in of_encoder.items()} | own


def numpy_pass(
    inputs: Inputs, settings: Mapping[str, Any], weights: Weights
) -> Callable[[np.ndarray], np.ndarray] | None:
    """For a network that is only an MLP: from an input to its outputs [1, A], ten times as fast as torch."""
    if needs_encoder(inputs, settings) or settings["use_lstm"]:
        return None
    hiddens, log_std = settings["fcnet_hiddens"], weights.get("log_std")
    layout = Layout((inputs.size, *hiddens, len(weights["policy.bias"])), settings["fcnet_activation"])
    mlp = StackedMLP(layout, np.concatenate([weights[name].ravel() for name in _layer_names(len(hiddens))])[None])
    shift, factor = weights.get("scaler.shift"), weights.get("scaler.factor")

    def outputs(x: np.ndarray) -> np.ndarray:
        means = mlp((x if shift is None else (x - shift) * factor)[None, None])[0]
        return means if log_std is None else np.insert(means, [len(log_std)], log_std, axis=1)

    return outputs


def _layer_names(hidden: int) -> list[str]:
    layers = [*(f"dense.{2 * depth}" for depth in range(hidden)), "policy"]  # activations have the odd places
    return [f"{layer}.{part}" for layer in layers for part in ("weight", "bias")]

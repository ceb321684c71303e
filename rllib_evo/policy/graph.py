"""A policy as one torch module on named tensors, for export. `docs/after-training.md` has the names."""

import copy
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from rllib_evo.envs.agent_spaces import IMAGE, LONE_AGENT, by_agent, centre_and_half_width, has_key
from rllib_evo.envs.normaliser import Normaliser
from rllib_evo.networks.distributions import LOG_STD_RANGE
from rllib_evo.networks.network import Network
from rllib_evo.policy.policy import Policy
from rllib_evo.settings import ConfigError

Tensors = dict[str, Tensor]


class _Agent(nn.Module):
    """One agent's way from its observation to its action."""

    def __init__(self, observation_space: Any, network: Network) -> None:
        super().__init__()
        self._leaves = dict(_leaves(observation_space, "observation"))
        if network.settings["form"] == "images" and has_key(observation_space, IMAGE):
            self._leaves = dict(_leaves(observation_space[IMAGE], f"observation/{IMAGE}"))
        self.network, self._action_space = copy.deepcopy(network), network.action_space
        self.draws, shape = network.settings["is_stochastic"], network.memory_shapes["memory"]
        self.memory_shape = shape if math.prod(shape) else None

    def blank_inputs(self, batch: int) -> Tensors:
        inputs = {name: torch.zeros(batch, *leaf.shape, dtype=_dtype(leaf)) for name, leaf in self._leaves.items()}
        inputs |= {} if self.memory_shape is None else {"memory": torch.zeros(batch, *self.memory_shape)}
        return inputs | ({"noise": torch.zeros(batch, spaces.flatdim(self._action_space))} if self.draws else {})

    def forward(self, inputs: Tensors) -> Tensors:
        x = torch.cat([_flat(inputs[name], leaf) for name, leaf in self._leaves.items()], dim=1)
        outputs, _, memory, _ = self.network(x.reshape(-1, 1, *self.network.input_space.shape), inputs.get("memory"))
        action = self._action(outputs[:, 0], inputs.get("noise"))
        return {"action": action} | ({} if self.memory_shape is None else {"next_memory": memory})

    def _action(self, outputs: Tensor, noise: Any) -> Tensor:
        space: Any = self._action_space
        if isinstance(space, spaces.Discrete):
            return (outputs + noise if self.draws else outputs).argmax(1) + int(space.start)
        if self.draws:
            mean, log_std = outputs.chunk(2, dim=1)
            outputs = mean + log_std.clamp(*LOG_STD_RANGE).exp() * noise
        else:
            outputs = outputs.tanh()
        centre, half_width, *bounds = (
            torch.tensor(each, dtype=torch.float32) for each in (*centre_and_half_width(space), space.low, space.high)
        )
        return (centre + half_width * outputs.reshape(-1, *space.shape)).clamp(*bounds)


class _Normalising(nn.Module):
    def __init__(self, normaliser: Normaliser) -> None:
        super().__init__()
        parts = np.array([normaliser.mean, normaliser.scale, normaliser.low, normaliser.high])
        self.parts = nn.Parameter(torch.tensor(parts, dtype=torch.float32))

    def forward(self, observation: Tensor) -> Tensor:
        mean, scale, low, high = self.parts.unbind()
        return ((observation - mean) / scale).maximum(low).minimum(high)


class PolicyGraph(nn.Module):
    """Maps a dict of batches to another. With several agents, each name begins with the agent's and a slash."""

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        agents = [_Agent(by_agent(policy.observation_space)[agent], own) for agent, own in policy.networks.items()]
        self._prefixes = ["" if name == LONE_AGENT else f"{name}/" for name in by_agent(policy.action_space)]
        self.agents = nn.ModuleList(agents)
        self.normalising = _Normalising(policy.normaliser) if policy.normaliser else None
        self.inputs = [list(agent.blank_inputs(1)) for agent in agents]
        self.eval().requires_grad_(False)

    def blank_inputs(self, batch: int) -> Tensors:
        return self._joined([agent.blank_inputs(batch) for agent in self.agents])  # type: ignore[operator]

    def forward(self, inputs: Tensors) -> Tensors:
        if self.normalising is not None:
            inputs = inputs | {"observation": self.normalising(inputs["observation"])}
        parts = zip(self.agents, self._prefixes, self.inputs, strict=True)
        return self._joined([agent({name: inputs[prefix + name] for name in names}) for agent, prefix, names in parts])

    def _joined(self, by_agent: list[Tensors]) -> Tensors:
        pairs = zip(self._prefixes, by_agent, strict=True)
        return {prefix + name: tensor for prefix, own in pairs for name, tensor in own.items()}


def _leaves(space: spaces.Space[Any], name: str) -> Iterator[tuple[str, Any]]:
    """In the order in which Gymnasium flattens them."""
    if isinstance(space, (spaces.Dict, spaces.Tuple)):
        for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from _leaves(part, f"{name}/{key}")
    elif isinstance(space, (spaces.Box, spaces.Discrete, spaces.MultiBinary, spaces.MultiDiscrete)):
        yield name, space
    else:
        raise ConfigError(f"An observation from {space} cannot be exported.")


def _dtype(leaf: Any) -> torch.dtype:
    if isinstance(leaf, (spaces.Discrete, spaces.MultiDiscrete)):
        return torch.int64
    return torch.uint8 if leaf.dtype == np.uint8 else torch.float32


def _flat(values: Tensor, leaf: Any) -> Tensor:
    columns = values.reshape(-1, int(np.prod(leaf.shape)))
    if not isinstance(leaf, (spaces.Discrete, spaces.MultiDiscrete)):
        return columns.float()
    counts = np.ravel(leaf.n if isinstance(leaf, spaces.Discrete) else leaf.nvec)
    choices = (torch.arange(first, first + count) for first, count in zip(np.ravel(leaf.start), counts, strict=True))
    return torch.cat([columns[:, index, None] == each for index, each in enumerate(choices)], dim=1).float()

"""A policy as one torch module on named tensors, for export. `docs/after-training.md` has the names."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from rllib_evo.acting.mlp_policy import actor_layout
from rllib_evo.envs.agent_spaces import IMAGE, LONE_AGENT, by_agent, centre_and_half_width, has_key
from rllib_evo.envs.normaliser import Normaliser
from rllib_evo.models.meta import MetaArchitecture
from rllib_evo.models.pixels import Encoder, Sight
from rllib_evo.networks.hardware import load_weights
from rllib_evo.networks.layers import dense
from rllib_evo.networks.network import Network
from rllib_evo.policy.policy import Policy
from rllib_evo.settings import ConfigError

Tensors = dict[str, Tensor]


class _Agent(nn.Module):
    """One agent's way from its observation to its action. A subclass supplies the network between."""

    memory_shape: tuple[int, ...] | None = None
    draws = False

    def __init__(self, observation_space: spaces.Space[Any], action_space: Any, name: str = "observation") -> None:
        super().__init__()
        self._leaves, self._action_space = dict(_leaves(observation_space, name)), action_space

    def blank_inputs(self, batch: int) -> Tensors:
        inputs = {name: torch.zeros(batch, *leaf.shape, dtype=_dtype(leaf)) for name, leaf in self._leaves.items()}
        inputs |= {} if self.memory_shape is None else {"memory": torch.zeros(batch, *self.memory_shape)}
        return inputs | ({"noise": torch.zeros(batch, spaces.flatdim(self._action_space))} if self.draws else {})

    def outputs_of(self, x: Tensor, memory: Any) -> tuple[Tensor, Any]:
        """From a flat observation to an action before its tanh, or with `draws` to the inputs of its distribution."""
        raise NotImplementedError

    def forward(self, inputs: Tensors) -> Tensors:
        x = torch.cat([_flat(inputs[name], leaf) for name, leaf in self._leaves.items()], dim=1)
        outputs, memory = self.outputs_of(x, inputs.get("memory"))
        action = self._action(outputs, inputs.get("noise"))
        return {"action": action} | ({} if self.memory_shape is None else {"next_memory": memory})

    def _action(self, outputs: Tensor, noise: Any) -> Tensor:
        space = self._action_space
        if isinstance(space, spaces.Discrete):
            return (outputs + noise if self.draws else outputs).argmax(1) + int(space.start)
        if self.draws:
            mean, log_std = outputs.chunk(2, dim=1)
            outputs = mean + log_std.exp() * noise
        else:
            outputs = outputs.tanh()
        centre, half_width, *bounds = (
            torch.tensor(each, dtype=torch.float32) for each in (*centre_and_half_width(space), space.low, space.high)
        )
        return (centre + half_width * outputs.reshape(-1, *space.shape)).clamp(*bounds)


class _Deterministic(_Agent):
    def __init__(self, state: Mapping[str, Any], features: spaces.Space[Any] | None = None) -> None:
        super().__init__(state["observation_space"], state["action_space"])
        seen = state["observation_space"] if features is None else features
        layout = actor_layout(seen, state["action_space"], state["hiddens"], state["activation"])
        self.mlp = nn.Sequential(*list(dense(layout.sizes, layout.activation))[:-1])
        nn.utils.vector_to_parameters(torch.tensor(state["genome"]), self.mlp.parameters())
        for parameter in self.mlp.parameters():
            parameter.data = parameter.data.clone()  # an exporter wants each to have its own storage

    def outputs_of(self, x: Tensor, memory: Any) -> tuple[Tensor, Any]:
        return self.mlp(x), None


class _Pixels(_Deterministic):
    """Its memory is the earlier frames plus 1, so that zeros can mean that there are none."""

    def __init__(self, state: Mapping[str, Any]) -> None:
        sight = Sight(**state["sight"])
        super().__init__(state, spaces.Box(-1, 1, (sight.features,)))
        self.encoder = Encoder(sight)
        load_weights(self.encoder, state["encoder"])
        self.memory_shape = (sight.depth - 1, *sight.frame) if sight.depth > 1 else None

    def outputs_of(self, x: Tensor, memory: Any) -> tuple[Tensor, Any]:
        stack = x.reshape(-1, 1, *self.encoder.sight.frame)
        if memory is not None:
            stack = torch.cat([torch.where(memory == 0, stack, memory - 1), stack], dim=1)
        return self.mlp(self.encoder(stack.permute(0, 1, 4, 2, 3).flatten(1, 2) / 127.5 - 1)), stack[:, 1:] + 1


class _Recurrent(_Agent):
    draws = True

    def __init__(self, observation_space: Any, network: Network) -> None:
        if has_key(observation_space, IMAGE):
            super().__init__(observation_space[IMAGE], network.action_space, f"observation/{IMAGE}")
        else:
            super().__init__(observation_space, network.action_space)
        self.network = copy.deepcopy(network)
        self.memory_shape = None if network.memory is None else (2, network.memory_sizes["memory"])

    def outputs_of(self, x: Tensor, memory: Any) -> tuple[Tensor, Any]:
        outputs, _, memory, _ = self.network(x.reshape(-1, 1, *self.network.input_space.shape), memory)
        return outputs[:, 0], memory


class _Meta(_Agent):
    draws = True

    def __init__(self, state: Mapping[str, Any]) -> None:
        self._architecture = architecture = MetaArchitecture(**state["architecture"])
        super().__init__(architecture.observation_space, architecture.action_space)
        self.weights = nn.Parameter(torch.tensor(state["parameters"][None]))

    def outputs_of(self, x: Tensor, memory: Any) -> tuple[Tensor, Any]:
        return self._architecture.forward(self.weights, x[None])[0][0], None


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
        with torch.random.fork_rng(devices=[]):
            agents = _agents(policy)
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


def _agents(policy: Policy) -> list[_Agent]:
    match (state := policy.get_state())["kind"]:
        case "mlp":
            return [_Deterministic(state)]
        case "team":
            return [_Deterministic(state["actors"][agent]) for agent in by_agent(state["action_space"])]
        case "pixels":
            return [_Pixels(state)]
        case "meta":
            return [_Meta(state)]
        case "agents":
            return [
                _Recurrent(seen, policy.networks[agent]) for agent, seen in by_agent(policy.observation_space).items()
            ]
    raise ConfigError("A policy of RLlib's own algorithms cannot be exported, since its connectors are Python code.")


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

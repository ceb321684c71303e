"""Teams of deterministic actors: which genome plays which agent, and many teams acting at once."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Literal

import numpy as np

from rllib_evo.algorithms.merl.replay import JointRow
from rllib_evo.envs.batches import Envs
from rllib_evo.networks.distributions import LOG_STD_RANGE
from rllib_evo.networks.layers import ActivationName
from rllib_evo.networks.mlp import Layout
from rllib_evo.networks.numpy_mlp import StackedMLP
from rllib_evo.rollout.loop import Decisions

Sharing = bool | Literal["trunk"]


@dataclass(frozen=True)
class Role:
    """One of a team's genomes, and the agents that it plays."""

    layout: Layout
    agents: list[int]
    heads: list[slice]
    """Each of those agents' outputs."""

    @property
    def stochastic_layout(self) -> Layout:
        """SAC's actor has the same outputs, followed by their log deviations."""
        return replace(self.layout, sizes=(*self.layout.sizes[:-1], 2 * self.layout.sizes[-1]))

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        return [shape for inputs, outputs in pairwise(self.layout.sizes) for shape in ((outputs, inputs), (outputs,))]


@dataclass(frozen=True)
class TeamLayout:
    observation_sizes: tuple[int, ...]
    action_sizes: tuple[int, ...]
    share_parameters: Sharing
    hiddens: tuple[int, ...]
    activation: ActivationName

    @cached_property
    def row(self) -> JointRow:
        return JointRow(self.observation_sizes, self.action_sizes)

    @cached_property
    def roles(self) -> list[Role]:
        agents = list(range(len(self.action_sizes)))
        roles = []
        for group in [agents] if self.share_parameters else [[agent] for agent in agents]:
            size = self.action_sizes[group[0]]
            starts = [size * index * (self.share_parameters == "trunk") for index in range(len(group))]
            layout = Layout((self.observation_sizes[group[0]], *self.hiddens, starts[-1] + size), self.activation)
            roles.append(Role(layout, group, [slice(start, start + size) for start in starts]))
        return roles


@dataclass(frozen=True)
class Exploration:
    seed: int
    noise: float | None
    """Added to the actions. None is for genomes in `stochastic_layout`, which bring their own."""


class TeamActor:
    """M teams, each with a genome for every role, with one forward pass for each role."""

    def __init__(self, team: TeamLayout, genomes: Sequence[np.ndarray], exploration: Exploration | None = None) -> None:
        """`genomes` has an array [M, P] for each role."""
        self._roles, self._size, self._exploration = team.roles, len(genomes[0]), exploration
        self._rng = np.random.default_rng(exploration.seed if exploration else 0)
        is_stochastic = exploration is not None and exploration.noise is None
        layouts = [role.stochastic_layout if is_stochastic else role.layout for role in team.roles]
        self._networks = [StackedMLP(*pair) for pair in zip(layouts, genomes, strict=True)]

    def __call__(self, envs: Envs) -> Decisions:
        return [{"actions": own} for own in envs.by_group(self.act(envs.by_agent(envs.observations)))]

    def act(self, observations: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Map each agent's observations [M * E, O], team by team, to its actions [M * E, A] in [-1, 1]."""
        actions = []
        for role, network in zip(self._roles, self._networks, strict=True):
            seen = np.stack([observations[agent] for agent in role.agents], axis=1, dtype=np.float32)
            outputs = network(seen.reshape(self._size, -1, seen.shape[-1])).reshape(*seen.shape[:2], -1)
            by_part = outputs.reshape(*seen.shape[:2], -1, role.layout.sizes[-1])  # means, and any log deviations
            own = np.stack([by_part[:, index, :, head] for index, head in enumerate(role.heads)])
            actions += list(self._actions(own))
        return actions

    def _actions(self, outputs: np.ndarray) -> np.ndarray:
        means = outputs[:, :, 0]
        if self._exploration is None:
            return np.tanh(means)
        noise = self._rng.standard_normal(means.shape, np.float32)
        if self._exploration.noise is None:
            return np.tanh(means + np.exp(outputs[:, :, 1].clip(*LOG_STD_RANGE)) * noise)
        return (np.tanh(means) + self._exploration.noise * noise).clip(-1, 1)

"""The trained policy, apart from everything that trained it."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any, Literal, NamedTuple, Self

import gymnasium as gym
import numpy as np

from rllib_evo.envs.agent_spaces import ACTION_MASK, LONE_AGENT, Agent, PerAgent, by_agent, check_observations_by_agent
from rllib_evo.envs.masks import MaskedByInfo
from rllib_evo.envs.meta.tasks import AS_IT_IS, Task
from rllib_evo.envs.normaliser import Normaliser
from rllib_evo.envs.sources import Code
from rllib_evo.envs.summaries import mean_return
from rllib_evo.networks.network import DEFAULTS, PARTS_THAT_ACT, Network
from rllib_evo.policy.adapting import MetaLearned
from rllib_evo.policy.player import Player


class Adaptation(NamedTuple):
    policy: "Policy"
    returns: list[float]
    """The mean return before any step, and then after each."""


class Policy:
    """What `load_policy` returns. It takes observations and gives actions in the env's own terms.

    Each agent has a network, which others may share, and its own memory.
    """

    observation_space: gym.Space[Any]
    action_space: gym.Space[Any]
    has_memory: bool = False
    normaliser: Normaliser | None = None
    """In the place of the training env's `NormalizeObservation`, if it had one."""
    team_reward: Code | Literal["default"] | None = None
    """What its return is the sum of, if not the agents' rewards. A function is imported only for scoring."""
    meta_learned: MetaLearned | None = None
    _players: dict[Agent, Player] = {}

    def __init__(
        self,
        observation_space: gym.Space[Any],
        action_space: gym.Space[Any],
        settings: Mapping[str, Any],
        weights: Sequence[Mapping[str, np.ndarray]],
        owners: Sequence[int] | None = None,
        team_reward: Code | Literal["default"] | None = None,
    ) -> None:
        """`owners` has each agent's index into `weights`, where some share. What only training needs is left out."""
        self.observation_space, self.action_space, self.team_reward = observation_space, action_space, team_reward
        self.settings = DEFAULTS | dict(settings) | {"vf_share_layers": None}
        self._weights = [{k: v for k, v in own.items() if k.startswith(PARTS_THAT_ACT)} for own in weights]
        seen, done = by_agent(observation_space), by_agent(action_space)
        self._owners = dict(zip(done, owners or range(len(weights)), strict=True))
        self._players, first_of = {}, dict[int, Player]()
        for agent, owner in self._owners.items():
            if owner not in first_of:
                first_of[owner] = Player(seen[agent], done[agent], self.settings, self._weights[owner])
            self._players[agent] = copy.copy(first_of[owner])
        self.reset(seed=0)
        self.has_memory = any(player.has_memory for player in first_of.values())

    @classmethod
    def of_meta_learned(cls, learned: MetaLearned) -> "Policy":
        architecture = learned.architecture
        spaces = architecture.observation_space, architecture.action_space
        weights = architecture.folded(learned.parameters, learned.scaling)
        (policy := cls(*spaces, architecture.settings, [architecture.weights(weights)])).meta_learned = learned
        return policy

    def act(self, observation: Any, *, greedy: bool = False, info: Mapping[Any, Any] | None = None) -> Any:
        """Return the action for one observation. For several agents, both are dicts by agent.

        A stochastic policy draws it, as it did in training, or with `greedy` takes the likeliest. If the env gives an
        `action_mask` in its `info`, pass the `info` that came with the observation.
        """
        if isinstance(self.action_space, PerAgent) and isinstance(observation, Mapping):
            spaces, infos = by_agent(self.observation_space), info or {}
            observation = {key: _with_mask(spaces.get(key), own, infos.get(key)) for key, own in observation.items()}
        else:
            observation = observation if self.normaliser is None else self.normaliser(observation)
            observation = _with_mask(self.observation_space, observation, info)
        return self._choose(observation, greedy)

    def reset(self, seed: int | None = None) -> None:
        """Forget the episode so far. Call it whenever the env is reset. `seed` restarts a stochastic policy's draws."""
        if seed is not None:
            self._rng = draws_from(seed)
        self._players = {agent: player.blank() for agent, player in self._players.items()}

    def forget(self, agent: Agent) -> None:
        """Blank one agent's memory, as training does when it leaves an episode and comes back."""
        if agent in self._players:
            self._players[agent] = self._players[agent].blank()

    def adapt(
        self,
        env: gym.Env[Any, Any],
        steps: int | None = None,
        *,
        task: Task = AS_IT_IS,
        episodes: int | None = None,
        seed: int = 0,
    ) -> Adaptation:
        """Return a copy that has taken `steps` gradient steps in `env`, and its returns. This policy does not change.

        The env keeps its task unless `task` is given, and needs no task methods then. `episodes` are played before
        each step and after the last. By default, both numbers are those of training. An env without a time limit
        gets training's `max_episode_steps`. Each call begins at the full `inner_lr`, as for a new task.
        """
        if self.meta_learned is None:
            raise TypeError("Only a meta-learned policy can adapt.")
        adapted = self.meta_learned.adapt(env, self.normaliser, steps, task, episodes, seed)
        return Adaptation(self.with_learned(parameters=adapted.parameters), list(map(mean_return, adapted.episodes)))

    def with_learned(self, **changes: Any) -> "Policy":
        """For a meta-learned policy. `changes` are to its `MetaLearned`."""
        assert self.meta_learned is not None
        return self.of_meta_learned(replace(self.meta_learned, **changes)).with_normaliser(self.normaliser)

    def with_normaliser(self, normaliser: Normaliser | None) -> Self:
        (policy := copy.copy(self)).normaliser = normaliser
        return policy

    @property
    def networks(self) -> dict[Agent, Network]:
        return {agent: player.network() for agent, player in self._players.items()}

    def stored(self) -> dict[str, Any]:
        """Return it as a tree, for a checkpoint."""
        return self._arguments() | {"normaliser": self.normaliser and asdict(self.normaliser)}

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> "Policy":
        arguments = dict(stored)
        normaliser, learned = arguments.pop("normaliser", None), arguments.pop("meta_learned", None)
        policy = cls.of_meta_learned(MetaLearned.from_stored(learned)) if learned else cls(**arguments)
        return policy.with_normaliser(normaliser and Normaliser(**normaliser))

    def _arguments(self) -> dict[str, Any]:
        if self.meta_learned:
            return {"meta_learned": self.meta_learned.stored()}
        return {
            "observation_space": self.observation_space,
            "action_space": self.action_space,
            "settings": self.settings,
            "weights": self._weights,
            "owners": list(self._owners.values()),
            "team_reward": self.team_reward,
        }

    def _choose(self, observation: Any, greedy: bool) -> Any:
        rng = None if greedy else self._rng
        if not isinstance(self.action_space, PerAgent):
            return self._players[LONE_AGENT].act(observation, rng)
        check_observations_by_agent(observation, self._owners)
        return {agent: own.act(observation[agent], rng) for agent, own in self._players.items() if agent in observation}


def _with_mask(space: gym.Space[Any] | None, observation: Any, info: Mapping[str, Any] | None) -> Any:
    if not isinstance(space, MaskedByInfo) or (isinstance(observation, Mapping) and ACTION_MASK in observation):
        return observation
    if info is None:
        raise ValueError(f"This policy obeys the `{ACTION_MASK}` in its env's `info`. Pass that as `info`.")
    return space.joined(observation, info)


def draws_from(seed: int) -> np.random.Generator:
    """For a stochastic policy. It is not the stream of an env with the same seed."""
    return np.random.default_rng([seed, 1])

"""The trained policy, apart from everything that trained it."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

import gymnasium as gym
import numpy as np
import torch

from rllib_evo.envs.agent_spaces import (
    LONE_AGENT,
    Agent,
    PerAgent,
    action_writer,
    by_agent,
    check_observations_by_agent,
    input_space,
    observation_reader,
)
from rllib_evo.envs.meta.tasks import AS_IT_IS, Task
from rllib_evo.envs.normaliser import Normaliser
from rllib_evo.envs.sources import Code
from rllib_evo.envs.summaries import mean_return
from rllib_evo.networks.distributions import draw_actions
from rllib_evo.networks.hardware import load_weights, threads_for
from rllib_evo.networks.network import DEFAULTS, PARTS_THAT_ACT, Network, numpy_pass
from rllib_evo.policy.adapting import MetaLearned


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
    _memories: dict[Agent, torch.Tensor] = {}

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
        self._spaces, self._action_spaces, form = by_agent(observation_space), by_agent(action_space), self.form
        self._owners = dict(zip(self._action_spaces, owners or range(len(weights)), strict=True))
        self._readers = {agent: observation_reader(space, form) for agent, space in self._spaces.items()}
        self._writers = {agent: action_writer(space) for agent, space in self._action_spaces.items()}
        self._numpy_passes = {
            agent: numpy_pass(input_space(self._spaces[agent], form), self.settings, self._weights[owner])
            for agent, owner in self._owners.items()
        }
        self.reset(seed=0)
        self.has_memory = any(memory.numel() for memory in self._memories.values())

    @classmethod
    def of_meta_learned(cls, learned: MetaLearned) -> "Policy":
        architecture = learned.architecture
        spaces, weights = (architecture.observation_space, architecture.action_space), learned.parameters
        (policy := cls(*spaces, architecture.settings, [architecture.weights(weights)])).meta_learned = learned
        return policy

    def act(self, observation: Any, *, greedy: bool = False) -> Any:
        """Return the action for one observation. For several agents, both are dicts by agent.

        A stochastic policy draws it, as it did in training, or with `greedy` takes the likeliest.
        """
        return self._choose(observation if self.normaliser is None else self.normaliser(observation), greedy)

    def reset(self, seed: int | None = None) -> None:
        """Forget the episode so far. Call it whenever the env is reset. `seed` restarts a stochastic policy's draws."""
        if seed is not None:
            self._rng = draws_from(seed)
        in_torch = (agent for agent, own in self._numpy_passes.items() if own is None)
        self._memories = {agent: self.networks[agent].blank_memories(1)["memory"] for agent in in_torch}

    def forget(self, agent: Agent) -> None:
        """Blank one agent's memory, as training does when it leaves an episode and comes back."""
        if agent in self._memories:
            self._memories[agent] = torch.zeros_like(self._memories[agent])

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
        gets training's `max_episode_steps`.
        """
        if self.meta_learned is None:
            raise TypeError("Only a meta-learned policy can adapt.")
        adapted = self.meta_learned.adapt(env, self.normaliser, steps, task, episodes, seed)
        return Adaptation(self.with_parameters(adapted.parameters), list(map(mean_return, adapted.episodes)))

    def with_parameters(self, parameters: np.ndarray) -> "Policy":
        """For a meta-learned policy."""
        assert self.meta_learned is not None
        return self.of_meta_learned(replace(self.meta_learned, parameters=parameters)).with_normaliser(self.normaliser)

    def with_normaliser(self, normaliser: Normaliser | None) -> Self:
        (policy := copy.copy(self)).normaliser = normaliser
        return policy

    @property
    def form(self) -> Any:
        return self.settings["form"]

    @cached_property
    def networks(self) -> dict[Agent, Network]:
        """Built on first use, since a plain MLP acts without."""
        built = {}
        with torch.random.fork_rng(devices=[]), threads_for(1):
            for owner, agent in {owner: agent for agent, owner in self._owners.items()}.items():
                built[owner] = Network(self._spaces[agent], self._action_spaces[agent], self.settings).eval()
                load_weights(built[owner], self._weights[owner])
        return {agent: built[owner] for agent, owner in self._owners.items()}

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
            return {"meta_learned": asdict(self.meta_learned)}
        return {
            "observation_space": self.observation_space,
            "action_space": self.action_space,
            "settings": self.settings,
            "weights": self._weights,
            "owners": list(self._owners.values()),
            "team_reward": self.team_reward,
        }

    def _choose(self, observation: Any, greedy: bool) -> Any:
        if not isinstance(self.action_space, PerAgent):
            return self._act_for(LONE_AGENT, observation, greedy)
        check_observations_by_agent(observation, self._owners)
        present = (agent for agent in self._owners if agent in observation)
        return {agent: self._act_for(agent, observation[agent], greedy) for agent in present}

    def _act_for(self, agent: Agent, observation: Any, greedy: bool) -> Any:
        try:
            seen = self._readers[agent](observation)
        except (ValueError, KeyError, IndexError, TypeError) as error:
            raise ValueError(f"Expected one observation from {self._spaces[agent]}: {error}") from None
        numpy_pass, space = self._numpy_passes[agent], self._action_spaces[agent]
        outputs = numpy_pass(seen) if numpy_pass else self._torch_pass(agent, seen)
        if self.settings["is_stochastic"]:
            draws = draw_actions(outputs, space, None if greedy else self._rng)
        else:
            draws = outputs.argmax(-1) if isinstance(space, gym.spaces.Discrete) else np.tanh(outputs)
        return self._writers[agent](draws)[0]

    @threads_for(1)  # one observation gains nothing from more, and on a busy machine they wait for each other
    @torch.inference_mode()
    def _torch_pass(self, agent: Agent, seen: np.ndarray) -> np.ndarray:
        observations = torch.from_numpy(seen.copy())[None, None]
        outputs, _, self._memories[agent], _ = self.networks[agent](observations, self._memories[agent])
        return outputs[0].numpy()


def draws_from(seed: int) -> np.random.Generator:
    """For a stochastic policy. It is not the stream of an env with the same seed."""
    return np.random.default_rng([seed, 1])

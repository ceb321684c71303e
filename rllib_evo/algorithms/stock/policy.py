"""The policy of one of RLlib's algorithms: its modules, between the connectors that it trained with."""

from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from ray import cloudpickle
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModuleSpec
from ray.rllib.env.multi_agent_episode import MultiAgentEpisode
from ray.rllib.env.single_agent_episode import SingleAgentEpisode

from rllib_evo.acting.policy import Policy, draws_from
from rllib_evo.core import ray_private
from rllib_evo.envs.agent_spaces import PerAgent, check_observations_by_agent
from rllib_evo.learning.hardware import threads_for

_LONGEST, _LOOKBACK = 2000, 100
"""A policy that is never reset must not keep every step."""


class RLlibPolicy(Policy):
    """It explores as it did when it was saved, since RLlib reports the returns of training episodes."""

    def __init__(
        self,
        observation_space: gym.Space[Any],
        action_space: gym.Space[Any],
        spec: MultiRLModuleSpec,
        weights: dict[str, Any],
        connectors: bytes,
        mapping: Callable[..., str],
        steps: int,
    ) -> None:
        """`connectors` are the two pipelines, pickled. `steps` is how far exploration schedules have come."""
        self._state = {name: value for name, value in locals().items() if name != "self"}
        self.observation_space, self.action_space = observation_space, action_space
        with torch.random.fork_rng(devices=[]):
            modules = spec.build()
        modules.set_state(weights)
        self._is_team, self.has_memory = isinstance(action_space, PerAgent), modules.is_stateful()
        self._module = modules if self._is_team else modules[DEFAULT_MODULE_ID]
        self._to_module, self._to_env = cloudpickle.loads(connectors)
        ray_private.fix_for_acting(self._to_module)
        self.reset(seed=0)

    def reset(self, seed: int | None = None) -> None:
        if seed is not None:
            self._rng = draws_from(seed)
        spaces = {"observation_space": self.observation_space, "action_space": self.action_space}
        if self._is_team:
            by_agent = {name: dict(space.items()) for name, space in spaces.items()}  # type: ignore[attr-defined]
            self._episode = MultiAgentEpisode(**by_agent, agent_to_module_mapping_fn=self._state["mapping"])
        else:
            self._episode = SingleAgentEpisode(**spaces)
        self._last: dict[str, Any] | None = None

    @threads_for(1)
    @torch.no_grad()
    def act(self, observation: Any, *, greedy: bool = False) -> Any:
        self._record(observation)
        shared: dict[str, Any] = {"vector_env_episodes_map": {}}
        details = {"rl_module": self._module, "episodes": [self._episode], "explore": not greedy, "shared_data": shared}
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(int(self._rng.integers(2**31)))
            batch = self._to_module(batch={}, **details)
            explore = partial(self._module.forward_exploration, t=self._state["steps"])
            outputs = self._to_env(batch=(self._module.forward_inference if greedy else explore)(batch), **details)
        self._last = {column: values[0] for column, values in outputs.items()}
        return self._last.pop(Columns.ACTIONS_FOR_ENV, self._last[Columns.ACTIONS])

    def _record(self, observation: Any) -> None:
        """The connectors read the observation and the memory from an episode. They get no rewards."""
        if self._is_team:
            check_observations_by_agent(observation, self.action_space)  # type: ignore[arg-type]
        elif isinstance(self.observation_space, gym.spaces.Box):
            observation = np.asarray(observation, self.observation_space.dtype)
            if observation.shape != self.observation_space.shape:
                raise ValueError(f"Expected one observation from {self.observation_space}, got {observation.shape}.")
        if self._last is None:
            self._episode.add_env_reset(**{"observations" if self._is_team else "observation": observation})
            return
        actions, extras = self._last.pop(Columns.ACTIONS), self._last
        if self._is_team:
            extras = {
                agent: {column: each[agent] for column, each in extras.items() if agent in each} for agent in actions
            }
        rewards = dict.fromkeys(actions, 0.0) if self._is_team else 0.0
        self._episode.add_env_step(observation, actions, rewards, extra_model_outputs=extras)
        self._episode = (
            self._episode.cut(len_lookback_buffer=_LOOKBACK) if len(self._episode) > _LONGEST else self._episode
        )

    def get_state(self) -> dict[str, Any]:
        return {"kind": "rllib", **self._state}


def policy_state(algorithm: Any, spaces: tuple[gym.Space[Any], gym.Space[Any]], steps: int) -> dict[str, Any]:
    """Return the `get_state` of an algorithm's policy as it stands."""
    learners = algorithm.learner_group
    spec = next(iter(learners.foreach_learner(lambda learner: MultiRLModuleSpec.from_module(learner.module)))).get()
    return {
        "kind": "rllib",
        "observation_space": spaces[0],
        "action_space": spaces[1],
        "spec": spec,
        "weights": learners.get_weights(),
        "connectors": cloudpickle.dumps(ray_private.connectors_of(algorithm)),
        "mapping": algorithm.config.policy_mapping_fn,
        "steps": steps,
    }

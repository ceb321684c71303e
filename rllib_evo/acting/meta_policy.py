"""A meta-trained policy, and adapting it to a new task."""

from dataclasses import asdict, replace
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from pydantic import TypeAdapter

from rllib_evo.acting.adaptation import AdaptationRule, Adapted, Adapter
from rllib_evo.envs.agent_spaces import action_writer
from rllib_evo.envs.meta.copies import copies_of
from rllib_evo.envs.meta.tasks import AS_IT_IS, Task, draw_held_out, has_tasks, set_task
from rllib_evo.envs.normaliser import freeze
from rllib_evo.envs.spaces import check_same_spaces, flattener, seen_as
from rllib_evo.envs.summaries import EpisodeSummary, mean_return
from rllib_evo.envs.time_limits import time_limits
from rllib_evo.models.meta import MetaArchitecture
from rllib_evo.policy.policy import Policy, draws_from
from rllib_evo.settings import Count, PositiveCount, checked


class Adaptation(NamedTuple):
    policy: "MetaPolicy"
    returns: list[float]
    """The mean return before any step, and then after each."""


class MetaPolicy(Policy):
    """It draws its actions, as it did in training."""

    def __init__(
        self,
        architecture: dict[str, Any],
        rule: dict[str, Any],
        parameters: np.ndarray,
        rate_offsets: np.ndarray,
        training_tasks: list[str] | None,
        max_episode_steps: int | None = None,
    ) -> None:
        """`training_tasks` are fingerprints, or None if training left the env's task alone."""
        self._max_episode_steps = max_episode_steps
        self._architecture, self._rule = MetaArchitecture(**architecture), AdaptationRule(**rule)
        self._parameters, self._rate_offsets, self._training_tasks = parameters, rate_offsets, training_tasks
        self.observation_space, self.action_space = architecture["observation_space"], architecture["action_space"]
        self._flatten, self._write = flattener(self.observation_space), action_writer(self.action_space)
        self._size, self._actor = gym.spaces.flatdim(self.observation_space), self._architecture.actor(parameters[None])
        self.reset(seed=0)

    def reset(self, seed: int | None = None) -> None:
        if seed is not None:
            self._rng = draws_from(seed)

    def _choose(self, observation: Any, greedy: bool) -> Any:
        vector = np.asarray(self._flatten(observation), np.float32)
        if len(vector) != self._size:
            raise ValueError(f"Expected one observation from {self.observation_space}, got {len(vector)} numbers.")
        noise = np.zeros((), np.float32) if greedy else self._architecture.noise(self._rng)
        return self._write(self._actor(vector[None, None], noise)[0, 0])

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
        adapted = self._adapted(env, steps, task, episodes, seed)
        return Adaptation(self._with(adapted.parameters), [mean_return(episodes) for episodes in adapted.episodes])

    def _with(self, parameters: np.ndarray) -> "MetaPolicy":
        settings = asdict(self._architecture), asdict(self._rule)
        policy = MetaPolicy(*settings, parameters, self._rate_offsets, self._training_tasks, self._max_episode_steps)
        return policy.with_normaliser(self.normaliser)

    def _adapted(self, env: Any, steps: int | None, task: Task, episodes: int | None, seed: int) -> Adapted:
        if not isinstance(env, gym.Env):
            raise ValueError(f"`env` cannot be {env!r}: give a built env, as from `gymnasium.make`.")
        check_same_spaces(self, env, type(env.unwrapped).__name__)
        rule = self._rule
        if episodes is not None:
            rule = replace(rule, episodes_per_task=checked("episodes", episodes, TypeAdapter(PositiveCount)))
        steps = rule.inner_adaptation_steps if steps is None else checked("steps", steps, TypeAdapter(Count))
        seed = checked("seed", seed, TypeAdapter(Count))
        if self.normaliser and not freeze(env, self.normaliser):
            env = gym.wrappers.TransformObservation(env, self.normaliser, self.observation_space)
        if self._max_episode_steps and not time_limits(env):
            env = gym.wrappers.TimeLimit(env, self._max_episode_steps)
        weights, copies = (self._parameters, self._rate_offsets), copies_of(seen_as(env, self.observation_space))
        return Adapter(self._architecture, rule).adapt(copies, *weights, [task], [seed], steps=steps)[0]

    def get_state(self) -> dict[str, Any]:
        return {
            "kind": "meta",
            "architecture": asdict(self._architecture),
            "rule": asdict(self._rule),
            "parameters": self._parameters,
            "rate_offsets": self._rate_offsets,
            "training_tasks": self._training_tasks,
            "max_episode_steps": self._max_episode_steps,
        }


def meta_test(
    policy: MetaPolicy, env: gym.Env[Any, Any], seed: int, steps: int | None
) -> tuple[MetaPolicy, list[list[EpisodeSummary]]]:
    """Adapt to the held-out task that `seed` draws, or to the env as it is if it or training had no tasks.

    Return the adapted policy, and the episodes before each step and after the last.
    """
    training = policy._training_tasks
    task = draw_held_out(env, seed, training) if training is not None and has_tasks(env) else AS_IT_IS
    adapted = policy._adapted(env, steps, task, None, seed)
    set_task(env, task)  # an env that steps as arrays has not met it
    return policy._with(adapted.parameters), adapted.episodes

"""Copies of an env that are stepped together, each on its own task."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import wrappers

from rllib_evo.envs.agent_spaces import batch_action_writer
from rllib_evo.envs.guard import GuardedEnv
from rllib_evo.envs.info import UNTRANSFORMED_REWARD, InfoLog
from rllib_evo.envs.meta.tasks import Task, set_task
from rllib_evo.envs.spaces import flattener
from rllib_evo.envs.time_limits import layers, longest_episode, time_limits

_MOST_LOOPED_COPIES = 64
"""Enough to spread the cost of a forward pass. Each is a simulator to build and hold."""
_TRANSPARENT = (GuardedEnv, wrappers.OrderEnforcing, wrappers.PassiveEnvChecker, wrappers.TimeLimit)


class TaskCopies(ABC):
    capacity: int
    """The most episodes at once."""
    longest: float = math.inf
    """The length at which an episode is taken to be endless."""

    @abstractmethod
    def reset(self, tasks: Sequence[Task], seeds: Sequence[int], *, log_info: bool) -> np.ndarray:
        """Start an episode for each task, and return the flat observations [S, O]."""

    @abstractmethod
    def step(self, draws: np.ndarray, running: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Step the copies that are `running` [S]. Return new arrays of observations, rewards, and which have ended."""

    def info(self, index: int) -> tuple[dict[str, float], dict[str, float]]:
        """Return the mean and the last value of each figure that a copy gave in this episode."""
        return {}, {}

    def total_reward(self, index: int, rewards: np.ndarray) -> float:
        """Return a copy's return before any transform, given the rewards that it paid in this episode."""
        return float(rewards.sum())


def copies_of(first: gym.Env[Any, Any], build: Callable[[], gym.Env[Any, Any]] | None = None) -> TaskCopies:
    """Use the env's own array form, unless a subclass or a wrapper may have changed its rules."""
    *outer, core = layers(first)
    is_plain = "as_arrays" in vars(type(core)) and all(type(each) in _TRANSPARENT for each in outer)
    if build is not None and is_plain and (limits := time_limits(first)):
        return core.as_arrays(min(limits))
    return LoopedCopies(first, build)


class LoopedCopies(TaskCopies):
    """Any env, stepped one copy after another. `build` makes more as they are needed."""

    def __init__(self, first: gym.Env[Any, Any], build: Callable[[], gym.Env[Any, Any]] | None) -> None:
        self._envs, self._build = [first], build
        self.capacity, self.longest = 1 if build is None else _MOST_LOOPED_COPIES, longest_episode(first)
        self._flatten, self._write = flattener(first.observation_space), batch_action_writer(first.action_space)
        self._size = gym.spaces.flatdim(first.observation_space)

    def reset(self, tasks: Sequence[Task], seeds: Sequence[int], *, log_info: bool) -> np.ndarray:
        if self._build is not None:
            self._envs += [self._build() for _ in range(len(self._envs), len(tasks))]
        self._logs = [InfoLog() for _ in tasks] if log_info else []
        self._untransformed: list[list[float]] = [[] for _ in tasks]
        observations = np.zeros((len(tasks), self._size), np.float32)
        for index, (env, task, seed) in enumerate(zip(self._envs, tasks, seeds, strict=False)):
            set_task(env, task)
            if len(vector := self._flatten(env.reset(seed=seed)[0])) != self._size:
                raise ValueError(f"An observation has {len(vector)} numbers, but its space is {env.observation_space}.")
            observations[index] = vector
        return observations

    def step(self, draws: np.ndarray, running: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        observations = np.zeros((len(running), self._size), np.float32)
        actions, rewards, ended = self._write(draws), [0.0] * len(running), [False] * len(running)
        for index in np.flatnonzero(running).tolist():
            observation, reward, terminated, truncated, info = self._envs[index].step(actions[index])
            observations[index] = self._flatten(observation)
            rewards[index], ended[index] = float(reward), bool(terminated or truncated)
            self._untransformed[index].append(float(info.get(UNTRANSFORMED_REWARD, reward)))
            if self._logs:
                self._logs[index].add(info)
        return observations, np.array(rewards), np.array(ended)

    def info(self, index: int) -> tuple[dict[str, float], dict[str, float]]:
        return (self._logs[index].means(), self._logs[index].finals()) if self._logs else ({}, {})

    def total_reward(self, index: int, rewards: np.ndarray) -> float:
        return float(np.sum(self._untransformed[index]))

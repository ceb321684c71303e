"""Tiny environments with known answers."""

import os
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete


class Toy(gym.Env):
    """A constant observation and a reward of 1, for `length` steps."""

    observation_space = Box(-1, 1, (2,), np.float32)
    action_space = Box(-1, 1, (1,), np.float32)

    def __init__(self, config=None):
        self.config = {} if config is None else config

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        self.time += 1
        is_over, terminates = self.time >= self.config.get("length", 5), self.config.get("terminates", False)
        reward = self.reward(action)
        return self.observe(), reward, is_over and terminates, is_over and not terminates, {"time": self.time, "a": "b"}

    def observe(self):
        return np.array([0.5, -0.5], np.float32)

    def reward(self, action):
        return 1.0


class Counting(Toy):
    steps = 0

    def reward(self, action):
        Counting.steps += 1
        return float(action[0])


class Target(Toy):
    """The best action is `best`, in a box that is neither centred nor square."""

    action_space = Box(np.array([0, -3], np.float32), np.array([1, 5], np.float32))
    best = np.array([0.8, -1.0])

    def reward(self, action):
        assert self.action_space.contains(action), action
        return -self.config.get("unit", 1) * float(np.sum((action - self.best) ** 2))


class Choosing(Toy):
    """Each step pays for naming the observation, whose two values are far from 0 and close together."""

    observation_space, action_space = Box(0, 200, (1,), np.float32), Discrete(2, start=3)

    def observe(self):
        return np.array([100 + self.time % 2 / 10], np.float32)

    def reward(self, action):
        return float(action == 3 + (self.time - 1) % 2)


class Quitting(Toy):
    """A negative action ends the episode."""

    def step(self, action):
        observation, reward, _, truncated, info = super().step(action)
        return observation, reward, action[0] < 0, truncated, info


class Delayed(Toy):
    """The return is a known function of the weights. Runners differ in how long a step takes."""

    def reward(self, action):
        delays = self.config.get("delays", {})
        time.sleep(delays.get(self.config.worker_index, 0) * self.np_random.uniform(0.5, 1.5))
        return float(action[0])

    def observe(self):
        return np.array([0.5, self.time / 10], np.float32)


class Structured(Toy):
    observation_space = Dict(position=Box(-1, 1, (2, 2), np.float64), mode=Discrete(3))
    action_space = Box(0, 5, (2, 1), np.float64)

    def observe(self):
        return {"position": self.np_random.uniform(-1, 1, (2, 2)), "mode": int(self.np_random.integers(3))}

    def reward(self, action):
        assert self.action_space.contains(action), action
        return float(action.sum())


class Poisoned(Toy):
    """In a share of its episodes, the third step gives `value` as the reward or in the observation."""

    def reset(self, *, seed=None, options=None):
        self.is_poisoned = np.random.default_rng(seed).random() < self.config.get("share", 0.3)
        return super().reset(seed=seed)

    def _strikes(self, where):
        return self.is_poisoned and self.time == 3 and self.config["where"] == where

    def observe(self):
        return np.array([0.5, self.config.get("value", np.nan) if self._strikes("observation") else 0.0])

    def reward(self, action):
        assert np.isfinite(action).all()
        return self.config.get("value", np.nan) if self._strikes("reward") else float(action[0])


class Broken(Toy):
    def reward(self, action):
        raise ZeroDivisionError("the user's own bug")


class Crashing(Delayed):
    """Ends its process in mid-episode: once for each file in the folder `fuses`, or always."""

    def reward(self, action):
        if "fuses" not in self.config:
            os._exit(1)
        for fuse in Path(self.config["fuses"]).iterdir():
            try:
                fuse.unlink()
            except FileNotFoundError:  # another runner was quicker
                continue
            os._exit(1)
        return super().reward(action)


class Steering(Toy):
    """The reward asks for the highest action, and the distance for the lowest."""

    def step(self, action):
        observation, _, terminated, truncated, _ = super().step(action)
        return observation, float(action[0]), terminated, truncated, {"goal": {"distance": 1 + float(action[0])}}


class Shy(Steering):
    """It succeeds in its first episodes, and mentions nothing but that."""

    def __init__(self, config=None):
        super().__init__()
        self.successes_left = (config or {}).get("successes", 0)

    def step(self, action):
        *step, _ = super().step(action)
        self.successes_left -= step[2] or step[3]
        return *step, {"is_success": True} if self.successes_left > 0 else {}

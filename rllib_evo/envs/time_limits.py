"""A guard against episodes that never end, which would look like a hang."""

import math
from typing import Any

import gymnasium as gym

LONGEST_UNLIMITED_EPISODE = 100_000


class EndlessEpisodeError(RuntimeError):
    def __str__(self) -> str:
        return (
            f"An episode has lasted {LONGEST_UNLIMITED_EPISODE:,} steps, and the env has no time limit. "
            "Set `max_episode_steps` in the config."
        )


def longest_episode(env: gym.Env[Any, Any]) -> float:
    """Return the length at which to give up. An env under a TimeLimit is trusted."""
    while isinstance(env, gym.Wrapper):
        if isinstance(env, gym.wrappers.TimeLimit):
            return math.inf
        env = env.env
    return getattr(env, "longest_episode", LONGEST_UNLIMITED_EPISODE)  # a stand-in knows that of the env it hides

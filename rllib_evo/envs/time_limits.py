"""A guard against episodes that never end, which would look like a hang."""

import math
from collections.abc import Iterator
from typing import Any

import gymnasium as gym

LONGEST_UNLIMITED_EPISODE = 100_000


class EndlessEpisodeError(RuntimeError):
    def __str__(self) -> str:
        return (
            f"An episode has lasted {LONGEST_UNLIMITED_EPISODE:,} steps, and the env has no time limit. "
            "Set `max_episode_steps` in the config."
        )


def layers(env: Any) -> Iterator[Any]:
    """Gymnasium's wrappers do not pass attributes on."""
    yield env
    if isinstance(env, gym.Wrapper):
        yield from layers(env.env)


def time_limits(env: Any) -> list[int]:
    return [each._max_episode_steps for each in layers(env) if isinstance(each, gym.wrappers.TimeLimit)]


def longest_episode(env: gym.Env[Any, Any]) -> float:
    """Return the length at which to give up. An env under a TimeLimit is trusted."""
    *_, core = layers(env)
    own = getattr(core, "longest_episode", LONGEST_UNLIMITED_EPISODE)  # a stand-in knows that of the env it hides
    return math.inf if time_limits(env) else own

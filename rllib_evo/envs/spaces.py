"""Checking that spaces suit a task, or each other."""

from typing import Any

import gymnasium as gym
import numpy as np

from rllib_evo.envs.agent_spaces import PerAgent, by_agent, check_flat_observations


def check_lone_agent(action_space: gym.Space[Any]) -> None:
    if isinstance(action_space, PerAgent):
        raise ValueError("It is a multi-agent env, not a single-agent `gymnasium.Env`.")


def check_continuous_control(observation_space: gym.Space[Any], action_space: gym.Space[Any]) -> None:
    """Refuse anything but a bounded Box of actions and observations that flatten to a vector."""
    check_lone_agent(action_space)
    if not isinstance(action_space, gym.spaces.Box) or not np.issubdtype(action_space.dtype, np.floating):
        raise ValueError(f"The action space must be a Box of floats, but it is {action_space}.")
    if not action_space.is_bounded():
        raise ValueError(
            f"The action space must be bounded on both sides, but it is {action_space}. "
            "Give the Box finite `low` and `high`."
        )
    check_flat_observations(observation_space)


def layout_of(space: gym.Space[Any]) -> Any:
    """Return the size of each part. Two layouts are equal whatever the order of a Dict's keys."""
    if isinstance(space, gym.spaces.Dict):
        return {key: layout_of(part) for key, part in space.items()}
    return list(map(layout_of, space)) if isinstance(space, gym.spaces.Tuple) else gym.spaces.flatdim(space)


def seen_as(env: gym.Env[Any, Any], space: gym.Space[Any]) -> gym.Env[Any, Any]:
    """Return the env such that its observations are flattened in the order of `space`, which has its layout."""
    if repr(layout_of(space)) == repr(layout_of(env.observation_space)):
        return env
    reordered = gym.Wrapper[Any, Any, Any, Any](env)
    reordered.observation_space = space
    return reordered


def is_finite(value: Any) -> bool:
    """Of an observation or an action, with all its parts."""
    if isinstance(value, (dict, tuple)):
        return all(map(is_finite, value.values() if isinstance(value, dict) else value))
    array = np.asarray(value)
    return array.dtype.kind != "f" or bool(np.isfinite(array).all())


def check_same_spaces(trained: Any, env: Any, name: str) -> None:
    """Refuse an env in which a policy's numbers would mean something else. Both have the two spaces."""
    layouts = [layout_of(each.observation_space) for each in (trained, env)]
    if layouts[0] == layouts[1] and trained.action_space == env.action_space:
        return
    spaces = [trained.observation_space, trained.action_space, env.observation_space, env.action_space]
    whose, (*own, last) = "", map(by_agent, spaces)
    if len(last) > 1 and all(each.keys() == last.keys() for each in own):  # the first agent that differs says enough
        for agent in last:
            if layout_of(own[0][agent]) != layout_of(own[2][agent]) or own[1][agent] != last[agent]:
                whose, spaces = f" of `{agent}`", [each[agent] for each in (*own, last)]
                break
    raise ValueError(
        f"The policy{whose} maps {spaces[0]} to {spaces[1]}, but `{name}` has {spaces[2]} and {spaces[3]}."
    )

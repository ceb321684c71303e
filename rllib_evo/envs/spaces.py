"""Checking that spaces suit a task, or each other."""

import math
from typing import Any

import gymnasium as gym
import numpy as np

from rllib_evo.envs.actions import Actions
from rllib_evo.envs.agent_spaces import ACTION_MASK, PerAgent, by_agent, leaves


def check_lone_agent(action_space: gym.Space[Any]) -> None:
    if isinstance(action_space, PerAgent):
        raise ValueError("It is a multi-agent env, not a single-agent `gymnasium.Env`.")


def check_agent(observation_space: gym.Space[Any], action_space: gym.Space[Any]) -> None:
    """Refuse what no network of ours can see or do."""
    actions = Actions.of(action_space, observation_space)
    if not observation_space.is_np_flattenable:
        raise ValueError(f"The observation space must flatten to a vector, but it is {observation_space}.")
    flags = sum(math.prod(leaf.shape) for path, leaf in leaves(observation_space) if path[:1] == (ACTION_MASK,))
    if actions.is_masked and flags != actions.num_options:
        raise ValueError(f"Its `{ACTION_MASK}` has {flags} flags, but its actions have {actions.num_options} options.")


def check_bounded(action_space: gym.Space[Any]) -> None:
    """For actors that end in a tanh."""
    for _, leaf in leaves(action_space):
        if isinstance(leaf, gym.spaces.Box) and not leaf.is_bounded():
            raise ValueError(
                f"The action space must be bounded on both sides, but it has {leaf}. "
                "Give the Box finite `low` and `high`."
            )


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

"""An agent's spaces, and the arrays that its network takes and gives for them."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import partial
from typing import Any, Literal

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

from rllib_evo.settings import notify

IMAGE, VISIBLE_AGENTS = "curr_obs", "visible_agents"
"""The grid worlds' observation keys. They mean the same in a user's env."""
_GRID_WORLD_KEYS = {IMAGE, VISIBLE_AGENTS, "prev_visible_agents", "other_agent_actions"}
ACTION_MASK = "action_mask"
LONE_AGENT = "default_agent"
"""The name of a Gymnasium env's one agent, as in RLlib."""

Agent = Hashable
Form = Literal["images", "flat", "raw"]
"""How observations lie in arrays: with images kept as such, all as vectors, or as the env's own objects."""


class PerAgent(Dict):
    """A multi-agent env's spaces, in its order of agents."""

    def __init__(self, spaces: Mapping[Any, gym.Space[Any]]) -> None:
        super().__init__(list(spaces.items()))  # a dict would be sorted


def by_agent(space: gym.Space[Any]) -> dict[Any, gym.Space[Any]]:
    return dict(space.spaces) if isinstance(space, PerAgent) else {LONE_AGENT: space}


def grouped(spaces: Iterable[tuple[gym.Space[Any], gym.Space[Any]]]) -> list[list[int]]:
    """From each agent's observation and action space, return the indices of those whose spaces are equal."""
    pairs, groups = list(spaces), dict[int, list[int]]()
    for index, pair in enumerate(pairs):
        groups.setdefault(pairs.index(pair), []).append(index)
    return list(groups.values())


def check_observations_by_agent(observations: Any, agents: Mapping[Agent, Any]) -> None:
    if not (isinstance(observations, Mapping) and observations.keys() <= agents.keys()):
        got = list(observations) if isinstance(observations, Mapping) else type(observations).__name__
        raise ValueError(f"Expected a dict of observations by agent, for any of {list(agents)}. Got {got}.")


def check_flat_observations(observation_space: gym.Space[Any]) -> None:
    if not observation_space.is_np_flattenable:
        raise ValueError(f"The observation space must flatten to a vector, but it is {observation_space}.")


def check_no_mask(observation_space: gym.Space[Any]) -> None:
    if has_key(observation_space, ACTION_MASK):
        raise ValueError(f"Its observations have an `{ACTION_MASK}`, and masked actions are not supported.")


def check_stochastic_control(observation_space: gym.Space[Any], action_space: gym.Space[Any]) -> None:
    is_continuous = isinstance(action_space, Box) and np.issubdtype(action_space.dtype, np.floating)
    if not (is_continuous or isinstance(action_space, Discrete)):
        raise ValueError(f"The action space must be Discrete or a Box of floats, but it is {action_space}.")
    check_flat_observations(observation_space)
    check_no_mask(observation_space)


def check_agent(observation_space: gym.Space[Any], action_space: gym.Space[Any], num_others: int) -> None:
    check_stochastic_control(observation_space, action_space)
    parts = observation_space.spaces if isinstance(observation_space, Dict) else {}
    if VISIBLE_AGENTS in parts and (shape := parts[VISIBLE_AGENTS].shape) != (num_others,):
        raise ValueError(f"`{VISIBLE_AGENTS}` has the shape {shape}, but needs a flag for each of {num_others} others.")
    if doubt := _likely_misreading(observation_space):
        notify(doubt)


def _likely_misreading(space: gym.Space[Any]) -> str | None:
    parts, shape = space.spaces if isinstance(space, Dict) else {}, input_space(space).shape
    if IMAGE in parts and (unread := parts.keys() - _GRID_WORLD_KEYS):
        return f"Beside `{IMAGE}`, the policy does not see `{min(unread)}`."
    if IMAGE not in parts and (images := [key for key in parts if len(parts[key].shape or ()) == 3]):
        return f"The image `{images[0]}` is flattened, unscaled. For convolutions, name it `{IMAGE}`."
    if len(shape) == 3 and shape[0] <= 4 < min(shape[1:]):
        return (
            f"Images of shape {shape} are read as height, width and channels. If channels come first, transpose them."
        )
    return None


def has_key(space: gym.Space[Any], key: str) -> bool:
    return isinstance(space, Dict) and key in space.spaces


def input_space(space: gym.Space[Any], form: Form = "images") -> Box:
    """What a network gets: an image as [H, W, C], with bytes kept as bytes, or else a float32 vector."""
    if form == "flat":
        return Box(-np.inf, np.inf, (gym.spaces.flatdim(space),), np.float32)
    if isinstance(space, Dict) and IMAGE in space.spaces:
        return input_space(space[IMAGE])
    if isinstance(space, Box) and (len(space.shape) == 3 or (len(space.shape) == 2 and space.dtype == np.uint8)):
        shape = (*space.shape, 1)[:3]
        if space.dtype == np.uint8:
            return Box(0, max(1, space.high.max()), shape, np.uint8)
        return Box(-np.inf, np.inf, shape, np.float32)
    return input_space(space, "flat")


def blank_observations(space: gym.Space[Any], form: Form, *leading: int) -> np.ndarray:
    if form == "raw":
        return np.zeros(leading, object)
    box = input_space(space, form)
    return np.zeros((*leading, *box.shape), box.dtype)


def observation_reader(space: gym.Space[Any], form: Form = "images") -> Callable[[Any], np.ndarray]:
    """Return a function from an observation to its array in `input_space`."""
    if form == "raw":
        return lambda observation: observation
    if form == "images" and isinstance(space, Dict) and IMAGE in space.spaces:
        read_image = observation_reader(space[IMAGE])
        return lambda observation: read_image(observation[IMAGE])
    target = input_space(space, form)
    numbers = np.asarray if isinstance(space, Box) else partial(gym.spaces.flatten, space)
    vector = target.shape if target.shape == space.shape and target.dtype == np.float32 else None

    def read(observation: Any) -> np.ndarray:
        given = np.asarray(numbers(observation))
        if given.shape == vector:  # as a rule
            return given.astype(np.float32, copy=False)
        if given.shape != space.shape and np.squeeze(given).shape != np.squeeze(target.low).shape:
            raise ValueError(f"An observation has the shape {given.shape}, but its space is {space}.")
        array = given.astype(target.dtype, copy=False)
        if target.dtype == np.uint8 and array is not given and (array != given).any():
            raise ValueError(f"An observation has values that are not bytes, but its space is {space}.")
        return array.reshape(target.shape)

    return read


def centre_and_half_width(box: Box) -> tuple[np.ndarray, np.ndarray]:
    """What maps [-1, 1] onto each bounded dimension, and leaves the others as they are."""
    is_bounded = box.bounded_below & box.bounded_above
    low, high = np.where(is_bounded, box.low, -1), np.where(is_bounded, box.high, 1)
    return low / 2 + high / 2, high / 2 - low / 2


def action_writer(space: gym.Space[Any]) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function from a network's draws, with any leading axes, to a new array of the env's actions.

    A bounded dimension spans [-1, 1] for the network. Discrete actions are Python's integers.
    """
    if isinstance(space, Discrete):
        start = int(space.start)
        return lambda choices: (choices + start).astype(object)
    assert isinstance(space, Box)
    # Where the dimensions agree, one number serves for all, which numpy applies faster than a row.
    rows = map(np.ravel, (*centre_and_half_width(space), space.low, space.high))
    centre, half_width, low, high = (row[0, ...] if len(set(row)) == 1 else row for row in rows)
    dtype, shape = space.dtype, space.shape
    is_unit = not centre.any() and (half_width == 1).all()

    def write(draws: np.ndarray) -> np.ndarray:
        actions = np.maximum(draws if is_unit else centre + half_width * draws, low, dtype=dtype)
        actions = np.minimum(actions, high)  # `clip` takes longer
        return actions if len(shape) == 1 else actions.reshape(*draws.shape[:-1], *shape)

    return write


def in_units(actions: np.ndarray, box: Box) -> np.ndarray:
    """Undo `action_writer`, from [B, *box.shape] to [B, A]."""
    centre, half_width = map(np.ravel, centre_and_half_width(box))
    return (actions.reshape(len(actions), -1) - centre) / np.where(half_width, half_width, 1)

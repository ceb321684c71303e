"""Episodes as a table of records, in which each observation stands once.

An episode of T steps has T + 1 rows. A row's `action` and `reward` lead to the next row, unless it `is_last`.
Stacks of frames are put together when they are read.
"""

from typing import Any, NamedTuple

import numpy as np

from rllib_evo.rollout.replay import Ring


def row_type(observation_shape: tuple[int, ...], observation_type: Any, state_size: int, action_size: int) -> np.dtype:
    floats = [("state", "f4", (state_size,)), ("action", "f4", (action_size,)), ("reward", "f4")]
    place = [("step", "i4"), ("is_last", "?"), ("terminated", "?")]
    return np.dtype([("observation", observation_type, observation_shape), *floats, *place], align=True)


def starts(rows: np.ndarray) -> np.ndarray:
    """Return the places of the rows at which a step begins."""
    return np.flatnonzero(~rows["is_last"])


def stacks(rows: np.ndarray, places: np.ndarray, depth: int) -> np.ndarray:
    """Return the last `depth` observations at each place, [B, depth, ...]. An episode's first one is repeated."""
    back = np.minimum(np.arange(depth - 1, -1, -1), rows["step"][places, None])
    return rows["observation"][places[:, None] - back]


class Transitions(NamedTuple):
    """`observations` and `states` are pairs, of before and after."""

    observations: tuple[np.ndarray, np.ndarray]  # [B, depth, ...]
    states: tuple[np.ndarray, np.ndarray]  # [B, S]
    action: np.ndarray  # [B, A]
    reward: np.ndarray  # [B]
    terminated: np.ndarray  # [B]


class EpisodeReplay(Ring):
    """Takes whole episodes."""

    def sample(self, count: int, depth: int, rng: np.random.Generator) -> Transitions:
        rows, ages = self._rows, np.empty(0, int)
        while len(ages) < count:
            drawn = rng.integers(len(self), size=count + 8)
            places = self._places(drawn)
            has_its_past = drawn >= np.minimum(rows["step"][places], depth - 1)  # the oldest may have lost theirs
            ages = np.concatenate([ages, drawn[has_its_past & ~rows["is_last"][places]]])
        here, after = self._places(ages[:count]), self._places(ages[:count] + 1)
        return Transitions(
            (stacks(rows, here, depth), stacks(rows, after, depth)),  # a negative place wraps, as the ring does
            (rows["state"][here], rows["state"][after]),
            rows["action"][here],
            rows["reward"][here],
            rows["terminated"][after],
        )

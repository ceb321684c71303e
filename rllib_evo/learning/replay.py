"""A first-in, first-out replay of transitions, sampled uniformly with replacement."""

from typing import Generic, NamedTuple

import numpy as np

from rllib_evo.compiling import kernel
from rllib_evo.learning.mlp import Vector

CUT = -1
"""In a stored row's `terminated`: the state is not terminal, but the next row does not follow from it."""


class Columns(NamedTuple, Generic[Vector]):
    """Views of a table of B transitions."""

    observation: Vector  # [B, O]
    action: Vector  # [B, A]
    observation_action: Vector  # [B, O + A]
    reward: Vector  # [B, 1]
    terminated: Vector  # [B, 1]
    next_observation: Vector  # [B, O]


def columns(rows: Vector, observation_size: int) -> Columns[Vector]:
    """Name the parts of `rows`. A transition is one float32 row, so a batch is one gather."""
    reward = rows.shape[1] - observation_size - 2
    return Columns(
        observation=rows[:, :observation_size],
        action=rows[:, observation_size:reward],
        observation_action=rows[:, :reward],
        reward=rows[:, reward : reward + 1],
        terminated=rows[:, reward + 1 : reward + 2],
        next_observation=rows[:, reward + 2 :],
    )


def pack(observations: np.ndarray, actions: np.ndarray, rewards: np.ndarray, *, terminated: bool) -> np.ndarray:
    """Turn L consecutive steps into rows. Shapes: [L + 1, O], [L, A] and [L].

    `terminated` says that the last step reached a terminal state. A time limit is not one.
    """
    ends = np.zeros(len(rewards))
    ends[-1:] = 1 if terminated else CUT
    parts = [observations[:-1], actions, rewards[:, None], ends[:, None], observations[1:]]
    return np.concatenate(parts, axis=1, dtype=np.float32)


class Ring:
    """Holds the latest `capacity` rows.

    Rows are addressed by age, never by their place in the ring, so a replay refilled from
    `oldest_first` gives the same batches as the original.
    """

    def __init__(self, capacity: int, row: int | np.dtype) -> None:
        """A row is this many floats, or a record of this type."""
        # The system gives memory to these pages only as they are written.
        self._rows: np.ndarray = np.empty(capacity, (np.float32, (row,)) if isinstance(row, int) else row)
        self._received = 0

    def __len__(self) -> int:
        return min(self._received, len(self._rows))

    def clear(self) -> None:
        self._received = 0

    def add(self, rows: np.ndarray) -> None:
        if rows.dtype.names is None and not np.isfinite(rows).all():
            raise ValueError("Transitions must be finite.")
        rows = rows[-len(self._rows) :]
        self._rows[(self._received + np.arange(len(rows))) % len(self._rows)] = rows
        self._received += len(rows)

    def take(self, ages: np.ndarray, part: slice | int) -> np.ndarray:
        """Copy out some columns of the rows with these ages. The oldest has 0."""
        return self._rows[self._places(ages), part]

    def oldest_first(self, start: int, max_bytes: int) -> np.ndarray:
        """Copy out up to `max_bytes` of rows, beginning with the `start`-th oldest."""
        count = max(1, max_bytes // self._rows[0].nbytes)
        return self._rows[self._places(np.arange(start, min(start + count, len(self))))]

    def _places(self, ages: np.ndarray) -> np.ndarray:
        return (ages + (self._received - len(self))) % len(self._rows)


class Replay(Ring):
    def __init__(self, capacity: int, observation_size: int, action_size: int) -> None:
        super().__init__(capacity, 2 * observation_size + action_size + 2)
        self.observation_size = observation_size

    def sample(self, count: int, rng: np.random.Generator, *, steps: int = 1, gamma: float = 1) -> np.ndarray:
        """Return rows that each span up to `steps` transitions, as far as they were packed together.

        Over k of them, `reward` is the discounted sum, and `terminated` is such that
        gamma * (1 - terminated) is gamma^k, or 0 after a terminal state.
        """
        firsts = rng.integers(len(self), size=count)
        runs = self._rows.take(self._places(firsts[:, None] + np.arange(steps)), axis=0)
        return _spans(runs, np.minimum(steps, len(self) - firsts), self.observation_size, float(gamma))

    def sample_observations(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return `count` observations, or each one once if the replay holds no more than that."""
        ages = np.arange(len(self)) if len(self) <= count else rng.integers(len(self), size=count)
        return self._rows[self._places(ages), : self.observation_size]


@kernel()
def _spans(runs: np.ndarray, lengths: np.ndarray, observation_size: int, gamma: float) -> np.ndarray:
    """Join each run of rows [B, steps, columns] into one. Beyond its length [B], a run is past the newest row."""
    count, _, width = runs.shape
    next_observation = width - observation_size
    reward, terminated = next_observation - 2, next_observation - 1
    spans = np.empty((count, width), np.float32)
    for row in range(count):
        last, discount, total = 0, 1.0, runs[row, 0, reward]
        while last + 1 < lengths[row] and not runs[row, last, terminated]:
            differences = 0  # the only sign of an episode's end in a replay that release 0.1.0 stored
            for feature in range(observation_size):
                differences += runs[row, last, next_observation + feature] != runs[row, last + 1, feature]
            if differences:
                break
            last, discount = last + 1, discount * gamma
            total += discount * runs[row, last, reward]
        for column in range(width):
            spans[row, column] = runs[row, 0 if column < reward else last, column]
        spans[row, reward], spans[row, terminated] = total, 1 - discount * (runs[row, last, terminated] != 1)
    return spans

"""An agent's experience as short sequences, each of which a recurrent network can take up by itself.

Sequences are a structured array [S]. A field holds either a value for each of L steps, padded with zeros, or one for
the whole sequence. These fields are always there:

    observations  [L + 1, ...]  the last is the one after the last step
    length
    follows       whether it continues the episode of the sequence before it
    terminated    whether its last step ended the episode with nothing more to earn
"""

from collections.abc import Mapping

import numpy as np


class Recorder:
    """Cuts one agent's steps in E envs into sequences that never cross an episode's end."""

    def __init__(self, num_envs: int, length: int, held: Mapping[int, np.ndarray] = {}) -> None:
        """`held` is what an earlier recorder's `hold_back` returned."""
        self._length = length
        self._closed = [[held[env].copy()] if env in held else [] for env in range(num_envs)]
        self._open: np.ndarray = np.empty(0)  # [E], once the first step has shown the fields

    def add(
        self,
        observations: tuple[np.ndarray, np.ndarray],
        at_start: Mapping[str, np.ndarray],
        at_each_step: Mapping[str, np.ndarray],
        *,
        acted: np.ndarray,
        terminated: np.ndarray,
        goes_on: np.ndarray,
    ) -> None:
        """Take a step of every env, with the observations before and after it. All arrays are [E, ...]."""
        before, after = observations
        if not len(self._open):
            self._open = np.zeros(len(acted), self._fields(before, at_start, at_each_step))
        sequences, envs = self._open, np.flatnonzero(acted)
        times = sequences["length"][envs]
        if len(new := envs[times == 0]):
            sequences["observations"][new, 0] = before[new]
            for name, values in at_start.items():
                sequences[name][new] = values[new]
        for name, values in at_each_step.items():
            sequences[name][envs, times] = values[envs]
        sequences["observations"][envs, times + 1] = after[envs]
        sequences["terminated"][envs] = terminated[envs]
        sequences["length"][envs] += 1
        self._close((sequences["length"] == self._length) | ~goes_on)
        sequences["follows"] &= goes_on

    def credit(self, env: int, reward: float) -> None:
        """Add to the reward of the last step of an agent that has left `env`."""
        for record in self._closed[env][-1:]:
            record["rewards"][0, record["length"][0] - 1] += reward

    def hold_back(self, envs: np.ndarray) -> dict[int, np.ndarray]:
        """Take out the last sequence where `envs` [E] is true, so that a later recorder can still credit it."""
        held = {env: self._closed[env].pop() for env in np.flatnonzero(envs).tolist() if self._closed[env]}
        for record in held.values():
            record["follows"] = False
        return held

    def finish(self) -> np.ndarray:
        """Return the sequences env by env, each env's in order of time."""
        self._close(np.ones(len(self._open), bool))
        records = [record for of_env in self._closed for record in of_env]
        return joined(records) if records else self._open[:0]

    def _close(self, chosen: np.ndarray) -> None:
        for env in np.flatnonzero(chosen & (self._open["length"] > 0)).tolist():
            record = self._open[env : env + 1]
            self._closed[env].append(record.copy())
            record.view(np.uint8)[:] = 0
            record["follows"] = True

    def _fields(
        self, observations: np.ndarray, at_start: Mapping[str, np.ndarray], at_each_step: Mapping[str, np.ndarray]
    ) -> np.dtype:
        fields = [
            ("observations", observations.dtype, (self._length + 1, *observations.shape[1:])),
            *((name, values.dtype, values.shape[1:]) for name, values in at_start.items()),
            *((name, values.dtype, (self._length, *values.shape[1:])) for name, values in at_each_step.items()),
        ]
        return np.dtype([*fields, ("length", np.int64), ("follows", bool), ("terminated", bool)], align=True)


def joined(parts: list[np.ndarray]) -> np.ndarray:
    """Concatenate as bytes. numpy would compare and copy field by field, which is many times slower."""
    return np.concatenate([part.view(np.uint8) for part in parts]).view(parts[0].dtype)


def step_mask(sequences: np.ndarray) -> np.ndarray:
    """Return [S, L]: which steps are not padding. Indexing with it lays the T real steps end to end."""
    return np.arange(sequences["observations"].shape[1] - 1) < sequences["length"][:, None]


def continues(sequences: np.ndarray) -> np.ndarray:
    """Return [T]: whether a step is followed by the next one of its episode."""
    flags = np.ones(sequences["length"].sum(), bool)
    flags[sequences["length"].cumsum() - 1] = np.append(sequences["follows"][1:], False)
    return flags


def next_values(sequences: np.ndarray, values: np.ndarray) -> np.ndarray:
    """From the values of all observations [S, L + 1], return [T]: the value of the state after each step."""
    mask = step_mask(sequences)
    after = np.where(continues(sequences), np.roll(values[:, :-1][mask], -1), values[:, 1:][mask])
    after[(sequences["length"].cumsum() - 1)[sequences["terminated"]]] = 0
    return after


def padded(steps: np.ndarray, mask: np.ndarray, fill: float = 0) -> np.ndarray:
    """Turn [T, ...] back into [S, L, ...]."""
    table = np.full((*mask.shape, *steps.shape[1:]), fill, steps.dtype)
    table[mask] = steps
    return table

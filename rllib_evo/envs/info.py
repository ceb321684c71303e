"""The numbers in an env's `info`, gathered over an episode."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

NUMBERS = (float, int, np.floating, np.integer, np.bool_)
SUCCESS_KEYS = ("is_success", "success")
UNPAID = "gave_no_reward"
"""In the `info` of a step whose reward was None."""
UNTRANSFORMED_REWARD = "untransformed_reward"
"""If an agent's `info` has this, its return is reported from it. It still learns from the reward."""
_NOT_THE_ENVS = ("episode", "final_info", "final_obs", "players")
"""Sections that `RecordEpisodeStatistics`, Gymnasium's vector envs and envpool add."""


class InfoLog:
    def __init__(self) -> None:
        self._tallies: dict[str, tuple[float, int, float]] = {}
        """Each key's sum, count and last value."""

    def add(self, info: Mapping[str, Any], section: str = "") -> None:
        """The keys of a dict in it are joined to its own with a slash."""
        tallies = self._tallies
        for key, value in info.items():
            if isinstance(value, NUMBERS):
                last = float(value)
            elif key in SUCCESS_KEYS and (value is None or isinstance(value, np.ndarray)):
                last = float(value is not None and value.all())
            elif isinstance(value, np.ndarray) and value.size == 1 and value.dtype.kind in "biuf":
                last = float(value.item())
            else:
                if isinstance(value, dict) and key not in _NOT_THE_ENVS:
                    self.add(value, f"{section}{key}/")
                continue
            key = f"{section}{key}" if section else key
            total, count, _ = tallies.get(key, (0.0, 0, 0.0))
            tallies[key] = total + last, count + 1, last

    def means(self) -> dict[str, float]:
        return {str(key): total / count for key, (total, count, _) in self._tallies.items()}

    def finals(self) -> dict[str, float]:
        return {str(key): last for key, (_, _, last) in self._tallies.items()}


class InfoTable:
    """The same for each env of a vector env, whose `info` has arrays."""

    def __init__(self, size: int) -> None:
        self._size, self._tallies = size, dict[str, np.ndarray]()
        """[3, E] for each key."""

    def add(self, indices: np.ndarray, infos: Mapping[str, Any], section: str = "") -> None:
        for name, values in infos.items():
            key = f"{section}{name}"
            if isinstance(values, dict) and name not in _NOT_THE_ENVS:
                self.add(indices, values, f"{key}/")
            is_number = isinstance(values, np.ndarray) and values.ndim == 1 and values.dtype.kind in "biuf"
            if is_number and str(name)[0] != "_":
                if key not in self._tallies:
                    self._tallies[key] = np.zeros((3, self._size))
                given, (totals, counts, lasts) = infos.get(f"_{name}", ...), self._tallies[key]
                own, values = indices[given], values[given]
                totals[own] += values
                counts[own] += 1
                lasts[own] = values

    def clear(self, indices: np.ndarray) -> None:
        for tallies in self._tallies.values():
            tallies[:, indices] = 0

    def of(self, index: int) -> tuple[dict[str, float], dict[str, float]]:
        """Return the means and the last values."""
        own = {str(key): each[:, index].tolist() for key, each in self._tallies.items() if each[1, index]}
        return {key: total / count for key, (total, count, _) in own.items()}, {key: own[key][2] for key in own}


def mean_by_key(rows: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """A NaN stands for "did not happen" and is left out, as a missing key is."""
    keys = dict.fromkeys(key for row in rows for key in row)
    columns = {key: [row[key] for row in rows if not math.isnan(row.get(key, math.nan))] for key in keys}
    return {key: float(np.mean(column)) if column else math.nan for key, column in columns.items()}


def with_failures(rows: Sequence[Mapping[str, float]]) -> list[dict[str, float]]:
    """Some envs mention success only when there is one, so an episode that lacks the others' key has failed."""
    failure = {key: 0.0 for key in SUCCESS_KEYS if any(key in row for row in rows)}
    return [{**failure, **row} for row in rows]

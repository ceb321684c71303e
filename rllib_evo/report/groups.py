"""Trials that differ only in their seed."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from rllib_evo import nested
from rllib_evo.report.logs import SCORE, Trial
from rllib_evo.report.statistics import Estimate, estimate
from rllib_evo.runtime.goal import Goal

_LONGEST_LABEL = 64


@dataclass(eq=False)
class Group:
    algorithm: str
    settings: dict[str, Any]
    trials: list[Trial] = field(default_factory=list)
    label: str = ""

    @cached_property
    def experiment(self) -> str:
        """The first, since a repeat goes to a folder with a number after its name."""
        return min(trial.experiment for trial in self.trials)

    @property
    def env(self) -> str:
        return " to ".join(str(self.settings[key]) for key in ("env", "target_env") if self.settings.get(key))

    @property
    def dependence(self) -> str | None:
        """Why its trials are no independent seeds, if they are not."""
        if self.trials[0].population is not None:  # they copy each other
            return "one population"
        seeds = [text_of(seed) for trial in self.trials if (seed := trial.settings.get("seed")) is not None]
        return "repeated seeds" if len(set(seeds)) < len(seeds) else None

    @property
    def goal(self) -> Goal:
        return self.trials[0].goal

    def finals(self, key: str = SCORE) -> np.ndarray:
        return np.array([trial.last(key) for trial in self.trials])

    @cached_property
    def final(self) -> Estimate:
        """Of the metric."""
        return self.estimate(self.finals()[:, None])

    @property
    def num_failed(self) -> int:
        return sum(trial.has_failed for trial in self.trials)

    @property
    def standing(self) -> tuple[float, float]:
        """Lower is better. Settings under which a trial has failed cannot win by what it had reached."""
        return self.num_failed / len(self.trials), -self.goal.score(self.final.centre[0])

    def column(self, key: str) -> list[np.ndarray]:
        return [trial.columns[key] for trial in self.trials if key in trial.columns]

    def estimate(self, values: np.ndarray) -> Estimate:
        return estimate(values, are_independent=self.dependence is None)


def grouped(trials: Sequence[Trial]) -> dict[str, list[Group]]:
    """By env, since returns of different ones cannot be compared. The best come first."""
    groups: dict[str, Group] = {}
    for trial in trials:
        settings = _shared_settings(trial, trials)
        population = trial.population is not None and trial.experiment_path
        key = json.dumps([trial.algorithm, settings, population], sort_keys=True)
        groups.setdefault(key, Group(trial.algorithm, settings)).trials.append(trial)
    by_env = defaultdict(list)
    for group in sorted(groups.values(), key=lambda group: group.standing):
        by_env[group.env].append(group)
    for peers in by_env.values():
        _label(peers)
    return dict(sorted(by_env.items()))


def ranked(trials: Sequence[Trial]) -> list[Group]:
    """All of a sweep's groups, with the best first."""
    return sorted((group for groups in grouped(trials).values() for group in groups), key=lambda each: each.standing)


def differing(groups: Sequence[Group]) -> list[str]:
    """Return the settings that have more than one value among the groups that have them."""
    values = defaultdict(set)
    for group in groups:
        for key, value in group.settings.items():
            values[key].add(text_of(value))
    for algorithm in {group.algorithm for group in groups}:  # within one algorithm, absent means the default
        keys = [group.settings.keys() for group in groups if group.algorithm == algorithm]
        for key in set().union(*keys).difference(set(keys[0]).intersection(*keys)):
            values[key].add("")
    return sorted(key for key, seen in values.items() if len(seen) > 1)


def text_of(value: Any) -> str:
    return value if isinstance(value, str) else f"{value:.10g}" if isinstance(value, float) else json.dumps(value)


def _shared_settings(trial: Trial, trials: Sequence[Trial]) -> dict[str, Any]:
    settings = {key: value for key, value in trial.settings.items() if key != "seed"}
    if trial.population is None:
        return {
            key: int(value) if isinstance(value, float) and value.is_integer() else value
            for key, value in settings.items()
        }
    peers = [other.settings for other in trials if other.experiment_path == trial.experiment_path]
    tuned = {
        nested.dotted(path) for step in trial.population.get("schedule", ()) for path in nested.leaves(step["values"])
    }
    keys = dict.fromkeys(key for peer in peers for key in peer if key != "seed")
    return {
        key: "by PBT" if key in tuned or any(peer.get(key) != settings.get(key) for peer in peers) else settings[key]
        for key in keys
    }


def _label(groups: list[Group]) -> None:
    """By experiment, with the settings that tell the groups of one experiment apart."""
    names = {group.experiment for group in groups}
    keys = {name: differing([group for group in groups if group.experiment == name]) for name in names}
    for group in groups:
        name = group.experiment
        values = [f"{_short(key, keys[name])}={text_of(group.settings.get(key, 'default'))}" for key in keys[name]]
        group.label = " ".join([name, *values])
    is_name_in_the_way = len(names) == 1 and groups[1:] and max(len(each.label) for each in groups) > _LONGEST_LABEL
    for group in groups:
        label = (is_name_in_the_way and group.label[len(group.experiment) + 1 :]) or group.label
        group.label = label if len(label) <= _LONGEST_LABEL else f"{label[: _LONGEST_LABEL - 1]}…"
    counts, seen = Counter(group.label for group in groups), Counter[str]()
    for group in groups:
        if counts[group.label] > 1:
            seen[group.label] += 1
            group.label += f" ({seen[group.label]})"


def _short(key: str, keys: Sequence[str]) -> str:
    """Return its last part, unless another key ends the same."""
    last = key.rpartition(".")[2]
    return last if sum(other.rpartition(".")[2] == last for other in keys) == 1 else key

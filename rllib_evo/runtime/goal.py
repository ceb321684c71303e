"""What "best" means in an experiment: one metric, and whether it should be high or low."""

import json
import math
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import Any

from rllib_evo import tune_compat
from rllib_evo.checkpoint.folders import Folder
from rllib_evo.envs.info import SUCCESS_KEYS
from rllib_evo.runtime.episode_metrics import FLAT_RETURN, OLD_RESULT_KEYS, RETURN
from rllib_evo.settings import suggestion

GOAL = "goal.json"
EVALUATION, RUNNERS = "evaluation/", "env_runners/"
EVALUATION_RETURN = EVALUATION + FLAT_RETURN
INFO = f"{RUNNERS}info_final/"
_OF_EPISODES = {"return": RETURN, RETURN: RETURN, **OLD_RESULT_KEYS}


@dataclass(frozen=True)
class Goal:
    """What the trials of a run, and whoever loads it, need to know of its experiment."""

    metric: str | None = None
    """A result key, or a name in the env's `info`. None stands for the highest return."""
    mode: str = "max"
    time_total_s: float | None = None
    """From the stop rule."""
    start: int = 0
    """How often the run has been resumed."""
    is_column: bool = False
    """Does every result have the metric under this very name? A scheduler must know its key in advance."""

    @classmethod
    def given(cls, checkpoint_config: Mapping[str, Any], scheduler: Mapping[str, Any], **more: Any) -> "Goal":
        """For an experiment that has no `metric` of its own."""
        if metric := checkpoint_config.get("checkpoint_score_attribute"):
            return cls(metric, checkpoint_config.get("checkpoint_score_order", "max"), **more)
        return cls(scheduler.get("metric"), scheduler.get("mode", "max"), **more)

    @classmethod
    def of(cls, experiment: Folder) -> "Goal":
        """A run by plain Tune has no record of ours, and one of release 0.1.0 only its settings."""
        with suppress(OSError, ValueError, KeyError):
            if experiment.has(GOAL):
                return cls(**json.loads(experiment.read(GOAL)))
            if experiment.has("params.json"):
                about = json.loads(experiment.read("params.json"))
                return cls.given(about["checkpoint_config"], about["scheduler"])
            return cls.given(*tune_compat.ranking_in_tunes_state(experiment.filesystem, experiment.path))
        return cls()

    def write(self, experiment: Folder) -> None:
        experiment.write(GOAL, json.dumps(asdict(self)).encode())

    def changed(self, metric: str | None, mode: str | None) -> "Goal":
        """Another metric does not inherit this one's mode."""
        new = replace(self, metric=metric or self.metric)
        new = replace(new, mode=mode or (self.mode if set(new.keys) & set(self.keys) else "max"))
        if metric == "return" or new.metric is None:
            return replace(new, metric=None if new.mode == "max" else FLAT_RETURN)
        return new

    @property
    def keys(self) -> list[str]:
        """Those that the metric may stand for, with the likeliest first."""
        metric = self.metric or "return"
        section, name = EVALUATION * metric.startswith(EVALUATION), metric.removeprefix(EVALUATION)
        if name in _OF_EPISODES:
            return [f"{section}{RUNNERS}{_OF_EPISODES[name]}"]
        if name.startswith(RUNNERS):
            return [metric]
        names = dict.fromkeys([name, name.replace(".", "/"), name.replace(".", "/").removeprefix("info/")])
        return [f"{section}{place}{each}" for place in (INFO, RUNNERS, "") for each in names]

    @property
    def key(self) -> str:
        """Ask `among` first, unless the metric is a whole key."""
        return self.keys[0] if len(self.keys) == 1 else str(self.metric)

    def among(self, keys: Collection[str]) -> "Goal":
        """Return the goal with its metric's whole key, if these have one that it stands for."""
        return replace(self, metric=self.metric and next((key for key in self.keys if key in keys), self.metric))

    @property
    def name(self) -> str:
        return short_name(self.key)

    @property
    def return_beside_successes(self) -> str | None:
        """If the metric is a rate of success, the return's key. An env may mention only successes, so wherever
        there is that return, no value means 0.
        """
        is_rate = self.keys[0].rpartition("/")[2] in SUCCESS_KEYS
        return EVALUATION * self.keys[0].startswith(EVALUATION) + FLAT_RETURN if is_rate else None

    @property
    def extreme(self) -> str:
        return "highest" if self.mode == "max" else "lowest"

    def score(self, value: float | None) -> float:
        """Higher is better, and no value is worst."""
        return -math.inf if value is None or math.isnan(value) else value if self.mode == "max" else -value

    def hint(self, keys: Iterable[str]) -> str:
        """For a metric that is not among these keys."""
        names = sorted({short_name(key) for key in keys})
        of_info = [key.removeprefix(INFO) for key in keys if key.startswith(INFO)]
        return (
            suggestion(self.name, names, cutoff=0.75) or f" The env's `info` has {', '.join(of_info) or 'no number'}."
        )


def short_name(key: str) -> str:
    """Return the shortest metric that stands for a result key."""
    return key.replace(FLAT_RETURN, "return").replace(INFO, "").replace(f"{RUNNERS}info_mean/", "info_mean/")

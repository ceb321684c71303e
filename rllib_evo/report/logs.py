"""Finding trials, and reading their settings and results. Only text is read, so no run's code is needed or run."""

import csv
import io
import json
import posixpath
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
from ray.tune.utils import flatten_dict

from rllib_evo import nested
from rllib_evo.checkpoint import logs
from rllib_evo.checkpoint.files import FAILED, MANIFEST, CheckpointError, checkpoint_number, reading
from rllib_evo.checkpoint.folders import Folder
from rllib_evo.redaction import redacted
from rllib_evo.registry import ALGORITHMS
from rllib_evo.runtime import diagnosis
from rllib_evo.runtime.charts import ByStage
from rllib_evo.runtime.episode_metrics import FLAT_RETURN, STEPS
from rllib_evo.runtime.goal import EVALUATION_RETURN, Goal

SECONDS = "time_total_s"
SCORE = "/score"
"""The column of the metric, under whichever key a trial has logged it."""
CHARTS = list({chart.title: chart for algorithm in ALGORITHMS.values() for chart in algorithm.charts}.values())
"""Those of all algorithms. A trial's keys tell which apply to it, since plain Tune stores no algorithm's name."""
_TEXTS = {chart.stage_key for chart in CHARTS if isinstance(chart, ByStage)}
_TARGET_RETURNS = {key for algorithm in ALGORITHMS.values() if (key := algorithm.target_return_key)}
_OTHER_NAMES = {"timesteps_total": STEPS, "episode_reward_mean": FLAT_RETURN}
_OF_CHARTS = [pattern for chart in CHARTS for pattern in chart.patterns]
_WANTED = [SECONDS, EVALUATION_RETURN, *_OTHER_NAMES, *_OTHER_NAMES.values(), *_TARGET_RETURNS, *_OF_CHARTS]
_WANTED.append(f"{diagnosis.SECTION}/.+")
_LOGS = ("progress.csv", "result.json")


@dataclass(frozen=True)
class Trial:
    experiment_path: str
    name: str
    algorithm: str
    settings: dict[str, Any]
    """With dots in the keys."""
    columns: dict[str, np.ndarray]
    population: dict[str, Any] | None
    """Under PBT: the winner's record, or {} while there is none."""
    goal: Goal = field(default_factory=Goal)
    has_failed: bool = False

    def last(self, key: str) -> float:
        """Return the latest value that is a number, or NaN."""
        values = self.columns.get(key, np.empty(0))
        return float([np.nan, *values[np.isfinite(values)][-1:]][-1])

    @property
    def experiment(self) -> str:
        return posixpath.basename(self.experiment_path)


def read_trials(runs: Sequence[str], metric: str | None = None, mode: str | None = None) -> list[Trial]:
    """Each run is a trial's folder, an experiment's, or one that holds experiments. All trials get the same goal."""
    folders = dict[str, Folder]()
    for run in runs:
        with reading(run):
            folders |= {folder.path: folder for folder in _trial_folders(run)}
    experiments = {folder.parent.path: folder.parent for folder in folders.values()}
    goals = [Goal.of(experiment).changed(metric, mode) for experiment in experiments.values()]
    if len({(goal.keys[0], goal.mode) for goal in goals}) > 1:
        if metric:
            raise CheckpointError(f"These runs differ in whether a high `{metric}` is good. Give --mode.")
        warnings.warn(
            "These runs have different metrics, so the return ranks them. --metric names another.", stacklevel=1
        )
        goals = [Goal().changed(None, mode)]
    try:
        return trials_in(folders.values(), goals[0])
    except _NoMetricError as error:
        if metric:
            raise
        warnings.warn(f"{error} The return ranks them instead.", stacklevel=1)
        return trials_in(folders.values(), Goal())


class _NoMetricError(CheckpointError):
    pass


def trials_in(folders: Iterable[Folder], goal: Goal) -> list[Trial]:
    trials, wanted, keys = [], re.compile("|".join([*_WANTED, *map(re.escape, goal.keys)])), set[str]()
    for folder in folders:
        with reading(folder.path):
            columns = _columns(folder, wanted, goal, keys)
            if np.isfinite(columns.get(FLAT_RETURN, [])).any() and columns.keys() >= {STEPS, SECONDS}:
                own = goal.among(columns)
                trials.append(_trial(folder, columns | {SCORE: columns.get(own.key, np.empty(0))}, own))
            else:
                warnings.warn(f"{folder.path} has reported no return yet, and is left out.", stacklevel=1)
    if not trials:
        raise CheckpointError("None of these trials has reported a return yet.")
    if not any(np.isfinite(trial.last(SCORE)) for trial in trials):
        raise _NoMetricError(f"None of these trials has reported `{goal.name}`.{goal.hint(keys - set(goal.keys))}")
    for trial in trials if (beside := goal.return_beside_successes) else ():
        if (returns := trial.columns.get(str(beside))) is not None:
            rates = trial.columns[SCORE] if len(trial.columns[SCORE]) else np.full(len(returns), np.nan)
            trial.columns[SCORE] = np.where(np.isnan(rates) & np.isfinite(returns), 0, rates)
    for trial in (trial for trial in trials if np.isnan(trial.last(SCORE))):
        warnings.warn(f"{trial.experiment_path}/{trial.name} has no `{goal.name}`, and is left out.", stacklevel=1)
    return [trial for trial in trials if np.isfinite(trial.last(SCORE))]


def _trial_folders(run: str) -> list[Folder]:
    folder = Folder.at(run)
    if checkpoint_number(folder.name) >= 0 or folder.has(MANIFEST):
        folder = folder.parent
    places = {posixpath.dirname(name) for name in folder.file_sizes() if posixpath.basename(name) in _LOGS}
    if not places:
        raise CheckpointError(f"{run} holds no trial's progress.csv or result.json.")
    return [Folder(folder.filesystem, (folder / place).path.rstrip("/")) for place in sorted(places)]


def _trial(folder: Folder, columns: dict[str, np.ndarray], goal: Goal) -> Trial:
    parent, name = folder.parent, folder.name
    about, own = _json(parent, "params.json"), _json(folder, "params.json")
    # The command records every setting, and each trial only those that it was given.
    shared = {key: value for key, value in _dotted(about.get("config", {})).items() if not nested.is_grid(value)}
    is_population = about.get("scheduler", {}).get("type") == "pbt" or parent.has("pbt_schedule.json")
    algorithm = about.get("run") or name.partition("_")[0]  # Tune's own folder names begin with it
    population = _json(parent, "pbt_schedule.json") if is_population else None
    start = {"restore": about["restore"]} if about.get("restore") else {}
    settings = shared | _dotted(own) | start
    for key in _TARGET_RETURNS & columns.keys():
        if np.isfinite(columns[key]).any():  # a transfer is judged where its policy is to work
            columns = columns | {FLAT_RETURN: columns[key]} | ({} if goal.metric else {SCORE: columns[key]})
        else:  # never scored there, so it stands with the runs on its source
            settings.pop("target_env", None)
    return Trial(parent.path, name, algorithm, settings, columns, population, goal, folder.has(FAILED))


def _dotted(config: dict[str, Any]) -> dict[str, Any]:
    return {nested.dotted(path): value for path, value in nested.leaves(redacted(config)).items() if value != {}}


def _json(folder: Folder, name: str) -> dict[str, Any]:
    try:
        return dict(json.loads(folder.read(name))) if folder.has(name) else {}
    except (ValueError, TypeError) as error:
        raise CheckpointError(f"{(folder / name).path} is damaged: {error}") from None


def _columns(folder: Folder, wanted: re.Pattern[str], goal: Goal, keys: set[str]) -> dict[str, np.ndarray]:
    """Tune's CSV file has only the columns of the first result, which may have come before any episode ended.

    All the logs' keys are added to `keys`.
    """

    @cache
    def is_wanted(key: str) -> bool:
        keys.add(key)
        return bool(wanted.fullmatch(key))

    columns: dict[str, np.ndarray] = {}
    for name in filter(folder.has, _LOGS):
        columns = _columns_in(folder, name, is_wanted) or columns
        if FLAT_RETURN in columns and goal.among(columns).key in columns:
            break
    return columns


def _columns_in(folder: Folder, name: str, is_wanted: Callable[[str], bool]) -> dict[str, np.ndarray]:
    try:
        columns = (_from_csv if name == "progress.csv" else _from_json_lines)(logs.read(folder, name), is_wanted)
    except (ValueError, TypeError) as error:
        raise CheckpointError(f"{(folder / name).path} is damaged, or its metric is no number: {error}") from None
    for old, current in _OTHER_NAMES.items():
        if old in columns:
            columns.setdefault(current, columns.pop(old))
    return columns


def _from_csv(content: bytes, is_wanted: Callable[[str], bool]) -> dict[str, np.ndarray]:
    whole_lines = memoryview(content)[: content.rfind(b"\n") + 1]  # a running trial may be in the middle of one
    heading = next(csv.reader([content.partition(b"\n")[0].decode("utf-8-sig")]))
    types = {name: pa.string() if name in _TEXTS else pa.float64() for name in heading if is_wanted(name)}
    if not (types and whole_lines):
        return {}
    options = pyarrow.csv.ConvertOptions(column_types=types, include_columns=list(types))
    parsing = pyarrow.csv.ParseOptions(newlines_in_values=True)  # as in the text of an array
    table = pyarrow.csv.read_csv(pa.BufferReader(whole_lines), parse_options=parsing, convert_options=options)
    return {name: table[name].to_numpy() for name in types}


def _from_json_lines(content: bytes, is_wanted: Callable[[str], bool]) -> dict[str, np.ndarray]:
    rows = [{key: value for key, value in result.items() if is_wanted(key)} for result in _results(content)]
    keys = dict.fromkeys(key for row in rows for key in row)
    return {key: np.array([row.get(key) for row in rows], object if key in _TEXTS else float) for key in keys}


def _results(content: bytes) -> Iterator[dict[str, Any]]:
    for line in io.BytesIO(content):
        if line.endswith(b"\n") and line.strip():
            yield flatten_dict({key: value for key, value in json.loads(line).items() if key != "config"})

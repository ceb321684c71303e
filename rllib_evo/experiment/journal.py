"""The records from which a run resumes. `docs/storage.md` describes them.

Tune's own state is not used for that. It is uploaded apart from the checkpoints, so after a kill it can name one
that is gone, and when it is cut short Tune starts over without a word.
"""

import pickle
import re
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from ray import cloudpickle

from rllib_evo.core.checkpoint import TRIAL_RECORD, CheckpointError, Folder, checkpoint_number
from rllib_evo.experiment.spec import Experiment
from rllib_evo.experiment.trials import PlannedTrial

FORMAT = 1
EXPERIMENT = "experiment.pkl"
FINISHED = "finished.pkl"
LOGS = ("result.json", "progress.csv")
_NOT_STORED = ("origin", "renamed")


@dataclass(frozen=True)
class Record:
    """A trial at a checkpoint, or at its end."""

    own: dict[str, Any]
    result: dict[str, Any]
    schedule: list[dict[str, Any]] | None
    log_sizes: dict[str, int]
    file_sizes: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class History:
    """What a trial's folder holds."""

    checkpoints: list[tuple[Folder, Record]] = field(default_factory=list)
    """The whole ones, oldest first."""
    damaged: list[Folder] = field(default_factory=list)
    last_number: int = -1
    """Of any checkpoint, even one that was cut short, so that none is written over."""
    end: Record | None = None


# The experiment


def next_start(folder: Folder) -> Folder:
    """Return the folder for the provenance of a resume."""
    start = folder / f"resume-{max(_resumes(folder), default=0) + 1}"
    folder.filesystem.create_dir(start.path)
    return start


def write_experiment(start: Folder, experiment: Experiment, planned: list[PlannedTrial]) -> None:
    stored = {each.name: getattr(experiment, each.name) for each in fields(experiment) if each.name not in _NOT_STORED}
    # Read apart, because the user's modules must be found before the rest can be unpickled.
    content = cloudpickle.dumps({"experiment": stored, "trials": [vars(trial) for trial in planned]})
    _write(start, EXPERIMENT, {"module_folders": experiment.module_folders, "content": content})


def module_folders(folder: Folder) -> tuple[str, ...]:
    return tuple(_latest_experiment(folder)["module_folders"])


def read_experiment(folder: Folder) -> tuple[Experiment, list[PlannedTrial]]:
    try:
        content = pickle.loads(_latest_experiment(folder)["content"])
    except (ImportError, AttributeError) as error:
        raise CheckpointError(f"The experiment in {folder.path} needs code that is not here: {error}.") from error
    return Experiment(**content["experiment"]), [PlannedTrial(**trial) for trial in content["trials"]]


def _latest_experiment(folder: Folder) -> dict[str, Any]:
    starts = [*(folder / f"resume-{number}" for number in sorted(_resumes(folder), reverse=True)), folder]
    if stored := next(filter(None, (_read(start, EXPERIMENT) for start in starts)), None):
        return stored
    raise CheckpointError(f"{folder.path} cannot be resumed: its {EXPERIMENT} is missing or damaged.")


def _resumes(folder: Folder) -> list[int]:
    return [int(match[1]) for name in folder.subfolders() if (match := re.fullmatch(r"resume-(\d+)", name))]


# Its trials


def upload_logs(local: Path, trial: Folder) -> dict[str, int]:
    """Return their sizes, to which a resume cuts them back."""
    logs = {name: (local / name).read_bytes() for name in LOGS if (local / name).exists()}
    trial.filesystem.create_dir(trial.path)
    for name, content in logs.items():
        trial.write(name, content)
    return {name: len(content) for name, content in logs.items()}


def download_logs(trial: Folder, record: Record, local: Path) -> None:
    """Results after `record` will be made again, so they are left out."""
    for name in LOGS:
        content = trial.read(name)[: record.log_sizes.get(name, 0)] if trial.has(name) else b""
        (local / name).write_bytes(content[: content.rfind(b"\n") + 1])


def write_record(folder: Folder, name: str, record: Record) -> None:
    _write(folder, name, vars(record))


def read_history(trial: Folder) -> History:
    numbered = sorted((number, name) for name in trial.subfolders() if (number := checkpoint_number(name)) >= 0)
    whole, damaged = [], []
    for folder in (trial / name for _, name in numbered):
        record = _read_record(folder, TRIAL_RECORD)
        if record is not None and record.file_sizes.items() <= folder.file_sizes().items():
            whole.append((folder, record))
        elif record is not None:
            damaged.append(folder)
    return History(whole, damaged, numbered[-1][0] if numbered else -1, _read_record(trial, FINISHED))


def _read_record(folder: Folder, name: str) -> Record | None:
    stored = _read(folder, name)
    return None if stored is None else Record(**stored)


def _write(folder: Folder, name: str, content: dict[str, Any]) -> None:
    folder.write(name, cloudpickle.dumps({"format": FORMAT, **content}))


def _read(folder: Folder, name: str) -> dict[str, Any] | None:
    """A record that was cut short counts as absent."""
    try:
        stored: dict[str, Any] | None = pickle.loads(folder.read(name)) if folder.has(name) else None
    except (pickle.UnpicklingError, EOFError):
        return None
    if stored is not None and (found := stored.pop("format")) > FORMAT:
        raise CheckpointError(
            f"{folder.path} has format {found}, and this version reads up to {FORMAT}. Upgrade rllib_evo."
        )
    return stored

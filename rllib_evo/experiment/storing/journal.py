"""The records from which a run resumes. `docs/storage.md` describes them.

Tune's own state is not used for that. It is uploaded apart from the checkpoints, so after a kill it can name one
that is gone, and when it is cut short Tune starts over without a word.
"""

import pickle
import re
from contextlib import suppress
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from ray import cloudpickle

from rllib_evo.checkpoint import format_1, logs
from rllib_evo.checkpoint.files import (
    FAILED,
    MANIFEST,
    PREFIX,
    TRIAL_RECORD,
    CheckpointError,
    CutShortError,
    verify,
)
from rllib_evo.checkpoint.folders import Folder
from rllib_evo.config import credentials
from rllib_evo.experiment.reading.spec import Experiment
from rllib_evo.experiment.reading.trials import PlannedTrial

FORMAT = 1
EXPERIMENT = "experiment.pkl"
FINISHED = "finished.pkl"
LOGS = ("result.json", "progress.csv")
SUGGESTIONS = "suggestions.pkl"
_EVENTS = "events.out.tfevents"
_RESUME = "resume-"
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

    latest: tuple[Folder, Record] | None = None
    """The newest whole checkpoint."""
    damaged: list[str] = field(default_factory=list)
    """What is wrong with each newer one."""
    last_number: int = -1
    """Of any checkpoint, even one that was cut short, so that none is written over."""
    end: Record | None = None


# The experiment


def latest_start(folder: Folder) -> int:
    return max(folder.numbered(_RESUME), default=0)


def is_taken_over(folder: Folder, start: int) -> bool:
    """Has the run been resumed since this start? No lock reaches another machine, so the earlier command gives way."""
    return folder.has(f"{_RESUME}{start + 1}")


def next_start(folder: Folder) -> tuple[int, Folder]:
    """Return the number of a resume, and the folder for its provenance."""
    number = latest_start(folder) + 1
    folder.filesystem.create_dir((start := folder / f"{_RESUME}{number}").path)
    return number, start


def write_experiment(start: Folder, experiment: Experiment, planned: list[PlannedTrial]) -> None:
    stored = {each.name: getattr(experiment, each.name) for each in fields(experiment) if each.name not in _NOT_STORED}
    # Read apart, because the user's modules must be found before the rest can be unpickled.
    content = cloudpickle.dumps({"experiment": stored, "trials": [vars(trial) for trial in planned]})
    _write(start, EXPERIMENT, {"module_folders": experiment.module_folders, "content": content})


def module_folders(folder: Folder) -> tuple[str, ...]:
    return tuple(_latest_experiment(folder)["module_folders"])


def read_experiment(folder: Folder) -> tuple[Experiment, list[PlannedTrial]]:
    try:
        content = credentials.moved_to_variables(format_1.loads(_latest_experiment(folder)["content"]))
    except (ImportError, AttributeError) as error:
        raise CheckpointError(f"The experiment in {folder.path} needs code that is not here: {error}.") from error
    if restore := content["experiment"]["restore"]:  # release 0.1.0 took a URI with credentials
        content["experiment"]["restore"] = re.sub("://[^@]*:[^@]*@", "://", restore)
    content["experiment"].setdefault("earlier_defaults", format_1.defaults_of(content["experiment"]["run"]))
    planned, suggested = [PlannedTrial(**trial) for trial in content["trials"]], read_suggestions(folder)
    return Experiment(**content["experiment"]), [*suggested, *planned[len(suggested) :]]


def write_suggestions(folder: Folder, suggested: list[PlannedTrial]) -> None:
    """They take the places of the first planned trials."""
    _write(folder, SUGGESTIONS, {"trials": [vars(trial) for trial in suggested]})


def read_suggestions(folder: Folder) -> list[PlannedTrial]:
    return [PlannedTrial(**trial) for trial in (_read(folder, SUGGESTIONS) or {"trials": []})["trials"]]


def _latest_experiment(folder: Folder) -> dict[str, Any]:
    starts = [*reversed(folder.numbered(_RESUME).values()), folder]
    if stored := next(filter(None, (_read(start, EXPERIMENT) for start in starts)), None):
        return stored
    raise CheckpointError(f"{folder.path} cannot be resumed: its {EXPERIMENT} is missing or damaged.")


# Its trials


def upload_logs(local: Path, trial: Folder) -> dict[str, int]:
    """Return their sizes, to which a resume cuts them back."""
    trial.filesystem.create_dir(trial.path)
    return {name: logs.store(local / name, trial) for name in log_sizes(local)}


def upload_changes(run: Folder, start: int, source: str, destination: str, *, whole: bool = False) -> None:
    """In the place of Tune's own upload, which writes over each log, and leaves nothing of it when a disk is full."""
    if is_taken_over(run, start):
        return
    stored = (root := Folder(run.filesystem, destination)).file_sizes()
    for path in filter(Path.is_file, Path(source).rglob("*")):
        name = path.relative_to(source).as_posix()
        with suppress(FileNotFoundError):  # Tune replaces its state through a temporary file
            is_changed, folder = stored.get(name) != path.stat().st_size, (root / name).parent
            if path.name in LOGS or path.name.startswith(_EVENTS):
                if is_changed:
                    logs.store(path, folder, whole=whole)
            elif is_changed or path.suffix in (".json", ".pkl"):
                run.filesystem.create_dir(folder.path)
                folder.write(path.name, path.read_bytes())


def log_sizes(local: Path) -> dict[str, int]:
    return {name: (local / name).stat().st_size for name in LOGS if (local / name).exists()}


def cut_logs(local: Path, sizes: dict[str, int]) -> None:
    """Drop the results that a retry makes again. Tune's loggers append, and write the CSV heading only once."""
    for name in log_sizes(local):
        with (local / name).open("r+b") as file:
            file.truncate(sizes.get(name) or len(file.readline()) * name.endswith(".csv"))


def download_logs(trial: Folder, record: Record, local: Path) -> None:
    """Results after `record` will be made again, so they are left out."""
    for name in LOGS:
        content = logs.read(trial, name)[: record.log_sizes.get(name, 0)]
        (local / name).write_bytes(content[: content.rfind(b"\n") + 1])


def write_record(folder: Folder, name: str, record: Record) -> None:
    _write(folder, name, vars(record))


def note_failure(trial: Folder, error: str) -> None:
    trial.filesystem.create_dir(trial.path)
    trial.write(FAILED, error.encode())


def reopen(trial: Folder) -> None:
    """It goes on, under a new stop rule or after a failure."""
    for name in filter(trial.has, (FINISHED, FAILED)):
        trial.filesystem.delete_file((trial / name).path)


def read_history(trial: Folder) -> History:
    numbered, latest, damaged = trial.numbered(PREFIX), None, []
    for folder in (each for each in reversed(numbered.values()) if each.has(TRIAL_RECORD)):
        try:
            latest = folder, _checked_record(folder)
            break
        except CutShortError as error:
            damaged.append(str(error))
    return History(latest, damaged, max(numbered, default=-1), _read_record(trial, FINISHED))


def _checked_record(folder: Folder) -> Record:
    if (record := _read_record(folder, TRIAL_RECORD)) is None:
        raise CutShortError(f"The checkpoint {folder.path} is damaged: {TRIAL_RECORD} cannot be read.")
    if lost := record.file_sizes.items() - folder.file_sizes().items():
        raise CutShortError(f"The checkpoint {folder.path} has lost files, such as {min(lost)[0]}.")
    if folder.has(MANIFEST):
        verify(folder)
    return record


def _read_record(folder: Folder, name: str) -> Record | None:
    stored = _read(folder, name)
    return None if stored is None else Record(**stored | {"own": credentials.moved_to_variables(stored["own"])})


def _write(folder: Folder, name: str, content: dict[str, Any]) -> None:
    folder.write(name, cloudpickle.dumps({"format": FORMAT, **content}))


def _read(folder: Folder, name: str) -> dict[str, Any] | None:
    """A record that was cut short counts as absent."""
    try:
        stored: dict[str, Any] | None = format_1.loads(folder.read(name)) if folder.has(name) else None
    except (pickle.UnpicklingError, EOFError):
        return None
    if stored is not None and (found := stored.pop("format")) > FORMAT:
        raise CheckpointError(
            f"{folder.path} has format {found}, and this version reads up to {FORMAT}. Upgrade rllib_evo."
        )
    return stored

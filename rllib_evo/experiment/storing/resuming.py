"""Which run `--resume` means, what may have changed since, and where each of its trials stands."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

from ray.tune.utils import flatten_dict

from rllib_evo import nested
from rllib_evo.checkpoint.files import CheckpointError
from rllib_evo.experiment.reading import files, trials
from rllib_evo.experiment.reading.spec import Experiment
from rllib_evo.experiment.reading.trials import PlannedTrial
from rllib_evo.experiment.storing import journal, storage
from rllib_evo.experiment.storing.journal import History, Record
from rllib_evo.experiment.storing.storage import Location
from rllib_evo.redaction import plain, redacted
from rllib_evo.settings import ConfigError, notify

_DEFAULT = "its default"


@dataclass(frozen=True)
class Standing:
    """Where a trial stands when a run starts."""

    planned: PlannedTrial
    history: History
    is_finished: bool = False

    @property
    def record(self) -> Record | None:
        """That of its end, or of the checkpoint from which it goes on."""
        latest = self.history.latest[1] if self.history.latest else None
        return (self.history.end or latest) if self.is_finished else latest


def find_run(experiment: Experiment) -> Location:
    """Return the experiment's latest folder, which `storage_path` may also name itself."""
    candidates = storage.earlier_runs(experiment)
    if storage.DATE not in experiment.storage_path:
        candidates.append(Location.of(experiment.storage_path))
    for location in candidates:
        if location.folder.has(journal.EXPERIMENT) and stored_at(location)[0].name == experiment.name:
            return location
    raise ConfigError(
        f"There is no run of {experiment.name} to resume in {experiment.storage_path}. "
        "Give the --storage-path that it had, or leave out --resume to start one."
    )


def find_only_run(text: str) -> Location:
    """Return the folder `text`, or the one experiment in it."""
    storage.check_writable(location := Location.of(text))
    if location.folder.has(journal.EXPERIMENT):
        return location
    names = [name for name in location.folder.subfolders() if (location.folder / name).has(journal.EXPERIMENT)]
    if len(names) != 1:
        found = f"several experiments. Name one: {', '.join(names)}" if names else "no experiment to resume"
        raise ConfigError(f"{location} holds {found}.")
    return location / names[0]


def stored_at(location: Location) -> tuple[Experiment, list[PlannedTrial]]:
    for folder in journal.module_folders(location.folder):
        files.look_for_modules_in(folder)
    return journal.read_experiment(location.folder)


def check_changes(stored: Experiment, wanted: Experiment, planned: list[PlannedTrial]) -> None:
    """Give notice of the settings that change from here on. Refuse those that would make it another experiment."""
    before, after = nested.leaves(stored.config), nested.leaves(wanted.config)
    changed = [path for path in before | after if plain(before.get(path, _DEFAULT)) != plain(after.get(path, _DEFAULT))]
    refused = [key for key in ("run", "num_samples", "search_alg") if getattr(stored, key) != getattr(wanted, key)]
    refused += ["scheduler"] * (stored.scheduler["type"] != wanted.scheduler["type"])
    for path in changed:
        if path[0] in ("env", "source_env", "target_env", "seed") or any(
            trials.varies(path, each.get(path)) for each in (before, after)
        ):
            refused.append(nested.dotted(path))
    if not refused:
        configs = (
            each.algorithm.config_class.resolved(trials.config_of(each, planned[0].own)) for each in (stored, wanted)
        )
        old_shape, new_shape = (plain(config.network_shape()) for config in configs)
        refused = [name for name in old_shape if old_shape[name] != new_shape[name]]
    if refused:
        raise ConfigError(
            f"`{refused[0]}` differs from the run to resume. Repeat that run's flags, give only its folder to "
            "--resume, or leave out --resume to start another.",
            refused[0],
        )
    if stored.scheduler["type"] == "hyperband":
        raise ConfigError("A run under HyperBand cannot resume, since its brackets are lost. Use asha, which can.")
    for path in changed:
        old, new = (redacted(each.get(path, _DEFAULT), str(path[-1])) for each in (before, after))
        notify(f"`{nested.dotted(path)}` changes from {old} to {new}.")
    for key in ("saving", "scheduler", "max_failures", "metric", "mode"):
        if (old := plain(getattr(stored, key))) != (new := plain(getattr(wanted, key))):
            notify(f"`{'checkpoint_config' if key == 'saving' else key}` changes from {old} to {new}.")


def standings(experiment: Experiment, planned: list[PlannedTrial], location: Location) -> list[Standing]:
    found = []
    for trial in planned:
        standing = Standing(trial, history := journal.read_history(location.folder / trial.label))
        if history.damaged and not history.latest:
            advice = "Move that folder away to start the trial again."
            raise CheckpointError(f"No checkpoint of {location / trial.label} is whole. {history.damaged[0]} {advice}")
        for fault in history.damaged:
            warnings.warn(f"{fault} It is passed over.", stacklevel=1)
        last = history.end or standing.record
        is_finished = last is not None and (last.result.get("stopped_early") or meets(experiment.stop, last.result))
        found.append(replace(standing, is_finished=bool(is_finished)))
    return found


def meets(stop: dict[str, float], result: dict[str, Any]) -> bool:
    flat = flatten_dict(result)
    return any(key in flat and flat[key] >= limit for key, limit in stop.items())

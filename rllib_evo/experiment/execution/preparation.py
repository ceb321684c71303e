"""From an experiment to one that is checked, has its folder, and can be resumed."""

import hashlib
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import filelock
from ray import cloudpickle

from rllib_evo import nested
from rllib_evo.algorithms.stock.trainable import STOCK
from rllib_evo.checkpoint.files import MANIFEST, verify
from rllib_evo.config import credentials, shapes
from rllib_evo.experiment.reading import trials
from rllib_evo.experiment.reading.checks import Variant, check
from rllib_evo.experiment.reading.spec import Experiment
from rllib_evo.experiment.searching import Search
from rllib_evo.experiment.storing import journal, provenance, resuming, storage
from rllib_evo.experiment.storing.journal import History
from rllib_evo.experiment.storing.resuming import Standing
from rllib_evo.experiment.storing.storage import Location
from rllib_evo.redaction import redacted
from rllib_evo.results.runs import find_checkpoint
from rllib_evo.runtime import resources
from rllib_evo.runtime.algorithm import Algorithm
from rllib_evo.runtime.environments import shared_source
from rllib_evo.settings import ConfigError, notify


@dataclass(frozen=True)
class Prepared:
    """An experiment that has passed every check that needs no cluster. Nothing is written yet."""

    experiment: Experiment
    standings: list[Standing]
    variants: list[Variant]
    resumed: Location | None

    @property
    def root(self) -> Location:
        return self.resumed or storage.root_of(self.experiment)

    @property
    def num_settled(self) -> int:
        """The settings of any later trials are yet to be suggested."""
        if self.experiment.search_alg:
            return len(journal.read_suggestions(self.resumed.folder)) if self.resumed else 0
        return len(self.standings)

    def describe(self) -> dict[str, Any]:
        """Return every setting's value. One that differs between trials shows as a grid."""
        experiment, settings = self.experiment, [variant.config.settings() for variant in self.variants]
        bundles = [variant.request.bundles for variant in self.variants]
        # A grid over whole dicts is listed under its current name only.
        given = {key: value for key, value in experiment.config.items() if not nested.is_grid(value) or key == "env"}
        # Optuna's settings are yet to come, and the planned ones only stand in for them.
        varied = [path[0] for path, value in nested.leaves(experiment.config).items() if trials.varies(path, value)]
        searched = {key: experiment.config[key] for key in varied if experiment.search_alg and key != "seed"}
        description = {
            "run": experiment.run,
            "stop": {key: int(limit) if limit.is_integer() else limit for key, limit in experiment.stop.items()},
            "metric": experiment.goal().metric or "return",
            "mode": experiment.goal().mode,
            "trials": len(self.standings),
            "seeds": [standing.planned.own["seed"] for standing in self.standings],
            "resources_per_trial": _across([resources.total(each) for each in bundles]),
            "bundles": _across(bundles),
            "storage_path": experiment.storage_path,
            "checkpoint_config": experiment.saving,
            **{key: getattr(experiment, key) for key in ("scheduler", "callbacks", "max_failures", "restore")},
            **({"search_alg": experiment.search_alg} if experiment.search_alg else {}),
            "config": given | {key: _across([each.get(key) for each in settings]) for key in settings[0]} | searched,
        }
        return dict(redacted(description))

    def open_folder(self) -> Location:
        """Create the experiment's folder, or add to that of the run to resume."""
        location = self.resumed or storage.reserve(self.experiment)
        number, start = journal.next_start(location.folder) if self.resumed else (0, location.folder)
        journal.write_experiment(start, self.experiment, [standing.planned for standing in self.standings])
        self.experiment.goal(number).write(location.folder)
        provenance.record(start, self.describe(), with_diff=self.experiment.store_diff)
        return location


def prepare(experiment: Experiment, *, resume: bool | Location) -> Prepared:
    """`resume` may be the folder to resume, or True to look for it."""
    with experiment.origin.blamed():
        experiment.refuse_credentials()
        credentials.refuse_captured(cloudpickle.dumps(replace(experiment, module_folders=())), "The experiment")
        if experiment.search_alg:
            Search(experiment).announce_unsearched()
        planned = trials.plan(experiment)
        root = resume if isinstance(resume, Location) else storage.root_of(experiment)
    variants = [] if resume else check(experiment, planned)
    storage.check_writable(root)
    if resume:
        location = resume if isinstance(resume, Location) else resuming.find_run(experiment)
        stored, planned = resuming.stored_at(location)
        saving = stored.checkpoint_config | experiment.checkpoint_config
        experiment = replace(experiment, checkpoint_config=saving, earlier_defaults=stored.earlier_defaults)
        if experiment.metric is None:
            experiment = replace(experiment, metric=stored.metric, mode=experiment.mode or stored.mode)
        with experiment.origin.blamed():
            resuming.check_changes(stored, experiment, planned)
        variants, standings = check(experiment, planned), resuming.standings(experiment, planned, location)
    else:
        location, standings = None, [Standing(trial, History()) for trial in planned]
    if all(standing.record for standing in standings):  # the run that they started from may be gone by now
        experiment = replace(experiment, restore=None)
    if experiment.restore is not None:
        experiment = replace(experiment, restore=str(Location.of(experiment.restore)))
        if manifest := _check_start(experiment.run, str(experiment.restore)):
            standings, variants = _with_stored_networks(experiment, standings, variants, manifest)
    envs = [env for variant in variants for key in ("env", "target_env") if (env := getattr(variant.config, key, None))]
    folders = (
        *experiment.module_folders,
        os.getcwd(),
        sys.path[0],
        *(getattr(shared_source(env), "folder", None) for env in envs),
    )
    return Prepared(
        replace(experiment, module_folders=tuple(dict.fromkeys(filter(None, folders)))), standings, variants, location
    )


@contextmanager
def exclusive(location: Location) -> Iterator[None]:
    """Keep another command on this machine from resuming a run that is still going."""
    name = hashlib.sha256(location.address.encode()).hexdigest()[:20]
    try:
        lock = filelock.FileLock(os.path.join(tempfile.gettempdir(), f"rllib_evo-{name}.lock")).acquire(blocking=False)
    except filelock.Timeout:
        raise ConfigError(f"The run in {location} is still going. Stop it before resuming it.") from None
    with lock:
        yield


def _check_start(algorithm: str, run: str) -> dict[str, Any] | None:
    """Return any manifest. A trial would find the same faults, but only after Ray has started, and at each retry."""
    if algorithm in STOCK and not Location.of(run).folder.has(Algorithm.CLASS_AND_CTOR_ARGS_FILE_NAME):
        raise ConfigError(f"{run} is not a checkpoint. For {algorithm}, `restore` takes a folder TRIAL/checkpoint_N.")
    folder, _, reason = find_checkpoint(run, latest=True)
    if reason:
        notify(reason)
    manifest = verify(folder) if algorithm not in STOCK or folder.has(MANIFEST) else None
    if manifest and manifest["algorithm"] != algorithm:
        raise ConfigError(f"{folder.path} is a checkpoint of {manifest['algorithm']}, not of {algorithm}.")
    return manifest


def _with_stored_networks(
    experiment: Experiment, standings: list[Standing], variants: list[Variant], manifest: dict[str, Any]
) -> tuple[list[Standing], list[Variant]]:
    """Plan each trial with the networks that it will have, so that the run's records are true."""
    completed, has_changed = [], False
    for standing in standings:
        given = trials.config_of(experiment, standing.planned.own)
        if changes := shapes.left_open(experiment.algorithm.config_class.resolved(given), given, manifest):
            shapes.announce(changes)
            has_changed = True
        planned = replace(standing.planned, own=nested.merged(standing.planned.own, changes))
        completed.append(replace(standing, planned=planned))
    variants = check(experiment, [each.planned for each in completed]) if has_changed else variants
    for config in (variant.config for variant in variants if experiment.run not in STOCK):
        shapes.check_same(config.stored_shape(manifest), config.network_shape(), str(experiment.restore))
    return completed, variants


def _across(values: list[Any]) -> Any:
    distinct = list({repr(value): value for value in values}.values())
    return distinct[0] if len(distinct) == 1 else {"grid_search": distinct}

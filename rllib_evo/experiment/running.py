"""Running a checked experiment: through Tune, or in this process for a debugger."""

import json
import os
import posixpath
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

from ray import tune
from ray.tune.experiment import Trial
from ray.tune.search import BasicVariantGenerator
from ray.tune.utils import flatten_dict
from ray.tune.utils.util import SafeFallbackEncoder

from rllib_evo.core import checkpoint, ray_private
from rllib_evo.core.checkpoint import Folder
from rllib_evo.core.redaction import redacted
from rllib_evo.experiment import journal, loggers, schedulers, trials
from rllib_evo.experiment.pbt import SCHEDULE
from rllib_evo.experiment.resuming import Standing, meets
from rllib_evo.experiment.signals import Interruption
from rllib_evo.experiment.spec import Experiment
from rllib_evo.experiment.storage import Location
from rllib_evo.experiment.supervisor import OnResult, Supervisor, error_of
from rllib_evo.registry import tune_name
from rllib_evo.results.runs import find_checkpoint


@dataclass(frozen=True)
class Outcome:
    """How one trial ended."""

    label: str
    path: str
    """The trial's folder, as a path or URI."""
    config: dict[str, Any]
    result: dict[str, Any]
    """The last one, with slashes in the keys."""
    checkpoint: str | None
    """The latest one, as a path or URI."""
    is_finished: bool
    error: str | None = None


def run_with_tune(
    experiment: Experiment, standings: list[Standing], location: Location, supervisor: Supervisor
) -> list[Outcome]:
    source = _Trials(experiment, standings)
    # A resume must not repeat the draws of the start.
    seed = standings[0].planned.own["seed"] + sum(standing.history.last_number + 1 for standing in standings)
    ray_private.keep_newer_local_logs()
    try:
        with mock.patch.dict(os.environ, TUNE_DISABLE_SIGINT_HANDLER="1"):
            tune.run(
                tune_name(experiment.run),
                name=posixpath.basename(location.folder.path),
                storage_path=posixpath.dirname(location.folder.path),
                storage_filesystem=location.folder.filesystem,
                search_alg=source,
                scheduler=schedulers.build(experiment.scheduler, experiment.run, seed),
                stop=supervisor.brake,
                callbacks=[supervisor, *loggers.build(experiment.callbacks)],
                raise_on_failed_trial=False,
                verbose=0,
            )
    except (OSError, ValueError):
        if supervisor.failure is None:  # else Tune has merely failed to read its results back from the lost store
            raise
    return [
        Outcome(
            trial.experiment_tag,
            str(folder := location / trial.experiment_tag),
            trial.config,
            flatten_dict({key: value for key, value in trial.run_metadata.last_result.items() if key != "config"}),
            str(folder / posixpath.basename(latest.path)) if (latest := ray_private.own_checkpoint(trial)) else None,
            is_finished=standing.is_finished or trial in supervisor.finished,
            error=error_of(trial) if trial.status == Trial.ERROR else None,
        )
        for standing, trial in zip(standings, source.made, strict=False)
    ]


class _Trials(BasicVariantGenerator):
    """Gives Tune the planned trials, each where it stands. For any other class Tune would queue only one at a time."""

    def __init__(self, experiment: Experiment, standings: list[Standing]) -> None:
        super().__init__()
        self._experiment, self._standings = experiment, standings
        self._start = None if experiment.restore is None else find_checkpoint(experiment.restore)
        self._waiting: Iterator[Trial] = iter(())
        self.made: list[Trial] = []

    @property
    def total_samples(self) -> int:
        return len(self._standings)

    def add_configurations(self, experiments: list[Any]) -> None:
        self._waiting = (self._make(standing, experiments[0].storage) for standing in self._standings)

    def next_trial(self) -> Trial | None:
        if self.is_finished():
            return None
        self.made.append(next(self._waiting))
        if len(self.made) == self.total_samples:
            self.set_finished()
        return self.made[-1]

    def save_to_dir(self, dirpath: str, **details: Any) -> None:
        """The journal has all that a resume needs."""

    def _make(self, standing: Standing, storage: Any) -> Trial:
        experiment, planned, record = self._experiment, standing.planned, standing.record
        # The supervisor decides when to save. Tune decides which to keep.
        keeping = {**experiment.checkpoint_config, "checkpoint_frequency": 0, "checkpoint_at_end": False}
        trial = Trial(
            tune_name(experiment.run),
            config=trials.config_of(experiment, record.own if record else planned.own),
            trial_id=f"{len(self.made):05d}",
            experiment_tag=planned.label,
            evaluated_params=flatten_dict(planned.own),
            stopping_criterion=experiment.stop,
            checkpoint_config=tune.CheckpointConfig(**keeping),
            max_failures=experiment.max_failures,
            storage=storage,
        )
        ray_private.keep_in_folder(trial, planned.label)
        ray_private.set_last_checkpoint_number(trial, standing.history.last_number)
        for folder, saved in standing.history.checkpoints:
            ray_private.add_checkpoint(trial, tune.Checkpoint(folder.path, folder.filesystem), saved.result)
        stored = Folder(storage.storage_filesystem, trial.storage.trial_fs_path)
        if record is not None:
            journal.download_logs(stored, record, Path(trial.local_path))
            trial.run_metadata.last_result = record.result | {"config": trial.config}
            setattr(trial, SCHEDULE, record.schedule)
        elif self._start is not None:
            ray_private.start_from(trial, tune.Checkpoint(self._start.path, self._start.filesystem))
        if standing.is_finished:
            trial.set_status(Trial.TERMINATED)
        elif standing.history.end is not None:  # a new stop rule lets it go on
            stored.filesystem.delete_file((stored / journal.FINISHED).path)
        return trial


def without_workers(experiment: Experiment) -> Experiment:
    """Move runners and Learner into the trial's own process, where a breakpoint can reach them."""
    workers = dict.fromkeys(("num_env_runners", "num_learners", "evaluation_num_env_runners"), 0)
    return experiment.with_config(workers | {"evaluation_parallel_to_training": False})


def run_in_process(
    experiment: Experiment, standing: Standing, location: Location, interruption: Interruption, on_result: OnResult
) -> list[Outcome]:
    """Run one trial without Tune. Exceptions pass through, for a debugger to catch."""
    config, saving = trials.config_of(experiment, standing.planned.own), experiment.checkpoint_config
    folder, lines, saved, is_finished = location / "debug", list[str](), None, False
    folder.folder.filesystem.create_dir(folder.folder.path)
    folder.folder.write("params.json", json.dumps(redacted(config), indent=1).encode())
    algorithm = experiment.algorithm(config=dict(config))
    try:
        if experiment.restore is not None:
            start = find_checkpoint(experiment.restore)
            algorithm.restore(tune.Checkpoint(start.path, start.filesystem))
        while not lines or not (is_finished or interruption.number):
            result = algorithm.train()
            lines.append(json.dumps(result, cls=SafeFallbackEncoder) + "\n")
            flat, is_finished = flatten_dict(result), result["done"] or meets(experiment.stop, result)
            on_result("debug", flat)
            frequency = saving["checkpoint_frequency"]
            if (is_finished and saving["checkpoint_at_end"]) or (frequency and len(lines) % frequency == 0):
                with tempfile.TemporaryDirectory() as scratch:
                    algorithm.save(scratch)
                    checkpoint.copy(Folder.at(scratch), (saved := folder / "checkpoint_000000").folder)
    finally:
        folder.folder.write("result.json", "".join(lines).encode())
        algorithm.stop()
    return [Outcome("debug", str(folder), config, flat, str(saved) if saved else None, is_finished)]

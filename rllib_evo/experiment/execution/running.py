"""Running a checked experiment: through Tune, or in this process for a debugger."""

import posixpath
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ray import tune
from ray.tune.experiment import Trial
from ray.tune.search import BasicVariantGenerator
from ray.tune.utils import flatten_dict

from rllib_evo import overriding, ray_compat
from rllib_evo.checkpoint.folders import Folder
from rllib_evo.experiment.execution.supervisor import Supervisor, error_of
from rllib_evo.experiment.pbt import SCHEDULE
from rllib_evo.experiment.reading import loggers, schedulers, trials
from rllib_evo.experiment.reading.spec import Experiment
from rllib_evo.experiment.storing import journal
from rllib_evo.experiment.storing.resuming import Standing
from rllib_evo.experiment.storing.storage import Location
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
    ray_compat.keep_newer_local_logs()
    try:
        with overriding.variables(TUNE_DISABLE_SIGINT_HANDLER="1"):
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
            str(folder / posixpath.basename(latest.path)) if (latest := _latest(standing, trial)) else None,
            is_finished=standing.is_finished or trial in supervisor.finished,
            error=error_of(trial) if trial.status == Trial.ERROR else None,
        )
        for standing, trial in zip(standings, source.made, strict=False)
    ]


def _latest(standing: Standing, trial: Trial) -> Any:
    return ray_compat.own_checkpoint(trial) or (standing.history.latest and standing.history.latest[0])


class _Trials(BasicVariantGenerator):
    """Gives Tune the planned trials, each where it stands. For any other class Tune would queue only one at a time."""

    def __init__(self, experiment: Experiment, standings: list[Standing]) -> None:
        super().__init__()
        self._experiment, self._standings = experiment, standings
        self._start = None if experiment.restore is None else find_checkpoint(experiment.restore, latest=True).folder
        self._waiting: Iterator[Trial] = iter(())
        self.made: list[Trial] = []

    @property
    def total_samples(self) -> int:
        return len(self._standings)

    def add_configurations(self, experiments: list[Any]) -> None:
        storage = experiments[0].storage
        if Folder(storage.storage_filesystem, storage.experiment_fs_path).is_local:
            ray_compat.upload_with(storage, journal.upload_changes)
        self._waiting = (self._make(standing, storage) for standing in self._standings)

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
        # The supervisor decides when to save. Tune decides which to keep, of those that it makes from now on.
        keeping = {**experiment.saving, "checkpoint_frequency": 0, "checkpoint_at_end": False}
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
        ray_compat.keep_in_folder(trial, planned.label)
        ray_compat.set_last_checkpoint_number(trial, standing.history.last_number)
        if standing.history.latest:
            folder, saved = standing.history.latest
            ray_compat.start_from(trial, tune.Checkpoint(folder.path, folder.filesystem), saved.result)
        stored = Folder(storage.storage_filesystem, trial.storage.trial_fs_path)
        if record is not None:
            journal.download_logs(stored, record, Path(trial.local_path))
            trial.run_metadata.last_result = record.result | {"config": trial.config}
            setattr(trial, SCHEDULE, record.schedule)
        elif self._start is not None:
            ray_compat.start_from(trial, tune.Checkpoint(self._start.path, self._start.filesystem), {})
        if standing.is_finished:
            trial.set_status(Trial.TERMINATED)
        elif standing.history.end is not None:  # a new stop rule lets it go on
            stored.filesystem.delete_file((stored / journal.FINISHED).path)
        return trial

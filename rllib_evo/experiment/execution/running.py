"""Running a checked experiment: through Tune, or in this process for a debugger."""

import posixpath
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from ray import tune
from ray.tune.experiment import Trial
from ray.tune.search import BasicVariantGenerator
from ray.tune.utils import flatten_dict

from rllib_evo import overriding, tune_compat
from rllib_evo.checkpoint.folders import Folder
from rllib_evo.experiment.execution.supervisor import Supervisor, error_of
from rllib_evo.experiment.pbt import SCHEDULE
from rllib_evo.experiment.reading import loggers, schedulers, trials
from rllib_evo.experiment.reading.spec import Experiment
from rllib_evo.experiment.searching import Search
from rllib_evo.experiment.storing import journal
from rllib_evo.experiment.storing.resuming import Standing
from rllib_evo.experiment.storing.storage import Location
from rllib_evo.redaction import redact
from rllib_evo.registry import tune_name
from rllib_evo.results.runs import find_checkpoint
from rllib_evo.runtime.ranking import numbers_in
from rllib_evo.settings import ConfigError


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
    source = _Trials(experiment, standings, location.folder, supervisor.give_up)
    # A resume must not repeat the draws of the start.
    seed = standings[0].planned.own["seed"] + sum(standing.history.last_number + 1 for standing in standings)
    tune_compat.keep_newer_local_logs()
    try:
        with overriding.variables(TUNE_DISABLE_SIGINT_HANDLER="1"):
            tune.run(
                tune_name(experiment.run),
                name=posixpath.basename(location.folder.path),
                storage_path=posixpath.dirname(location.folder.path),
                storage_filesystem=location.folder.filesystem,
                search_alg=source,
                scheduler=schedulers.build(experiment.scheduling, experiment.run, seed),
                stop=supervisor.brake,
                callbacks=[supervisor, *loggers.build(experiment.callbacks)],
                reuse_actors=True,  # a new process takes seconds to import torch and RLlib
                raise_on_failed_trial=False,
                verbose=0,
            )
        source.join_logs()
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
        for standing, trial in zip(source.standings, source.made, strict=False)
    ]


def _latest(standing: Standing, trial: Trial) -> Any:
    return tune_compat.own_checkpoint(trial) or (standing.history.latest and standing.history.latest[0])


class _Trials(BasicVariantGenerator):
    """Gives Tune the planned trials, each where it stands. For any other class Tune would queue only one at a time."""

    def __init__(
        self, experiment: Experiment, standings: list[Standing], folder: Folder, give_up: Callable[[str], None]
    ) -> None:
        super().__init__()
        self._experiment, self.standings, self._folder, self._give_up = experiment, list(standings), folder, give_up
        self._start = None if experiment.restore is None else find_checkpoint(experiment.restore, latest=True).folder
        self._num_settled = len(journal.read_suggestions(folder) if experiment.search_alg else standings)
        self._upload = partial(journal.upload_changes, folder, journal.latest_start(folder))
        self.made: list[Trial] = []

    @property
    def total_samples(self) -> int:
        return len(self.standings)

    def add_configurations(self, experiments: list[Any]) -> None:
        self._storage = experiments[0].storage
        tune_compat.upload_with(self._storage, self._upload)

    def join_logs(self) -> None:
        """In a store, a long log may end in pieces."""
        for trial in () if self._folder.is_local else self.made:
            self._upload(trial.local_path, (self._folder / trial.experiment_tag).path, whole=True)

    def next_trial(self) -> Trial | None:
        if self.is_finished() or (len(self.made) == self._num_settled and not self._suggest()):
            return None
        self.made.append(self._make(self.standings[len(self.made)], self._storage))
        if len(self.made) == self.total_samples:
            self.set_finished()
        return self.made[-1]

    def _suggest(self) -> bool:
        """Settle the next trials as late as can be, so that the most results are in."""
        if any(trial.status == Trial.PENDING for trial in self.made):
            return False
        goal, planned = self._experiment.goal(), [standing.planned for standing in self.standings]
        ended = [(own, trial) for own, trial in zip(planned, self.made, strict=False) if trial.is_finished()]
        results = [(own, {} if it.status == Trial.ERROR else numbers_in(it.last_result)) for own, it in ended]
        scores = [(own, goal.score(result.get(goal.among(result).key))) for own, result in results]
        place = slice(self._num_settled, self._num_settled + len(planned) // self._experiment.num_samples)
        try:
            planned[place] = Search(self._experiment).suggest(planned[place], scores)
            journal.write_suggestions(self._folder, planned[: place.stop])
        except (ConfigError, OSError) as error:
            self._give_up(redact(str(error)))
            self.set_finished()
            return False
        self.standings[place] = [Standing(each, journal.History()) for each in planned[place]]
        self._num_settled = place.stop
        return True

    def save_to_dir(self, dirpath: str, **details: Any) -> None:
        """The journal has all that a resume needs."""

    def _make(self, standing: Standing, storage: Any) -> Trial:
        experiment, planned, record = self._experiment, standing.planned, standing.record
        # The supervisor decides when to save. Tune decides which to keep, of those that it makes from now on.
        keeping = {**experiment.saving, "checkpoint_frequency": 0, "checkpoint_at_end": False}
        trial = tune_compat.TimedTrial(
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
        tune_compat.keep_in_folder(trial, planned.label)
        tune_compat.set_last_checkpoint_number(trial, standing.history.last_number)
        if standing.history.latest:
            folder, saved = standing.history.latest
            tune_compat.start_from(trial, tune.Checkpoint(folder.path, folder.filesystem), saved.result)
        stored = Folder(storage.storage_filesystem, trial.storage.trial_fs_path)
        if record is not None:
            journal.download_logs(stored, record, Path(trial.local_path))
            trial.run_metadata.last_result = record.result | {"config": trial.config}
            setattr(trial, SCHEDULE, record.schedule)
        elif self._start is not None:
            tune_compat.start_from(trial, tune.Checkpoint(self._start.path, self._start.filesystem), {})
        if standing.is_finished:
            trial.set_status(Trial.TERMINATED)
        else:
            journal.reopen(stored)
        return trial

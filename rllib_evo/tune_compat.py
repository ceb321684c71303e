"""Every use of the private API of Tune's driver: its trials, their logs, and its PBT."""

import csv
import io
import json
import math
import pickle
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow.fs
from ray.exceptions import ActorUnavailableError
from ray.train._internal.session import _TrainingResult
from ray.tune import Checkpoint
from ray.tune.execution.tune_controller import TuneController
from ray.tune.experiment import Trial
from ray.tune.logger import CSVLoggerCallback, JsonLoggerCallback, LoggerCallback
from ray.tune.schedulers import PopulationBasedTraining

from rllib_evo.cluster import living_node_ids

_download_log = LoggerCallback._restore_from_remote


def keep_newer_local_logs() -> None:
    """Whenever a trial restarts, Tune would replace its logs with the last uploaded ones, which lack results."""

    def download_if_absent(logger: LoggerCallback, name: str, trial: Trial) -> None:
        if not Path(trial.local_path, name).exists():
            _download_log(logger, name, trial)

    LoggerCallback._restore_from_remote = download_if_absent


def upload_with(storage: Any, upload: Callable[[str, str], None]) -> None:
    """Replace the way in which Tune copies its folder of logs to the store."""
    storage.syncer._sync_up_command = partial(_upload_command, upload)


def _upload_command(upload: Callable[..., None], local_path: str, uri: str, exclude: Any = None) -> Any:
    return upload, {"source": local_path, "destination": uri}


def ranking_in_tunes_state(filesystem: Any, experiment: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the checkpoint config, and the `metric` and `mode`, that a run by plain Tune was given."""
    paths = [entry.path for entry in filesystem.get_file_info(pyarrow.fs.FileSelector(experiment))]
    with filesystem.open_input_stream(max(path for path in paths if "/experiment_state-" in path)) as stream:
        state = json.loads(stream.read())
    saving, controller = {}, state["runner_data"]
    with suppress(pickle.UnpicklingError, AttributeError, IndexError, TypeError):
        manager = bytes.fromhex(json.loads(state["trial_data"][0][1])["checkpoint_manager"]["value"])
        saving = _Skimmer(io.BytesIO(manager)).load().state["_checkpoint_config"].state
    return saving, {"metric": controller.get("_metric"), "mode": controller.get("_mode") or "max"}


class _Inert(dict[Any, Any]):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    __call__ = append = extend = add = __init__

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Skimmer(pickle.Unpickler):
    """It reads a stranger's pickle for its plain values, and imports and runs nothing."""

    def find_class(self, module: str, name: str) -> type:
        return _Inert


class LeanJSONLogger(JsonLoggerCallback):
    """Tune would repeat the whole config in every row. Here only the first row after each start has it."""

    def __init__(self) -> None:
        super().__init__()
        self._have_config: set[Trial] = set()

    def log_trial_start(self, trial: Trial) -> None:
        self._have_config.discard(trial)  # PBT may have changed it
        super().log_trial_start(trial)

    def log_trial_result(self, iteration: int, trial: Trial, result: dict[str, Any]) -> None:
        row = {key: value for key, value in result.items() if key != "config" or trial not in self._have_config}
        super().log_trial_result(iteration, trial, row)
        self._have_config.add(trial)


class SteadyCSVLogger(CSVLoggerCallback):
    """Tune would append to a resumed trial's CSV file with the columns of its next result, not of the heading."""

    def _setup_trial(self, trial: Trial) -> None:
        super()._setup_trial(trial)
        with Path(trial.local_path, "progress.csv").open(newline="") as file:
            if heading := next(csv.reader(file), None):
                self._trial_csv[trial] = csv.DictWriter(self._trial_files[trial], heading)


class TimedTrial(Trial):
    """Once its time is up, it is retried only for a lost node. One that hangs would spend that time at each try."""

    nodes_at_time_limit: set[str] | None = None

    def handle_error(self, exc: Any = None) -> None:
        super().handle_error(exc)
        is_out_of_reach = isinstance(exc, ActorUnavailableError)  # Ray lists a dead node for some seconds more
        if self.nodes_at_time_limit and self.nodes_at_time_limit <= living_node_ids() and not is_out_of_reach:
            self.max_failures = 0


def keep_in_folder(trial: Trial, name: str) -> None:
    trial.relative_logdir = trial.storage.trial_dir_name = name
    trial.init_local_path()


def set_last_checkpoint_number(trial: Trial, number: int) -> None:
    trial.storage.current_checkpoint_index = number


def own_checkpoint(trial: Trial) -> Checkpoint | None:
    latest = trial.run_metadata.checkpoint_manager.latest_checkpoint_result
    return latest and latest.checkpoint


def start_from(trial: Trial, checkpoint: Checkpoint, result: dict[str, Any]) -> None:
    """Tune never prunes this checkpoint."""
    trial._restore_checkpoint_result = _TrainingResult(checkpoint, result)


def forgive_failures(trial: Trial, count: int) -> None:
    trial.run_metadata.num_failures -= count


_reuse_actor = TuneController._maybe_reuse_cached_actor


def _is_starting(controller: TuneController, trial: Trial) -> bool:
    """Has it been given room for an actor of its own?"""
    actor = controller._trial_to_actor.get(trial)
    return trial.status == Trial.PENDING and actor in controller._actor_manager._live_actors_to_ray_actors_resources


def _reuse_unless_starting(controller: TuneController, trial: Trial) -> bool:
    """Tune would kill the new actor at each of PBT's pauses. If those come faster than a start, it never arrives."""
    is_spared = isinstance(controller._scheduler_alg, PopulationHooks) and _is_starting(controller, trial)
    return trial in controller._resetting_trials if is_spared else bool(_reuse_actor(controller, trial))


class PopulationHooks(PopulationBasedTraining):
    """Tune's PBT, with public hooks and without the ways in which an exploit gets lost."""

    _hyperparam_mutations: dict[str, Any]

    def explore(self, trial: Trial, donor: Trial) -> dict[str, Any]:
        """Return the config with which `trial` goes on from the donor's state."""
        raise NotImplementedError

    def copy_checkpoint(self, source: Checkpoint, destination: Checkpoint) -> None:
        raise NotImplementedError

    def choose_donor(self, donors: list[Trial]) -> Trial:
        raise NotImplementedError

    def on_exploit(self, trial: Trial, donor: Trial, result: dict[str, Any]) -> None:
        """Called once `trial` has its new config. `result` is the one at which the donor was saved."""
        raise NotImplementedError

    def score(self, result: dict[str, Any]) -> float:
        """Higher is better. `result` has slashes in its keys."""
        return float(self._metric_op * result.get(self._metric, float("nan")))

    def on_trial_add(self, tune_controller: Any, trial: Trial) -> None:
        # Tune passes a wrapper, or after a failure the controller itself.
        self._controller = getattr(tune_controller, "_tune_controller", tune_controller)
        self._controller._reuse_actors, TuneController._maybe_reuse_cached_actor = True, _reuse_unless_starting
        keep_newer_local_logs()
        mutations, self._hyperparam_mutations = self._hyperparam_mutations, {}  # first values are ours to draw
        try:
            super().on_trial_add(tune_controller, trial)
        finally:
            self._hyperparam_mutations = mutations
        state, time = self._trial_state[trial], trial.run_metadata.last_result.get(self._time_attr, 0)
        state.last_perturbation_time = time - time % self._perturbation_interval
        state.last_train_time = state.last_perturbation_time
        if not trial.is_finished():
            next_sync = state.last_perturbation_time + self._perturbation_interval
            self._next_perturbation_sync: float = max(self._next_perturbation_sync, next_sync)

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        waiting = [each for each in self._controller.get_trials() if each.status in (Trial.PENDING, Trial.PAUSED)]
        decision = super().on_trial_result(tune_controller, trial, result)
        if decision == self.PAUSE and not self._synch and all(_is_starting(self._controller, it) for it in waiting):
            decision = self.CONTINUE  # nobody needs its place
        for staged in [each for each in self._controller._staged_trials if each.status == Trial.PAUSED]:
            self._controller._set_trial_status(staged, Trial.PENDING)
        return str(decision)

    def _save_trial_state(self, state: Any, *details: Any) -> float:
        """Tune would leave a trial whose score is NaN out of both quantiles, and so never replace it."""
        score = super()._save_trial_state(state, *details)
        state.last_score = -math.inf if math.isnan(score) else score
        return float(state.last_score)

    def _checkpoint_or_exploit(self, trial: Trial, _: Any, upper: list[Trial], lower: list[Trial]) -> None:
        upper = [each for each in upper if self._trial_state[each].last_score != -math.inf]
        if trial in lower and (donors := [each for each in upper if each.is_saving or each.has_checkpoint()]):
            self._take_over(trial, self.choose_donor(donors))
        elif trial.status == Trial.RUNNING and not trial.is_saving:
            # Tune saves only the leaders, but any trial may be one by the time that another is compared.
            self._controller._schedule_trial_save(trial)

    def _take_over(self, trial: Trial, donor: Trial) -> None:
        controller, saving = self._controller, donor.temporary_state.saving_to
        source = saving.resolve() if saving else donor.latest_checkpoint_result
        if source is None:  # the donor died while saving
            return
        if trial.is_saving and (own := trial.temporary_state.saving_to.resolve()):
            controller._process_trial_save(trial, own)
        # A copy, since the donor's may be pruned before this trial gets its turn.
        number = trial.storage.current_checkpoint_index + 1
        copy = Checkpoint(f"{trial.storage.trial_fs_path}/checkpoint_{number:06d}", trial.storage.storage_filesystem)
        try:
            self.copy_checkpoint(source.checkpoint, copy)
        except OSError as error:
            warnings.warn(f"An exploit was left out, since its checkpoint could not be copied: {error}", stacklevel=1)
            return
        if trial.status == Trial.RUNNING:
            if not controller._staged_trials:  # Tune keeps an actor only for a trial that is waiting for one
                controller._staged_trials.add(trial)
                controller._actor_cache.increase_max(trial.placement_group_factory)
            controller.pause_trial(trial, should_checkpoint=False)
        trial.set_config(self.explore(trial, donor))
        self.on_exploit(trial, donor, source.metrics)
        trial.run_metadata.last_result = source.metrics
        controller._process_trial_save(trial, _TrainingResult(copy, source.metrics))
        state = self._trial_state[trial]
        state.last_perturbation_time = self._trial_state[donor].last_perturbation_time
        # `last_train_time` stays. Set back, it would win the next turn, and might lose to the waiting donor for ever.
        state.last_score = None  # its old one says nothing of the weights that it has now
        self._num_perturbations += 1

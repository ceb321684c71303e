"""Every use of Ray's private API. Check this file first when the Ray version changes."""

import csv
import io
import json
import logging
import math
import os
import pickle
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache, partial, wraps
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import pyarrow.fs
import ray
from ray._common.utils import get_system_memory
from ray._private import node, ray_constants, services, utils, worker
from ray.actor import ActorHandle
from ray.rllib.algorithms.algorithm import Algorithm, TrainIterCtx
from ray.rllib.core.learner import learner_group
from ray.rllib.core.learner.learner_group import LearnerGroup
from ray.rllib.env.env_runner_group import EnvRunnerGroup
from ray.rllib.utils import metrics
from ray.rllib.utils.metrics.metrics_logger import MetricsLogger
from ray.train._internal.session import _TrainingResult
from ray.tune import Checkpoint
from ray.tune.execution.tune_controller import TuneController
from ray.tune.experiment import Trial
from ray.tune.logger import CSVLoggerCallback, JsonLoggerCallback, LoggerCallback
from ray.tune.registry import ENV_CREATOR, RLLIB_MODEL, _global_registry
from ray.tune.schedulers import PopulationBasedTraining
from ray.util import log_once

from rllib_evo import overriding

CONFIG_INTERNALS = {"_is_atari", "_is_frozen", "_per_module_overrides", "algo_class", "class", "simple_optimizer"}
"""Attributes of an AlgorithmConfig that RLlib changes by itself."""


def call_after_every_init(function: Callable[[], None]) -> None:
    if function not in worker._post_init_hooks:
        worker._post_init_hooks.append(function)


def in_worker() -> bool:
    return bool(worker.global_worker.mode == worker.WORKER_MODE)


def cluster_was_started_here() -> bool:
    """A cluster that `ray.init` started in this process cannot grow."""
    return worker._global_node is not None and bool(worker._global_node.is_head())


@cache
def memory_of_machine() -> int:
    """In bytes, within a container's limit."""
    return int(get_system_memory())


def without_actor_wrapper(kind: type) -> type:
    """Ray makes an actor of a subclass, which can be pickled only by value."""
    return getattr(kind, "__ray_actor_class__", kind) if "__ray_actor_class__" in vars(kind) else kind


@cache
def redirect_from_checkpoint(ours: Callable[..., Any]) -> None:
    """RLlib's own `Algorithm.from_checkpoint` would unpickle our checkpoints with the names that they had then.

    `ours` gets its arguments first, and returns None for any other checkpoint.
    """
    rllibs = Algorithm.from_checkpoint.__func__

    @wraps(rllibs)
    def from_checkpoint(cls: type, *args: Any, **kwargs: Any) -> Any:
        return (cls is Algorithm and ours(*args, **kwargs)) or rllibs(cls, *args, **kwargs)

    Algorithm.from_checkpoint = classmethod(from_checkpoint)


def has_env(name: str) -> bool:
    return bool(_global_registry.contains(ENV_CREATOR, name))


def registered_env(name: str) -> Any | None:
    """Return what `tune.register_env` was given for `name`."""
    return _global_registry.get(ENV_CREATOR, name) if has_env(name) else None


def registered_model(name: str) -> Any | None:
    """Return what `ModelCatalog.register_custom_model` was given for `name`."""
    return _global_registry.get(RLLIB_MODEL, name) if _global_registry.contains(RLLIB_MODEL, name) else None


@contextmanager
def registry_kept() -> Iterator[None]:
    """Around the life of a Ray, which would take the names that the program had registered with it."""
    waiting = dict(_global_registry._to_flush)
    try:
        yield
    finally:
        _global_registry._to_flush.update(waiting)


def runner_actors(group: EnvRunnerGroup) -> dict[int, ActorHandle]:
    return dict(group._worker_manager.actors())


def only_learner(group: LearnerGroup) -> Any:
    """Return the Learner itself if it is local, else its actor."""
    return group._learner if group.is_local else group._workers[0]


def set_iteration(trainable: Any, iteration: int) -> None:
    trainable._iteration = iteration


def stop_syncing_runner_states(config: Any) -> None:
    """RLlib would otherwise wait for every runner, busy or not, after each iteration."""
    config._dont_auto_sync_env_runner_states = True


def mute_needless_warnings(algorithm: type) -> None:
    """RLlib advises on an old API stack that ours never had, and warns of a class that it uses itself."""
    log_once("RLModule(config=[RLModuleConfig object])")
    log_once(f"{algorithm.__name__}_on_new_api_stack")
    logging.getLogger("ray.rllib.algorithms.sac.sac").addFilter(_is_not_about_the_api_stack)


def _is_not_about_the_api_stack(record: logging.LogRecord) -> bool:
    return "on the new API stack" not in record.getMessage()


def init_on_loopback(**options: Any) -> None:
    """Start a Ray that other machines cannot reach and that contacts nobody."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    # The variable is for Ray's child processes. This one read it when it imported Ray.
    os.environ[ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR] = "0"
    ray_constants.ENABLE_RAY_CLUSTER = False
    # Even with the dashboard and usage statistics off, the API server asks the cloud metadata
    # addresses where it is running. Tune does not need it.
    with overriding.attribute(node.Node, "start_api_server", _do_nothing):
        ray.init(address="local", include_dashboard=False, **options)


@contextmanager
def signals_left_to_us() -> Iterator[None]:
    """Around `ray.init`: keep our SIGTERM handler, and Ray's processes out of reach of the terminal's signals.

    On Linux they die with this process however it ends. Elsewhere that relies on the process group.
    """
    popen = partial(services.ConsolePopen, start_new_session=sys.platform == "linux")
    with (
        overriding.attribute(utils, "set_sigterm_handler", _do_nothing),
        overriding.attribute(services, "ConsolePopen", popen),
    ):
        yield
    if threading.current_thread() is threading.main_thread():  # Ray's C++ has put a stack dump in front of it
        signal.signal(signal.SIGTERM, signal.getsignal(signal.SIGTERM) or signal.SIG_DFL)


def learner_without_nccl() -> AbstractContextManager[Any]:
    """One Learner talks to no other, and NCCL would refuse a GPU that is only logical."""
    backend = learner_group._get_backend_config(SimpleNamespace(framework="torch"))
    backend.backend = "gloo"
    return overriding.attribute(learner_group, "_get_backend_config", lambda _: backend)


def _do_nothing(*args: Any, **kwargs: Any) -> None:
    pass


def filter_worker_lines(rest_of: Callable[[list[str]], list[str]]) -> None:
    """Keep some of the workers' output off this terminal. It stays in Ray's log files."""

    def print_the_rest(batch: dict[str, Any]) -> None:
        worker.print_to_stdstream(batch | {"lines": rest_of(batch["lines"])}, ignore_prefix=False)

    worker.global_worker_stdstream_dispatcher.remove_handler("ray_print_logs")
    worker.global_worker_stdstream_dispatcher.add_handler("ray_print_logs", print_the_rest)


class AlgorithmHooks:
    """Overrides of RLlib's private Algorithm methods, some with public hooks. List it before that class."""

    iteration_is_over = False
    """A training step may set this, to end its iteration before the steps and the time that the config asks for."""

    @classmethod
    def env_creator_for(cls, config: Any) -> Any:
        """Return what the runners will get as `env_creator`. Called before any actor starts."""
        raise NotImplementedError

    def finish_setup(self) -> None:
        """Called once runners and Learner exist, before the `on_algorithm_init` callback."""
        raise NotImplementedError

    def finish_iteration(self, result: dict[str, Any]) -> None:
        """Called after an iteration's last training step, before its evaluation."""
        raise NotImplementedError

    @classmethod
    def _get_env_id_and_creator(cls, env_specifier: Any, config: Any) -> tuple[Any, Any]:
        return env_specifier, cls.env_creator_for(config)

    @classmethod
    def _should_create_evaluation_env_runners(cls, eval_config: Any) -> bool:
        """Without its own runner, `evaluate()` would ignore `evaluation_config`. An idle one has no env."""
        return True

    def _create_local_replay_buffer_if_necessary(self, config: Any) -> None:
        """`replay_buffer_config` describes the Learner's replay, so RLlib must not build its own."""

    def set_up_again(self: Any, config: Any) -> None:
        """Repeat the part of `__init__` that depends on the config."""
        config.freeze()
        self.config = config
        self._env_id, self.env_creator = self._get_env_id_and_creator(config.env, config)
        self.metrics = MetricsLogger(root=True, stats_cls_lookup=config.stats_cls_lookup)
        self._counters.clear()
        self.setup(config.copy())

    def _set_up_metrics(self) -> None:
        super()._set_up_metrics()  # type: ignore[misc]
        self.finish_setup()

    def _run_one_training_iteration(self: Any) -> tuple[dict[str, Any], Any]:
        """As RLlib's, which has no way for a step to end its iteration."""
        self.iteration_is_over, timed = False, self.metrics.log_time
        with timed((metrics.TIMERS, metrics.TRAINING_ITERATION_TIMER)), TrainIterCtx(algo=self) as context:
            if restored := self.restore_env_runners(self.env_runner_group):
                self._make_on_env_runners_recreated_callbacks(
                    config=self.config, env_runner_group=self.env_runner_group, restored_env_runner_indices=restored
                )
            while not self.iteration_is_over:
                with timed((metrics.TIMERS, metrics.TRAINING_STEP_TIMER)):
                    self.training_step()
                self.metrics.log_value(metrics.NUM_TRAINING_STEP_CALLS_PER_ITERATION, 1, reduce="sum")
                self.iteration_is_over |= context.should_stop(True)
        self.finish_iteration(result := self.metrics.compile())
        return result, context


def trial_folder(trainable: Any) -> tuple[Any, str] | None:
    """Under Tune, return the file system and the path of the folder that gets the checkpoints."""
    storage = trainable._storage
    return (storage.storage_filesystem, storage.trial_fs_path) if storage else None


def seconds_trained(trainable: Any) -> float:
    return float(trainable._time_total)


def add_seconds_trained(trainable: Any, seconds: float) -> None:
    trainable._time_total += seconds


def connectors_of(algorithm: Any) -> tuple[Any, Any]:
    """Return a stock algorithm's pipelines to and from its module, with the filters that its runners have agreed on."""
    if runner := algorithm.env_runner:
        return runner._env_to_module, runner._module_to_env
    return algorithm.env_to_module_connector, algorithm.module_to_env_connector


def fix_for_acting(pipeline: Any) -> None:
    """Keep its filters from learning, and its tensors on the CPU."""
    for connector in pipeline.connectors:
        vars(connector).update(
            {name: off for name, off in (("_update_stats", False), ("_device", None)) if hasattr(connector, name)}
        )


# Tune's trials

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

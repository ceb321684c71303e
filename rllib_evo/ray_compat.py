"""Every use of the private API of Ray's core and of RLlib. Check it, and `tune_compat`, when Ray's version changes."""

import logging
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache, partial, wraps
from types import SimpleNamespace
from typing import Any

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
from ray.tune.registry import ENV_CREATOR, RLLIB_MODEL, _global_registry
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

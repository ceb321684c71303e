"""Every use of Ray's private API. Check this file first when the Ray version changes."""

import os
from collections.abc import Callable
from typing import Any
from unittest import mock

import ray
from ray._private import node, ray_constants, worker
from ray.actor import ActorHandle
from ray.rllib.core.learner.learner_group import LearnerGroup
from ray.rllib.env.env_runner_group import EnvRunnerGroup
from ray.tune.registry import ENV_CREATOR, RLLIB_MODEL, _global_registry
from ray.util import log_once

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


def registered_env(name: str) -> Any | None:
    """Return what `tune.register_env` was given for `name`."""
    return _global_registry.get(ENV_CREATOR, name) if _global_registry.contains(ENV_CREATOR, name) else None


def registered_model(name: str) -> Any | None:
    """Return what `ModelCatalog.register_custom_model` was given for `name`."""
    return _global_registry.get(RLLIB_MODEL, name) if _global_registry.contains(RLLIB_MODEL, name) else None


def runner_actors(group: EnvRunnerGroup) -> dict[int, ActorHandle]:
    return dict(group._worker_manager.actors())


def only_learner(group: LearnerGroup) -> Any:
    """Return the Learner itself if it is local, else its actor."""
    return group._learner if group.is_local else group._workers[0]


def stop_syncing_runner_states(config: Any) -> None:
    """RLlib would otherwise wait for every runner, busy or not, after each iteration."""
    config._dont_auto_sync_env_runner_states = True


def mute_needless_warnings(algorithm: type) -> None:
    """RLlib advises on an old API stack that ours never had, and warns of a class that it uses itself."""
    log_once("RLModule(config=[RLModuleConfig object])")
    log_once(f"{algorithm.__name__}_on_new_api_stack")


def init_on_loopback(**options: Any) -> None:
    """Start a Ray that other machines cannot reach and that contacts nobody."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    # The variable is for Ray's child processes. This one read it when it imported Ray.
    os.environ[ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR] = "0"
    ray_constants.ENABLE_RAY_CLUSTER = False
    # Even with the dashboard and usage statistics off, the API server asks the cloud metadata
    # addresses where it is running. Tune does not need it.
    with mock.patch.object(node.Node, "start_api_server"):
        ray.init(address="local", include_dashboard=False, **options)


def hide_worker_lines(containing: str) -> None:
    """Keep some of the workers' output off this terminal. It stays in Ray's log files."""

    def print_the_rest(batch: dict[str, Any]) -> None:
        lines = [line for line in batch["lines"] if containing not in line]
        worker.print_to_stdstream(batch | {"lines": lines}, ignore_prefix=False)

    worker.global_worker_stdstream_dispatcher.remove_handler("ray_print_logs")
    worker.global_worker_stdstream_dispatcher.add_handler("ray_print_logs", print_the_rest)


class AlgorithmHooks:
    """Overrides of RLlib's private Algorithm methods, some with public hooks. List it before that class."""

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

    def _set_up_metrics(self) -> None:
        super()._set_up_metrics()  # type: ignore[misc]
        self.finish_setup()

    def _run_one_training_iteration(self) -> tuple[dict[str, Any], Any]:
        result, context = super()._run_one_training_iteration()  # type: ignore[misc]
        self.finish_iteration(result)
        return result, context

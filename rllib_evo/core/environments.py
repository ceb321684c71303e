"""From a config's `env` to a checked factory that works in every process of the cluster."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import gymnasium as gym
from ray import cloudpickle, tune
from ray.rllib.env.env_context import EnvContext

from rllib_evo.core import ray_private
from rllib_evo.core.config import Config
from rllib_evo.envs.sources import EnvFactory, EnvSource, find_source, source_of
from rllib_evo.envs.spaces import check_same_spaces
from rllib_evo.settings import ConfigError


@dataclass(frozen=True)
class CheckedEnv:
    """Runners get the spaces with the factory, so that they build no env until they need one."""

    factory: EnvFactory
    observation_space: gym.Space[Any]
    action_space: gym.Space[Any]

    def build(self, worker_index: int, num_workers: int, vector_index: int) -> Any:
        return self.factory(EnvContext(self.factory.env_config, worker_index, vector_index, num_workers=num_workers))


def check_env(config: Config, other: tuple[Any, dict[str, Any]] | None = None) -> CheckedEnv:
    """Find the config's env, or an `other` with its options. Refuse it if the algorithm cannot work with its spaces."""
    env, options = other or config.training_env()
    name = getattr(env, "__name__", str(env))
    env_config = EnvContext(options, worker_index=0, num_workers=config.num_env_runners)
    try:
        factory = EnvFactory(name, shared_source(env), env_config, config.max_episode_steps)
    except ValueError as error:
        raise ConfigError(str(error)) from error
    spaces = (config.observation_space, config.action_space)
    if (spaces[0] is None) != (spaces[1] is None):
        raise ConfigError("Give both `observation_space` and `action_space`, or neither.")
    lack = None
    if spaces[0] is None:
        spaces, lack = _inspected(cloudpickle.dumps(factory), None if other else config.env_check())
    try:
        config.check_spaces(*spaces)
        if lack:
            raise ValueError(lack)
    except ValueError as error:
        raise ConfigError(f"{config.algorithm_name} cannot train on `{name}`. {error}") from None
    return CheckedEnv(factory, *spaces)


def check_training_and_evaluation_envs(config: Config) -> None:
    training, evaluation = check_env(config), check_env(config.get_evaluation_config_object())
    try:
        check_same_spaces(training, evaluation, evaluation.factory.name)
    except ValueError as error:
        raise ConfigError(f"`evaluation_config` does not fit. {error}") from None


def shared_source(env: Any) -> EnvSource:
    """Resolve a name or a class, in a way that lets the cluster's other processes resolve it too."""
    if callable(env):
        return source_of(env)
    if not isinstance(env, str):
        raise ValueError(f"`env` cannot be {env!r}: give a Gymnasium id, a registered name, an import path or a class.")
    # A trial's process has neither the driver's Gymnasium registry nor its import path, but it
    # does see Tune's registry.
    shared_name = f"rllib_evo/{env}"
    source = ray_private.registered_env(env)
    if source is None and ray_private.in_worker():
        source = ray_private.registered_env(shared_name)
    if source is None and env not in gym.registry and ray_private.registered_env(f"{env}_env"):
        raise ValueError(f"Cannot find the env `{env}`. Did you mean `{env}_env`?")
    if source is None:
        source = find_source(env)
        tune.register_env(shared_name, source)
    return source


def spaces_of(factory: EnvFactory) -> tuple[gym.Space[Any], gym.Space[Any]]:
    return _inspected(cloudpickle.dumps(factory), None)[0]


@lru_cache(maxsize=16)
def _inspected(pickled_factory: bytes, check: Callable[[Any], None] | None) -> tuple[tuple[Any, Any], str | None]:
    """Return the spaces, and what `check` finds lacking.

    Tune checks a config several times for each trial, and some envs are slow to build.
    """
    factory = cloudpickle.loads(pickled_factory)
    try:
        env = factory()
    except Exception as error:
        cause = error if isinstance(error, ConfigError) else f"{type(error).__name__}: {error}"
        raise ConfigError(f"The env `{factory.name}` could not be built. {cause}") from error
    with closing(env):
        spaces = env.observation_space, env.action_space
        try:
            if check is not None:
                check(env)
        except ValueError as error:
            return spaces, str(error)
    return spaces, None

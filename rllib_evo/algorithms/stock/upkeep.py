"""Giving one of RLlib's algorithms its env, and hearing from the copies of it after each iteration."""

import hashlib
from collections import deque
from functools import partial
from statistics import fmean
from typing import Any

import gymnasium as gym
import numpy as np
from ray import cloudpickle, tune
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.env.env_context import EnvContext

from rllib_evo.algorithms.stock.config import StockConfig
from rllib_evo.algorithms.stock.envs import Builder, Fit, News, call_envs
from rllib_evo.algorithms.stock.misfits import misfit
from rllib_evo.config import memory
from rllib_evo.envs import variables
from rllib_evo.envs.agent_spaces import ACTION_MASK, by_agent, has_key
from rllib_evo.envs.normaliser import Normaliser, pooled
from rllib_evo.envs.sources import EnvFactory, GymnasiumEntry
from rllib_evo.runtime.environments import inspect, others_that_take, shared_source
from rllib_evo.runtime.episode_metrics import ENV_FAILURES
from rllib_evo.settings import ConfigError, blaming, notify

_PREFIX = "rllib_evo/stock/"


def factory_of(config: AlgorithmConfig, max_episode_steps: int | None) -> EnvFactory:
    try:
        source = shared_source(config.env)
    except ValueError as error:
        raise ConfigError(str(error), "env") from error
    name = getattr(config.env, "__name__", str(config.env))
    return EnvFactory(name, source, EnvContext(config.env_config, 0), max_episode_steps)


def with_env(stock: StockConfig) -> AlgorithmConfig:
    """Return RLlib's config, with the envs of training and evaluation checked and registered."""
    config = stock.rllib
    if config.env is None and config.is_offline:
        return config
    evaluation = config.get_evaluation_config_object()
    training, evaluating = _env_settings(stock, config, 0), _env_settings(stock, evaluation, config.num_env_runners + 1)
    config.environment(**training)
    if isinstance(config.evaluation_config, AlgorithmConfig):
        config.evaluation_config.environment(**evaluating)
    elif evaluating != training:
        config.evaluation_config = {**(config.evaluation_config or {}), **evaluating}
    return config


def _env_settings(stock: StockConfig, config: AlgorithmConfig, first_worker_index: int) -> dict[str, Any]:
    factory, steps = factory_of(config, stock.max_episode_steps), stock.max_episode_steps
    is_native = config.gym_env_vectorize_mode in ("vector_entry_point", gym.VectorizeMode.VECTOR_ENTRY_POINT)
    with blaming("env"):
        found = inspect(factory, spaces=(gym.spaces.Discrete(1),) * 2 if is_native else None)
    if found.lack:
        raise ConfigError(f"{stock.algorithm_name} cannot train on `{factory.name}`. {found.lack}", "env")
    if found.has_agents_in_tuples:
        raise ConfigError(
            f"`{factory.name}` has a Tuple entry for each agent, which {stock.algorithm_name} would take for one "
            "agent's. Use BaselinePPO, SocialBaseline or MERL.",
            "env",
        )
    observations, actions = map(by_agent, found.spaces)
    if stock.flattens and (found.has_mask or any(has_key(each, ACTION_MASK) for each in observations.values())):
        notify(f"`{factory.name}` has an `{ACTION_MASK}`, which {stock.algorithm_name} does not obey.")
    if not config.in_evaluation:
        _fit_memory(stock, found.spaces[0])
    if not is_native and (cause := misfit(stock, config, found)):
        others = others_that_take(*found.spaces, stock.algorithm_name)
        raise ConfigError(f"RLlib's {stock.algorithm_name} cannot train on `{factory.name}`. {cause}{others}", "env")

    # Where they can, Gymnasium's own envs stay plain ids, so that RLlib alone can load the checkpoints.
    source, fits = factory.source, (Fit(observations[agent], own, stock.flattens) for agent, own in actions.items())
    seeds_overlap = config.seed is not None and config.num_env_runners > 1 and config.num_envs_per_env_runner > 1
    needs_us = seeds_overlap or variables.names_in(factory.env_config) or any(fit.changes_anything for fit in fits)
    is_gymnasiums = isinstance(source, GymnasiumEntry) and str(source.spec.entry_point).startswith("gymnasium.")
    if is_gymnasiums and isinstance(source, GymnasiumEntry) and (is_native or not needs_us):
        limit = {"max_episode_steps": min(steps, source.spec.max_episode_steps or steps)} if steps else {}
        return {"env": source.spec.id, "env_config": limit}
    builder = Builder(factory, stock.flattens, config.sample_timeout_s, first_worker_index)
    name = _PREFIX + hashlib.sha256(cloudpickle.dumps(builder)).hexdigest()[:16]
    tune.register_env(name, builder)
    return {"env": name}


def _fit_memory(stock: StockConfig, observation_space: gym.Space[Any]) -> None:
    if not observation_space.is_np_flattenable:
        return
    flat, settings = gym.spaces.flatten_space(observation_space), stock.settings()
    row_bytes = gym.spaces.flatdim(flat) * np.dtype(flat.dtype).itemsize
    replay = getattr(stock.rllib, "replay_buffer_config", None) or {}
    if "capacity" in replay and "capacity" not in settings.get("replay_buffer_config", {}):
        replay["capacity"] = memory.fitted_capacity(replay["capacity"], replay["capacity"], row_bytes)
    memory.check(settings, observation_space, dict.fromkeys((memory.CAPACITY, "train_batch_size"), row_bytes))


class EnvUpkeep:
    def __init__(self, algorithm: Any) -> None:
        self._algorithm, self._is_ours = algorithm, str(algorithm.config.env).startswith(_PREFIX)
        self._returns = deque[float](maxlen=algorithm.config.metrics_num_episodes_for_smoothing)
        self._differs, self.num_failures = False, 0
        self.normaliser: Normaliser | None = None

    def brief(self, seconds_left: float) -> None:
        for group in (self._algorithm.env_runner_group, self._algorithm.eval_env_runner_group):
            self._call(group, "take_news", self.normaliser, seconds_left)

    def own_metrics(self) -> dict[str, float]:
        """Return the count of failures, and the returns wherever RLlib's own are not the env's."""
        news: list[News] = self._call(self._algorithm.env_runner_group, "tell_news")
        for each in news:
            self._returns.extend(each.returns)
            self._differs |= each.differs
            self.num_failures += each.num_failures
            self.normaliser = pooled(self.normaliser, *each.normalisers)
        statistics = {"mean": fmean, "min": min, "max": max} if self._differs else {}
        returns = {f"episode_return_{name}": of(self._returns or [np.nan]) for name, of in statistics.items()}  # type: ignore[operator]
        return returns | {ENV_FAILURES: self.num_failures}

    def _call(self, group: Any, method: str, *arguments: Any) -> list[Any]:
        if not (self._is_ours and group):
            return []
        timeout = self._algorithm.config.sample_timeout_s
        answers = group.foreach_env_runner(partial(call_envs, method, arguments), timeout_seconds=timeout)
        return [each for of_runner in answers for each in of_runner]

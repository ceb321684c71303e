"""The runner: it holds an env and does the jobs that the dispatcher sends."""

import math
import time
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import gymnasium as gym
import ray
from ray.rllib.core import COMPONENT_RL_MODULE, DEFAULT_MODULE_ID
from ray.rllib.env import INPUT_ENV_SINGLE_SPACES, INPUT_ENV_SPACES
from ray.rllib.env.env_runner import EnvRunner as RLlibEnvRunner
from ray.rllib.utils.checkpoints import Checkpointable

from rllib_evo import cluster, ray_compat
from rllib_evo.config import credentials
from rllib_evo.config.base import Config
from rllib_evo.envs.agent_spaces import by_agent
from rllib_evo.envs.guard import Care
from rllib_evo.envs.info import with_failures
from rllib_evo.envs.normaliser import Normaliser
from rllib_evo.envs.pool import EnvPool
from rllib_evo.envs.summaries import EpisodeSummary
from rllib_evo.envs.watchdog import Patience
from rllib_evo.networks.hardware import Hardware, threads_for
from rllib_evo.rollout.meter import Meter, Reading
from rllib_evo.runtime.environments import CheckedEnv
from rllib_evo.runtime.episode_hooks import EpisodeHooks
from rllib_evo.runtime.episode_metrics import AGENT_RETURNS
from rllib_evo.runtime.failures import KeepsFailures
from rllib_evo.runtime.seeding import draw_seeds, stream

EVALUATION_SEED, NORMALISER = "evaluation_seed", "normaliser"
EVALUATION_KEYS = (
    "episode_return_mean",
    "episode_return_min",
    "episode_return_max",
    "episode_len_mean",
    "num_episodes",
    "num_invalid_episodes",
    "num_env_steps_sampled",
)
"""What `get_metrics` reports, besides the agents' returns and the env's `info`."""


class Done(NamedTuple):
    """A job's result, and what became of the envs meanwhile."""

    result: Any
    num_env_failures: int
    normaliser: Normaliser | None
    metrics: dict[str, Any] | None
    """What callbacks have logged."""
    reading: Reading


class EnvRunner(KeepsFailures, RLlibEnvRunner, Checkpointable):
    """Keeps nothing that training depends on: a job brings its weights and its seeds.

    `module`, `sample` and `get_metrics` serve RLlib's evaluation.
    """

    config: Config
    _env: gym.Env[Any, Any] | None

    def __init__(self, *, config: Config, env_creator: CheckedEnv, **kwargs: Any) -> None:
        cluster.check_own_version()
        cluster.adopt_surroundings()
        super().__init__(config=config, **kwargs)
        ray_compat.mute_needless_warnings(config.algo_class)
        self.env_creator = env_creator
        self._care = Care(Patience(config.sample_timeout_s or math.inf, may_exit=ray_compat.in_worker()))
        self._envs: list[Any] = []
        self.observation_space, self.action_space = env_creator.observation_space, env_creator.action_space
        self.modules = config.get_multi_rl_module_spec(spaces=self.get_spaces()).build()
        self.module = (
            self.modules[DEFAULT_MODULE_ID] if list(self.modules.keys()) == [DEFAULT_MODULE_ID] else self.modules
        )
        self._evaluation_rng = stream(config.seed, f"runner {self.worker_index}")
        self._meter = Meter([*by_agent(self.action_space).values()])
        self.hooks = EpisodeHooks(config, self) or None

    @property
    def env(self) -> gym.Env[Any, Any]:
        """Built on first use, so that its errors reach the caller as a job's do."""
        if self._env is None:
            self._env = self.build_env()
        return self._env

    @env.setter
    def env(self, env: gym.Env[Any, Any] | None) -> None:
        self._env = env

    @cached_property
    def hardware(self) -> Hardware:
        shares_learner_process = self.worker_index == 0 and self.config.num_learners == 0
        gpus = self.config.num_gpus_per_learner if shares_learner_process else self.config.num_gpus_per_env_runner
        return Hardware.choose(use_gpu=gpus > 0, precision=self.config.precision)

    def build_env(self, creator: CheckedEnv | None = None) -> Any:
        """Each gets the next `vector_index`, so that no two open envs have the same pair of indices."""
        worker_index = self.config.first_worker_index + self.worker_index
        env = (creator or self.env_creator).build(worker_index, self.num_workers, len(self._envs), self._care)
        self._envs.append(env)
        if self.hooks and creator is None:
            self.hooks.env_was_built(env, self.env_creator.factory.env_config)
        return env

    def pool_for(self, network: Mapping[str, Any], *, apart: bool = False, **options: Any) -> EnvPool:
        """Return envs for a network with these settings. Unless they are `apart`, the first is `self.env`."""
        first, reading = self.build_env() if apart else self.env, {key: network[key] for key in ("form", "frame_stack")}
        return EnvPool(first, self.build_env, **reading, listener=self.hooks, **options)

    def make_env(self) -> None:
        """Go on in new envs, with the `env_config` that `self.config` has now. RLlib's curricula call this."""
        credentials.refuse_literals({"env_config": (options := self.config.training_env()[1])})
        self.stop()
        self.env_creator = self.env_creator.with_options(options)
        self.forget_envs()

    def use_env_config(self, options: dict[str, Any]) -> None:
        self.config.env_config = options
        self.make_env()

    def forget_envs(self) -> None:
        """Drop all that holds an env, so that it is built again on its next use."""
        self._env = None
        for name in [name for name in vars(self) if isinstance(getattr(type(self), name, None), cached_property)]:
            delattr(self, name)

    def do(self, job: Callable[[Any], Any], normaliser: Normaliser | None, seconds_left: float) -> Done:
        """`normaliser` is that of all runners so far, and `seconds_left` what the stop rule leaves the run."""
        care, failures_before = self._care, self._care.num_failures
        care.statistics.normaliser, care.patience.deadline = normaliser, time.monotonic() + seconds_left
        with self._meter.running() as reading:
            start, result = time.perf_counter(), job(self)
        reading.other_seconds = time.perf_counter() - start - reading.env_seconds - reading.acting_seconds
        metrics = self.get_metrics() if self.hooks else None
        return Done(result, care.num_failures - failures_before, care.statistics.normaliser, metrics, reading)

    def run(self, *arguments: Any) -> Done:
        """Do a job in this runner's own process."""
        with threads_for(self.config.num_cpus_per_env_runner):
            return self.do(*arguments)

    def play_state(self, state: dict[str, Any], seeds: list[int]) -> list[EpisodeSummary]:
        self.set_state(state)
        return self.play_module(seeds)

    def play_module(self, seeds: list[int]) -> list[EpisodeSummary]:
        """Play an episode for each seed with the weights in `self.module`, as the loaded policy would."""
        raise NotImplementedError

    def sample(
        self, *, num_timesteps: int | None = None, num_episodes: int | None = None, **kwargs: Any
    ) -> list[EpisodeSummary]:
        """Play whole episodes until there are `num_episodes`, or they hold `num_timesteps`."""
        episodes = self.play_module(draw_seeds(self._evaluation_rng, 1 if num_episodes is None else num_episodes))
        while num_episodes is None and sum(max(1, episode.length) for episode in episodes) < (num_timesteps or 0):
            episodes += self.play_module(draw_seeds(self._evaluation_rng, 1))
        for episode in episodes:
            self._log(episode)
        for name in ("info_mean", "info_final"):
            for metrics in with_failures([getattr(episode, name) for episode in episodes if episode.is_valid]):
                self.metrics.log_dict(metrics, key=name, reduce="mean")
        return episodes

    def _log(self, episode: EpisodeSummary) -> None:
        log = self.metrics.log_value
        log("num_episodes", 1, reduce="sum")
        log("num_env_steps_sampled", episode.length, reduce="sum")
        log("num_invalid_episodes", int(not episode.is_valid), reduce="sum")
        if episode.is_valid:
            for reduce in ("mean", "min", "max"):
                log(f"episode_return_{reduce}", episode.total_reward, reduce=reduce)
            log("episode_len_mean", episode.length, reduce="mean")
            self.metrics.log_dict(episode.agent_returns, key=AGENT_RETURNS, reduce="mean")

    def get_metrics(self) -> dict[str, Any]:
        return dict(self.metrics.reduce())

    def get_spaces(self) -> dict[str, tuple[gym.Space[Any], gym.Space[Any]]]:
        keys = (INPUT_ENV_SPACES, INPUT_ENV_SINGLE_SPACES, DEFAULT_MODULE_ID)
        return dict.fromkeys(keys, (self.observation_space, self.action_space))

    def assert_healthy(self) -> None:
        """A runner that answers is healthy."""

    def get_state(self, components: Any = None, *, not_components: Any = None, **kwargs: Any) -> dict[str, Any]:
        wanted = self._check_component(COMPONENT_RL_MODULE, components, not_components)
        return {COMPONENT_RL_MODULE: self.modules.get_state()} if wanted else {}

    def set_state(self, state: dict[str, Any]) -> None:
        if EVALUATION_SEED in state:
            self._evaluation_rng = stream(state[EVALUATION_SEED], f"runner {self.worker_index}")
        self._care.statistics.normaliser = state.get(NORMALISER)
        weights = state.get(COMPONENT_RL_MODULE)
        if isinstance(weights, ray.ObjectRef):
            weights = ray.get(weights)
        if weights:
            self.modules.set_state(weights)

    def get_ctor_args_and_kwargs(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return (), {"config": self.config, "env_creator": self.env_creator, "worker_index": 0}

    def stop(self) -> None:
        while self._envs:
            self._envs.pop().close()

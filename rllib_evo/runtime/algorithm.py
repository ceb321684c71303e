"""The Algorithm that all others extend: set-up checks, iterations and result keys."""

import logging
import math
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, ClassVar, Literal

import numpy as np
import ray
from ray.rllib.callbacks.utils import make_callback
from ray.rllib.core import COMPONENT_RL_MODULE, DEFAULT_MODULE_ID
from ray.rllib.utils.metrics.metrics_logger import MetricsLogger
from ray.tune import PlacementGroupFactory

from rllib_evo import cluster, ray_compat
from rllib_evo.checkpoint import files as checkpoint
from rllib_evo.config import gpu_shares
from rllib_evo.config.base import Config
from rllib_evo.envs.sources import EnvFactory
from rllib_evo.envs.summaries import EpisodeSummary
from rllib_evo.networks.hardware import threads_for
from rllib_evo.policy.policy import Policy
from rllib_evo.runtime import diagnosis, resources
from rllib_evo.runtime.charts import ByAgent, ChartSpec
from rllib_evo.runtime.checkpointing import Checkpointing
from rllib_evo.runtime.dispatcher import Dispatcher, Result
from rllib_evo.runtime.env_runner import EVALUATION_SEED, NORMALISER, EnvRunner
from rllib_evo.runtime.environments import CheckedEnv, check_env, check_training_and_evaluation_envs, identity
from rllib_evo.runtime.episode_metrics import (
    AGENT_RETURNS,
    ENV_FAILURES,
    INVALID_EPISODES,
    OLD_RESULT_KEYS,
    STEPS,
    episode_metrics,
)
from rllib_evo.runtime.goal import EVALUATION
from rllib_evo.runtime.learner import Learner, LearnerHandle
from rllib_evo.runtime.ranking import numbers_in
from rllib_evo.runtime.seeding import draw_seeds, stream

logger = logging.getLogger(__name__)

MOST_DISCARDS_IN_A_ROW = 100
_COUNTERS = (STEPS, INVALID_EPISODES, ENV_FAILURES)
REPORT_ATTEMPTS = 5
"""A report episode that meets a NaN is replaced, up to this many tries."""


class Algorithm(ray_compat.AlgorithmHooks, Checkpointing):
    """A subclass supplies `training_step` and the methods under "What a family defines", and lists what is `saved`."""

    config_class: ClassVar[type[Config]]
    runner_class: ClassVar[type[EnvRunner]]
    learner_class: ClassVar[type[Learner]] = Learner
    result_prefix: ClassVar[str]
    metric_names: ClassVar[tuple[str, ...]]
    """What is reported under `result_prefix`: by `own_metrics`, or as a mean of `record` calls."""
    open_ended_keys: ClassVar[tuple[str, ...]] = tuple(
        f"env_runners/{section}/" for section in ("info_mean", "info_final", AGENT_RETURNS)
    )
    """How the result keys begin that depend on the env or the config."""
    key_notices: ClassVar[dict[str, str]] = {}
    """What to tell a user who steers a run by one of these result keys."""
    charts: ClassVar[tuple[ChartSpec, ...]] = (
        ByAgent("Each agent's return", "return", {f"env_runners/{AGENT_RETURNS}/": ""}),
    )
    """For `rllib report`, beside the learning curves."""
    target_return_key: ClassVar[str | None] = None
    """If the policy is to work in another env than it learns in: the key of its return there."""
    ends_by_itself: ClassVar[bool] = False
    ranks_by_return: ClassVar[bool] = True
    """Do the returns of different iterations say which policy is better?"""

    saved: ClassVar[tuple[str, ...]] = ("_return_bounds",)

    config: Config
    env_creator: CheckedEnv
    _discards_in_a_row: int
    _return_bounds: tuple[float, ...] = ()
    """The lowest and the highest of all episodes so far."""

    # What a family defines

    def start(self) -> None:
        """Create the training state. `self.learner` and `self.dispatcher` are ready."""
        raise NotImplementedError

    def publish_latest(self) -> None:
        """Pass the policy that training has reached to `publish`."""
        raise NotImplementedError

    def play_published(self, seeds: list[int]) -> list[EpisodeSummary]:
        """Play an episode for each seed with the published policy."""
        raise NotImplementedError

    def published_policy(self) -> Policy:
        raise NotImplementedError

    def adopt_weights(self) -> None:
        """Continue training from the weights that a user has put in the module."""
        raise NotImplementedError

    @property
    def advance(self) -> Callable[[], object] | None:
        """If training can go on while the published policy is played: what gives the runners and the learner a turn."""
        return None

    def stored_envs(self) -> dict[str, EnvFactory]:
        """By their parts in a checkpoint. `rllib evaluate` scores the policy in the first."""
        return {checkpoint.ENV: self.env_runner.env_creator.factory}

    def scoring_state(self) -> dict[str, Any]:
        """Return what a runner needs to score the published policy."""
        return {COMPONENT_RL_MODULE: self.get_weights(), NORMALISER: self.dispatcher.normaliser}

    def forget_replay(self) -> None:
        """After a restore, go on with an empty replay."""
        self.learner.call(Learner.clear_replay)

    def forget_env(self) -> None:
        """After a restore into another env, drop all that is data of the old one."""
        self.forget_replay()

    def own_metrics(self, result: dict[str, Any]) -> dict[str, float]:
        """Return the family's metrics. `result` already has those of the report episodes."""
        raise NotImplementedError

    def own_diagnosis(self) -> dict[str, float]:
        """Return those of `diagnosis.NAMES` that the family knows, and that are not among its metrics."""
        return self.learner.call(self.config.learner_class.diagnosis)

    @classmethod
    def describe_stage(cls, result: dict[str, Any]) -> str | None:
        """If training goes through stages, say for the progress line in which a flat result of it was."""
        return None

    # What a family calls

    def publish(self, weights: dict[str, Any]) -> None:
        """Make `weights`, by module id, what evaluation, `get_module` and checkpoints hold."""
        self.learner.call(Learner.set_state, {COMPONENT_RL_MODULE: weights})
        self.env_runner.set_state({COMPONENT_RL_MODULE: weights})

    def count_steps(self, steps: int) -> None:
        """Count env steps that steer training."""
        self.metrics.log_value(("env_runners", STEPS), steps, reduce="lifetime_sum")

    def count_invalid(self, are_valid: Iterable[bool]) -> None:
        """Count the episodes that met a NaN or lost their env, given a flag for each."""
        invalid = sum(not is_valid for is_valid in are_valid)
        if invalid and not (self.lifetime(INVALID_EPISODES) or self.dispatcher.num_env_failures):
            logger.warning(
                "An episode met a NaN or infinite reward, observation or action. Such episodes are cut "
                "off, score nothing, and are counted in `env_runners/%s`.",
                INVALID_EPISODES,
            )
        self.metrics.log_value(("env_runners", INVALID_EPISODES), invalid, reduce="lifetime_sum")

    def note_outcome(self, *, usable: bool) -> None:
        """Stop a run that has nothing left to learn from, instead of letting it spin."""
        self._discards_in_a_row = 0 if usable else self._discards_in_a_row + 1
        # A whole batch of envs may fail at once. One that keeps failing raises an error of its own.
        if self._discards_in_a_row >= MOST_DISCARDS_IN_A_ROW + self.dispatcher.num_env_failures:
            raise FloatingPointError(
                f"The last {MOST_DISCARDS_IN_A_ROW} training episodes all met a NaN or infinite reward, "
                "observation or action. Check what the env returns, or lower `lr`."
            )

    def count_outcomes(self, are_valid: Sequence[bool]) -> None:
        """Do the two above for training episodes that have ended."""
        self.count_invalid(are_valid)
        for is_valid in are_valid:
            self.note_outcome(usable=is_valid)

    def count_episodes(self, episodes: Sequence[EpisodeSummary]) -> None:
        """Count the steps and the outcomes of whole training episodes."""
        self.count_steps(sum(episode.length for episode in episodes))
        self.count_outcomes([episode.is_valid for episode in episodes])

    def shares(self, count: int) -> list[slice]:
        """Divide `count` items evenly among the runners."""
        parts = min(count, max(1, self.config.num_env_runners))
        return [slice(count * index // parts, count * (index + 1) // parts) for index in range(parts)]

    def spread(self, job: Callable[..., list[Result]], **lists: Sequence[Any]) -> list[Result]:
        """Give each runner its share of `lists`, as keywords of `job`, and join what they return."""
        shares = self.shares(min(map(len, lists.values())))
        jobs = (partial(job, **{name: items[share] for name, items in lists.items()}) for share in shares)
        return [result for results in self.dispatcher.map(jobs) for result in results]

    def record(self, **metrics: float) -> None:
        """Add values to metrics that are reported as their means over the iteration."""
        for name, value in metrics.items():
            self.metrics.log_value((self.result_prefix, name), value, reduce="mean")

    # Set-up

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "config_class" in vars(cls) and "algorithm_class" not in vars(cls.config_class):
            # Not the class itself: Ray walks an actor's class attributes, and would go round the cycle for ever.
            cls.config_class.algorithm_class = property(lambda _: cls)

    @classmethod
    def get_default_config(cls) -> Config:
        return cls.config_class()

    @classmethod
    def env_creator_for(cls, config: Config) -> CheckedEnv:
        return check_env(config)

    @classmethod
    def default_resource_request(cls, config: Any) -> PlacementGroupFactory:
        """Tune calls this on the driver before it starts a trial, so bad input stops here."""
        return resources.check_request(cls.unchecked_resource_request(config))

    @classmethod
    def unchecked_resource_request(cls, config: Any) -> PlacementGroupFactory:
        """Check the config and the env, but not whether the cluster has room."""
        resolved = cls.config_class.resolved(config)
        check_training_and_evaluation_envs(resolved)
        request = super().default_resource_request(resolved)
        gpu_shares.warn_if_crowded(request.bundles)
        return request

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        """Start afresh in this process, as Tune asks of an actor that it reuses. A restore may follow."""
        config, self._given = self.config_class.resolved(new_config), new_config
        self.cleanup()
        self.set_up_again(config)
        return True

    def setup(self, config: Config) -> None:
        cluster.check_own_version()
        check_training_and_evaluation_envs(config)
        self.config = self.config.fitted_to(self.env_creator.observation_space, self.env_creator.action_space)
        if not ray.is_initialized():
            ray.init()
        if ray.util.get_current_placement_group() is None:
            # Outside Tune nothing is reserved for this process itself, whose bundle is the first.
            bundles = super().default_resource_request(config).bundles[1:]
            resources.check_fits(bundles)
            resources.warn_if_taken(bundles)
        with ray_compat.learner_without_nccl():
            super().setup(config)

    def finish_setup(self) -> None:
        self._discards_in_a_row = self._failures_counted = 0
        self._result, self._evaluated, self._return_bounds = {}, dict[str, float](), ()
        self._keeper, self.callback_metrics = None, MetricsLogger(root=True)
        self.learner: LearnerHandle[Any] = LearnerHandle(self.learner_group)
        self.dispatcher = Dispatcher(self.env_runner_group, self.config, self._on_runner_restart, self._on_metrics)
        self._evaluation_rng, self._reports_rng = (stream(self.config.seed, name) for name in ("evaluation", "reports"))
        self.start()

    def _on_metrics(self, logged: dict[str, Any]) -> None:
        self.callback_metrics.aggregate([logged])

    def _on_runner_restart(self, runner: int) -> None:
        if (options := self.curriculum_options()) is not None:
            ray_compat.runner_actors(self.env_runner_group)[runner].use_env_config.remote(options)
        details = {"env_runner_group": self.env_runner_group, "env_runner_indices": [runner], "is_evaluation": False}
        make_callback(
            "on_env_runners_recreated",
            callbacks_objects=self.callbacks,
            callbacks_functions=self.config.callbacks_on_env_runners_recreated,
            kwargs={"algorithm": self, **details},
        )

    # Training and results

    def step(self) -> dict[str, Any]:
        self.dispatcher.deadline = time.monotonic() + self.seconds_left()
        self.dispatcher.start_reading()
        with threads_for(self._own_cpus):
            result = dict(super().step())
        result["fault_tolerance"].update(
            num_healthy_workers=self.dispatcher.num_healthy_runners,
            num_remote_worker_restarts=self.dispatcher.num_restarts,
        )
        return result

    @property
    def _own_cpus(self) -> float:
        return self.config.num_cpus_for_main_process if self.config.num_learners else self.config.learner_cpus

    def finish_iteration(self, result: dict[str, Any]) -> None:
        self.publish_latest()
        episodes: list[EpisodeSummary] = []
        for _ in range(REPORT_ATTEMPTS):
            if (missing := self.config.num_report_episodes - sum(episode.is_valid for episode in episodes)) > 0:
                episodes += self.play_published(draw_seeds(self._reports_rng, missing))
        self.count_invalid(episode.is_valid for episode in episodes)
        runners = result.setdefault("env_runners", {})
        failures = self.dispatcher.num_env_failures - self._failures_counted
        self._failures_counted += failures
        self.metrics.log_value(("env_runners", ENV_FAILURES), failures, reduce="lifetime_sum")
        runners |= self.callback_metrics.compile()  # only now, so that they have the report episodes too
        runners |= episode_metrics(episodes) | {key: self.lifetime(key) for key in _COUNTERS}
        result |= {old: runners[current] for old, current in OLD_RESULT_KEYS.items()}
        # Every key is there from the first iteration, which fixes the columns of Tune's CSV file.
        recorded = result.get(self.result_prefix, {})
        result[self.result_prefix] = dict.fromkeys(self.metric_names, np.nan) | recorded | self.own_metrics(result)
        result[diagnosis.SECTION] = self._diagnosis(result[self.result_prefix])
        self._evaluated = {key: value for key, value in self._result.items() if key.startswith(EVALUATION)}
        self._result = numbers_in(result)

    def _diagnosis(self, own: dict[str, Any]) -> dict[str, float]:
        figures = diagnosis.figures(own, reading := self.dispatcher.reading) | self.own_diagnosis()
        if seen := [*self._return_bounds, *filter(math.isfinite, (reading.lowest_return, reading.highest_return))]:
            self._return_bounds, figures["return_range"] = (min(seen), max(seen)), max(seen) - min(seen)
        return figures

    def log_result(self, result: dict[str, Any]) -> None:
        """By now the result has all that evaluation and the user's callbacks add."""
        super().log_result(result)
        self.add_late_keys(result, self._evaluated, self.config.evaluation_interval)
        self._result = numbers_in(result)
        if (keeper := self.keeper()) and (self.ranks_by_return or keeper.goal.metric):
            play = partial(self._play_for_ranking, self.scoring_state()) if self.ranks_by_return else None
            env = identity(self.env_runner.env_creator.factory)
            with threads_for(self._own_cpus):
                keeper.consider(self._result, env, play, self.config.num_ranking_episodes)

    def ranking_seeds(self, count: int, played: int) -> list[int]:
        """Return those of at least `count` further episodes of a candidate for the best policy."""
        return draw_seeds(stream(self.config.seed, f"ranking {self.iteration} {played}"), count)

    def _play_for_ranking(
        self, state: dict[str, Any], count: int, played: int, in_evaluation: bool
    ) -> list[EpisodeSummary]:
        seeds, play = self.ranking_seeds(count, played), partial(EnvRunner.play_state, state=state)
        if in_evaluation:
            return play(self.eval_env_runner, seeds=seeds)
        # With runners to spare, training goes on, and so the time counts.
        advance, start = self.advance if self.config.num_env_runners > len(seeds) else None, time.perf_counter()
        shares = self.dispatcher.aside((partial(play, seeds=seeds[each]) for each in self.shares(len(seeds))), advance)
        ray_compat.add_seconds_trained(self, time.perf_counter() - start if advance else 0)
        return [episode for share in shares for episode in share]

    @classmethod
    def result_keys(cls) -> list[str]:
        """Return the keys, with slashes, of the metrics in every result. Tune adds its own."""
        of_episodes = [key for key, value in episode_metrics([]).items() if not isinstance(value, dict)]
        return [
            STEPS,
            *OLD_RESULT_KEYS,
            *(f"env_runners/{key}" for key in (*of_episodes, *_COUNTERS)),
            *(f"{cls.result_prefix}/{name}" for name in cls.metric_names),
        ]

    def lifetime(self, key: str) -> int:
        return int(self.metrics.peek(("env_runners", key), default=0))

    def evaluate(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        actors = ray_compat.runner_actors(self.eval_env_runner_group).values()
        # RLlib's own weight sync is skipped for a runner that has not answered the one before.
        (seed,) = draw_seeds(self._evaluation_rng, 1)
        state = self.scoring_state() | {EVALUATION_SEED: seed}
        self.eval_env_runner.set_state(state)
        _on_living_actors([actor.set_state.remote(state) for actor in actors])
        result = dict(super().evaluate(*args, **kwargs))
        _on_living_actors([actor.raise_failure.remote() for actor in actors])
        return result

    def get_policy(self, policy_id: Any = DEFAULT_MODULE_ID) -> Policy:
        """Return the published policy, as `load_policy` would from a checkpoint made now."""
        if policy_id != DEFAULT_MODULE_ID:
            raise ValueError(f"There is no policy {policy_id!r}. `get_policy()` returns one that acts for every agent.")
        return self.published_policy().with_normaliser(self.dispatcher.normaliser)

    def compute_single_action(self, observation: Any, *, explore: Literal[False] = False) -> Any:
        """As in RLlib. `get_policy().act` is faster when the policy is kept."""
        if explore:
            raise ValueError("This call acts without noise: `explore` must be False. Use `get_policy().act`.")
        policy = self.get_policy()
        if policy.has_memory:
            raise ValueError("The policy has a memory. Keep `get_policy()`, and call its `reset` and `act`.")
        return policy.act(observation, greedy=True)

    def set_weights(self, weights: dict[str, Any]) -> None:
        self.publish(weights)
        self._result = {}
        self.adopt_weights()

    def __repr__(self) -> str:
        return self.config_class.algorithm_name  # Ray calls this on an actor whose `__init__` failed


def _on_living_actors(calls: list["ray.ObjectRef[Any]"]) -> None:
    """Wait for calls and raise their errors. RLlib itself replaces an evaluation runner that died."""
    for call in calls:
        with suppress(ray.exceptions.RayActorError):
            ray.get(call)

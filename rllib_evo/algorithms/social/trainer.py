"""The one trainer: any incentives, on PPO, A3C or IMPALA."""

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, cast

from rllib_evo.algorithms.social.config import PolicyGradientConfig
from rllib_evo.algorithms.social.learner import PolicyGradientLearner
from rllib_evo.algorithms.social.runner import PolicyGradientRunner, WeightsByModule
from rllib_evo.envs.summaries import EpisodeSummary
from rllib_evo.policy.policy import Policy
from rllib_evo.rollout.sampler import Fragment, by_group
from rllib_evo.runtime.algorithm import Algorithm
from rllib_evo.runtime.dispatcher import Job
from rllib_evo.runtime.seeding import draw_seeds, stream

if TYPE_CHECKING:
    from rllib_evo.algorithms.social.baseline import SocialBaselineConfig

_REPORT = "report"


class PolicyGradient(Algorithm):
    runner_class = PolicyGradientRunner
    learner_class: ClassVar[type[PolicyGradientLearner]] = PolicyGradientLearner
    metric_names: ClassVar[tuple[str, ...]] = (
        *("policy_loss", "vf_loss", "explained_variance", "entropy", "grad_norm", "lr"),
    )
    saved = ("_rng", "_steps", "_episodes")

    config: PolicyGradientConfig

    def training_step(self) -> None:
        {"PPO": self._ppo_step, "A3C": self._a3c_step, "IMPALA": self._impala_step}[self.config.rl_algorithm]()

    def _ppo_step(self) -> None:
        """Sample a whole batch, as a rule with the current weights, then make several passes over it."""
        if self._batch_config.sample_while_learning:
            fragments = self._first_fragments()
        else:
            count = self._batch_config.fragments_per_batch
            fragments = self.dispatcher.map([self._job(PolicyGradientRunner.collect) for _ in range(count)])
        self._learn(self.learner_class.learn_by_ppo, fragments)

    def _a3c_step(self) -> None:
        """Apply the gradient of whichever runner is ready first, however old its weights are."""
        fragment, gradients, metrics = self._next_result(PolicyGradientRunner.compute_gradients)
        self.record(**metrics, **self.learner.call(PolicyGradientLearner.apply_a3c_gradients, gradients, self._lr))
        self._count(fragment)

    def _impala_step(self) -> None:
        """Make one pass over a batch."""
        self._learn(PolicyGradientLearner.learn_by_impala, self._first_fragments())

    def _first_fragments(self) -> list[Fragment]:
        """Return a batch of those that come first, and let the runners sample on."""
        count = self._batch_config.fragments_per_batch
        fragments = [self._next_result(PolicyGradientRunner.collect) for _ in range(count)]
        if self.config.num_env_runners:
            self._fill_runners(PolicyGradientRunner.collect)
        return fragments

    def _learn(self, method: Callable[..., dict[str, float]], fragments: list[Fragment]) -> None:
        batches = by_group(fragments)
        for fragment in fragments:
            fragment.sequences = []  # a large batch should not be held twice
        self.record(**self.learner.call(method, batches, self._lr))
        for fragment in fragments:
            self._count(fragment)

    def _job(self, method: Callable[..., Any]) -> Job[Any]:
        return partial(method, weights=self._weights(), steps_so_far=self._steps, seed=draw_seeds(self._rng, 1)[0])

    def _fill_runners(self, method: Callable[..., Any]) -> None:
        while self.dispatcher.has_room:
            self.dispatcher.submit(self._job(method))

    def _next_result(self, method: Callable[..., Any]) -> Any:
        while not self._arrived:
            self._fill_runners(method)
            self._arrived.extend(result for _, result in self.dispatcher.collect(wait=True, most=1))
        return self._arrived.popleft()

    def _count(self, fragment: Fragment) -> None:
        self._steps += fragment.env_steps
        self.count_steps(fragment.env_steps)
        self.count_outcomes(fragment.episodes_were_valid)

    def _weights(self) -> WeightsByModule:
        return self.learner.call(PolicyGradientLearner.get_weights)

    @property
    def _lr(self) -> float:
        return self.config.scheduled("lr", self._steps, default=self.config.lr)

    @property
    def _batch_config(self) -> "SocialBaselineConfig":
        """Only `A3C` has no batches."""
        return cast("SocialBaselineConfig", self.config)

    # What the base asks of a family

    def start(self) -> None:
        self._rng = stream(self.config.seed, "sampling")
        self._steps = 0
        self._arrived: deque[Any] = deque()
        self.publish_latest()

    def publish_latest(self) -> None:
        self.publish(self._weights())

    def play_published(self, seeds: list[int]) -> list[EpisodeSummary]:
        """Training results that arrive meanwhile are kept for the next iteration."""
        self.dispatcher.submit(partial(PolicyGradientRunner.score, weights=self._weights(), seeds=seeds), _REPORT)
        reports: list[list[EpisodeSummary]] = []
        while not reports:
            for tag, result in self.dispatcher.collect(wait=True):
                (reports if tag == _REPORT else self._arrived).append(result)
        return reports[0]

    def published_policy(self) -> Policy:
        config, env, modules = self.config, self.env_creator, self._weights()
        weights = [{name.removeprefix("network."): array for name, array in own.items()} for own in modules.values()]
        spaces = env.observation_space, env.action_space
        owners = list(map(list(modules).index, config.module_ids(*spaces)))
        return Policy(*spaces, config.model_settings(*spaces), weights, owners)

    def adopt_weights(self) -> None:
        self.dispatcher.forget()
        self._arrived.clear()

    def forget_env(self) -> None:
        self.env_runner.set_episodes({})

    def own_metrics(self, result: dict[str, Any]) -> dict[str, float]:
        weights = {f"{each.name}_reward_weight": each.weight(self._steps) for each in self.config.incentives()}
        return {"lr": self._lr, **weights}

    @property
    def _episodes(self) -> dict[str, Any]:
        """Only episodes in this process are kept. Remote runners go on with theirs, or begin new ones."""
        return self.env_runner.get_episodes()

    @_episodes.setter
    def _episodes(self, episodes: dict[str, Any]) -> None:
        self.env_runner.set_episodes(episodes)
        self._arrived.clear()

"""Counting the individuals of a population, and what the published loops with a search distribution share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from rllib_evo.algorithms.policy_search.actor_critic import ActorCritic, UpdateCounts
from rllib_evo.algorithms.policy_search.config import IndividualsConfig, PopulationConfig
from rllib_evo.algorithms.policy_search.learners import CriticLearner
from rllib_evo.algorithms.policy_search.runner import GradientJob, Played, Rollout
from rllib_evo.envs.summaries import EpisodeSummary
from rllib_evo.runtime.charts import ChartSpec, WithinGroup
from rllib_evo.runtime.dispatcher import Job, Result
from rllib_evo.search.gaussian import Gaussian

State = TypeVar("State", bound=Gaussian)

UPDATES_BETWEEN_POLLS = 10
"""Few enough that a runner which has finished waits only milliseconds for its next job."""


@dataclass
class PopulationCounts(UpdateCounts):
    mean_steps: int = 0
    """E: steps spent on the mean's fitness, or on contests."""
    individuals: int = 0
    """Those told to the search distribution."""
    gradient_individuals: int = 0
    discarded_individuals: int = 0


class Individuals(ActorCritic):
    metric_names = (
        *ActorCritic.metric_names,
        "mean_steps",
        "individuals",
        "gradient_individuals",
        "discarded_individuals",
        "gradient_fitness",
        "plain_fitness",
    )
    charts: ClassVar[tuple[ChartSpec, ...]] = (
        WithinGroup(
            "Gradient against plain individuals",
            "return",
            {"search/gradient_fitness": "gradient", "search/plain_fitness": "plain"},
        ),
    )

    config: IndividualsConfig
    counts_class = PopulationCounts
    counts: PopulationCounts

    def run_report(self, jobs: Sequence[Job[Result]]) -> list[Result]:
        """Where it can, the search goes on meanwhile on the other runners, so a slow one holds nobody up.

        These jobs have numbers as their tags, and `advance` puts their results in `first_results`.
        """
        if (advance := self.advance) is None:
            return super().run_report(jobs)
        self.first_results: dict[int, Any] = {}
        for index, job in enumerate(jobs):
            self.dispatcher.submit(job, index)
        while len(self.first_results) < len(jobs):
            advance()
        return [self.first_results[index] for index in range(len(jobs))]

    def own_diagnosis(self) -> dict[str, float]:
        """Pure evolution is meant to make no updates."""
        return super().own_diagnosis() if self.config.gradient_share else {"updates": math.nan}

    def take_in(self, episode: EpisodeSummary, transitions: np.ndarray) -> None:
        """Count an individual's episode and keep its transitions."""
        self.count_individual_steps(episode.length)
        self.count_invalid([episode.is_valid])
        self.remember(transitions)  # even without gradients, which a restore may turn on

    def take_in_comparison(self, played: list[Played], *, keep: bool) -> None:
        """Count episodes that score the mean or a contender."""
        episodes, transitions = zip(*played, strict=True)
        if keep:
            self.remember(np.concatenate(transitions))
        steps = sum(episode.length for episode in episodes)
        self.counts.mean_steps += steps
        self.count_steps(steps)
        self.count_invalid(episode.is_valid for episode in episodes)

    def count_individual(self, fitness: float, *, is_gradient: bool) -> None:
        """Count an individual as told, or as discarded if `fitness` is NaN."""
        usable = math.isfinite(fitness)
        self.counts.individuals += usable
        self.counts.gradient_individuals += usable and is_gradient
        self.counts.discarded_individuals += not usable
        if usable:
            self.record(**{"gradient_fitness" if is_gradient else "plain_fitness": fitness})
        self.note_outcome(usable=usable)


class PopulationSearch(Individuals, Generic[State]):
    """The policy is the mean of `self.search`."""

    learner_class = CriticLearner
    metric_names = (*Individuals.metric_names, "variance")
    saved: ClassVar[tuple[str, ...]] = ("search", "_critic_backlog", "_left_until_snapshot")

    config: PopulationConfig
    search: State

    def initial_search(self, mean: np.ndarray, variance: np.ndarray) -> State:
        raise NotImplementedError

    @property
    def genome(self) -> np.ndarray:
        return self.search.mean

    @property
    def uses_gradients(self) -> bool:
        return self.config.fixed_gradient_share > 0 and self.is_warm

    def start(self) -> None:
        # Updates earned by the steps so far, less those made. Being a running sum, it keeps a
        # `critic_update_ratio` that changes in mid-run from applying to earlier steps.
        self._critic_backlog = 0.0
        self._left_until_snapshot = 0
        super().start()

    def start_from(self, genome: np.ndarray) -> None:
        self.search = self.initial_search(genome.astype(np.float64), np.full(len(genome), self.config.initial_variance))

    def forget_replay(self) -> None:
        super().forget_replay()
        self._critic_backlog, self._left_until_snapshot = 0.0, 0

    # Individuals

    def gradient_job(self, recent_steps: int) -> GradientJob:
        updates = max(1, round(self.config.actor_update_ratio * recent_steps))
        return self.learner.call(CriticLearner.gradient_job, updates)

    def take_in_rollout(self, rollout: Rollout) -> None:
        self.take_in(rollout.episode, rollout.transitions)
        if self.config.fixed_gradient_share > 0:
            self._critic_backlog += self.config.fixed_update_ratio * rollout.episode.length

    # The critic

    def train_critic(self, updates: int) -> None:
        if updates > 0:
            self.record(critic_loss=self.learner.call(CriticLearner.train, updates))
            self.counts.critic_updates += updates
            self._critic_backlog -= updates

    def advance_background_critic(self) -> bool:
        """Make a few updates for the current mean if any are due, and say whether they were."""
        if not self._left_until_snapshot:
            if not (self.uses_gradients and self._critic_backlog > 0):
                return False
            self.learner.call(CriticLearner.set_target_policy, self.search.mean)
            self._left_until_snapshot = self.config.critic_updates_per_snapshot
        updates = min(UPDATES_BETWEEN_POLLS, self._left_until_snapshot)
        self.train_critic(updates)
        self._left_until_snapshot -= updates
        if not self._left_until_snapshot:
            self.learner.call(CriticLearner.take_snapshot)
        return True

    @property
    def background_critic_lags(self) -> bool:
        """Must new individuals wait? Otherwise results would depend on the hardware's speed."""
        config = self.config
        if not self.uses_gradients:
            return False
        has_snapshot = self.counts.critic_updates >= config.critic_updates_per_snapshot
        steps_behind = self._critic_backlog / config.fixed_update_ratio
        steps_covered = self.counts.individual_steps - steps_behind
        is_short = steps_covered < config.num_steps_sampled_before_learning_starts or not has_snapshot
        return (is_short or steps_behind > config.max_critic_lag) and self._critic_has_work

    @property
    def _critic_has_work(self) -> bool:
        return self._critic_backlog > 0 or self._left_until_snapshot > 0

    def own_metrics(self, result: dict[str, Any]) -> dict[str, float]:
        return super().own_metrics(result) | {"variance": float(self.search.variance.mean())}

"""The loop of AES-RL, ACEM-RL and (1+1)-ES (Lee et al. 2020, arXiv 2012.05417).

There are no generations. A free runner gets a new individual at once, each result is told as it
arrives, and the critic trains in between.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Literal

import numpy as np

from rllib_evo.algorithms.policy_search.config import PopulationConfig
from rllib_evo.algorithms.policy_search.population import PopulationSearch, State
from rllib_evo.algorithms.policy_search.runner import Played, PolicySearchRunner, Rollout
from rllib_evo.envs.summaries import mean_fitness
from rllib_evo.runtime.dispatcher import Job
from rllib_evo.runtime.seeding import draw_seeds
from rllib_evo.search.population_control import PopulationControl
from rllib_evo.settings import ConfigError, Count, NonNegative, Positive, PositiveCount

RECENT_EPISODES = 10
"""The summed length of this many episodes sets a gradient individual's number of updates."""


class AsynchronousConfig(PopulationConfig):
    population_control_gain: NonNegative = 50
    """How hard the share of gradient individuals is pulled towards `gradient_share`."""

    @property
    def mean_episodes(self) -> int:
        """Episodes that the update rule needs for the mean's fitness."""
        return 0


class MeanComparisonConfig(AsynchronousConfig):
    """For the rules that compare each individual with the mean."""

    usual_update_ratio = 1.0

    num_mean_episodes: PositiveCount = 1
    """Episodes that estimate the mean's fitness, for each individual."""
    pair_mean_episodes: bool = False
    """The mean's first episode gets the individual's start and action noise, so that luck cancels."""
    replay_mean_episodes: bool = True
    """Let the critics learn from the mean's episodes too."""
    variance_floor: Positive = 1e-5
    """No weight's variance falls below this."""
    critic_update_ratio: Positive | Literal["auto"] = 1.0
    min_sample_timesteps_per_iteration: Count = 20_000

    @property
    def mean_episodes(self) -> int:
        return self.num_mean_episodes

    def validate(self) -> None:
        super().validate()
        if self.initial_variance < self.variance_floor:
            raise ConfigError(
                f"`initial_variance` ({self.initial_variance:g}) is below `variance_floor` "
                f"({self.variance_floor:g}). Lower the floor too.",
                "initial_variance",
                "variance_floor",
            )


@dataclass(frozen=True)
class Individual:
    """One on its way to being told. Once it has a fitness, it waits for the mean's."""

    genome: np.ndarray
    is_gradient: bool
    seed: int
    actor_updates: int = 0
    fitness: float | None = None


class AsynchronousSearch(PopulationSearch[State]):
    """A subclass supplies the update rule, in `tell`."""

    saved: ClassVar[tuple[str, ...]] = ("_control", "_recent_lengths", "_in_flight")

    config: AsynchronousConfig
    _recent_lengths: list[int]

    def tell(self, genome: np.ndarray, fitness: float, mean_fitness: float) -> State:
        """Return the search state after one individual."""
        raise NotImplementedError

    def training_step(self) -> None:
        """Keep the runners and the critic busy until one more individual has been dealt with."""
        self._has_concluded = False
        while not self._has_concluded:
            self._advance()

    def _fill_runners(self) -> None:
        while self.dispatcher.has_room and not self.background_critic_lags:
            self._send(self._resumed.pop(0) if self._resumed else self._new_individual())

    def _advance(self) -> None:
        self._fill_runners()
        critic_is_busy = self.advance_background_critic()
        for tag, result in self.dispatcher.collect(wait=not critic_is_busy):
            if not isinstance(tag, Individual):
                self.first_results[tag] = result
            elif tag.fitness is None:
                self._after_own_episode(tag, result)
            else:
                self._after_mean_episodes(tag, tag.fitness, result)

    def _new_individual(self) -> Individual:
        (genome,) = self.confined(self.search.sample(1, self.rng))
        share, gain = self.config.fixed_gradient_share, self.config.population_control_gain
        is_gradient = self.uses_gradients and self._control.draw(self.rng, share=share, gain=gain)
        return Individual(genome, is_gradient, *draw_seeds(self.rng, 1))

    def _send(self, individual: Individual) -> None:
        job: Job[Any]
        if individual.fitness is None:
            training = self.gradient_job(sum(self._recent_lengths)) if individual.is_gradient else None
            individual = replace(individual, actor_updates=training.updates if training else 0)
            genome, seed = individual.genome, individual.seed
            job = partial(
                PolicySearchRunner.roll_out, genome=genome, scaling=self.scaling, seed=seed, training=training
            )
        else:
            seeds = [individual.seed] if self.config.pair_mean_episodes else []
            seeds += draw_seeds(self.rng, self.config.mean_episodes - len(seeds))
            genome, with_rows = self.folded_genome, self.config.replay_mean_episodes
            job = partial(PolicySearchRunner.roll_out_mean, genome=genome, seeds=seeds, with_rows=with_rows)
        self.dispatcher.submit(job, individual)

    def _after_own_episode(self, individual: Individual, rollout: Rollout) -> None:
        self.take_in_rollout(rollout)
        self.counts.actor_updates += individual.actor_updates
        self._recent_lengths = [*self._recent_lengths, rollout.episode.length][-RECENT_EPISODES:]
        fitness = rollout.episode.fitness
        individual = replace(individual, genome=rollout.genome, fitness=fitness)
        if rollout.episode.is_valid and self.config.mean_episodes:
            self._send(individual)
        else:
            self._conclude(individual, fitness, math.nan)

    def _after_mean_episodes(self, individual: Individual, fitness: float, played: list[Played]) -> None:
        self.take_in_comparison(played, keep=self.config.replay_mean_episodes)
        of_mean = mean_fitness([episode for episode, _ in played])
        self._conclude(individual, fitness if math.isfinite(of_mean) else math.nan, of_mean)

    def _conclude(self, individual: Individual, fitness: float, mean_fitness: float) -> None:
        if math.isfinite(fitness):
            self.search = self.tell(individual.genome, fitness, mean_fitness)
        self.count_individual(fitness, is_gradient=individual.is_gradient)
        self._has_concluded = True

    @property
    def advance(self) -> Callable[[], object] | None:
        return self._advance

    def start(self) -> None:
        self._control = PopulationControl()
        self._recent_lengths = []
        self._resumed: list[Individual] = []  # in flight when the restored checkpoint was made
        super().start()

    def adopt_weights(self) -> None:
        """Individuals drawn about the old mean are dropped, or they would pull the new one towards it."""
        self.dispatcher.forget()
        self._resumed = []
        super().adopt_weights()

    def forget_replay(self) -> None:
        super().forget_replay()
        self._resumed = []

    @property
    def _in_flight(self) -> list[Individual]:
        return [*self._resumed, *(tag for tag in self.dispatcher.pending if isinstance(tag, Individual))]

    @_in_flight.setter
    def _in_flight(self, stored: list[dict[str, Any]]) -> None:
        self._resumed = [Individual(**fields) for fields in stored]

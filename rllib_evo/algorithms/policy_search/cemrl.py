"""CEM-RL (Pourchot & Sigaud 2019, arXiv 1810.01222) and its parallel form (Lee et al. 2020).

By default CEM-RL runs beside a persistent learner, in the loop of `hybrid.py`.
"""

from collections.abc import Iterator
from functools import partial
from typing import ClassVar

import numpy as np

from rllib_evo.algorithms.policy_search.config import CrossEntropyConfig, OptionalLearnerConfig
from rllib_evo.algorithms.policy_search.hybrid import GaussianHybrid
from rllib_evo.algorithms.policy_search.learners import CriticLearner
from rllib_evo.algorithms.policy_search.population import PopulationSearch
from rllib_evo.algorithms.policy_search.runner import PolicySearchRunner, Rollout
from rllib_evo.runtime.dispatcher import Job, Result
from rllib_evo.runtime.seeding import draw_seeds
from rllib_evo.search.cem import CEM, CEMState
from rllib_evo.search.gaussian import Gaussian
from rllib_evo.search.importance_mixing import mix
from rllib_evo.settings import ConfigError

_WITH_A_SERIAL_CRITIC = dict.fromkeys(("critic_updates_per_snapshot", "max_critic_lag"), "the critic is serial")


class GenerationsConfig(CrossEntropyConfig):
    mirrored_sampling: bool = True
    """Draw individuals in pairs, on opposite sides of the mean. It needs an even population."""
    importance_mixing: bool = False
    """Reuse plain individuals of the last generation. Expect little reuse with large networks."""

    @property
    def num_gradient_individuals(self) -> int:
        """The nearest whole number, but not none unless none were asked for."""
        return max(int(self.fixed_gradient_share > 0), round(self.fixed_gradient_share * self.population_size))

    def validate(self) -> None:
        super().validate()
        if self.mirrored_sampling and self.population_size % 2:
            raise ConfigError(
                f"`population_size` cannot be {self.population_size}: `mirrored_sampling` needs an even number.",
                "population_size",
                "mirrored_sampling",
            )


class Generations(PopulationSearch[CEMState]):
    """Generations of the cross-entropy method, in which some individuals are trained by gradient."""

    metric_names = (*PopulationSearch.metric_names, "reused_individuals")
    saved: ClassVar[tuple[str, ...]] = ("_last_steps", "_previous", "_reusable")

    config: GenerationsConfig
    _previous: Gaussian | None  # for importance mixing: the last generation's distribution
    _reusable: list[Rollout]  # and its plain individuals

    def training_step(self) -> None:
        """Run one generation: sample, train some by gradient, play, refit."""
        config = self.config
        genomes, reused = self._sample()
        num_trained = config.num_gradient_individuals if self.uses_gradients else 0
        if num_trained:
            genomes[:num_trained] = self._run(self._training_jobs(genomes[:num_trained]))

        seeds = draw_seeds(self.rng, len(genomes))
        rollouts = self._run(
            partial(PolicySearchRunner.roll_out, genome=genome, scaling=self.scaling, seed=seed)
            for genome, seed in zip(genomes, seeds, strict=True)
        )
        for rollout in rollouts:
            self.take_in_rollout(rollout)
        for rollout in reused:
            self.remember(rollout.transitions)
        self._end_generation([*rollouts, *reused], num_trained)

    def _sample(self) -> tuple[list[np.ndarray], list[Rollout]]:
        """Return the genomes to play, gradient slots first, and the rollouts to reuse."""
        config, gradient_slots = self.config, self.config.num_gradient_individuals
        reused: list[Rollout] = []
        if config.importance_mixing and self._previous is not None:
            candidates = [rollout.genome for rollout in self._reusable]
            kept, fresh = mix(
                self.search, self._previous, candidates, config.population_size - gradient_slots, self.rng
            )
            genomes = [*self.search.sample(gradient_slots, self.rng), *fresh]
            reused = [self._reusable[index] for index in kept]
        else:
            genomes = list(self.search.sample(config.population_size, self.rng, mirrored=config.mirrored_sampling))
        self.record(reused_individuals=len(reused))
        return list(self.confined(genomes)) if genomes else [], reused

    def _training_jobs(self, genomes: list[np.ndarray]) -> Iterator[Job[np.ndarray]]:
        """Each individual learns from the critic as it is straight after its own critic phase."""
        for genome in genomes:
            self._train_critic_for(genome, len(genomes))
            yield self._training_job(genome)

    def _train_critic_for(self, genome: np.ndarray, num_trained: int) -> None:
        self.learner.call(CriticLearner.set_target_policy, genome)
        self.train_critic(max(1, int(self.config.fixed_update_ratio * self._last_steps / num_trained)))
        self.learner.call(CriticLearner.take_snapshot)

    def _training_job(self, genome: np.ndarray) -> Job[np.ndarray]:
        training = self.gradient_job(self._last_steps)
        self.counts.actor_updates += training.updates
        return partial(PolicySearchRunner.train, genome=genome, training=training)

    def _run(self, jobs: Iterator[Job[Result]]) -> list[Result]:
        return self.dispatcher.map(jobs)

    def _end_generation(self, generation: list[Rollout], num_trained: int) -> None:
        config = self.config
        self._last_steps = sum(rollout.episode.length for rollout in generation)
        if config.importance_mixing:
            plain = generation[config.num_gradient_individuals :]
            self._previous = Gaussian(self.search.mean, self.search.variance)
            self._reusable = [rollout for rollout in plain if rollout.episode.is_valid]
        self.refit(
            np.array([each.genome for each in generation]), np.array([each.episode.fitness for each in generation])
        )
        for slot, rollout in enumerate(generation):
            self.count_individual(rollout.episode.fitness, is_gradient=slot < num_trained)

    def refit(self, genomes: np.ndarray, fitness: np.ndarray) -> None:
        config = self.config
        if (is_valid := np.isfinite(fitness)).any():
            rule = CEM(config.population_size, config.final_extra_variance, config.extra_variance_decay)
            self.search = rule.tell(self.search, genomes[is_valid], fitness[is_valid])

    def initial_search(self, mean: np.ndarray, variance: np.ndarray) -> CEMState:
        return CEMState(mean, variance, self.config.initial_extra_variance)

    def start(self) -> None:
        self._last_steps = 0
        self._previous = None
        self._reusable = []
        super().start()

    def forget_replay(self) -> None:
        super().forget_replay()
        self._previous, self._reusable = None, []


class CEMRLConfig(OptionalLearnerConfig, GenerationsConfig):
    """Settings for `CEM-RL`."""

    algorithm_name = "CEM-RL"
    published_settings = ("actor_update_ratio", "importance_mixing", "critic_updates_per_snapshot")

    def settings_unused(self) -> dict[str, str]:
        return super().settings_unused() | ({} if self.persistent_learner else _WITH_A_SERIAL_CRITIC)


class CEMRL(GaussianHybrid, Generations):
    """Each generation refits a Gaussian to its fitter half, beside a gradient learner."""

    config_class = CEMRLConfig
    metric_names = (*Generations.metric_names, *GaussianHybrid.own_metric_names)

    config: CEMRLConfig

    def ask(self) -> tuple[np.ndarray, list[int]] | None:
        """A generation plays from one start, so that luck cancels."""
        if self.awaits_a_brood:
            return None
        genomes = self.search.sample(self.config.population_size, self.rng, mirrored=self.config.mirrored_sampling)
        return self.confined(genomes), draw_seeds(self.rng, 1) * len(genomes)

    def tell_brood(self, genomes: np.ndarray, fitness: np.ndarray) -> None:
        self.refit(genomes, fitness)


class PCEMRLConfig(GenerationsConfig):
    """Settings for `P-CEM-RL`."""

    algorithm_name = "P-CEM-RL"

    parallel_critic: bool = False
    """Train the critic in the background, for the mean, instead of before each generation."""

    def settings_unused(self) -> dict[str, str]:
        return super().settings_unused() | ({} if self.parallel_critic else _WITH_A_SERIAL_CRITIC)


class PCEMRL(Generations):
    """CEM-RL in which the gradient individuals train at the same time."""

    config_class = PCEMRLConfig

    config: PCEMRLConfig

    def _training_jobs(self, genomes: list[np.ndarray]) -> Iterator[Job[np.ndarray]]:
        if self.config.parallel_critic:
            while self.background_critic_lags:
                self.advance_background_critic()
        else:
            for genome in genomes:
                self._train_critic_for(genome, len(genomes))
        for genome in genomes:
            yield self._training_job(genome)

    def _run(self, jobs: Iterator[Job[Result]]) -> list[Result]:
        return self.dispatcher.map(jobs, lambda: self.config.parallel_critic and self.advance_background_critic())

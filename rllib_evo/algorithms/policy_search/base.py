"""What the whole family shares: a genome as the policy, the observations' scaling, and the counters."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from functools import partial
from typing import Any

import numpy as np
from ray.rllib.core import DEFAULT_MODULE_ID

from rllib_evo.acting.mlp_policy import MLPPolicy
from rllib_evo.algorithms.policy_search.config import PolicySearchConfig
from rllib_evo.algorithms.policy_search.runner import PolicySearchRunner
from rllib_evo.core.algorithm import Algorithm
from rllib_evo.core.dispatcher import Job
from rllib_evo.core.seeding import draw_seeds, go_on_from, stream
from rllib_evo.envs.summaries import EpisodeSummary
from rllib_evo.learning.moments import Moments
from rllib_evo.networks.hardware import to_numpy

_GENOME = "actor.genome"


@dataclass
class Counts:
    individual_steps: int = 0
    """T: steps of individuals' episodes, or of TD3's exploring ones."""
    report_steps: int = 0


class PolicySearch(Algorithm):
    """A subclass says which genome is its policy, and how a new one comes about.

    Genomes in training are for scaled observations. The published one has the scaling folded into
    its first layer, so it is a plain MLP wherever it goes.
    """

    runner_class = PolicySearchRunner
    result_prefix = "search"
    figure_names = tuple(field.name for field in fields(Counts))

    config: PolicySearchConfig
    counts: Counts

    @property
    def genome(self) -> np.ndarray:
        """The policy that training has reached."""
        raise NotImplementedError

    def start_from(self, genome: np.ndarray) -> None:
        raise NotImplementedError

    def first_genome(self) -> np.ndarray:
        return self.layout.initial_parameters(stream(self.config.seed, "actor"))

    def start(self) -> None:
        self.rng, self.layout = stream(self.config.seed, "search"), self.get_module().actor.layout
        self._moments, self._scaling_is_fixed = Moments.of(np.empty((0, self.layout.sizes[0]))), False
        self.scaling = self._moments.scaling()
        self.start_from(self.first_genome())
        self.publish_latest()

    def adopt_weights(self) -> None:
        """The scaling is fixed from here on, or its next change would spoil the given policy."""
        if self.config.normalize_observations and not self._moments.count:
            seeds = draw_seeds(self.rng, self.config.num_report_episodes)
            job = partial(PolicySearchRunner.survey, genome=self._published_genome, seeds=seeds)
            self.observe(*self.dispatcher.map([job]))
        self._scaling_is_fixed = True
        self.start_from(self.scaling.unfold(self.layout, self._published_genome))

    def observe(self, moments: Moments) -> None:
        if self.config.normalize_observations and not self._scaling_is_fixed:
            self._moments += moments
            self.scaling = self._moments.scaling()

    def count_individual_steps(self, steps: int) -> None:
        self.counts.individual_steps += steps
        self.count_steps(steps)

    @property
    def folded_genome(self) -> np.ndarray:
        return self.scaling.fold(self.layout, self.genome)

    def publish_latest(self) -> None:
        self.publish({DEFAULT_MODULE_ID: {_GENOME: self.folded_genome}})

    def published_policy(self) -> MLPPolicy:
        env = self.env_creator
        return self.config.make_policy(env.observation_space, env.action_space, self._published_genome)

    def play_published(self, seeds: list[int]) -> list[EpisodeSummary]:
        score = partial(PolicySearchRunner.score, genome=self._published_genome)
        episodes = [episode for (episode,) in self.run_report([partial(score, seeds=[seed]) for seed in seeds])]
        self.counts.report_steps += sum(episode.length for episode in episodes)
        return episodes

    def run_report(self, jobs: Sequence[Job[list[EpisodeSummary]]]) -> list[list[EpisodeSummary]]:
        return self.dispatcher.map(jobs)

    def figures(self, result: dict[str, Any]) -> dict[str, float]:
        return asdict(self.counts)

    def get_own_state(self) -> dict[str, Any]:
        return {
            "counts": asdict(self.counts),
            "rng": self.rng.bit_generator.state,
            "moments": asdict(self._moments),
            "scaling_is_fixed": self._scaling_is_fixed,
        }

    def set_own_state(self, state: dict[str, Any]) -> None:
        self.counts = type(self.counts)(**state["counts"])
        go_on_from(state["rng"], self.rng)
        self._moments, self._scaling_is_fixed = Moments(**state["moments"]), state["scaling_is_fixed"]
        self.scaling = self._moments.scaling()

    @property
    def _published_genome(self) -> np.ndarray:
        return to_numpy(self.get_module().actor.genome)

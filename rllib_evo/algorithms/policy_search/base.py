"""What the whole family shares: a genome as the policy, the observations' scaling, and the counters."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from functools import partial
from typing import Any, ClassVar

import numpy as np
from ray.rllib.core import DEFAULT_MODULE_ID

from rllib_evo.algorithms.policy_search.config import PolicySearchConfig
from rllib_evo.algorithms.policy_search.runner import PolicySearchRunner
from rllib_evo.envs.summaries import EpisodeSummary
from rllib_evo.networks.hardware import to_numpy
from rllib_evo.networks.moments import Moments
from rllib_evo.networks.network import mlp_weights
from rllib_evo.policy.policy import Policy
from rllib_evo.rollout.rows import Rows
from rllib_evo.runtime.algorithm import Algorithm
from rllib_evo.runtime.dispatcher import Job, Result
from rllib_evo.runtime.seeding import draw_seeds, stream

_GENOME = "actor.genome"


@dataclass
class Counts:
    individual_steps: int = 0
    """T: steps of individuals' episodes, or of TD3's exploring ones."""
    report_steps: int = 0


class PolicySearch(Algorithm):
    """A subclass says how a new genome comes about.

    Genomes in training are for scaled observations. The published one has the scaling folded into
    its first layer, so it is a plain MLP wherever it goes.
    """

    runner_class = PolicySearchRunner
    result_prefix = "search"
    metric_names = tuple(field.name for field in fields(Counts))

    saved: ClassVar[tuple[str, ...]] = ("counts", "rng", "_moments", "_scaling_is_fixed")

    config: PolicySearchConfig
    counts_class: ClassVar[type[Counts]] = Counts
    counts: Counts
    _genome: Any

    @property
    def genome(self) -> np.ndarray:
        """The policy that training has reached."""
        return self._genome

    def start_from(self, genome: np.ndarray) -> None:
        self._genome = genome

    def first_genome(self) -> np.ndarray:
        return self.layout.initial_parameters(stream(self.config.seed, "actor"))

    def start(self) -> None:
        self.counts = self.counts_class()
        self.rng, self.layout = stream(self.config.seed, "search"), self.get_module().actor.layout
        self.rows: Rows = self.get_module().rows
        self._moments, self._scaling_is_fixed = Moments.of_nothing(self.rows.inputs), False
        self._rescale()
        self.start_from(self.first_genome())
        self.publish_latest()

    def adopt_weights(self) -> None:
        """The scaling is fixed from here on, or its next change would spoil the given policy."""
        if self.config.normalize_observations and not self._moments.count:
            seeds = draw_seeds(self.rng, self.config.num_report_episodes)
            job = partial(PolicySearchRunner.survey, genome=self.published_genome, seeds=seeds)
            self.observe(*self.dispatcher.map([job]))
        self._scaling_is_fixed = True
        self.start_from(self.scaling.unfold(self.layout, self.published_genome))

    def observe(self, moments: Moments) -> None:
        if self.config.normalize_observations and not self._scaling_is_fixed:
            self._moments += moments
            self._rescale()

    def _rescale(self) -> None:
        self.scaling = self._moments.input_scaling(self.rows.inputs, self.layout)

    def confined(self, genomes: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
        """Return [K, D], with the weights that evolution leaves alone as they are in `genome`."""
        confined, first = np.array(genomes), self.layout.first_searched
        confined[:, :first] = self.genome[:first]
        return confined

    def observe_transitions(self, transitions: np.ndarray) -> None:
        self.observe(Moments.of(self.rows.sampled_frames(transitions)))

    def count_episodes(self, episodes: Sequence[EpisodeSummary]) -> None:
        super().count_episodes(episodes)
        self.counts.individual_steps += sum(episode.length for episode in episodes)

    def count_individual_steps(self, steps: int) -> None:
        self.counts.individual_steps += steps
        self.count_steps(steps)

    @property
    def folded_genome(self) -> np.ndarray:
        return self.scaling.fold(self.layout, self.genome)

    def publish_latest(self) -> None:
        self.publish_genome(self.folded_genome)

    def publish_genome(self, folded: np.ndarray) -> None:
        self.publish({DEFAULT_MODULE_ID: {_GENOME: folded}})

    def published_policy(self) -> Policy:
        env, weights = self.env_creator, mlp_weights(self.layout, self.published_genome)
        return Policy(env.observation_space, env.action_space, self.get_module().settings, [weights])

    def play_published(self, seeds: list[int]) -> list[EpisodeSummary]:
        score = partial(PolicySearchRunner.score, genome=self.published_genome)
        shares = self.run_report([partial(score, seeds=each) for each in self.in_jobs(seeds)])
        episodes = [episode for share in shares for episode in share]
        self.counts.report_steps += sum(episode.length for episode in episodes)
        return episodes

    def in_jobs(self, seeds: list[int], episodes_each: int = 1, least: int = 1) -> list[list[int]]:
        """A job is as large as fits a runner's envs at once, unless another runner would then have none."""
        size = max(
            least,
            min(
                self.config.envs_at_once(self.env_creator) // episodes_each, len(seeds) // len(self.shares(len(seeds)))
            ),
        )
        return [seeds[first : first + size] for first in range(0, len(seeds), size)]

    def run_report(self, jobs: Sequence[Job[Result]]) -> list[Result]:
        return self.dispatcher.map(jobs)

    def own_metrics(self, result: dict[str, Any]) -> dict[str, float]:
        return asdict(self.counts)

    def after_restore(self) -> None:
        self._rescale()

    @property
    def published_genome(self) -> np.ndarray:
        return to_numpy(self.get_module().actor.genome)

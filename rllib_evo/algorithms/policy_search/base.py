"""What the six algorithms share: a genome as the policy, the replay's upkeep, and the counters."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from functools import partial
from typing import Any

import numpy as np
from ray.rllib.core import DEFAULT_MODULE_ID

from rllib_evo.acting.episodes import EpisodeSummary
from rllib_evo.acting.policy import MLPPolicy
from rllib_evo.algorithms.policy_search.config import PolicySearchConfig
from rllib_evo.algorithms.policy_search.learners import TwinCriticLearner
from rllib_evo.algorithms.policy_search.runner import PolicySearchRunner
from rllib_evo.core.algorithm import Algorithm
from rllib_evo.core.dispatcher import Job
from rllib_evo.core.seeding import stream
from rllib_evo.learning.hardware import to_numpy

_GENOME = "actor.genome"


@dataclass
class Counts:
    individual_steps: int = 0
    """T: steps of individuals' episodes, or of TD3's exploring ones. They enter the replay."""
    report_steps: int = 0
    critic_updates: int = 0
    """C."""
    actor_updates: int = 0
    replay_size: int = 0


class PolicySearch(Algorithm):
    """A subclass says which genome is its policy, and how a new one comes about."""

    result_prefix = "search"
    figure_names = (*(field.name for field in fields(Counts)), "critic_updates_per_step", "critic_loss")

    config: PolicySearchConfig
    counts: Counts

    @property
    def genome(self) -> np.ndarray:
        """The policy that training has reached."""
        raise NotImplementedError

    def start_from(self, genome: np.ndarray) -> None:
        raise NotImplementedError

    def start(self) -> None:
        self.rng = stream(self.config.seed, "search")
        self.start_from(self.get_module().actor.layout.initial_parameters(stream(self.config.seed, "actor")))
        self.publish_latest()

    def adopt_weights(self) -> None:
        self.start_from(self._published_genome)

    def published_policy(self) -> MLPPolicy:
        env = self.env_creator
        return self.config.make_policy(env.observation_space, env.action_space, self._published_genome)

    @property
    def is_warm(self) -> bool:
        """Is the warm-up over, so that gradient updates may be made?"""
        counts = self.counts
        return (
            counts.individual_steps >= self.config.num_steps_sampled_before_learning_starts and counts.replay_size > 0
        )

    def remember(self, transitions: np.ndarray) -> None:
        self.counts.replay_size = self.learner.call(TwinCriticLearner.remember, transitions)

    def count_individual_steps(self, steps: int) -> None:
        self.counts.individual_steps += steps
        self.count_steps(steps)

    def publish_latest(self) -> None:
        self.publish({DEFAULT_MODULE_ID: {_GENOME: self.genome.astype(np.float32)}})

    def play_published(self, seeds: list[int]) -> list[EpisodeSummary]:
        score = partial(PolicySearchRunner.score, genome=self._published_genome)
        episodes = [episode for (episode,) in self.run_report([partial(score, seeds=[seed]) for seed in seeds])]
        self.counts.report_steps += sum(episode.length for episode in episodes)
        return episodes

    def run_report(self, jobs: Sequence[Job[list[EpisodeSummary]]]) -> list[list[EpisodeSummary]]:
        return self.dispatcher.map(jobs)

    def figures(self, result: dict[str, Any]) -> dict[str, float]:
        counts = self.counts
        return asdict(counts) | {"critic_updates_per_step": counts.critic_updates / max(1, counts.individual_steps)}

    def get_own_state(self) -> dict[str, Any]:
        return {"counts": asdict(self.counts), "rng": self.rng.bit_generator.state}

    def set_own_state(self, state: dict[str, Any]) -> None:
        self.counts = type(self.counts)(**state["counts"])
        self.rng.bit_generator.state = state["rng"]

    @property
    def _published_genome(self) -> np.ndarray:
        return to_numpy(self.get_module().actor.genome)

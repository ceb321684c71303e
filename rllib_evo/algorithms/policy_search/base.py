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
from rllib_evo.core.seeding import draw_seeds, stream
from rllib_evo.learning.hardware import to_numpy

MOST_DISCARDS_IN_A_ROW = 100
REPORT_ATTEMPTS = 5
"""A report episode that meets a NaN is replaced, up to this many tries."""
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
        self._report_rng = stream(self.config.seed, "reports")
        self._discards_in_a_row = 0
        self.start_from(self.get_module().actor.layout.initial_parameters(stream(self.config.seed, "actor")))
        self._publish_genome()

    def adopt_weights(self) -> None:
        self.start_from(self._published_genome)

    def get_policy(self, policy_id: Any = None) -> MLPPolicy:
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

    def note_outcome(self, *, usable: bool) -> None:
        """Stop a run that has nothing left to learn from, instead of letting it spin."""
        self._discards_in_a_row = 0 if usable else self._discards_in_a_row + 1
        if self._discards_in_a_row >= MOST_DISCARDS_IN_A_ROW:
            raise FloatingPointError(
                f"The last {MOST_DISCARDS_IN_A_ROW} training episodes all met a NaN or infinite reward, "
                "observation or action. Check what the env returns."
            )

    def publish_and_score(self) -> list[EpisodeSummary]:
        self._publish_genome()
        score = partial(PolicySearchRunner.score, genome=self._published_genome)
        episodes: list[EpisodeSummary] = []
        for _ in range(REPORT_ATTEMPTS):
            if missing := self.config.num_report_episodes - sum(episode.is_valid for episode in episodes):
                jobs = [partial(score, seeds=[seed]) for seed in draw_seeds(self._report_rng, missing)]
                episodes += [episode for (episode,) in self.run_report(jobs)]
        self.counts.report_steps += sum(episode.length for episode in episodes)
        return episodes

    def run_report(self, jobs: Sequence[Job[list[EpisodeSummary]]]) -> list[list[EpisodeSummary]]:
        return self.dispatcher.map(jobs)

    def figures(self) -> dict[str, float]:
        counts = self.counts
        return asdict(counts) | {"critic_updates_per_step": counts.critic_updates / max(1, counts.individual_steps)}

    def get_own_state(self) -> dict[str, Any]:
        return {
            "counts": asdict(self.counts),
            "rng": self.rng.bit_generator.state,
            "report_rng": self._report_rng.bit_generator.state,
        }

    def set_own_state(self, state: dict[str, Any]) -> None:
        self.counts = type(self.counts)(**state["counts"])
        self.rng.bit_generator.state = state["rng"]
        self._report_rng.bit_generator.state = state["report_rng"]

    @property
    def _published_genome(self) -> np.ndarray:
        return to_numpy(self.get_module().actor.genome)

    def _publish_genome(self) -> None:
        self.publish({DEFAULT_MODULE_ID: {_GENOME: self.genome.astype(np.float32)}})

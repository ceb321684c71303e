"""What the algorithms with critics share: the replay's upkeep and the warm-up."""

from dataclasses import dataclass, fields
from typing import Any, ClassVar

import numpy as np

from rllib_evo.algorithms.policy_search.base import Counts, PolicySearch
from rllib_evo.algorithms.policy_search.config import ActorCriticConfig
from rllib_evo.algorithms.policy_search.learners import TwinCriticLearner


@dataclass
class UpdateCounts(Counts):
    critic_updates: int = 0
    """C."""
    actor_updates: int = 0
    replay_size: int = 0


class ActorCritic(PolicySearch):
    metric_names = (*(field.name for field in fields(UpdateCounts)), "critic_updates_per_step", "critic_loss")
    saved: ClassVar[tuple[str, ...]] = ("replay_began",)

    config: ActorCriticConfig
    counts_class: ClassVar[type[Counts]] = UpdateCounts
    counts: UpdateCounts
    replay_began = 0
    """The `individual_steps` at which the replay was last empty. The warm-up counts from there."""

    @property
    def is_warm(self) -> bool:
        """Is the warm-up over, so that gradient updates may be made?"""
        steps = self.counts.individual_steps - self.replay_began
        return steps >= self.config.num_steps_sampled_before_learning_starts and self.counts.replay_size > 0

    def forget_replay(self) -> None:
        super().forget_replay()
        self.counts.replay_size, self.replay_began = 0, self.counts.individual_steps

    def remember(self, transitions: np.ndarray) -> None:
        self.observe_transitions(transitions)
        self.counts.replay_size = self.learner.call(TwinCriticLearner.remember, transitions, self.scaling)

    def own_metrics(self, result: dict[str, Any]) -> dict[str, float]:
        ratio = self.counts.critic_updates / max(1, self.counts.individual_steps)
        return super().own_metrics(result) | {"critic_updates_per_step": ratio}

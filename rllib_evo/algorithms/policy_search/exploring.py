"""The loop that TD3 and SAC share: one actor explores for some steps, and then the Learner catches up."""

import time
from functools import partial
from typing import ClassVar

import numpy as np

from rllib_evo.algorithms.policy_search.actor_critic import ActorCritic
from rllib_evo.algorithms.policy_search.config import ActorCriticConfig
from rllib_evo.algorithms.policy_search.runner import Acting, PolicySearchRunner, Segment
from rllib_evo.runtime.seeding import draw_seeds
from rllib_evo.settings import PositiveCount


class ExploringConfig(ActorCriticConfig):
    gpu_users = ("num_gpus_per_learner",)

    policy_delay: PositiveCount = 2
    """Critic updates for each update of the actor, and of TD3's targets."""
    rollout_fragment_length: PositiveCount = 50
    """Steps that each runner takes between rounds of updates."""


class Exploring(ActorCritic):
    metric_names = (*ActorCritic.metric_names, "exploration_return")
    saved: ClassVar[tuple[str, ...]] = ("_genome", "_updates_owed")

    config: ExploringConfig

    def explorer(self) -> tuple[np.ndarray, Acting]:
        """Return the genome that explores, for raw observations, and how it acts."""
        raise NotImplementedError

    def after_updates(self) -> None:
        """Bring `_genome` up to date."""
        raise NotImplementedError

    def training_step(self) -> None:
        """Act and learn until an episode ends, so that a checkpoint falls between episodes."""
        while True:
            start, segments = time.perf_counter(), self._explore()
            steps = sum(segment.steps for segment in segments)
            self.pace.step_seconds.append((time.perf_counter() - start) / max(1, steps))
            for segment in segments:
                self.remember(segment.transitions)
                self.count_individual_steps(segment.steps)
            self._learn(steps)
            if ended := [segment.ended for segment in segments if segment.ended is not None]:
                break
        self.count_outcomes([episode.is_valid for episode in ended])
        for episode in ended:
            self.record(exploration_return=episode.total_reward)

    def _explore(self) -> list[Segment]:
        config, is_random = self.config, not (self.is_warm or self.replay_began)
        acting: Acting
        genome, acting = (self.genome, "random") if is_random else self.explorer()
        explore = partial(
            PolicySearchRunner.explore,
            genome=genome,
            steps=config.rollout_fragment_length,
            acting=acting,
        )
        seeds = draw_seeds(self.rng, max(1, self.dispatcher.num_healthy_runners))
        return self.dispatcher.map(partial(explore, seed=seed) for seed in seeds)

    def _learn(self, new_steps: int) -> None:
        config, counts = self.config, self.counts
        if self.is_warm:
            since_warm_up = counts.individual_steps - config.num_steps_sampled_before_learning_starts
            self._updates_owed += self.update_ratio * min(new_steps, since_warm_up)
        if updates := int(self._updates_owed):
            self.train_learner(updates, config.policy_delay)
            self.after_updates()
            self._updates_owed -= updates

    def start(self) -> None:
        self._updates_owed = 0.0
        super().start()

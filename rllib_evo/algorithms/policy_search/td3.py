"""TD3 (Fujimoto, van Hoof & Meger 2018, arXiv 1802.09477): the family's pure gradient baseline."""

from functools import partial
from typing import Any

import numpy as np

from rllib_evo.algorithms.policy_search.base import Counts, PolicySearch
from rllib_evo.algorithms.policy_search.config import PolicySearchConfig
from rllib_evo.algorithms.policy_search.learners import TD3Learner
from rllib_evo.algorithms.policy_search.runner import PolicySearchRunner, Stretch
from rllib_evo.core.seeding import draw_seeds
from rllib_evo.settings import Count, NonNegative, Positive, PositiveCount


class TD3Config(PolicySearchConfig):
    """Settings for `TD3`."""

    algorithm_name = "TD3"
    aliases = PolicySearchConfig.aliases | {
        "exploration_config.random_timesteps": "num_steps_sampled_before_learning_starts",
        "exploration_config.stddev": "exploration_noise",
    }

    exploration_noise: NonNegative = 0.1
    """Standard deviation of the action noise in training, in half-widths of the action box."""
    policy_delay: PositiveCount = 2
    """Critic updates for each update of the actor and the targets."""
    rollout_fragment_length: PositiveCount = 50
    """Steps that each runner takes between rounds of updates. The paper has 1."""
    critic_update_ratio: Positive = 1.0
    min_sample_timesteps_per_iteration: Count = 2_000

    def __init__(self, algo_class: type | None = None) -> None:
        super().__init__(algo_class or TD3)

    def get_default_learner_class(self) -> type:
        return TD3Learner


class TD3(PolicySearch):
    """One actor explores with noise, and learns by gradient from twin critics."""

    config_class = TD3Config
    figure_names = (*PolicySearch.figure_names, "exploration_return")

    config: TD3Config

    def training_step(self) -> None:
        """Act and learn until an episode ends, so that a checkpoint falls between episodes."""
        while True:
            stretches = self._explore()
            for stretch in stretches:
                self.remember(stretch.transitions)
                self.count_individual_steps(stretch.steps)
            self._learn(sum(stretch.steps for stretch in stretches))
            if ended := [stretch.ended for stretch in stretches if stretch.ended is not None]:
                break
        self.count_invalid(episode.is_valid for episode in ended)
        for episode in ended:
            self.note_outcome(usable=episode.is_valid)
            self.record("exploration_return", episode.total_reward)

    def _explore(self) -> list[Stretch]:
        config = self.config
        explore = partial(
            PolicySearchRunner.explore,
            genome=self._genome,
            steps=config.rollout_fragment_length,
            noise=config.exploration_noise if self.is_warm else None,
        )
        seeds = draw_seeds(self.rng, max(1, self.dispatcher.num_healthy_runners))
        return self.dispatcher.map(partial(explore, seed=seed) for seed in seeds)

    def _learn(self, new_steps: int) -> None:
        config, counts = self.config, self.counts
        if self.is_warm:
            since_warm_up = counts.individual_steps - config.num_steps_sampled_before_learning_starts
            self._updates_owed += config.critic_update_ratio * min(new_steps, since_warm_up)
        if updates := int(self._updates_owed):
            self._genome, actor_updates, loss = self.learner.call(TD3Learner.train, updates)
            self._updates_owed -= updates
            counts.critic_updates += updates
            counts.actor_updates += actor_updates
            self.record("critic_loss", loss)

    @property
    def genome(self) -> np.ndarray:
        return self._genome

    def start(self) -> None:
        self.counts = Counts()
        self._updates_owed = 0.0
        super().start()

    def start_from(self, genome: np.ndarray) -> None:
        self._genome = genome
        self.learner.call(TD3Learner.set_actor, genome)

    def get_own_state(self) -> dict[str, Any]:
        return super().get_own_state() | {"genome": self._genome, "updates_owed": self._updates_owed}

    def set_own_state(self, state: dict[str, Any]) -> None:
        super().set_own_state(state)
        self._genome, self._updates_owed = state["genome"], state["updates_owed"]

"""The family's Learners: twin critics beside the replay and, for TD3 and SAC, an actor too."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from ray.rllib.core import DEFAULT_MODULE_ID
from torch import Tensor

from rllib_evo.algorithms.policy_search.config import ActorCriticConfig, TunedConfig
from rllib_evo.algorithms.policy_search.runner import GradientJob
from rllib_evo.networks.hardware import assign, to_numpy
from rllib_evo.networks.mlp import Layout
from rllib_evo.networks.moments import Scaling
from rllib_evo.networks.passes import fastest_mlp
from rllib_evo.rollout.episode_rows import FrameReplay
from rllib_evo.rollout.replay import Replay
from rllib_evo.rollout.rows import Rows
from rllib_evo.runtime.learner import Learner
from rllib_evo.runtime.off_policy import JOB_BYTES, Recipe, TunedSAC, TwinCritics
from rllib_evo.runtime.seeding import draw_seeds
from rllib_evo.updates.actor_critic import ActorTrainer
from rllib_evo.updates.td3 import TD3, TD3Agent

if TYPE_CHECKING:
    from rllib_evo.algorithms.policy_search.td3 import TD3Config


class TwinCriticLearner(TwinCritics, Learner):
    config: ActorCriticConfig
    replay: Replay | FrameReplay

    def build(self) -> None:
        super().build()
        self.actor_layout: Layout = self.module[DEFAULT_MODULE_ID].actor.layout
        self.rows: Rows = self.module[DEFAULT_MODULE_ID].rows
        self.start_critics(self.rows.replay(self.config.replay_capacity(self.rows.row_bytes)))

    @property
    def recipe(self) -> Recipe:
        config, td3 = self.config, self.config.td3()
        rates = td3.gamma, td3.tau, td3.actor_lr, td3.critic_lr
        batches = config.train_batch_size, config.n_step, config.replay_recency
        return Recipe(config.critic_layout(self.actor_layout), *rates, *batches, config.normalize_rewards)

    def remember(self, transitions: np.ndarray, scaling: Scaling) -> int:
        """Add to the replay, and return its size."""
        self._scaling = scaling
        self.replay.add(transitions)
        self._note_rewards(transitions)
        return len(self.replay)

    def _note_rewards(self, transitions: np.ndarray) -> None:
        self.note_outcomes(*self.rows.outcomes(transitions))

    def observations(self, count: int) -> np.ndarray:
        """Draw up to `count` from the replay, scaled."""
        return self._scaling.apply(self.replay.sample_observations(count, self.rng))


class TargetPolicyLearner(TwinCriticLearner):
    """Its critics learn by TD3's rule, for a target policy."""

    saved: ClassVar[tuple[str, ...]] = ("target_genome",)

    def build(self) -> None:
        super().build()
        self.target_genome = self.hardware.tensor(np.zeros(self.actor_layout.num_parameters))
        target_policy = fastest_mlp(self.actor_layout, self.target_genome, hardware=self.hardware)
        self._agent = TD3Agent(self.critics, target_policy, self.target_genome)

    def rule(self) -> TD3:
        return self.config.td3()

    def set_target_policy(self, genome: np.ndarray) -> None:
        assign(self.target_genome, genome)

    def update(self, batches: Tensor, numbers: range) -> Tensor:
        return self._update_in_turn(partial(self.rule().update, self._agent), batches, numbers)


class CriticLearner(TargetPolicyLearner):
    """Trains the critics for a frozen policy, and hands out gradient jobs from its latest snapshot."""

    saved: ClassVar[tuple[str, ...]] = ("_snapshot",)

    def build(self) -> None:
        super().build()
        self.take_snapshot()

    def take_snapshot(self) -> None:
        self._snapshot = to_numpy(self.critics.parameters[0])

    def gradient_job(self, updates: int) -> GradientJob:
        count = min(updates * self.config.train_batch_size, JOB_BYTES // (4 * self.replay.observation_size))
        return GradientJob(self._snapshot, self.observations(count), updates, *draw_seeds(self.rng, 1))


class TD3Learner(TargetPolicyLearner):
    """Its target policy follows an actor that it trains itself."""

    saved: ClassVar[tuple[str, ...]] = ("actor",)

    config: "TD3Config"
    actor: ActorTrainer

    def build(self) -> None:
        super().build()
        self.actor = ActorTrainer(self.actor_layout, to_numpy(self.target_genome), self.hardware)
        self._agent = self._agent._replace(actor=self.actor)

    def rule(self) -> TD3:
        return self.config.td3(policy_delay=self.config.policy_delay, target_update_interval=self.config.policy_delay)

    def set_actor(self, genome: np.ndarray) -> None:
        assign(self.actor.parameters, genome)
        self.set_target_policy(genome)

    def acting_genome(self) -> np.ndarray:
        return to_numpy(self.actor.parameters)


class SACLearner(TwinCriticLearner, TunedSAC):
    """Its actor gives means and log deviations. Elsewhere a genome has only the means."""

    config: TunedConfig

    def build(self) -> None:
        super().build()
        layout = self.actor_layout.with_spreads()
        self._means = layout.with_outputs(slice(self.actor_layout.sizes[-1]))
        self.start_actor(layout, np.zeros(layout.num_parameters))

    @property
    def recipe(self) -> Recipe:
        return replace(super().recipe, policy_delay=self.config.policy_delay)

    def pull_actor(self, genome: np.ndarray, share: float) -> None:
        """Move the actor and its average this share of the way to `genome`."""
        for parameters in (self.actor.parameters, self._average):
            parameters[self._means] = parameters[self._means].lerp(self.hardware.tensor(genome), share)

    def acting_genome(self) -> np.ndarray:
        """With the log deviations."""
        return to_numpy(self.actor.parameters)

    def averaged_genome(self) -> np.ndarray:
        return to_numpy(self._average)[self._means]

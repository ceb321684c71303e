"""The family's Learners: twin critics beside the replay and, for TD3, an actor too."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from ray.rllib.core import DEFAULT_MODULE_ID
from torch import Tensor

from rllib_evo.algorithms.policy_search.runner import Lesson
from rllib_evo.core.learner import Learner
from rllib_evo.core.seeding import draw_seeds
from rllib_evo.learning.hardware import assign, to_numpy
from rllib_evo.learning.mlp import MLP
from rllib_evo.learning.replay import Columns, Replay, columns
from rllib_evo.learning.td3 import ActorTrainer, Critics, smoothed_action

if TYPE_CHECKING:
    from rllib_evo.algorithms.policy_search.config import PolicySearchConfig
    from rllib_evo.algorithms.policy_search.td3 import TD3Config

LESSON_BYTES = 32 * 2**20
"""The most observation data that travels with a lesson. Beyond it, batches reuse a uniform sample."""
TYPICAL_NORMALIZED_REWARD = 0.3


class TwinCriticLearner(Learner):
    """The replay, the critics, and the target policy for which they learn values."""

    config: "PolicySearchConfig"
    replay: Replay

    def build(self) -> None:
        super().build()
        self.actor_layout = self.module[DEFAULT_MODULE_ID].actor.layout
        observation_size, *_, action_size = self.actor_layout.sizes
        self.replay = Replay(self.config.replay_buffer_config["capacity"], observation_size, action_size)
        layout = self.config.critic_layout(self.actor_layout)
        self.critics = Critics(layout, np.stack([layout.initial_parameters(self.rng) for _ in range(2)]), self.hardware)
        self.target_genome = self.hardware.tensor(np.zeros(self.actor_layout.num_parameters))
        self._target_policy = MLP(self.actor_layout, self.target_genome, dtype=self.hardware.dtype)
        self._rewards = {"count": 0, "sum_of_squares": 0.0}
        self.num_updates = 0

    def remember(self, transitions: np.ndarray) -> int:
        """Add to the replay, and return its size."""
        self.replay.add(transitions)
        rewards = columns(transitions, self.replay.observation_size).reward
        self._rewards["count"] += len(rewards)
        self._rewards["sum_of_squares"] += float(np.square(rewards, dtype=np.float64).sum())
        if self.config.normalize_rewards and self._rewards["sum_of_squares"] > 0:
            unit = math.sqrt(self._rewards["sum_of_squares"] / self._rewards["count"]) / TYPICAL_NORMALIZED_REWARD
            self.critics.change_reward_unit(unit, keep_values=self.num_updates > 0)
        return len(self.replay)

    def set_target_policy(self, genome: np.ndarray) -> None:
        assign(self.target_genome, genome)

    def _update_critics(self) -> tuple[Columns[Tensor], Tensor]:
        """Make one update on a new batch. Return the batch and the critics' errors."""
        config = self.config
        rows = torch.from_numpy(self.replay.sample(config.train_batch_size, self.rng)).to(self.hardware.device)
        batch = columns(rows, self.replay.observation_size)
        next_action = smoothed_action(
            self._target_policy,
            batch.next_observation,
            self.rng,
            noise=config.target_noise,
            clip=config.target_noise_clip,
        )
        self.num_updates += 1
        return batch, self.critics.update(batch, next_action, gamma=config.gamma, lr=config.critic_learning_rate)

    def _loss(self, errors: Tensor) -> float:
        loss = float(errors.square().sum(0).mean())
        if not math.isfinite(loss):
            raise FloatingPointError(
                f"The critics diverged after {self.num_updates:,} updates. "
                "Lower `lr`, or scale the env's observations to about 1."
            )
        return loss

    def get_own_state(self) -> dict[str, Any]:
        return super().get_own_state() | {
            "critics": self.critics.get_state(),
            "target_genome": to_numpy(self.target_genome),
            "rewards": dict(self._rewards),
            "num_updates": self.num_updates,
        }

    def set_own_state(self, state: dict[str, Any]) -> None:
        super().set_own_state(state)
        self.critics.set_state(state["critics"])
        self.set_target_policy(state["target_genome"])
        self._rewards, self.num_updates = dict(state["rewards"]), state["num_updates"]


class CriticLearner(TwinCriticLearner):
    """Trains the critics for a frozen policy, and hands out lessons from its latest snapshot."""

    def build(self) -> None:
        super().build()
        self.take_snapshot()

    def train_critics(self, updates: int) -> float:
        """Make at least one update, moving the targets after each. Return the last loss."""
        for _ in range(updates):
            _, errors = self._update_critics()
            self.critics.move_targets(self.config.tau)
        return self._loss(errors)

    def take_snapshot(self) -> None:
        self._snapshot = to_numpy(self.critics.parameters[0])

    def make_lesson(self, updates: int) -> Lesson:
        count = min(updates * self.config.train_batch_size, LESSON_BYTES // (4 * self.replay.observation_size))
        observations = self.replay.sample_observations(count, self.rng)
        return Lesson(self._snapshot, observations, updates, *draw_seeds(self.rng, 1))

    def get_own_state(self) -> dict[str, Any]:
        return super().get_own_state() | {"snapshot": self._snapshot}

    def set_own_state(self, state: dict[str, Any]) -> None:
        super().set_own_state(state)
        self._snapshot = state["snapshot"]


class TD3Learner(TwinCriticLearner):
    """Its target policy follows an actor that it trains itself."""

    config: "TD3Config"

    def build(self) -> None:
        super().build()
        self.actor = ActorTrainer(self.actor_layout, to_numpy(self.target_genome), self.hardware)

    def set_actor(self, genome: np.ndarray) -> None:
        assign(self.actor.parameters, genome)
        self.set_target_policy(genome)

    def train(self, updates: int) -> tuple[np.ndarray, int, float]:
        """Make at least one critic update. Return the actor, its number of updates and the last loss."""
        config, actor_updates = self.config, 0
        lr, penalty = config.actor_learning_rate, config.saturation_penalty
        for _ in range(updates):
            batch, errors = self._update_critics()
            if self.num_updates % config.policy_delay == 0:
                self.actor.update(batch.observation, self.critics.first, lr=lr, saturation_penalty=penalty)
                self.critics.move_targets(config.tau)
                self.target_genome.lerp_(self.actor.parameters, config.tau)
                actor_updates += 1
        return to_numpy(self.actor.parameters), actor_updates, self._loss(errors)

    def get_own_state(self) -> dict[str, Any]:
        return super().get_own_state() | {"actor": self.actor.get_state()}

    def set_own_state(self, state: dict[str, Any]) -> None:
        super().set_own_state(state)
        self.actor.set_state(state["actor"])

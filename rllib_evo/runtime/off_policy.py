"""Learning from a replay, for any family: twin critics, and the tuned SAC actor that they train."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, Literal

import numpy as np
import torch
from torch import Tensor

from rllib_evo.networks.hardware import Hardware
from rllib_evo.networks.mlp import Layout
from rllib_evo.networks.moments import Scaling
from rllib_evo.rollout.episode_rows import FrameReplay
from rllib_evo.rollout.replay import Replay
from rllib_evo.state import Stateful, restore, state_of
from rllib_evo.updates.actor_critic import TYPICAL_NORMALIZED_REWARD, ActorTrainer, Critics
from rllib_evo.updates.adam import Adam
from rllib_evo.updates.sac import SAC, SACAgent
from rllib_evo.updates.transitions import columns

JOB_BYTES = 32 * 2**20
"""The most observation data that is drawn at once, or travels with a job."""
BATCHES_AT_ONCE = 10
"""Drawn in one go, since a numpy call costs about as much as a batch's arithmetic."""
FIRST_TEMPERATURE = 0.03
"""In the critics' unit, in which a typical reward is 0.3."""
FIRST_SPREAD_OUTPUT = math.atanh(-1 / 6)
"""It stands for a standard deviation of 0.22. At 1, most cheetahs fall over and learn to run on their backs."""
PROBED_STEPS, PROBE_RECENCY, LONGEST_PROBE = 256, 3, 300
"""Values are held against what followed this many recent steps, for up to so many steps."""
DIVERGED_AT = 0.2
"""A median error of this share of a typical value shows that critics without targets have diverged."""


@dataclass(frozen=True)
class Recipe:
    """The settings of the same names in the hybrids' config."""

    critic: Layout
    gamma: float
    tau: float
    actor_lr: float
    critic_lr: float
    train_batch_size: int
    n_step: int | Literal["auto"]
    replay_recency: float
    normalize_rewards: bool
    policy_delay: int = 1


class TwinCritics(Stateful):
    """The replay and the critics. A subclass says for which policy they learn values."""

    saved: ClassVar[tuple[str, ...]] = ("critics", "_rewards", "_scaling", "num_updates", "_terminates")
    beta1: ClassVar[float] = 0.9
    """Adam's momentum."""

    hardware: Hardware
    rng: np.random.Generator
    replay: Replay | FrameReplay
    actor: ActorTrainer | None = None
    _terminates = False
    """Has any episode ended in a terminal state?"""

    @property
    def recipe(self) -> Recipe:
        raise NotImplementedError

    def start_critics(self, replay: Replay | FrameReplay) -> None:
        self.replay, self.critics, size = replay, self.new_critics(), replay.observation_size
        self._rewards = {"count": 0, "sum_of_squares": 0.0}
        self._scaling = Scaling(np.zeros(size, np.float32), np.ones(size, np.float32))
        self.num_updates = 0

    def new_critics(self) -> Critics:
        layout = self.recipe.critic
        twins = np.stack([layout.initial_parameters(self.rng) for _ in range(2)])
        return Critics(layout, twins, self.hardware, beta1=self.beta1)

    def note_outcomes(self, rewards: np.ndarray, terminates: bool) -> None:
        """Of steps that were added to the replay."""
        self._terminates |= terminates
        was_paid = self._rewards["sum_of_squares"] > 0
        self._rewards["count"] += len(rewards)
        self._rewards["sum_of_squares"] += float(np.square(rewards, dtype=np.float64).sum())
        if self._rewards["count"] and not self.replay.relabel:
            self._learn_in_units_of(math.sqrt(self._rewards["sum_of_squares"] / self._rewards["count"]), was_paid)

    def _learn_in_units_of(self, typical_reward: float, was_paid: bool = True) -> None:
        """Critics that have met no reward hold only noise, which is not worth keeping in a smaller unit."""
        if self.recipe.normalize_rewards:
            self.critics.expect_rewards_of(typical_reward, keep_values=was_paid and self.num_updates > 0)

    def update(self, batches: Tensor, numbers: range) -> Tensor:
        """Make the updates with these numbers, each on an equal part of `batches`. Return the last errors."""
        raise NotImplementedError

    def _update_in_turn(self, rule: Callable[..., Tensor], batches: Tensor, numbers: range) -> Tensor:
        for number, batch in zip(numbers, batches.chunk(len(numbers)), strict=True):
            errors = rule(columns(batch, self.replay.observation_size), number, self.rng)
        return errors

    def _batches(self, count: int) -> Tensor:
        """The replay stays raw, and each batch gets the latest scaling."""
        recipe, size = self.recipe, self.replay.observation_size
        steps = 2 + self._terminates if recipe.n_step == "auto" else recipe.n_step
        wanted = count * recipe.train_batch_size
        rows = self.replay.sample(wanted, self.rng, steps=steps, gamma=recipe.gamma, recency=recipe.replay_recency)
        for start in (0, rows.shape[1] - size):
            self._scaling.apply_in_place(rows, start)
        return torch.from_numpy(rows).to(self.hardware.device)

    @torch.inference_mode()
    def diagnosis(self) -> dict[str, float]:
        """Where an episode or the probe was cut off, what would have followed is taken to be the mean real return."""
        if not (self.num_updates and len(self.replay)):
            return {}
        figures = self.actor.figures(self.critics) if self.actor else {"critic_grad_norm": self.critics.gradient_norm}
        size, gamma, rng = self.replay.observation_size, self.recipe.gamma, np.random.default_rng(0)
        rows = self.replay.sample(PROBED_STEPS, rng, steps=LONGEST_PROBE, gamma=gamma, recency=PROBE_RECENCY)
        self._scaling.apply_in_place(rows, 0)
        steps = columns(torch.from_numpy(rows).to(self.hardware.device), size)
        seen = 1 - gamma * (1 - float(steps.terminated.mean()))
        return figures | {
            "q_mean": float(self.critics.frozen.forward(steps.observation_action).mean()) * self.critics.reward_unit,
            "real_return": float(steps.reward.mean()) / seen if seen > 0 else math.nan,
        }

    def train(self, updates: int) -> float:
        """Make at least one, and return the last loss."""
        end, batch_bytes = self.num_updates + updates, 8 * self.recipe.train_batch_size * self.replay.observation_size
        at_once = min(BATCHES_AT_ONCE, max(1, JOB_BYTES // batch_bytes))
        while numbers := range(self.num_updates + 1, min(self.num_updates + at_once, end) + 1):
            errors, self.num_updates = self.update(self._batches(len(numbers)), numbers), numbers[-1]
        loss = float(errors.square().sum(0).mean())
        if not math.isfinite(loss):
            raise FloatingPointError(
                f"The critics diverged after {self.num_updates:,} updates. "
                "Lower `lr`, or scale the env's observations to about 1."
            )
        return loss


class TunedSAC(TwinCritics):
    """An actor of means and log deviations for scaled observations, and a running average of it to publish."""

    saved: ClassVar[tuple[str, ...]] = (
        *("actor", "_average", "_log_temperature", "_temperature_adam", "_median_error", "_has_diverged"),
    )
    beta1 = 0.5  # as in CrossQ. At 0.9, Walker2d learns a third more slowly

    actor: ActorTrainer
    _median_error, _has_diverged = 0.0, False

    def start_actor(self, layout: Layout, parameters: np.ndarray) -> None:
        """The biases of the log deviations are replaced."""
        parameters[-layout.sizes[-1] // 2 :] = FIRST_SPREAD_OUTPUT
        self.actor = ActorTrainer(layout, parameters, self.hardware, beta1=self.beta1)
        self._average = self.actor.parameters.clone()
        self._log_temperature = self.hardware.tensor(np.array([math.log(FIRST_TEMPERATURE)]))
        self._temperature_adam = Adam(self._log_temperature)
        self._agent = SACAgent(self.actor, self.critics, temperature=self._temperature_adam)

    def after_restore(self) -> None:
        self._choose_critics()

    def _choose_critics(self) -> None:
        layout = self.recipe.critic
        self.critics.use_layout(replace(layout, batch_norm=False, layer_norm=True) if self._has_diverged else layout)

    def _watch_critics(self, errors: Tensor, gamma: float) -> None:
        """Where states can run away, so do values without targets. Layer normalisation bounds them."""
        self._median_error += (float(errors.abs().median()) - self._median_error) / 100
        if self._median_error * min(1 - gamma, 0.01) > DIVERGED_AT * TYPICAL_NORMALIZED_REWARD:
            self._has_diverged = True
            self._choose_critics()
            new = self.new_critics()
            new.reward_unit = self.critics.reward_unit
            restore(self.critics, state_of(new))

    def update(self, batches: Tensor, numbers: range) -> Tensor:
        recipe = self.recipe
        rates = recipe.gamma, recipe.tau, recipe.actor_lr, recipe.critic_lr
        sac = SAC(*rates, recipe.policy_delay, alpha_lr=recipe.actor_lr, squashes_log_std=True)
        if self.critics.has_targets:
            errors = self._update_in_turn(partial(sac.update, self._agent), batches, numbers)
        else:
            steps = columns(batches, self.replay.observation_size)
            errors = sac.update_without_targets(self._agent, steps, numbers, self.rng)
            if recipe.normalize_rewards:
                self._watch_critics(errors, recipe.gamma)
        # It spans at most a tenth of the run, or early on it would still be the untrained actor.
        rate = recipe.tau / 10 + 10 / numbers[-1]
        self._average.lerp_(self.actor.parameters, 1 - math.exp(-rate * len(numbers)))
        return errors

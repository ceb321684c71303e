"""How the policy learns in the grounded source: by the tuned learner, by the paper's SAC, or by PPO."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from rllib_evo.algorithms.idapt.config import IDAPTConfig
from rllib_evo.algorithms.idapt.design import Design
from rllib_evo.algorithms.idapt.gaussian import GaussianPPO, PPOSettings
from rllib_evo.algorithms.idapt.grounded import GroundedEpisode
from rllib_evo.envs.inputs import Inputs
from rllib_evo.networks.hardware import Hardware, assign, to_numpy
from rllib_evo.networks.moments import Moments
from rllib_evo.networks.pixels import Encoder, pictures, random_crops
from rllib_evo.rollout.episode_rows import EpisodeReplay, Transitions, as_transitions, starts
from rllib_evo.rollout.replay import Replay
from rllib_evo.runtime.off_policy import Recipe, TunedSAC
from rllib_evo.state import Stateful
from rllib_evo.updates.actor_critic import ActorTrainer, Critics
from rllib_evo.updates.adam import Adam, NetworkAdam, take_gradient
from rllib_evo.updates.sac import SAC, SACAgent
from rllib_evo.updates.transitions import columns

AVERAGING, RECENCY = 0.01, 2
"""The hybrids' `tau` and `replay_recency`."""


def joined(episodes: Sequence[GroundedEpisode], *names: str) -> list[np.ndarray]:
    return [np.concatenate([getattr(episode, name) for episode in episodes]) for name in names]


class TunedRule(TunedSAC):
    """For states. The weights that it gives out have the observations' scaling folded in."""

    saved = ("_moments",)

    _moments: Moments | None
    """None once weights were given, since the next change of the scaling would spoil them."""

    def __init__(
        self, config: IDAPTConfig, design: Design, hardware: Hardware, rng: np.random.Generator, inputs: Inputs
    ) -> None:
        self._config, self._design, self._inputs, self.hardware, self.rng = config, design, inputs, hardware, rng
        actor, self._moments = design.actor, Moments.of_nothing(inputs)
        capacity = config.replay_capacity(design.row_type(0).itemsize)
        self.start_critics(Replay(capacity, actor.inputs, actor.outputs))
        self.start_actor(actor.mlp, actor.mlp.silenced(actor.initial_parameters(rng)))

    @property
    def recipe(self) -> Recipe:
        actor, pace = self._design.actor, self._config.pace(self._design)
        critic = replace(actor.with_ends(actor.outputs, 1), activation="leaky_relu", batch_norm=True)
        return Recipe(
            *(critic, self._config.gamma, AVERAGING, pace.lr, pace.lr, pace.train_batch_size),
            n_step="auto",
            replay_recency=RECENCY,
            normalize_rewards=True,
            policy_delay=pace.policy_delay,
        )

    def weights(self, *, in_training: bool) -> np.ndarray:
        parameters = self.actor.parameters if in_training else self._average
        return self._scaling.fold(self._design.actor.mlp, to_numpy(parameters))

    def adopt(self, weights: np.ndarray) -> None:
        self._moments = None
        for parameters in (self.actor.parameters, self._average):
            assign(parameters, self._scaling.unfold(self._design.actor.mlp, weights))

    def diagnosis(self) -> dict[str, float]:
        return super().diagnosis() | {"updates": self.num_updates}

    def learn(self, episodes: Sequence[GroundedEpisode], *, updates: int, trains_encoder: bool) -> dict[str, float]:
        (rows,) = joined(episodes, "rows")
        if self._moments:
            self._moments += Moments.of(self._inputs.sampled_frames(rows["observation"]))
            self._scaling = self._moments.input_scaling(self._inputs, self._design.actor.mlp)
        self.replay.add(as_transitions(rows))
        self.note_outcomes(rows["reward"][starts(rows)], bool(rows["terminated"].any()))
        if not updates or len(self.replay) < self.recipe.train_batch_size:
            return {}
        return {"critic_loss": self.train(updates), "alpha": math.exp(self._log_temperature)}


class _Unscaled:
    """A rule whose own parameters act."""

    parameters: Tensor

    def weights(self, *, in_training: bool) -> np.ndarray:
        return to_numpy(self.parameters)

    def adopt(self, weights: np.ndarray) -> None:
        assign(self.parameters, weights)


class PPORule(GaussianPPO, _Unscaled):
    replay = None

    def __init__(self, config: IDAPTConfig, design: Design, hardware: Hardware, rng: np.random.Generator) -> None:
        self._config, self._design, self._rng = config, design, rng
        super().__init__(design.actor, rng, hardware.device)

    def learn(self, episodes: Sequence[GroundedEpisode], *, updates: int, trains_encoder: bool) -> dict[str, float]:
        c, lr = self._config, self._config.pace(self._design).lr
        settings = PPOSettings(lr, c.gamma, c.lambda_, c.clip_param, c.entropy_coeff, c.num_epochs, c.minibatch_size)
        rows, features, draws = joined(episodes, "rows", "features", "policy_draws")
        return {"policy_loss": self.improve(rows, features, draws, rows["reward"], settings, self._rng)}


class SACRule(Stateful, _Unscaled):
    """The paper's. From pixels its critics see the true state, and only the actor's loss trains the encoder."""

    saved = ("_actor", "_critics", "_log_alpha", "_alpha_adam", "_encoder_adam", "_updates")

    def __init__(
        self,
        config: IDAPTConfig,
        design: Design,
        hardware: Hardware,
        rng: np.random.Generator,
        encoder: Encoder | None,
        state_size: int,
    ) -> None:
        self._config, self._design, self._hardware, self._rng = config, design, hardware, rng
        row_type = design.row_type(state_size)
        self.replay = EpisodeReplay(config.replay_capacity(design.row_type(0).itemsize), row_type)
        actor = design.actor
        self._actor = ActorTrainer(actor.mlp, actor.initial_parameters(rng), hardware)
        self.parameters = self._actor.parameters
        critic = replace(actor, inputs=state_size or actor.inputs).with_ends(actor.outputs, 1)
        self._critics = Critics(critic, np.stack([critic.initial_parameters(rng) for _ in range(2)]), hardware)
        self._log_alpha = hardware.tensor(np.log([config.initial_alpha]))
        self._alpha_adam = Adam(self._log_alpha)
        self._encoder, self._encoder_adam = encoder, NetworkAdam(encoder) if encoder else None
        self._updates = 0

    def learn(self, episodes: Sequence[GroundedEpisode], *, updates: int, trains_encoder: bool) -> dict[str, float]:
        size, losses = self._config.pace(self._design).train_batch_size, []
        self.replay.add(*joined(episodes, "rows"))
        depth = self._encoder.pixel_shape.depth if self._encoder else 1
        for _ in range(updates if len(self.replay) >= size else 0):
            batch = self.replay.sample(size, depth, self._rng)
            losses.append(self._update(batch, trains_encoder=trains_encoder).square().mean())
        return {"critic_loss": float(torch.stack(losses).mean()), "alpha": math.exp(self._log_alpha)} if losses else {}

    def diagnosis(self) -> dict[str, float]:
        return self._actor.figures(self._critics) | {"updates": self._updates}

    def _update(self, batch: Transitions, *, trains_encoder: bool) -> Tensor:
        config, (lr, _, delay, _) = self._config, self._config.pace(self._design)
        alpha_lr = lr if config.alpha_lr is None else config.alpha_lr
        sac = SAC(config.gamma, config.tau, lr, lr, delay, delay, alpha_lr=alpha_lr, squashes_log_std=True)
        state, next_state = batch.states if self._encoder else (each[:, 0] for each in batch.observations)
        rows = np.column_stack([state, batch.action, batch.reward, batch.terminated, next_state])
        if self._encoder and trains_encoder and self._updates == 0 and self._encoder.is_fresh():
            self._encoder.standardise_on(pictures(batch.observations[0], self._hardware.device))
        self._updates += 1
        errors = sac.update(
            SACAgent(self._actor, self._critics, temperature=self._alpha_adam),
            columns(self._hardware.tensor(rows), state.shape[1]),
            self._updates,
            self._rng,
            partial(self._features, batch, trains_encoder) if self._encoder else None,
        )
        if self._encoder and self._encoder_adam and trains_encoder and self._updates % delay == 0:
            self._encoder_adam.apply(take_gradient(self._encoder), lr=lr, max_norm=None)
        return errors

    def _features(self, batch: Transitions, trains_encoder: bool, time: int) -> Tensor:
        assert self._encoder is not None
        crops = random_crops(batch.observations[time], self._encoder.pixel_shape.crop, self._rng)
        with torch.set_grad_enabled(trains_encoder and time == 0), self._hardware.autocast():
            return self._encoder(pictures(crops, self._hardware.device)).float()

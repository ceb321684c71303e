"""How the policy learns in the grounded source: by SAC, whose critics see the true state, or by PPO."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from rllib_evo.algorithms.idapt.config import IDAPTConfig
from rllib_evo.algorithms.idapt.design import Design
from rllib_evo.algorithms.idapt.episode_rows import EpisodeReplay, Transitions
from rllib_evo.algorithms.idapt.gaussian import GaussianPPO, PPOSettings, log_std_slope
from rllib_evo.algorithms.idapt.grounded import GroundedEpisode
from rllib_evo.networks.hardware import Hardware
from rllib_evo.networks.mlp import Layout
from rllib_evo.networks.pixels import Encoder, pictures, random_crops
from rllib_evo.state import Stateful
from rllib_evo.updates import sac
from rllib_evo.updates.adam import Adam, NetworkAdam, take_gradient
from rllib_evo.updates.td3 import ActorTrainer, Critics


def joined(episodes: Sequence[GroundedEpisode], *names: str) -> list[np.ndarray]:
    return [np.concatenate([getattr(episode, name) for episode in episodes]) for name in names]


class PPORule(GaussianPPO):
    replay = None

    def __init__(self, config: IDAPTConfig, design: Design, hardware: Hardware, rng: np.random.Generator) -> None:
        self._config, self._rng = config, rng
        super().__init__(design.actor, rng, hardware.device)

    def learn(self, episodes: Sequence[GroundedEpisode], *, updates: int, trains_encoder: bool) -> dict[str, float]:
        c = self._config
        settings = PPOSettings(c.lr, c.gamma, c.lambda_, c.clip_param, c.entropy_coeff, c.num_epochs, c.minibatch_size)
        rows, features, draws = joined(episodes, "rows", "features", "policy_draws")
        return {"policy_loss": self.improve(rows, features, draws, rows["reward"], settings, self._rng)}


class SACRule(Stateful):
    """With a learned temperature (Haarnoja et al. 2018, arXiv 1812.05905). Only the actor's loss trains the encoder."""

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
        self._config, self._layout, self._hardware, self._rng = config, design.actor, hardware, rng
        row_type = design.row_type(state_size)
        self.replay = EpisodeReplay(config.replay_capacity(design.row_type(0).itemsize), row_type)
        actor = design.actor
        self._actor = ActorTrainer(actor.mlp, actor.initial_parameters(rng), hardware)
        self.parameters = self._actor.parameters
        critic = Layout(((state_size or actor.inputs) + actor.outputs, *actor.hiddens, 1), actor.activation)
        self._critics = Critics(critic, np.stack([critic.initial_parameters(rng) for _ in range(2)]), hardware)
        self._log_alpha = hardware.tensor(np.log([config.initial_alpha]))
        self._alpha_adam = Adam(self._log_alpha)
        self._encoder, self._encoder_adam = encoder, NetworkAdam(encoder) if encoder else None
        self._updates = 0

    def learn(self, episodes: Sequence[GroundedEpisode], *, updates: int, trains_encoder: bool) -> dict[str, float]:
        config, losses = self._config, []
        self.replay.add(*joined(episodes, "rows"))
        depth = self._encoder.pixel_shape.depth if self._encoder else 1
        for _ in range(updates if len(self.replay) >= config.steps_per_batch else 0):
            batch = self.replay.sample(config.steps_per_batch, depth, self._rng)
            alpha = math.exp(self._log_alpha)
            losses.append(self._update_critics(batch, alpha))
            self._updates += 1
            if self._updates % config.policy_delay == 0:
                self._update_actor(batch, alpha, trains_encoder=trains_encoder)
                self._critics.move_targets(config.tau)
        return {"critic_loss": float(torch.stack(losses).mean()), "alpha": alpha} if losses else {}

    @torch.no_grad()
    def _update_critics(self, batch: Transitions, alpha: float) -> Tensor:
        tensor, config = self._hardware.tensor, self._config
        *_, draw = self._draw(self._features(batch.observations[1]))
        value = self._critics.target_value(torch.cat([self._state(batch, 1), draw.action], dim=1))
        value -= alpha * draw.log_probability
        y = tensor(batch.reward[:, None]) + tensor(config.gamma * ~batch.terminated[:, None]) * value
        inputs = torch.cat([self._state(batch, 0), tensor(batch.action)], dim=1)
        return self._critics.regress(inputs, y, lr=config.lr).square().mean()

    def _update_actor(self, batch: Transitions, alpha: float, *, trains_encoder: bool) -> None:
        config = self._config
        with torch.set_grad_enabled(trains_encoder):
            features = self._features(batch.observations[0])
        with torch.no_grad():
            mean, log_std, draw = self._draw(features)
            _, slope = sac.lower_value(self._critics.networks, self._state(batch, 0), draw.action)
            by_mean, by_log_std = sac.actor_gradients(mean, log_std, draw, slope, alpha=alpha, regularisation=0)
            by_outputs = torch.cat([by_mean, by_log_std * log_std_slope(log_std)], dim=1)
            by_features = (
                self._actor.network.backward_to_input(by_outputs, slice(None)) if features.requires_grad else None
            )
            self._actor.step(by_outputs, lr=config.lr)
            excess_entropy = self._layout.outputs - draw.log_probability.mean()  # the target is -1 for each action
            self._alpha_adam.gradient.copy_(alpha * excess_entropy)
            self._alpha_adam.step(config.lr if config.alpha_lr is None else config.alpha_lr)
        if self._encoder and self._encoder_adam and by_features is not None:
            features.backward(by_features)
            self._encoder_adam.apply(take_gradient(self._encoder), lr=config.lr, max_norm=None)

    def _features(self, stacks: np.ndarray) -> Tensor:
        if self._encoder is None:
            return self._hardware.tensor(stacks[:, 0])
        crops = pictures(random_crops(stacks, self._encoder.pixel_shape.crop, self._rng), self._hardware.device)
        with self._hardware.autocast():
            return self._encoder(crops).float()

    def _state(self, batch: Transitions, time: int) -> Tensor:
        return self._hardware.tensor(batch.states[time] if self._encoder else batch.observations[time][:, 0])

    def _draw(self, features: Tensor) -> tuple[Tensor, Tensor, sac.Draw]:
        mean, log_std = self._layout.mean_and_log_std(self._actor.network.forward(features), self.parameters)
        noise = self._hardware.tensor(self._rng.standard_normal(mean.shape, np.float32))
        return mean, log_std, sac.squashed_draw(mean, log_std, noise)

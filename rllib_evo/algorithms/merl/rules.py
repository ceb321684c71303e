"""How one agent learns from its own reward: TD3 or DDPG, SAC, and MATD3 or MADDPG."""

from abc import ABC, abstractmethod
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rllib_evo.algorithms.merl.config import MERLConfig
from rllib_evo.algorithms.merl.replay import JointReplay
from rllib_evo.algorithms.merl.teams import Role, TeamLayout
from rllib_evo.networks.hardware import Hardware
from rllib_evo.networks.layers import ActivationName
from rllib_evo.networks.mlp import MLP, Layout
from rllib_evo.state import Stateful
from rllib_evo.updates import sac
from rllib_evo.updates.td3 import ActorTrainer, Critics, smoothed_action, value_gradient
from rllib_evo.updates.transitions import Columns, columns

ACTOR_GAIN = 0.5
SAC_REGULARISATION = 0.001


def new_genome(layout: Layout, config: MERLConfig, rng: np.random.Generator, gain: float = ACTOR_GAIN) -> np.ndarray:
    """Xavier-uniform weights, or Kaiming-uniform ones with biases of 0.01."""
    genome, is_kaiming = (
        np.zeros(layout.num_parameters, np.float32),
        config.kaiming_init and config.rl_algorithm != "SAC",
    )
    for weight, bias in layout.split(genome):
        bound = np.sqrt(6 / weight.shape[1]) if is_kaiming else gain * np.sqrt(6 / sum(weight.shape))
        weight[:], bias[:] = rng.uniform(-bound, bound, weight.shape), 0.01 * is_kaiming
    return genome


class Seat(NamedTuple):
    """An agent's role, and its outputs in that role's actor."""

    role: int
    head: slice


class Rule(Stateful, ABC):
    """Holds an actor for each role. Agents that share one share their critics too, unless those see all agents."""

    saved = ("actors", "targets", "critics")

    def __init__(self, team: TeamLayout, config: MERLConfig, rng: np.random.Generator, hardware: Hardware) -> None:
        self.team_layout, self.config, self.rng, self.hardware = team, config, rng, hardware
        self.seats = [Seat(index, head) for index, role in enumerate(team.roles) for head in role.heads]
        layouts = [self.actor_layout(role) for role in team.roles]
        self.actors = [ActorTrainer(layout, new_genome(layout, config, rng), hardware) for layout in layouts]
        self.targets = [actor.parameters.clone() for actor in self.actors]
        self._target_actors = [MLP(*pair, dtype=hardware.dtype) for pair in zip(layouts, self.targets, strict=True)]
        self.critics: dict[str, list[Critics]] = self.build_critics()
        self.actor_lr, self.critic_lr = config.actor_learning_rate, config.critic_learning_rate

    def actor_layout(self, role: Role) -> Layout:
        return role.layout

    @abstractmethod
    def build_critics(self) -> dict[str, list[Critics]]: ...

    @abstractmethod
    def update(self, agent: int, replay: JointReplay, ages: np.ndarray, number: int) -> Tensor:
        """Make the agent's update `number`, from 1, on these steps. Return the critics' errors."""

    def _new_critics(
        self, inputs: int, count: int, *, width: int = 1, activation: ActivationName | None = None
    ) -> Critics:
        config = self.config
        hiddens = [width * size for size in self.team_layout.hiddens or (64, 64)]
        layout = Layout((inputs, *hiddens, 1), activation or config.critic_activation, config.critic_layer_norm)
        return Critics(layout, np.stack([new_genome(layout, config, self.rng, 1) for _ in range(count)]), self.hardware)

    def _sizes(self) -> list[tuple[int, int]]:
        """Of each role's observations and actions."""
        team = self.team_layout
        return [(team.observation_sizes[role.agents[0]], team.action_sizes[role.agents[0]]) for role in team.roles]

    def _own_batch(self, agent: int, replay: JointReplay, ages: np.ndarray) -> Columns[Tensor]:
        batch = columns(
            self._tensor(replay.take(ages, replay.row.blocks[agent])), self.team_layout.observation_sizes[agent]
        )
        batch.reward.mul_(self.config.reward_scaling)
        return batch

    def _target_action(self, agent: int, observation: Tensor, noise: float) -> Tensor:
        role, head = self.seats[agent]
        clip = self.config.target_noise_clip
        return smoothed_action(self._target_actors[role], observation, self.rng, noise=noise, clip=clip)[:, head]

    def _descend(self, agent: int, observation: Tensor, action_gradient: Any) -> None:
        (role, head), config = self.seats[agent], self.config
        actor = self.actors[role]
        actor.descend(
            observation, action_gradient, head, lr=self.actor_lr, saturation_penalty=config.saturation_penalty
        )
        self.targets[role].lerp_(actor.parameters, config.tau)

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.hardware.device)


class TD3Rule(Rule):
    """DDPG here is the same with one critic."""

    def build_critics(self) -> dict[str, list[Critics]]:
        count, sizes = 2 if self.config.rl_algorithm == "TD3" else 1, self._sizes()
        return {
            "own": [self._new_critics(sum(size), count) for size in sizes],
            "team": [self._new_critics(sum(size), 1, activation="elu") for size in sizes if self.config.actualize],
        }

    def update(self, agent: int, replay: JointReplay, ages: np.ndarray, number: int) -> Tensor:
        config, batch, role = self.config, self._own_batch(agent, replay, ages), self.seats[agent].role
        critics = self.critics["own"][role]
        next_action = self._target_action(agent, batch.next_observation, config.target_noise)
        errors = critics.update(batch, next_action, gamma=config.gamma, lr=self.critic_lr)
        critics.move_targets(config.tau)
        judges = [(1.0, critics.first)]
        if config.actualize:
            team, team_rewards = self.critics["team"][role], self._tensor(replay.take(ages, slice(-1, None)))
            target = 0.2 * 10 * team_rewards + 0.8 * team.first.forward(batch.observation_action)
            team.regress(batch.observation_action, target, lr=self.critic_lr)
            judges.append((1.0 if self.team_layout.share_parameters == "trunk" else 0.1, team.first))

        def action_gradient(action: Tensor) -> Tensor:
            return torch.stack([w * value_gradient(judge, batch.observation, action) for w, judge in judges]).sum(0)

        if number % config.policy_delay == 0:
            self._descend(agent, batch.observation, action_gradient)
        return errors


class SACRule(Rule):
    """The first form of SAC, with a network for the state's value and a fixed `alpha`."""

    def actor_layout(self, role: Role) -> Layout:
        return role.stochastic_layout

    def build_critics(self) -> dict[str, list[Critics]]:
        return {
            "own": [self._new_critics(sum(size), 2) for size in self._sizes()],
            "state": [self._new_critics(seen, 1, activation="elu") for seen, _ in self._sizes()],
        }

    def update(self, agent: int, replay: JointReplay, ages: np.ndarray, number: int) -> Tensor:
        config, batch, (role, head) = self.config, self._own_batch(agent, replay, ages), self.seats[agent]
        actor, critics, values = self.actors[role], self.critics["own"][role], self.critics["state"][role]
        target = batch.reward + config.gamma * (1 - batch.terminated) * values.target_value(batch.next_observation)
        errors = critics.regress(batch.observation_action, target, lr=self.critic_lr)

        outputs = actor.network.forward(batch.observation)
        mean, log_std = (part[:, head] for part in outputs.chunk(2, dim=1))
        draw = sac.squashed_draw(mean, log_std, self._tensor(self.rng.standard_normal(mean.shape, np.float32)))
        value, slope = sac.lower_value(critics.networks, batch.observation, draw.action)
        values.regress(batch.observation, value - config.alpha * draw.log_probability, lr=self.critic_lr)
        if number % config.target_update_interval == 0:
            values.move_targets(config.tau)

        gradient = torch.zeros_like(outputs)
        parts = sac.actor_gradients(mean, log_std, draw, slope, alpha=config.alpha, regularisation=SAC_REGULARISATION)
        for columns_, part in zip(gradient.chunk(2, dim=1), parts, strict=True):
            columns_[:, head] = part
        actor.step(gradient, lr=self.actor_lr)
        return errors


class JointRule(Rule):
    """Each agent's critics see all agents (Lowe et al. 2017, arXiv 1706.02275). MADDPG lacks TD3's additions."""

    def build_critics(self) -> dict[str, list[Critics]]:
        inputs, count = sum(self.team_layout.observation_sizes + self.team_layout.action_sizes), 1 + self._is_td3
        return {"joint": [self._new_critics(inputs, count, width=3) for _ in self.seats]}

    def update(self, agent: int, replay: JointReplay, ages: np.ndarray, number: int) -> Tensor:
        config, row, critics = self.config, replay.row, self.critics["joint"][agent]
        rows = self._tensor(replay.take(ages, slice(None)))
        everyone = [
            columns(rows[:, block], size) for block, size in zip(row.blocks, row.observation_sizes, strict=True)
        ]
        own, next_inputs = everyone[agent], []
        for other, (batch, acted) in enumerate(zip(everyone, rows[:, row.acted].T, strict=True)):
            action = self._target_action(other, batch.next_observation, config.target_noise * self._is_td3)
            # An agent that has left is all zeros, as in the steps that follow.
            next_inputs.append(
                torch.cat([batch.next_observation, action], dim=1) * acted[:, None] * (1 - batch.terminated)
            )
        next_value = critics.target_value(torch.cat(next_inputs, dim=1))
        target = config.reward_scaling * own.reward + config.gamma * (1 - own.terminated) * next_value
        inputs = [batch.observation_action for batch in everyone]
        errors = critics.regress(torch.cat(inputs, dim=1), target, lr=self.critic_lr)
        critics.move_targets(config.tau)
        if not self._is_td3 or number % config.policy_delay == 0:
            before = torch.cat([*inputs[:agent], own.observation], dim=1)
            self._descend(
                agent, own.observation, partial(value_gradient, critics.first, before, after=inputs[agent + 1 :])
            )
        return errors

    @property
    def _is_td3(self) -> bool:
        return self.config.rl_algorithm == "MATD3"


RULES: dict[str, type[Rule]] = {
    "TD3": TD3Rule,
    "DDPG": TD3Rule,
    "SAC": SACRule,
    "MATD3": JointRule,
    "MADDPG": JointRule,
}

"""How one agent learns from its own reward: TD3 or DDPG, SAC, and MATD3 or MADDPG."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import NamedTuple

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
from rllib_evo.updates.actor_critic import ActorTrainer, Critics, Others
from rllib_evo.updates.sac import SAC, SACAgent
from rllib_evo.updates.td3 import TD3, TD3Agent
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
        self.critics: dict[str, list[Critics]] = self.build_critics()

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

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.hardware.device)


class TD3Rule(Rule):
    """DDPG here is the same with one critic. As in the authors' code, the critics' targets move at every update."""

    def build_critics(self) -> dict[str, list[Critics]]:
        count, sizes = 2 if self.config.rl_algorithm == "TD3" else 1, self._sizes()
        return {
            "own": [self._new_critics(sum(size), count) for size in sizes],
            "team": [self._new_critics(sum(size), 1, activation="elu") for size in sizes if self.config.actualize],
        }

    def update(self, agent: int, replay: JointReplay, ages: np.ndarray, number: int) -> Tensor:
        batch, bonus = self._own_batch(agent, replay, ages), None
        if self.config.actualize:
            team = self.critics["team"][self.seats[agent].role]
            team_rewards = self._tensor(replay.take(ages, slice(-1, None)))
            target = 0.2 * 10 * team_rewards + 0.8 * team.first.forward(batch.observation_action)
            team.regress(batch.observation_action, target, lr=self._td3.critic_lr)
            bonus = 1.0 if self.team_layout.share_parameters == "trunk" else 0.1, team.first
        return self._td3.update(self._agents[agent], batch, number, self.rng, bonus=bonus)

    @cached_property
    def _td3(self) -> TD3:
        config = self.config
        changes = {"target_noise": 0} if config.rl_algorithm == "MADDPG" else {"policy_delay": config.policy_delay}
        return config.td3(**changes)

    @cached_property
    def _agents(self) -> list[TD3Agent]:
        agents = []
        for agent, (role, head) in enumerate(self.seats):
            critics = self.critics["joint"][agent] if "joint" in self.critics else self.critics["own"][role]
            target = MLP(self.team_layout.roles[role].layout, self.targets[role], dtype=self.hardware.dtype)
            agents.append(TD3Agent(critics, target, self.targets[role], self.actors[role], head))
        return agents


class JointRule(TD3Rule):
    """Each agent's critics see all agents. MADDPG lacks TD3's additions."""

    def build_critics(self) -> dict[str, list[Critics]]:
        team, count = self.team_layout, 2 if self.config.rl_algorithm == "MATD3" else 1
        inputs = sum(team.observation_sizes + team.action_sizes)
        return {"joint": [self._new_critics(inputs, count, width=3) for _ in self.seats]}

    def update(self, agent: int, replay: JointReplay, ages: np.ndarray, number: int) -> Tensor:
        row, rows, inputs, next_inputs = replay.row, self._tensor(replay.take(ages, slice(None))), [], []
        for other in (other for other in range(len(self.seats)) if other != agent):
            batch = columns(rows[:, row.blocks[other]], row.observation_sizes[other])
            action = self._td3.target_action(self._agents[other], batch.next_observation, self.rng)
            # An agent that has left is all zeros, as in the steps that follow.
            stays = rows[:, row.acted][:, other, None] * (1 - batch.terminated)
            inputs.append(batch.observation_action)
            next_inputs.append(torch.cat([batch.next_observation, action], dim=1) * stays)
        own, others = self._own_batch(agent, replay, ages), Others(inputs, next_inputs, agent)
        return self._td3.update(self._agents[agent], own, number, self.rng, others=others)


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
        role, head = self.seats[agent]
        parts = SACAgent(self.actors[role], self.critics["own"][role], self.critics["state"][role], head=head)
        return self._sac.update(parts, self._own_batch(agent, replay, ages), number, self.rng)

    @cached_property
    def _sac(self) -> SAC:
        config, rates = self.config, self.config.td3()
        return SAC(
            *(config.gamma, config.tau, rates.actor_lr, rates.critic_lr),
            target_update_interval=config.target_update_interval,
            alpha=config.alpha,
            regularisation=SAC_REGULARISATION,
        )


RULES: dict[str, type[Rule]] = {
    "TD3": TD3Rule,
    "DDPG": TD3Rule,
    "SAC": SACRule,
    "MATD3": JointRule,
    "MADDPG": JointRule,
}

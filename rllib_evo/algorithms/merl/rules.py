"""How one agent learns from its own reward: TD3 or DDPG, SAC, and MATD3 or MADDPG."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from rllib_evo.algorithms.merl.config import MERLConfig
from rllib_evo.algorithms.merl.replay import JointReplay
from rllib_evo.algorithms.merl.teams import Role, TeamLayout
from rllib_evo.networks.hardware import Hardware
from rllib_evo.networks.layers import ActivationName
from rllib_evo.networks.mlp import Layout
from rllib_evo.networks.moments import Scaling
from rllib_evo.networks.passes import fastest_mlp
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
    if layout.encoder:
        genome[: layout.encoder_size] = layout.encoder.initial_parameters(rng)
    for weight, bias in layout.split(genome):
        bound = np.sqrt(6 / weight.shape[1]) if is_kaiming else gain * np.sqrt(6 / sum(weight.shape))
        weight[:], bias[:] = rng.uniform(-bound, bound, weight.shape), 0.01 * is_kaiming
    return genome


class Rule(Stateful, ABC):
    """Holds an actor for each role. Agents that share one share their critics too, unless those see all agents."""

    saved = ("actors", "targets", "critics")

    def __init__(self, team: TeamLayout, config: MERLConfig, rng: np.random.Generator, hardware: Hardware) -> None:
        self.team_layout, self.config, self.rng, self.hardware = team, config, rng, hardware
        self.seats = team.seats
        layouts = [self.actor_layout(role) for role in team.roles]
        self.actors = [ActorTrainer(layout, new_genome(layout, config, rng), hardware) for layout in layouts]
        self.targets = [actor.parameters.clone() for actor in self.actors]
        self.scalings: list[Scaling] = []
        """For each role, if the networks are for scaled observations."""
        self.critics: dict[str, list[Critics]] = self.build_critics()

    def actor_layout(self, role: Role) -> Layout:
        return role.layout

    @abstractmethod
    def build_critics(self) -> dict[str, list[Critics]]: ...

    @abstractmethod
    def update(self, agent: int, replay: JointReplay, ages: np.ndarray, number: int) -> Tensor:
        """Make the agent's update `number`, from 1, on these steps. Return the critics' errors."""

    def critics_by_role(self, *kinds: str) -> Iterator[tuple[int, Critics]]:
        """By default, yield all that learn from the agents' own rewards."""
        for name in kinds or self.critics.keys() - {"team"}:
            for index, critics in enumerate(self.critics[name]):
                yield self.seats[index].role if name == "joint" else index, critics

    def _new_critics(self, layout: Layout, count: int) -> Critics:
        return Critics(
            layout, np.stack([new_genome(layout, self.config, self.rng, 1) for _ in range(count)]), self.hardware
        )

    def _critic_layouts(self, activation: ActivationName | None = None) -> list[Layout]:
        """For each role."""
        config, team = self.config, self.team_layout
        shape = config.model_config["fcnet_hiddens"] or (64, 64), activation or config.critic_activation
        return [team.actors[role.agents[0]].critic(*shape, layer_norm=config.critic_layer_norm) for role in team.roles]

    def _batch(self, agent: int, replay: JointReplay, ages: np.ndarray) -> Columns[Tensor]:
        rows, size = replay.transitions(agent, ages), self.team_layout.inputs[agent].size
        for start in (0, rows.shape[1] - size) if self.scalings else ():
            self.scalings[self.seats[agent].role].apply_in_place(rows, start)
        return columns(self._tensor(rows), size)

    def _own_batch(self, agent: int, replay: JointReplay, ages: np.ndarray) -> Columns[Tensor]:
        batch = self._batch(agent, replay, ages)
        if self.config.reward_scaling != "auto":
            batch.reward.mul_(self.config.reward_scaling)
        return batch

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.hardware.device)


class TD3Rule(Rule):
    """DDPG here is the same with one critic. As in the authors' code, the critics' targets move at every update."""

    def build_critics(self) -> dict[str, list[Critics]]:
        count = 2 if self.config.rl_algorithm == "TD3" else 1
        return {
            "own": [self._new_critics(layout, count) for layout in self._critic_layouts()],
            "team": [self._new_critics(layout, 1) for layout in self._critic_layouts("elu") if self.config.actualize],
        }

    def update(self, agent: int, replay: JointReplay, ages: np.ndarray, number: int) -> Tensor:
        batch, bonus = self._own_batch(agent, replay, ages), None
        if self.config.actualize:
            team = self.critics["team"][self.seats[agent].role]
            team_rewards = self._tensor(replay.take(ages, slice(-1, None)))
            target = 0.2 * 10 * team_rewards + 0.8 * team.first.forward(batch.observation_action)
            team.regress(batch.observation_action, target, lr=self._td3.critic_lr)
            bonus = 1.0 if self.team_layout.is_trunk else 0.1, team.first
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
            target = fastest_mlp(self.team_layout.roles[role].layout, self.targets[role], hardware=self.hardware)
            agents.append(TD3Agent(critics, target, self.targets[role], self.actors[role], head))
        return agents


class JointRule(TD3Rule):
    """Each agent's critics see all agents. MADDPG lacks TD3's additions."""

    def build_critics(self) -> dict[str, list[Critics]]:
        actors, count = self.team_layout.actors, 2 if self.config.rl_algorithm == "MATD3" else 1
        own = self._critic_layouts()[0]
        sizes = (sum(each.num_inputs + each.sizes[-1] for each in actors), *(3 * size for size in own.sizes[1:-1]), 1)
        return {"joint": [self._new_critics(Layout(sizes, own.activation, own.layer_norm), count) for _ in self.seats]}

    def update(self, agent: int, replay: JointReplay, ages: np.ndarray, number: int) -> Tensor:
        acted, inputs, next_inputs = self._tensor(replay.take(ages, replay.row.acted)), [], []
        for other in (other for other in range(len(self.seats)) if other != agent):
            batch = self._batch(other, replay, ages)
            action = self._td3.target_action(self._agents[other], batch.next_observation, self.rng)
            # An agent that has left is all zeros, as in the steps that follow.
            stays = acted[:, other, None] * (1 - batch.terminated)
            inputs.append(batch.observation_action * acted[:, other, None])
            next_inputs.append(torch.cat([batch.next_observation, action], dim=1) * stays)
        own, others = self._own_batch(agent, replay, ages), Others(inputs, next_inputs, agent)
        return self._td3.update(self._agents[agent], own, number, self.rng, others=others)


class SACRule(Rule):
    """The first form of SAC, with a network for the state's value and a fixed `alpha`."""

    def actor_layout(self, role: Role) -> Layout:
        return role.layout.with_spreads()

    def build_critics(self) -> dict[str, list[Critics]]:
        pairs = zip(self.team_layout.roles, self._critic_layouts("elu"), strict=True)
        of_states = [
            replace(own, sizes=(role.layout.sizes[0], *own.sizes[1:-1], 1), judges=None) for role, own in pairs
        ]
        return {
            "own": [self._new_critics(layout, 2) for layout in self._critic_layouts()],
            "state": [self._new_critics(layout, 1) for layout in of_states],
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

"""Agents act in a batch of envs, and every step is recorded with its training reward."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from rllib_evo.acting.agents import Decision, Player
from rllib_evo.algorithms.social.incentives import ABSENT, Incentive
from rllib_evo.core.seeding import draw_seeds
from rllib_evo.envs.agent_spaces import Agent
from rllib_evo.envs.batches import EnvBatch, Step
from rllib_evo.envs.social.mechanisms import RewardTransform
from rllib_evo.learning.hardware import to_numpy
from rllib_evo.learning.sequences import Recorder
from rllib_evo.models.social import BaselineNetwork


@dataclass
class Fragment:
    sequences: list[np.ndarray] = field(default_factory=list)
    """Each agent's."""
    env_steps: int = 0
    episodes_were_valid: list[bool] = field(default_factory=list)
    """For each episode that ended."""
    figures: dict[str, float] = field(default_factory=dict)


class Sampler:
    """Episodes and memories carry on from one fragment to the next."""

    def __init__(
        self,
        envs: EnvBatch,
        networks: Mapping[Agent, BaselineNetwork],
        incentives: Sequence[Incentive],
        sequence_length: int,
        transform: RewardTransform,
    ) -> None:
        self._transform = transform
        self._envs, self._agents, self._incentives, self._length = envs, list(networks), incentives, sequence_length
        self._players = [Player(network, envs.size) for network in networks.values()]
        self._acted, self._has_acted = np.zeros_like(envs.present), np.zeros_like(envs.present)
        # Once the env has paid an agent that had left, such agents' last sequences wait for their episodes' ends.
        self._pays_late = False
        self._held: list[dict[int, np.ndarray]] = [{} for _ in self._players]
        # Envs cannot be saved, but an open episode can be played again from its seed and actions.
        self._seeds, self._ages = np.zeros(envs.size, np.int64), np.zeros(envs.size, np.int64)
        self._history: list[list[np.ndarray]] = []

    @torch.inference_mode()
    def sample(self, length: int, steps_so_far: int, rng: np.random.Generator) -> Fragment:
        """Take `length` steps in each env. `steps_so_far` sets the incentives' weights."""
        envs, fragment = self._envs, Fragment()
        recorders = [Recorder(envs.size, min(self._length, length), held) for held in self._held]
        weights = [
            [each.weight(steps_so_far) * each.pays(agent) for each in self._incentives] for agent in self._agents
        ]
        for _ in range(length):
            self._begin_episodes(rng)
            was_open, visible = envs.present.any(1), envs.visible.copy()
            decisions = [each.decide(seen, rng) for each, seen in zip(self._players, envs.observations, strict=True)]
            step = self._step([decision.actions for decision in decisions])
            for agent, (decision, recorder) in enumerate(zip(decisions, recorders, strict=True)):
                columns = {
                    "actions": decision.actions,
                    "outputs": decision.outputs.cpu().numpy(),
                    "rewards": step.rewards[:, agent].astype(np.float32),
                }
                if self._incentives:
                    columns |= self._intrinsic_rewards(agent, decisions, step, visible, weights[agent])
                    columns["rewards"] += sum(columns[f"{each.name}_reward"] for each in self._incentives)
                recorder.add(
                    (decision.observations.cpu().numpy(), envs.observations[agent]),
                    {name: memory.cpu().numpy() for name, memory in decision.memories.items()},
                    columns,
                    acted=step.acted[:, agent],
                    terminated=step.terminated[:, agent],
                    goes_on=envs.present[:, agent],
                )
            for env, agent in np.argwhere(self._has_acted & ~step.acted & (step.rewards != 0)).tolist():
                recorders[agent].credit(env, step.rewards[env, agent])
                self._pays_late = True
            fragment.env_steps += int(step.acted.any(1).sum())
            is_valid = was_open & np.isfinite(step.raw_rewards).all(1)
            fragment.episodes_were_valid += is_valid[~envs.present.any(1)].tolist()
        del self._history[: len(self._history) - self._ages.max()]
        may_be_paid = self._pays_late & self._has_acted & ~envs.present & envs.present.any(1, keepdims=True)
        self._held = [recorder.hold_back(own) for recorder, own in zip(recorders, may_be_paid.T, strict=True)]
        fragment.sequences = [recorders.pop(0).finish() for _ in self._players]
        fragment.figures = self._mean_rewards(fragment.sequences)
        return fragment

    def _begin_episodes(self, rng: np.random.Generator) -> None:
        for env in np.flatnonzero(~self._envs.present.any(1)).tolist():
            self._reset(env, *draw_seeds(rng, 1))
        for player, is_new in zip(self._players, (self._envs.present & ~self._acted).T, strict=True):
            player.forget(is_new)

    def _reset(self, env: int, seed: int) -> None:
        self._envs.reset(env, seed)
        self._transform.reset(env)
        self._seeds[env], self._ages[env], self._acted[env], self._has_acted[env] = seed, 0, False, False

    def _step(self, actions: list[np.ndarray]) -> Step:
        step = self._envs.step(actions)
        self._history.append(actions)
        self._ages += 1
        self._acted = step.acted.copy()
        self._has_acted |= step.acted
        return step._replace(rewards=self._transform(step.rewards, step.acted))

    def _intrinsic_rewards(
        self, agent: int, decisions: list[Decision], step: Step, visible: np.ndarray, weights: list[float]
    ) -> dict[str, np.ndarray]:
        """Return each incentive's raw and weighted reward, and what their losses will need."""
        player, decision, others = self._players[agent], decisions[agent], self._envs.others[agent]
        actions = np.where(step.acted, np.stack([each.actions for each in decisions], axis=1), ABSENT)
        columns = {
            "joint_actions": np.column_stack([decision.actions, actions[:, others]]),
            "visible": visible[:, agent, others] & step.acted[:, others],
        }
        arrays = columns | {"next_observations": self._envs.observations[agent]}
        tensors = {name: torch.from_numpy(array).to(player.device) for name, array in arrays.items()}
        tensors |= {"observations": decision.observations, "features": decision.features, "outputs": decision.outputs}
        tensors |= decision.memories
        for incentive, weight in zip(self._incentives, weights, strict=True):
            tensors[incentive.name] = incentive.reward(player.network, tensors, player.memories)
            columns[incentive.name] = raw = tensors[incentive.name].cpu().numpy()
            columns[f"{incentive.name}_reward"] = weight * incentive.clipped(raw)
        return columns

    def _mean_rewards(self, sequences: list[np.ndarray]) -> dict[str, float]:
        """For each step of each agent."""
        names = [name for incentive in self._incentives for name in (incentive.name, f"{incentive.name}_reward")]
        steps = max(1, sum(int(each["length"].sum()) for each in sequences))
        return {name: sum(float(each[name].sum()) for each in sequences) / steps for name in names}

    def get_state(self) -> dict[str, Any]:
        return {
            "pays_late": self._pays_late,
            "held": self._held,
            "seeds": self._seeds.copy(),
            "ages": self._ages * self._envs.present.any(1),
            "actions": [np.array(of_agent) for of_agent in zip(*self._history, strict=True)],
            "memories": [{name: to_numpy(each) for name, each in player.memories.items()} for player in self._players],
        }

    def set_state(self, state: dict[str, Any] | None) -> None:
        """Play the saved episodes again. Without any, or with another number of envs, new ones begin."""
        self._envs.present[:], self._history = False, []
        self._ages[:], self._held = 0, [{} for _ in self._players]
        if state is None or len(state["seeds"]) != self._envs.size:
            return
        self._pays_late = state.get("pays_late", False)
        for own, held in zip(self._held, state.get("held", ()), strict=False):
            own |= held
        history = list(zip(*state["actions"], strict=True))
        for time, actions in enumerate(history):
            for env in np.flatnonzero(state["ages"] == len(history) - time).tolist():
                self._reset(env, int(state["seeds"][env]))
            self._step(list(actions))
        for player, memories in zip(self._players, state["memories"], strict=True):
            player.memories = {name: torch.tensor(each, device=player.device) for name, each in memories.items()}

"""Sampling in fragments, through which episodes and memories carry on."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import count
from typing import Any

import numpy as np
import torch

from rllib_evo.envs.batches import Envs
from rllib_evo.networks.hardware import to_numpy
from rllib_evo.rollout.actor import StackActor
from rllib_evo.rollout.late_rewards import LateRewards
from rllib_evo.rollout.loop import Decisions, rollout
from rllib_evo.rollout.sequences import Sequences, cut, joined, joint_observations


@dataclass
class Fragment:
    sequences: list[Sequences]
    """Each group's."""
    env_steps: int
    episodes_were_valid: list[bool]
    """For each episode that ended."""


def by_group(fragments: Sequence[Fragment]) -> dict[int, Sequences]:
    """Join each group's sequences. One whose agents never acted has no entry."""
    batches = map(joined, zip(*(fragment.sequences for fragment in fragments), strict=True))
    return {group: batch for group, batch in enumerate(batches) if len(batch["length"])}


class Sampler:
    def __init__(self, envs: Envs, actor: StackActor, sequence_length: int) -> None:
        self.envs, self._actor, self._length = envs, actor, sequence_length
        self._late = [LateRewards() for _ in envs.groups]
        # Envs cannot be saved, but an open episode can be played again from its seed and these actions.
        self._history: list[list[np.ndarray]] = []

    def sample(self, steps: int, rng: np.random.Generator) -> Fragment:
        """Take `steps` steps in each env."""
        envs, actor, times = self.envs, self._actor, count()
        memories: list[list[dict[str, torch.Tensor]]] = []

        def act(envs: Envs) -> Decisions:
            if next(times) % self._length == 0:
                memories.append([dict(each) for each in actor.memories])
            decisions = actor(envs)
            self._history.append([each["actions"] for each in decisions])
            return decisions

        actor.rng = rng
        trajectories = rollout(envs, act, _seeds_from(rng), steps)
        del self._history[: len(self._history) - envs.lengths.max()]
        is_central = actor.stacks[0].network.state_scaler is not None
        sequences, states = [], joint_observations(trajectories, envs.groups) if is_central else None
        for group, own in enumerate(zip(*memories, strict=True)):
            at_cuts = {name: torch.stack([each[name] for each in own]).numpy(force=True) for name in own[0]}
            fresh = cut(trajectories, group, envs.groups[group], self._length, at_cuts, states)
            sequences.append(self._late[group].settle(fresh, trajectories, envs, envs.groups[group]))
        env_steps = int(trajectories.acted.any(2).sum())
        return Fragment(sequences, env_steps, [each.is_valid for each in trajectories.episodes])

    def get_state(self) -> dict[str, Any]:
        """Actions and memories are listed by agent."""
        envs, memories = self.envs, self._actor.memories
        actions = [np.stack(own, axis=2) for own in zip(*self._history, strict=True)]  # [E, n, T, ...]
        by_name = {
            name: envs.by_agent([to_numpy(each[name]).swapaxes(0, 1) for each in memories]) for name in memories[0]
        }
        return {
            "seeds": envs.seeds.copy(),
            "ages": envs.lengths * envs.present.any(1),
            "actions": [own.swapaxes(0, 1) for own in envs.by_agent(actions)] if actions else [],
            "memories": [{name: own[agent] for name, own in by_name.items()} for agent in range(len(envs.agents))],
            "late_rewards": list(map(asdict, self._late)),
        }

    def set_state(self, state: dict[str, Any] | None) -> None:
        """Play the saved episodes again. Without any, or with another number of envs, new ones begin."""
        envs = self.envs
        envs.rest()
        self._history, self._late = [], [LateRewards() for _ in envs.groups]
        if state is None or len(state["seeds"]) != envs.size or not envs.repeats_episodes:
            return
        self._history = [envs.by_group(actions) for actions in zip(*state["actions"], strict=True)]
        for time, actions in enumerate(self._history):
            for index in np.flatnonzero(state["ages"] == len(self._history) - time).tolist():
                envs.reset(index, int(state["seeds"][index]))
            envs.step(actions)
        for name in state["memories"][0]:
            saved = envs.by_group([own[name] for own in state["memories"]])
            for memories, array in zip(self._actor.memories, saved, strict=True):
                memories[name] = memories[name].new_tensor(array.swapaxes(0, 1).copy())
        for group, late in enumerate(state.get("late_rewards", ())):
            fits = late["held"] and late["held"]["rewards"].shape[1] == self._length
            self._late[group] = LateRewards(late["pays_late"], late["held"] if fits else None)


def _seeds_from(rng: np.random.Generator) -> Iterator[int]:
    while True:
        yield int(rng.integers(2**31))

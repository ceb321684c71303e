"""Agents with stochastic, recurrent policies, acting in many envs at once."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rllib_evo.acting.episodes import EpisodeSummary
from rllib_evo.acting.wave import Wave
from rllib_evo.envs.batches import EnvBatch
from rllib_evo.learning.policy_gradient import draw_actions
from rllib_evo.models.social import BaselineNetwork


class Decision(NamedTuple):
    """Each is [E, ...]."""

    actions: np.ndarray
    observations: Tensor
    features: Tensor
    outputs: Tensor
    memories: dict[str, Tensor]
    """From before the step."""


class Player:
    """One agent in E envs. Several may share a network, but each has its own memories."""

    def __init__(self, network: BaselineNetwork, num_envs: int) -> None:
        self.network = network
        self.memories = network.blank_memories(num_envs)
        self.device = self.memories["memory"].device

    def forget(self, envs: np.ndarray) -> None:
        """Clear the memories where `envs` [E] is true."""
        if envs.any():
            chosen = torch.tensor(envs, device=self.device)[:, None, None]
            self.memories = {name: memory.masked_fill(chosen, 0) for name, memory in self.memories.items()}

    @torch.inference_mode()
    def decide(self, observations: np.ndarray, rng: np.random.Generator | None) -> Decision:
        """Draw actions, or without `rng` take the likeliest."""
        seen, before = torch.from_numpy(observations.copy()).to(self.device), self.memories
        outputs, _, memory, features = self.network(seen[:, None], before["memory"])
        self.memories = before | {"memory": memory}
        outputs = outputs[:, 0]
        actions = draw_actions(outputs.cpu().numpy(), self.network.action_space, rng)
        return Decision(actions, seen, features[:, 0], outputs, before)


def play_together(
    envs: EnvBatch, networks: Sequence[BaselineNetwork], names: Sequence[str], seeds: Sequence[int]
) -> list[EpisodeSummary]:
    """Play an episode for each seed, side by side. `networks` and `names` are in the env's order of agents."""
    wave, rng = Wave(envs, seeds), np.random.default_rng([*seeds, 1])  # apart from a lone env's own stream
    players, acted = [Player(network, envs.size) for network in networks], envs.present.copy()
    while not wave.is_over:
        for player, is_new in zip(players, (envs.present & ~acted).T, strict=True):
            player.forget(is_new)
        decisions = [player.decide(seen, rng) for player, seen in zip(players, envs.observations, strict=True)]
        acted[: len(seeds)] = wave.step([decision.actions for decision in decisions]).acted
    return wave.summaries(wave.returns.sum(1), names)

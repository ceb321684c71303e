"""Agents from different runs in one episode."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rllib_evo.envs.agent_spaces import Agent
from rllib_evo.policy.policy import Policy


class Seating(Policy):
    """Each of the `guests` acts for one agent, as it did for the agent of that name. The `host` acts for the rest."""

    def __init__(self, host: Policy, guests: Mapping[Agent, Policy]) -> None:
        self.host, self._guests, self.team_reward = host, guests, host.team_reward
        self._policies = list(dict.fromkeys([host, *guests.values()]))
        self.observation_space, self.action_space = host.observation_space, host.action_space
        self.has_memory = any(policy.has_memory for policy in self._policies)

    def reset(self, seed: int | None = None) -> None:
        """With the host's seed, a guest would make the host's draws, and the two would seem to coordinate."""
        self.host.reset(seed)
        for number, guest in enumerate(self._policies[1:], 2):
            guest.reset(None if seed is None else int(np.random.default_rng([seed, number]).integers(2**31)))

    def forget(self, agent: Agent) -> None:
        self._guests.get(agent, self.host).forget(agent)

    def _choose(self, observation: Any, greedy: bool) -> Any:
        actions: dict[Agent, Any] = {}
        for policy in self._policies:
            if own := {
                agent: seen for agent, seen in observation.items() if self._guests.get(agent, self.host) is policy
            }:
                actions |= policy.act(own, greedy=greedy)
        return actions

"""The trained policies of one agent or several, each with its own memory."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from rllib_evo.acting.agents import Player
from rllib_evo.acting.policy import Policy, draws_from
from rllib_evo.envs.agent_spaces import (
    LONE_AGENT,
    Agent,
    PerAgent,
    action_writer,
    by_agent,
    check_observations_by_agent,
    observation_reader,
)
from rllib_evo.learning.hardware import threads_for, weights_of
from rllib_evo.models.social import BaselineNetwork


class AgentsPolicy(Policy):
    """It draws its actions, as it did in training: the likeliest ones alone often walk into a wall for ever."""

    def __init__(
        self,
        observation_space: gym.Space[Any],
        action_space: gym.Space[Any],
        settings: dict[str, Any],
        module_ids: list[str],
        weights: Mapping[str, Mapping[str, np.ndarray]],
    ) -> None:
        """`module_ids` name each agent's entry in `weights`. Branches that only training needs are left out."""
        self.observation_space, self.action_space = observation_space, action_space
        self._settings, self._module_ids = settings, module_ids
        observation_spaces, action_spaces = by_agent(observation_space), by_agent(action_space)
        self._networks: dict[str, BaselineNetwork] = {}
        for agent, module_id in zip(action_spaces, module_ids, strict=True):
            with torch.random.fork_rng(devices=[]), threads_for(1):
                network = BaselineNetwork(observation_spaces[agent], action_spaces[agent], settings).eval()
            network.load_state_dict({name: torch.tensor(weights[module_id][name]) for name in network.state_dict()})
            self._networks[module_id] = network
        self._readers = {agent: observation_reader(space) for agent, space in observation_spaces.items()}
        self._writers = {agent: action_writer(space) for agent, space in action_spaces.items()}
        self.has_memory = settings["use_lstm"]
        self.reset(seed=0)

    def reset(self, seed: int | None = None) -> None:
        if seed is not None:
            self._rng = draws_from(seed)
        agents = zip(self._readers, self._module_ids, strict=True)
        self._players = {agent: Player(self._networks[module_id], 1) for agent, module_id in agents}

    @threads_for(1)  # one observation gains nothing from more, and on a busy machine they wait for each other
    def _choose(self, observation: Any, greedy: bool) -> Any:
        if not isinstance(self.action_space, PerAgent):
            return self._act(LONE_AGENT, observation, greedy)
        check_observations_by_agent(observation, self._players)
        return {agent: self._act(agent, observation[agent], greedy) for agent in self._players if agent in observation}

    def _act(self, agent: Agent, observation: Any, greedy: bool) -> Any:
        try:
            seen = self._readers[agent](observation)
        except (ValueError, KeyError, IndexError, TypeError) as error:
            space = by_agent(self.observation_space)[agent]
            raise ValueError(f"Expected one observation from {space}: {error}") from None
        return self._writers[agent](self._players[agent].decide(seen[None], None if greedy else self._rng).actions[0])

    def get_state(self) -> dict[str, Any]:
        return {
            "kind": "agents",
            "observation_space": self.observation_space,
            "action_space": self.action_space,
            "settings": self._settings,
            "module_ids": self._module_ids,
            "weights": {module_id: weights_of(network) for module_id, network in self._networks.items()},
        }

"""The trained policy, apart from everything that trained it."""

import copy
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, Self

import gymnasium as gym
import numpy as np
import torch

from rllib_evo.envs.agent_spaces import (
    LONE_AGENT,
    Agent,
    PerAgent,
    action_writer,
    by_agent,
    check_observations_by_agent,
    observation_reader,
)
from rllib_evo.envs.normaliser import Normaliser
from rllib_evo.networks.distributions import draw_actions
from rllib_evo.networks.hardware import load_weights, threads_for, weights_of
from rllib_evo.networks.network import Network


class Policy:
    """What `load_policy` returns. It takes observations and gives actions in the env's own terms.

    Each agent has a network, which others may share, and its own memory.
    """

    observation_space: gym.Space[Any]
    action_space: gym.Space[Any]
    has_memory: bool = False
    normaliser: Normaliser | None = None
    """In the place of the training env's `NormalizeObservation`, if it had one."""
    _memories: dict[Agent, torch.Tensor] = {}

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
        self._modules: dict[str, Network] = {}
        for module_id, agent in dict(zip(module_ids, action_spaces, strict=True)).items():
            with torch.random.fork_rng(devices=[]), threads_for(1):
                network = Network(observation_spaces[agent], action_spaces[agent], settings).eval()
            load_weights(network, {name: weights[module_id][name] for name in network.state_dict()})
            self._modules[module_id] = network
        self.networks = {agent: self._modules[key] for agent, key in zip(action_spaces, module_ids, strict=True)}
        self._readers = {agent: observation_reader(space) for agent, space in observation_spaces.items()}
        self._writers = {agent: action_writer(space) for agent, space in action_spaces.items()}
        self.has_memory = settings["use_lstm"]
        self.reset(seed=0)

    def act(self, observation: Any, *, greedy: bool = False) -> Any:
        """Return the action for one observation. For several agents, both are dicts by agent.

        A stochastic policy draws it, as it did in training, or with `greedy` takes the likeliest.
        """
        return self._choose(observation if self.normaliser is None else self.normaliser(observation), greedy)

    def reset(self, seed: int | None = None) -> None:
        """Forget the episode so far. Call it whenever the env is reset. `seed` restarts a stochastic policy's draws."""
        if seed is not None:
            self._rng = draws_from(seed)
        self._memories = {agent: network.blank_memories(1)["memory"] for agent, network in self.networks.items()}

    def forget(self, agent: Agent) -> None:
        """Blank one agent's memory, as training does when it leaves an episode and comes back."""
        if agent in self._memories:
            self._memories[agent] = torch.zeros_like(self._memories[agent])

    def adapt(self, env: gym.Env[Any, Any], *args: Any, **kwargs: Any) -> tuple["Policy", list[float]]:
        """For a policy that MAML trained: return a copy that has taken gradient steps in `env`, and its returns."""
        raise TypeError("Only a policy that MAML trained can adapt.")

    def with_normaliser(self, normaliser: Normaliser | None) -> Self:
        (policy := copy.copy(self)).normaliser = normaliser
        return policy

    def stored(self) -> dict[str, Any]:
        """Return the content of `policy.pkl`."""
        return self.get_state() | ({"normaliser": asdict(self.normaliser)} if self.normaliser else {})

    def get_state(self) -> dict[str, Any]:
        """For checkpoints, not for users: return its `kind`, and the arguments that build it again."""
        return {
            "kind": "agents",
            "observation_space": self.observation_space,
            "action_space": self.action_space,
            "settings": self._settings,
            "module_ids": self._module_ids,
            "weights": {module_id: weights_of(network) for module_id, network in self._modules.items()},
        }

    @threads_for(1)  # one observation gains nothing from more, and on a busy machine they wait for each other
    def _choose(self, observation: Any, greedy: bool) -> Any:
        if not isinstance(self.action_space, PerAgent):
            return self._act_for(LONE_AGENT, observation, greedy)
        check_observations_by_agent(observation, self.networks)
        return {
            agent: self._act_for(agent, observation[agent], greedy) for agent in self.networks if agent in observation
        }

    @torch.inference_mode()
    def _act_for(self, agent: Agent, observation: Any, greedy: bool) -> Any:
        try:
            seen = self._readers[agent](observation)
        except (ValueError, KeyError, IndexError, TypeError) as error:
            space = by_agent(self.observation_space)[agent]
            raise ValueError(f"Expected one observation from {space}: {error}") from None
        network = self.networks[agent]
        outputs, _, self._memories[agent], _ = network(torch.from_numpy(seen.copy())[None, None], self._memories[agent])
        return self._writers[agent](
            draw_actions(outputs[0].numpy(), network.action_space, None if greedy else self._rng)[0]
        )


def draws_from(seed: int) -> np.random.Generator:
    """For a stochastic policy. It is not the stream of an env with the same seed."""
    return np.random.default_rng([seed, 1])

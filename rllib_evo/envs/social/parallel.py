"""One grid world as a PettingZoo parallel env."""

import math
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete
from pettingzoo import ParallelEnv

from rllib_evo.envs.agent_spaces import IMAGE, VISIBLE_AGENTS
from rllib_evo.envs.info import UNTRANSFORMED_REWARD
from rllib_evo.envs.social.kernels import STAY
from rllib_evo.envs.social.options import Options
from rllib_evo.envs.social.worlds import Worlds

Observations = dict[str, dict[str, np.ndarray]]
Infos = dict[str, dict[str, float | None]]


class GridWorld(ParallelEnv):
    metadata = {"name": "rllib_evo_grid_world", "render_modes": ["rgb_array"], "render_fps": 10}

    def __init__(self, options: Options) -> None:
        self._options, self._world = options, Worlds(options, size=1)
        self.render_mode = options.render_mode
        self.possible_agents = options.agents
        self.agents: list[str] = []
        self.observation_spaces = {agent: self._new_observation_space() for agent in self.possible_agents}
        self.action_spaces: dict[str, Discrete] = {
            agent: Discrete(options.num_actions) for agent in self.possible_agents
        }
        self._rng = np.random.default_rng()

    def observation_space(self, agent: str) -> Dict:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> Discrete:
        return self.action_spaces[agent]

    def batched(self, size: int, max_episode_steps: int | None) -> Worlds:
        return Worlds(self._options, size, max_episode_steps)

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Observations, Infos]:
        """`options` may give the first state, under `state`: a dict of `terrain`, `positions` and `facings`."""
        if seed is not None:
            self._rng = np.random.default_rng(seed)
        self._world.reset(0, int(self._rng.integers(2**63)) if seed is None else seed)
        if options and "state" in options:
            self._world.arrange(0, **options["state"])
        self.agents = self.possible_agents.copy()
        stayed = np.full(len(self.agents), STAY)
        return self._observations(stayed, self._world.visible[0]), {agent: {} for agent in self.agents}

    def step(
        self, actions: dict[str, Any]
    ) -> tuple[Observations, dict[str, float], dict[str, bool], dict[str, bool], Infos]:
        if not self.agents:
            raise RuntimeError("No episode is under way. Call `reset`.")
        agents, world = self.agents, self._world
        chosen = np.array([self._checked(agent, actions.get(agent)) for agent in agents])
        was_visible = world.visible[0].copy()
        step = world.step([chosen[None]])
        is_over, terminated = not world.present.any(), bool(step.terminated.any())
        # None stands for NaN, which would make two equal episodes compare unequal.
        metrics = {key: None if math.isnan(x) else x for key, x in self.world_metrics().items()} if is_over else {}
        self.agents = [] if is_over else agents
        raw_rewards = zip(agents, step.raw_rewards[0].tolist(), strict=True)
        return (
            self._observations(chosen, was_visible),
            dict(zip(agents, step.rewards[0].tolist(), strict=True)),
            dict.fromkeys(agents, terminated),
            dict.fromkeys(agents, is_over and not terminated),
            {agent: {UNTRANSFORMED_REWARD: reward, **metrics} for agent, reward in raw_rewards},
        )

    def world_metrics(self) -> dict[str, float]:
        """Of the episode so far."""
        return self._world.info(0)[1]

    def render(self) -> np.ndarray:
        return self._world.render(0)

    def _checked(self, agent: str, action: Any) -> int:
        if action is None or np.ndim(action) or action not in range(self._options.num_actions):
            raise ValueError(f"The action of {agent} is {action!r}, which is not in {self.action_spaces[agent]}.")
        return int(action)

    def _new_observation_space(self) -> Dict:
        options, others = self._options, (self._options.num_agents - 1,)
        spaces = {IMAGE: Box(0, 1 if options.view == "kinds" else 255, self._world.observations[0].shape[2:], np.uint8)}
        if options.return_agent_actions:
            spaces["other_agent_actions"] = Box(0, options.num_actions - 1, others, np.uint8)
            spaces |= {key: Box(0, 1, others, np.uint8) for key in (VISIBLE_AGENTS, "prev_visible_agents")}
        return Dict({**spaces})

    def _observations(self, actions: np.ndarray, was_visible: np.ndarray) -> Observations:
        world, observations = self._world, {}
        for index, agent in enumerate(self.possible_agents):
            observations[agent] = {IMAGE: world.observations[0][0, index].copy()}
            if self._options.return_agent_actions:
                others = world.others[index]
                observations[agent] |= {
                    "other_agent_actions": actions[others].astype(np.uint8),
                    VISIBLE_AGENTS: world.visible[0, index, others].astype(np.uint8),
                    "prev_visible_agents": was_visible[index, others].astype(np.uint8),
                }
        return observations

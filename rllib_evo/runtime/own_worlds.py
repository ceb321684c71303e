"""The library's multi-agent envs as RLlib MultiAgentEnvs."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.spaces import Dict
from ray.rllib.env.multi_agent_env import MultiAgentEnv

from rllib_evo.envs.batches import Envs
from rllib_evo.envs.catalogue import OwnEnv, parallel_env
from rllib_evo.envs.social.parallel import GridWorld, Infos, Observations


class RLlibWorld(OwnEnv):
    """What Tune's registry holds."""

    def __call__(self, env_config: dict[str, Any]) -> "WorldEnv":
        return WorldEnv(self.name, env_config)


class WorldEnv(MultiAgentEnv):
    def __init__(self, world: str, env_config: Mapping[str, Any] | None = None) -> None:
        self._env = env = parallel_env(world, **(env_config or {}))
        self.metadata, self.render_mode = env.metadata, env.render_mode
        self.agents, self.possible_agents = env.possible_agents.copy(), env.possible_agents.copy()
        self.observation_spaces, self.action_spaces = env.observation_spaces, env.action_spaces
        self.observation_space, self.action_space = Dict({**env.observation_spaces}), Dict({**env.action_spaces})
        super().__init__()

    def batched(self, size: int, max_episode_steps: int | None) -> Envs:
        return self._env.batched(size, max_episode_steps)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Observations, Infos]:
        return self._env.reset(seed, options)

    def step(
        self, action_dict: dict[str, Any]
    ) -> tuple[Observations, dict[str, float], dict[str, bool], dict[str, bool], Infos]:
        observations, rewards, terminated, truncated, infos = self._env.step(action_dict)
        for flags in (terminated, truncated):
            flags["__all__"] = all(flags.values())
        return observations, rewards, terminated, truncated, infos

    def world_metrics(self) -> dict[str, float]:
        return self._env.world_metrics() if isinstance(self._env, GridWorld) else {}

    def render(self) -> np.ndarray:
        return self._env.render()

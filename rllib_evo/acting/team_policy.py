"""A team of deterministic actors, as users get it."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym

from rllib_evo.acting.mlp_policy import MLPPolicy
from rllib_evo.envs.agent_spaces import LONE_AGENT, PerAgent, check_observations_by_agent
from rllib_evo.envs.sources import Constructor, ImportPath
from rllib_evo.policy.policy import Policy


class TeamPolicy(Policy):
    def __init__(
        self,
        observation_space: gym.Space[Any],
        action_space: gym.Space[Any],
        actors: Mapping[Any, Mapping[str, Any]],
        team_reward: Constructor | ImportPath | None,
    ) -> None:
        """`actors` has the arguments of each agent's `MLPPolicy`. `team_reward` is imported only for scoring."""
        self.observation_space, self.action_space = observation_space, action_space
        self._arguments, self._team_reward = actors, team_reward
        self._actors = {agent: MLPPolicy(**arguments) for agent, arguments in actors.items()}

    def reset(self, seed: int | None = None) -> None:
        """It neither draws nor remembers."""

    def _choose(self, observation: Any, greedy: bool) -> Any:
        if not isinstance(self.action_space, PerAgent):
            return self._actors[LONE_AGENT].act(observation)
        check_observations_by_agent(observation, self._actors)
        return {agent: actor.act(observation[agent]) for agent, actor in self._actors.items() if agent in observation}

    def get_state(self) -> dict[str, Any]:
        return {
            "kind": "team",
            "observation_space": self.observation_space,
            "action_space": self.action_space,
            "actors": self._arguments,
            "team_reward": self._team_reward,
        }

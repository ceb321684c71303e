"""What a team earns, as opposed to its agents."""

from collections.abc import Callable, Mapping
from typing import Any

from rllib_evo.envs.agent_spaces import Agent
from rllib_evo.envs.info import UNTRANSFORMED_REWARD

TEAM_REWARD = "team_reward"
"""In an agent's `info`: what the team earned in this step."""

ByAgent = Mapping[Agent, Any]


class TeamReward:
    """A user's function of a step's rewards and infos, or else the default."""

    def __init__(self, function: Callable[[ByAgent, ByAgent], Any] | None = None) -> None:
        self.function = function

    def __call__(self, rewards: ByAgent, infos: ByAgent, num_agents: int) -> tuple[float, float]:
        """Return it before and after any transform of the agents' rewards."""
        if self.function is None:
            raw = {agent: (infos.get(agent) or {}).get(UNTRANSFORMED_REWARD, own) for agent, own in rewards.items()}
            return _default(raw, infos, num_agents), _default(rewards, infos, num_agents)
        value = self.function(rewards, infos)
        try:
            return float(value), float(value)
        except (TypeError, ValueError):  # an array would take None for a NaN, and the env would get the blame
            raise TypeError(f"`team_reward_fn` should return a number, not {value!r}.") from None


def _default(rewards: ByAgent, infos: ByAgent, num_agents: int) -> float:
    """What the env names in `info`, or else the mean reward of all agents, so that losing one never raises it."""
    named = [info[TEAM_REWARD] for info in infos.values() if isinstance(info, Mapping) and TEAM_REWARD in info]
    return sum(map(float, named or rewards.values())) / (len(named) or num_agents)

"""Scoring any policy through its public `act`."""

from dataclasses import dataclass
from typing import Any

from rllib_evo.acting.policy import Policy
from rllib_evo.envs.agent_spaces import LONE_AGENT, PerAgent
from rllib_evo.envs.batches import UNTRANSFORMED_REWARD
from rllib_evo.envs.multi_agent import as_agents


@dataclass(frozen=True)
class Score:
    total_reward: float
    """Summed over the agents, before any transform."""
    length: int
    success: bool | None
    """What the last step's `info` says under `is_success` or `success`, if anything. All agents must succeed."""


def score(environment: Any, policy: Policy, seed: int) -> Score:
    env = as_agents(environment)
    observations = env.reset(seed)
    policy.reset(seed)
    total_reward, length = 0.0, 0
    while env.agents:
        if isinstance(env.action_space, PerAgent):
            actions = policy.act({agent: observations[agent] for agent in env.agents})
        else:
            actions = {LONE_AGENT: policy.act(observations[LONE_AGENT])}
        observations, rewards, _, all_infos = env.step(actions)
        infos = {agent: all_infos.get(agent) or {} for agent in env.possible_agents}
        total_reward += sum(float(info.get(UNTRANSFORMED_REWARD, rewards.get(a, 0))) for a, info in infos.items())
        length += 1
    successes = [info[key] for info in infos.values() for key in ("is_success", "success") if key in info]
    return Score(total_reward, length, all(successes) if successes else None)

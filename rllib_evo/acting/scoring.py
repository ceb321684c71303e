"""Scoring any policy."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

import numpy as np

from rllib_evo.acting.meta_policy import MetaPolicy, meta_test
from rllib_evo.acting.team_policy import TeamPolicy
from rllib_evo.envs.agent_spaces import LONE_AGENT, Agent, PerAgent
from rllib_evo.envs.batches import TeamReward, default_team_reward, untransformed
from rllib_evo.envs.info import SUCCESS_KEYS
from rllib_evo.envs.multi_agent import AgentsEnv, as_agents
from rllib_evo.envs.normaliser import freeze
from rllib_evo.envs.spaces import is_finite
from rllib_evo.envs.summaries import EpisodeSummary, mean_return, success_rate
from rllib_evo.policy.policy import Policy
from rllib_evo.policy.seating import Seating


@dataclass(frozen=True)
class Score:
    total_reward: float
    """NaN if the episode is invalid, as it would be in training."""
    length: int
    success: float | None
    """What `info` last said under `is_success` or `success`, if anything. All agents must succeed."""
    returns_by_step: list[float] | None = None
    """Of a policy that adapts: before any step, and after each."""
    social: dict[str, float] = field(default_factory=dict)
    """A grid world's metrics."""
    agent_returns: dict[str, float] = field(default_factory=dict)
    """Of a valid episode of several agents, before any transform."""
    agent_payoffs: dict[str, float] = field(default_factory=dict)
    """The same as the env paid them, with its mechanisms."""


def score(
    environment: Any,
    policy: Policy,
    seed: int,
    adapt_steps: int | None = None,
    *,
    greedy: bool = False,
    watch: Callable[[], None] | None = None,
) -> Score:
    """Play an episode, and call `watch` after its reset and after each step.

    A meta-trained policy is adapted to a held-out task, and scored by its last batch. To be watched, it plays on.
    """
    env = as_agents(environment)
    if policy.normaliser and freeze(env.env, policy.normaliser):
        policy = policy.with_normaliser(None)
    if not isinstance(policy, MetaPolicy):
        return _play(env, policy, seed, greedy, watch or (lambda: None))
    adapted, stages = meta_test(policy, env.env, seed, adapt_steps)
    if watch:
        _play(env, adapted, seed, greedy, watch)
    return _score_after_adapting(stages)


def _play(env: AgentsEnv, policy: Policy, seed: int, greedy: bool, watch: Callable[[], None]) -> Score:
    observations, reward_of = env.reset(seed), _step_reward(policy, len(env.possible_agents))
    policy.reset(seed)
    total_reward, length, successes = 0.0, 0, dict[tuple[Agent, str], Any]()
    agents = env.possible_agents if isinstance(env.action_space, PerAgent) else []
    by_agent = np.zeros((2, len(agents)))
    watch()
    while env.agents and is_finite((dict(observations), total_reward)):
        if isinstance(env.action_space, PerAgent):
            actions = policy.act({agent: observations[agent] for agent in env.agents}, greedy=greedy)
        else:
            actions = {LONE_AGENT: policy.act(observations[LONE_AGENT], greedy=greedy)}
        if not is_finite(actions):
            break
        observations, rewards, _, all_infos = env.step(actions)
        for agent in actions.keys() - env.agents:
            policy.forget(agent)
        infos = {agent: all_infos.get(agent) or {} for agent in env.possible_agents}
        successes |= {(agent, key): info[key] for agent, info in infos.items() for key in SUCCESS_KEYS if key in info}
        total_reward += float(reward_of(rewards, all_infos)) if is_finite(dict(rewards)) else math.nan
        by_agent += [[float(own.get(agent, 0)) for agent in agents] for own in (untransformed(rewards, infos), rewards)]
        length += 1
        watch()
    if env.agents or not is_finite((dict(observations), total_reward)):
        return Score(math.nan, length, None)
    social = env.env.world_metrics() if hasattr(env.env, "world_metrics") else {}  # `info` lacks them if we cut it off
    success = all(successes.values()) if successes else None
    returns, payoffs = (dict(zip(map(str, agents), totals, strict=True)) for totals in by_agent.tolist())
    return Score(total_reward, length, success, None, social, returns, payoffs)


def _step_reward(policy: Policy, num_agents: int) -> TeamReward:
    """The return is the one that the policy's algorithm reports."""
    policy = policy.host if isinstance(policy, Seating) else policy
    if not isinstance(policy, TeamPolicy):
        return lambda rewards, infos: sum(map(float, untransformed(rewards, infos).values()))
    if source := policy.get_state()["team_reward"]:
        return source.load()
    return lambda rewards, infos: default_team_reward(num_agents, untransformed(rewards, infos), infos)


def _score_after_adapting(stages: list[list[EpisodeSummary]]) -> Score:
    returns, length = [*map(mean_return, stages)], round(fmean(episode.length for episode in stages[-1]))
    success = success_rate(stages[-1])
    return Score(returns[-1], length, None if math.isnan(success) else success, returns)

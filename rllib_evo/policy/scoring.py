"""Scoring any policy."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

import numpy as np

from rllib_evo.envs.agent_spaces import LONE_AGENT, PerAgent
from rllib_evo.envs.batches import Envs
from rllib_evo.envs.multi_agent import AgentsEnv, as_agents
from rllib_evo.envs.normaliser import freeze
from rllib_evo.envs.pool import EnvPool
from rllib_evo.envs.summaries import EpisodeSummary, mean_return, success_rate
from rllib_evo.envs.teams import TeamReward
from rllib_evo.policy.policy import Policy
from rllib_evo.rollout.loop import Decisions, play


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
    """Of a valid episode, before any transform."""
    agent_payoffs: dict[str, float] = field(default_factory=dict)
    """The same as the env paid them, with its mechanisms."""
    is_paid: bool = True
    episodes: Sequence[EpisodeSummary] = ()
    """The one that was played, or those after the last step of adapting."""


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
    if policy.meta_learned is None:
        return _play(env, policy, seed, greedy, watch or (lambda: None))
    parameters, stages, _ = policy.meta_learned.meta_test(env.env, policy.normaliser, seed, adapt_steps)
    if watch:
        _play(env, policy.with_learned(parameters=parameters), seed, greedy, watch)
    return _score_after_adapting(stages)


def _play(env: AgentsEnv, policy: Policy, seed: int, greedy: bool, watch: Callable[[], None]) -> Score:
    def act(envs: Envs) -> Decisions:
        watch()
        seen = dict(zip(envs.agents, (own[0] for own in envs.by_agent(envs.observations)), strict=True))
        present = [agent for agent, is_present in zip(envs.agents, envs.present[0], strict=True) if is_present]
        for index in np.flatnonzero(envs.is_new[0]).tolist():
            policy.forget(envs.agents[index])
        if isinstance(env.action_space, PerAgent):
            chosen = policy.act({agent: seen[agent] for agent in present}, greedy=greedy) if present else {}
        else:
            chosen = {LONE_AGENT: policy.act(seen[LONE_AGENT], greedy=greedy)} if present else {}
        by_group = ([chosen.get(envs.agents[index]) for index in group] for group in envs.groups)
        return [{"actions": np.fromiter(own, object)[None]} for own in by_group]

    # The return is the one that the policy's algorithm reports.
    source = policy.team_reward
    team_reward = None if source is None else TeamReward(None if source == "default" else source.load())
    envs = EnvPool(env, form="raw", team_reward=team_reward).batch(1)
    policy.reset(seed)
    (episode,) = play(envs, act, [seed])
    watch()
    if not episode.is_valid:
        return Score(math.nan, episode.length, None)
    social = env.env.world_metrics() if hasattr(env.env, "world_metrics") else {}  # `info` lacks them if we cut it off
    success, payoffs = success_rate([episode]), dict(zip(episode.agent_returns, envs.payoffs[0].tolist(), strict=True))
    has_succeeded = None if math.isnan(success) else success >= 1 if envs.agents[1:] else success > 0
    details = social, episode.agent_returns, payoffs, episode.is_paid, [episode]
    return Score(episode.total_reward, episode.length, has_succeeded, None, *details)


def _score_after_adapting(stages: list[list[EpisodeSummary]]) -> Score:
    returns, length = [*map(mean_return, stages)], round(fmean(episode.length for episode in stages[-1]))
    success = success_rate(stages[-1])
    return Score(returns[-1], length, None if math.isnan(success) else success, returns, episodes=stages[-1])

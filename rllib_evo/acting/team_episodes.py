"""Playing many teams' episodes side by side, straight into replay rows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rllib_evo.acting.teams import Exploration, Squad, Teams
from rllib_evo.envs.batches import Envs, Step
from rllib_evo.envs.summaries import EpisodeSummary
from rllib_evo.learning.joint_replay import Frame
from rllib_evo.learning.replay import columns


class Rollouts(NamedTuple):
    episodes: list[list[EpisodeSummary]]
    """By team. `total_reward` is the team reward, and `agent_returns` has the agents' own."""
    rows: list[np.ndarray]
    """Tables of frames, without those of episodes that met a NaN."""


def play_teams(
    envs: Envs,
    squad: Squad,
    genomes: Sequence[np.ndarray],
    seeds: Sequence[int],
    *,
    record: bool,
    exploration: Exploration | None = None,
) -> Rollouts:
    """Each team plays an episode for every seed, as many at once as `envs` has room for."""
    rollouts, width = Rollouts([[] for _ in genomes[0]], []), min(len(seeds), envs.size)
    for first in range(0, len(genomes[0]), at_once := envs.size // width):
        for start in range(0, len(seeds), width):
            group, some = [each[first : first + at_once] for each in genomes], list(seeds[start : start + width])
            teams = Teams(squad, group, exploration and replace(exploration, seed=exploration.seed + start))
            episodes, rows = _play_wave(envs, teams, some * len(group[0]), squad.frame if record else None)
            rollouts.rows.extend(rows)
            for index, episode in enumerate(episodes):
                rollouts.episodes[first + index // len(some)].append(episode)
    return rollouts


@np.errstate(over="ignore", invalid="ignore")
def _play_wave(
    envs: Envs, teams: Teams, seeds: list[int], frame: Frame | None
) -> tuple[list[EpisodeSummary], list[np.ndarray]]:
    envs.present[:], size = False, len(seeds)
    for index, seed in enumerate(seeds):
        envs.reset(index, seed)
    team_rewards, tables, seen = np.zeros(size), [], _flat_copies(envs, size)
    last_acted, shaping = np.full((size, len(seen)), -1), np.zeros(size)
    while envs.present.any():
        actions = teams.act(seen)
        step = Step(*(part[:size] for part in envs.step(envs.by_group(actions))))
        next_seen, is_running = _flat_copies(envs, size), np.asarray(step.acted.any(1))
        team_rewards += envs.team_rewards[:size]
        shaping += envs.team_shaping[:size]
        if frame is not None:
            tables.append((np.flatnonzero(is_running), _rows(frame, seen, actions, step, next_seen, is_running)))
            last_acted[step.acted] = len(tables) - 1
            # An agent that is paid after it has left has earned that with its last action.
            for env, agent in np.argwhere(~step.acted & (step.rewards != 0) & (last_acted >= 0)).tolist():
                episodes, rows = tables[last_acted[env, agent]]
                own = columns(rows[:, frame.blocks[agent]], frame.observation_sizes[agent])
                own.reward[episodes == env] += step.rewards[env, agent]
        seen = next_seen
    team_rewards[~np.isfinite(envs.returns[:size]).all(1)] = np.nan
    for episodes, rows in tables:
        rows[:, -1] = team_rewards[episodes]
    is_valid = np.isfinite(team_rewards)
    totals = zip((team_rewards - shaping).tolist(), team_rewards.tolist(), strict=True)
    summaries = [
        replace(envs.summary(index), total_reward=plain, transformed_return=paid)
        for index, (plain, paid) in enumerate(totals)
    ]
    return summaries, [rows if is_valid.all() else rows[is_valid[episodes]] for episodes, rows in tables]


def _flat_copies(envs: Envs, size: int) -> list[np.ndarray]:
    return [each[:size].reshape(size, -1).astype(np.float32) for each in envs.by_agent(envs.observations)]


def _rows(
    frame: Frame,
    seen: list[np.ndarray],
    actions: list[np.ndarray],
    step: Step,
    next_seen: list[np.ndarray],
    is_running: np.ndarray,
) -> np.ndarray:
    """An agent that did not act has zeros."""
    rows = np.empty((len(is_running), frame.width), np.float32)
    for agent, block in enumerate(frame.blocks):
        own = columns(rows[:, block], frame.observation_sizes[agent])
        own.observation[:], own.action[:], own.next_observation[:] = seen[agent], actions[agent], next_seen[agent]
        own.reward[:, 0], own.terminated[:, 0] = step.rewards[:, agent], step.terminated[:, agent]
    rows[:, frame.acted] = step.acted
    if not is_running.all():
        rows = rows[is_running]
    for agent in np.flatnonzero(~rows[:, frame.acted].all(0)).tolist():
        rows[rows[:, frame.acted.start + agent] == 0, frame.blocks[agent]] = 0
    return rows

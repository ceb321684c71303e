"""Playing whole episodes of several tasks side by side, each task with its own weights."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rllib_evo.envs.meta.copies import TaskCopies
from rllib_evo.envs.meta.tasks import Task
from rllib_evo.envs.summaries import EpisodeSummary
from rllib_evo.envs.time_limits import EndlessEpisodeError
from rllib_evo.models.meta import MetaArchitecture

_NOISE_BLOCK = 50
"""Steps for which a task's noise is drawn at once."""


class TaskEpisode(NamedTuple):
    """An episode. One that met a NaN has no steps."""

    summary: EpisodeSummary
    observations: np.ndarray
    draws: np.ndarray
    """The network's own, before they are clipped to the action space."""
    rewards: np.ndarray


def play_tasks(
    envs: TaskCopies,
    architecture: MetaArchitecture,
    parameters: np.ndarray,
    tasks: Sequence[Task],
    rngs: Sequence[np.random.Generator],
    *,
    episodes: int,
    log_info: bool = False,
) -> list[list[TaskEpisode]]:
    """Return each task's episodes. They depend on its row of `parameters` and its generator, not on the other tasks."""
    played: list[list[TaskEpisode]] = [[] for _ in tasks]
    width = min(episodes, envs.capacity)
    for first in range(0, len(tasks), at_once := envs.capacity // width):
        group = slice(first, first + at_once)
        for done in range(0, episodes, width):
            count = min(width, episodes - done)
            wave = _play_wave(envs, architecture, parameters[group], tasks[group], rngs[group], count, log_info)
            for index, episode in enumerate(wave):
                played[first + index // count].append(episode)
    return played


@np.errstate(over="ignore", invalid="ignore")
def _play_wave(
    envs: TaskCopies,
    architecture: MetaArchitecture,
    parameters: np.ndarray,
    tasks: Sequence[Task],
    rngs: Sequence[np.random.Generator],
    count: int,
    log_info: bool,
) -> list[TaskEpisode]:
    actor, size = architecture.actor(parameters), len(tasks) * count
    seeds = [seed for rng in rngs for seed in rng.integers(2**31, size=count).tolist()]
    # Generators of their own, since a task may have to draw on while the others finish.
    noise_rngs = [np.random.default_rng(rng.integers(2**63)) for rng in rngs]
    seen = envs.reset([task for task in tasks for _ in range(count)], seeds, log_info=log_info)
    is_valid = np.isfinite(seen).all(1)
    running, lengths, steps = is_valid.copy(), np.zeros(size, int), list[tuple[np.ndarray, ...]]()
    while running.any() or not steps:
        if len(steps) >= envs.longest:
            raise EndlessEpisodeError
        if len(steps) % _NOISE_BLOCK == 0:
            noise = np.stack([architecture.noise(rng, _NOISE_BLOCK, count) for rng in noise_rngs], axis=1)
        draws = actor(seen.reshape(len(tasks), count, -1), noise[len(steps) % _NOISE_BLOCK])
        draws = draws.reshape(size, *draws.shape[2:])
        is_valid &= ~running | np.isfinite(draws.reshape(size, -1)).all(1)
        running &= is_valid
        next_seen, rewards, ended = envs.step(draws, running)
        steps.append((seen, draws, rewards))
        lengths += running
        is_valid &= ~running | (np.isfinite(rewards) & np.isfinite(next_seen).all(1))
        running &= is_valid & ~ended
        seen = next_seen

    columns = [np.stack(column, axis=1) for column in zip(*steps, strict=True)]  # [S, T, ...]
    wave = []
    for index, (length, valid) in enumerate(zip(lengths.tolist(), is_valid.tolist(), strict=True)):
        observations, draws, rewards = (column[index, : length * valid] for column in columns)
        summary = EpisodeSummary(envs.total_reward(index, rewards) if valid else math.nan, length, *envs.info(index))
        wave.append(TaskEpisode(summary, observations, draws, rewards))
    return wave

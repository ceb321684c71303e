"""The one loop that steps envs. Shapes: T steps of E envs with N agents, of whom n are in a group."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np

from rllib_evo.envs.batches import Envs, Step
from rllib_evo.envs.summaries import EpisodeSummary

Decisions = list[dict[str, np.ndarray]]
"""For each group: its `actions` [E, n, ...], and whatever else the actor wants to have recorded."""
Actor = Callable[[Envs], Decisions]
_Closings = dict[int, list[np.ndarray]]
"""One env's last observations, by the time at which an episode ended."""


@dataclass
class Trajectories:
    """What happened in a rollout. Lists have an entry for each group."""

    observations: list[np.ndarray]
    """[T + more, E, n, ...]: those before each step, and then the closing ones that `next_rows` point to."""
    next_rows: np.ndarray
    """[T, E]: where the observation after a step is. That is the next row, unless the episode ended."""
    decisions: Decisions
    """[T, E, n, ...]."""
    acted: np.ndarray
    """[T, E, N], as are the next three."""
    is_new: np.ndarray
    """Whether an agent did not act in its episode's step before."""
    rewards: np.ndarray
    terminated: np.ndarray
    seeds: np.ndarray
    """[T, E]: that of each step's episode."""
    episodes: list[EpisodeSummary]
    """Those that ended."""


class _Transition(NamedTuple):
    observations: list[np.ndarray]
    is_new: np.ndarray
    seeds: np.ndarray
    decisions: Decisions
    step: Step
    ended: list[int]


def _transitions(envs: Envs, actor: Actor, seeds: Iterable[int]) -> Iterator[_Transition]:
    """Each resting env begins an episode with the next seed. It stops when there are none, and all envs rest."""
    seeds = iter(seeds)
    while True:
        is_running = np.asarray(envs.present.any(1))
        for index, seed in zip(np.flatnonzero(~is_running).tolist(), seeds, strict=False):
            envs.reset(index, seed)
            is_running[index] = True
        if not is_running.any():
            return
        before = [each.copy() for each in envs.observations], envs.is_new.copy(), envs.seeds.copy()
        decisions = actor(envs)
        step = envs.step([each["actions"] for each in decisions])
        yield _Transition(*before, decisions, step, np.flatnonzero(is_running & ~envs.present.any(1)).tolist())


def play(envs: Envs, actor: Actor, seeds: Iterable[int]) -> list[EpisodeSummary]:
    """Play a new episode for each seed, and record nothing else. They come in the order in which they end."""
    envs.present[:] = False
    return [envs.summary(index) for transition in _transitions(envs, actor, seeds) for index in transition.ended]


def rollout(envs: Envs, actor: Actor, seeds: Iterable[int], steps: int | None = None) -> Trajectories:
    """Go on with the open episodes, and then with one for each seed, until all end or each env has taken `steps`."""
    transitions, episodes = list[_Transition](), []
    closings: list[_Closings] = [{} for _ in range(envs.size)]
    for time, transition in enumerate(islice(_transitions(envs, actor, seeds), steps)):
        transitions.append(transition)
        for index in transition.ended:
            episodes.append(envs.summary(index))
            closings[index][time] = [each[index].copy() for each in envs.observations]
    observations, next_rows = _observation_tables(
        [*(each.observations for each in transitions), envs.observations], closings
    )
    return Trajectories(
        observations=observations,
        next_rows=next_rows,
        decisions=[
            {name: np.stack([each.decisions[group][name] for each in transitions]) for name in first}
            for group, first in enumerate(transitions[0].decisions)
        ],
        acted=np.stack([each.step.acted for each in transitions]),
        is_new=np.stack([each.is_new for each in transitions]),
        rewards=np.stack([each.step.rewards for each in transitions]),
        terminated=np.stack([each.step.terminated for each in transitions]),
        seeds=np.stack([each.seeds for each in transitions]),
        episodes=episodes,
    )


def _observation_tables(rows: list[list[np.ndarray]], closings: list[_Closings]) -> tuple[list[np.ndarray], np.ndarray]:
    """Stack T + 1 rows, with room below them for each env's closing observations. Return `next_rows` too."""
    spare = [rows[-1]] * max(map(len, closings))
    tables = [np.stack(of_group) for of_group in zip(*rows, *spare, strict=True)]
    next_rows = np.repeat(np.arange(1, len(rows))[:, None], len(closings), axis=1)
    for index, own in enumerate(closings):
        for row, (time, closing) in enumerate(own.items(), len(rows)):
            next_rows[time, index] = row
            for table, last in zip(tables, closing, strict=True):
                table[row, index] = last
    return tables, next_rows

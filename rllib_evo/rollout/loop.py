"""The one loop that steps envs. Shapes: T steps of E envs with N agents, of whom n are in a group."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import count, islice
from time import perf_counter

import numpy as np

from rllib_evo.envs.batches import Envs, Step
from rllib_evo.envs.summaries import EpisodeSummary
from rllib_evo.rollout.meter import current_meter

Decisions = list[dict[str, np.ndarray]]
"""For each group: its `actions` [E, n, ...], and whatever else the actor wants to have recorded."""
Actor = Callable[[Envs], Decisions]

_FIRST_ROWS = 64


@dataclass
class Trajectories:
    """What happened in a rollout. Lists have an entry for each group."""

    observations: list[np.ndarray]
    """[T + more, E, n, ...]: those before each step, and then the closing ones that `next_rows` point to."""
    next_rows: np.ndarray
    """[T, E]: where the observation after a step is. That is the next row, unless a new episode has taken it."""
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
    """Those that ended, in the order in which they began."""


class _Loop:
    """Each resting env begins an episode with the next seed. It stops when there are none, and all envs rest."""

    def __init__(self, envs: Envs, actor: Actor, seeds: Iterable[int]) -> None:
        self._envs, self._actor, self._seeds = envs, actor, iter(seeds)
        self._numbers = count()
        self._open = {index: next(self._numbers) for index in np.flatnonzero(envs.present.any(1)).tolist()}
        self._ended: dict[int, EpisodeSummary] = {}
        self.before_reset: Callable[[int], None] = lambda index: None

    def __iter__(self) -> Iterator[tuple[Decisions, Step]]:
        envs, resting = self._envs, [index for index in range(self._envs.size) if index not in self._open]
        seen_present, listener, meter = b"", envs.listener, current_meter()
        while True:
            start = perf_counter()
            if resting and self._begin(resting):
                seen_present = b""
            if not self._open:
                return
            asked, decisions, decided = perf_counter(), self._actor(envs), perf_counter()
            step = envs.step(actions := [each["actions"] for each in decisions])
            meter.note_step(envs, actions, step.acted)
            for index in self._open if listener else ():
                listener.stepped(envs, index)  # type: ignore[union-attr]
            if (present := envs.present.tobytes()) != seen_present:  # as a rule it is not, and this look is quick
                seen_present, is_running = present, np.asarray(envs.present.any(1))
                for index in sorted(index for index in self._open if not is_running[index]):
                    self._ended[self._open.pop(index)] = episode = envs.summary(index)
                    meter.note_episode(episode)
                    resting.append(index)
                    if listener:
                        listener.ended(envs, index)
            meter.reading.acting_seconds += decided - asked
            meter.reading.env_seconds += perf_counter() - decided + asked - start
            yield decisions, step

    def _begin(self, resting: list[int]) -> bool:
        """Leave in `resting` those that may begin later. Say whether any has begun."""
        envs, startable = self._envs, self._envs.startable(resting)
        seeds = dict(zip(startable, self._seeds, strict=False))
        resting[:] = [index for index in resting if index not in seeds and len(seeds) == len(startable)]
        for index in seeds:
            self.before_reset(index)
            self._open[index] = next(self._numbers)
        envs.reset_all(seeds)
        for index in seeds if envs.listener else ():
            envs.listener.began(envs, index)  # type: ignore[union-attr]
        return bool(seeds)

    @property
    def episodes(self) -> list[EpisodeSummary]:
        return [self._ended[number] for number in sorted(self._ended)]


@np.errstate(over="ignore", invalid="ignore")  # `Envs` ends such episodes
def play(envs: Envs, actor: Actor, seeds: Iterable[int], steps: int | None = None) -> list[EpisodeSummary]:
    """Play a new episode for each seed, for at most `steps`. Record nothing but the summaries of those that end."""
    envs.rest()
    for _ in islice(loop := _Loop(envs, actor, seeds), steps):
        pass
    return loop.episodes


@np.errstate(over="ignore", invalid="ignore")
def rollout(envs: Envs, actor: Actor, seeds: Iterable[int], steps: int | None = None) -> Trajectories:
    """Go on with the open episodes, and then with one for each seed, until all end or each env has taken `steps`."""
    seen, before, after = _Table(), _Table(), _Table()
    closings: list[dict[int, list[np.ndarray]]] = [{} for _ in range(envs.size)]

    def act(envs: Envs) -> Decisions:
        seen.add(*envs.inputs)
        before.add(envs.is_new, envs.seeds)
        return actor(envs)

    def keep_closing_observations(index: int) -> None:
        if len(after):
            closings[index][len(after) - 1] = [each[index].copy() for each in envs.inputs]

    loop = _Loop(envs, act, seeds)
    loop.before_reset = keep_closing_observations
    for decisions, step in islice(loop, steps):
        after.add(step.acted, step.rewards, step.terminated, *[each for own in decisions for each in own.values()])

    for _ in range(1 + max(map(len, closings))):
        seen.add(*envs.inputs)
    observations, next_rows = seen.columns(), np.repeat(np.arange(1, len(after) + 1)[:, None], envs.size, axis=1)
    for index, own in enumerate(closings):
        for row, (time, closing) in enumerate(own.items(), len(after) + 1):
            next_rows[time, index] = row
            for table, last in zip(observations, closing, strict=True):
                table[row, index] = last
    (is_new, episode_seeds), (acted, rewards, terminated, *decided) = before.columns(), after.columns()
    recorded = [{name: decided.pop(0) for name in own} for own in decisions]
    return Trajectories(
        observations, next_rows, recorded, acted, is_new, rewards, terminated, episode_seeds, loop.episodes
    )


def episode_batches(copies: int, episodes: int, capacity: int) -> Iterator[tuple[slice, slice]]:
    """Divide `episodes` for each of a network's `copies` into batches. Yield which copies play which of theirs."""
    width = min(episodes, capacity)
    for first in range(0, copies, at_once := capacity // width):
        for start in range(0, episodes, width):
            yield slice(first, min(first + at_once, copies)), slice(start, min(start + width, episodes))


class _Table:
    """Columns that grow in place, so that a long rollout is never held twice."""

    def __init__(self) -> None:
        self._columns: list[np.ndarray] = []
        self._length = self._room = 0

    def __len__(self) -> int:
        return self._length

    def add(self, *row: np.ndarray) -> None:
        if (length := self._length) == self._room:
            self._columns = self._columns or [np.empty((0, *each.shape), each.dtype) for each in row]
            self._resize(_FIRST_ROWS + length * 5 // 4)
        for index, column in enumerate(self._columns):
            column[length] = row[index]
        self._length += 1

    def columns(self) -> list[np.ndarray]:
        self._resize(self._length)
        return self._columns

    def _resize(self, rows: int) -> None:
        for column in self._columns:
            column.resize((rows, *column.shape[1:]), refcheck=False)
        self._room = rows

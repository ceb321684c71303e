"""What the loop notes while it steps envs: where the time goes, and signs that there is nothing to learn from."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

from rllib_evo.envs.actions import places_in_a_draw
from rllib_evo.envs.batches import Envs
from rllib_evo.envs.summaries import EpisodeSummary

SATURATED = 0.95
"""In half-widths of the box, from its centre."""
STEPS_BETWEEN_LOOKS = 31
"""A look at the actions costs a third of a small env's step."""


@dataclass
class Reading:
    env_seconds: float = 0.0
    acting_seconds: float = 0.0
    other_seconds: float = 0.0
    numbers: int = 0
    """The bounded continuous actions that were looked at."""
    saturated: int = 0
    lowest_return: float = math.inf
    highest_return: float = -math.inf

    def __add__(self, other: "Reading") -> "Reading":
        sums = {name: own + getattr(other, name) for name, own in vars(self).items()}
        sums["lowest_return"] = min(self.lowest_return, other.lowest_return)
        sums["highest_return"] = max(self.highest_return, other.highest_return)
        return Reading(**sums)


class Meter:
    def __init__(self, action_spaces: Sequence[gym.Space[Any]] = ()) -> None:
        """Give each agent's space, or none to leave the actions unwatched."""
        self.reading, self._bounded, self._steps = Reading(), [*map(_bounded_numbers, action_spaces)], 0

    @contextmanager
    def running(self) -> Iterator[Reading]:
        """Yield a new reading, of the loops in the block."""
        self.reading, token = Reading(), _running.set(self)
        try:
            yield self.reading
        finally:
            _running.reset(token)

    def note_step(self, envs: Envs, actions: Sequence[np.ndarray], acted: np.ndarray) -> None:
        self._steps += 1
        if self._bounded and self._steps % STEPS_BETWEEN_LOOKS == 1:
            for group, own in zip(envs.groups, actions, strict=True):
                if bounded := self._bounded[group[0]]:
                    numbers = own[acted[:, group]][:, bounded]
                    self.reading.numbers += numbers.size
                    self.reading.saturated += int((abs(numbers) >= SATURATED).sum())

    def note_episode(self, episode: EpisodeSummary) -> None:
        if episode.is_valid and episode.is_paid:
            own = set(episode.agent_returns.values())
            returns = episode.fitness, *(own if len(own) > 1 else ())  # in a zero-sum game, their sum never varies
            self.reading.lowest_return = min(self.reading.lowest_return, *returns)
            self.reading.highest_return = max(self.reading.highest_return, *returns)


_running: ContextVar[Meter] = ContextVar("meter")


def current_meter() -> Meter:
    """Outside a `running` block, it is one that nobody reads."""
    return _running.get(None) or Meter()


def _bounded_numbers(space: gym.Space[Any]) -> list[int]:
    boxes = [(leaf, place) for _, leaf, place in places_in_a_draw(space) if isinstance(leaf, gym.spaces.Box)]
    return [
        place.start + int(index)
        for box, place in boxes
        for index in np.flatnonzero(box.bounded_below & box.bounded_above)
    ]

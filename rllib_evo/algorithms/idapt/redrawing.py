"""What both kinds of visual grounding share: judging redrawn frames without pairs, and redoing a failed attempt."""

import math
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import hardshrink, l1_loss

from rllib_evo.envs.info import mean_by_key
from rllib_evo.networks.hardware import Hardware
from rllib_evo.networks.pixels import pictures
from rllib_evo.state import Stateful, restore, state_of

_READING_BATCH = 64
_MOST_QUERIES, _MOST_NEIGHBOURS = 500, 2000
_NOISE = 0.25
"""A gap in colour that a camera's noise can explain, on a scale from -1 to 1."""


class Redrawing(Stateful):
    saved: ClassVar[tuple[str, ...]] = ("attempts", "_best", "_best_error")

    to_target: nn.Module
    attempts = 0
    """Of the pre-training, that have ended."""
    _best: dict[str, Any] | None = None
    _best_error = math.inf

    def __init__(self, hardware: Hardware, rng: np.random.Generator) -> None:
        self._hardware, self._rng = hardware, rng

    def start_anew(self) -> None:
        """Make an untrained translator."""
        raise NotImplementedError

    def train_translator(
        self, source: np.ndarray, target: np.ndarray, held_out: tuple[np.ndarray, np.ndarray], epoch: int
    ) -> dict[str, float]:
        raise NotImplementedError

    def forget_attempts(self) -> None:
        self.attempts, self._best = 0, None

    def end_attempt(self, error: float, *, tolerance: float, most_attempts: int) -> tuple[float, bool]:
        """Start anew, or else go back to the best attempt. Return the error that holds, and whether to try again."""
        attempts, best, least = self.attempts + 1, self._best, self._best_error
        if best is None or error < least:
            self._best = None
            best, least = state_of(self), error
        tries_again = error > tolerance and attempts < most_attempts
        self.start_anew() if tries_again else restore(self, best)
        self.attempts, self._best, self._best_error = attempts, best if tries_again else None, least
        return error if tries_again else least, tries_again

    @torch.no_grad()
    def redrawing_error(self, source: np.ndarray, target: np.ndarray, held_out: np.ndarray) -> float:
        """Return how far held-out target frames are from their nearest redrawn ones, by squared distance.

        0 is as near as the nearest of as many target frames, and 1 is as far as an average one. A lost pose, a wrong
        colour and a wrong view all raise it. A lost small thing hardly does, so the colour error counts if it is more.
        It is NaN if nothing was held out.
        """
        if not len(held_out):
            return math.nan
        count = min(len(source), len(target), _MOST_NEIGHBOURS)
        queries = _spaced(held_out, _MOST_QUERIES)
        to_redrawn = self._distances(queries, _spaced(source, count), self.to_target)
        to_real = self._distances(queries, _spaced(target, count), nn.Identity())
        nearest = to_real.amin(1).mean()
        frame_error = float((to_redrawn.amin(1).mean() - nearest) / (to_real.mean() - nearest))
        return max(frame_error, self._colour_error(source, target))

    def _colour_error(self, source: np.ndarray, target: np.ndarray) -> float:
        """Compare the sorted values of each channel. 0 is the target's colours, and 1 is as bad as its mean colour."""
        count = min(len(source), len(target), _MOST_QUERIES)
        redrawn, real = (
            torch.cat([*self._drawn(_spaced(rows, count), redraw)]).movedim(1, 0).flatten(1).sort().values
            for rows, redraw in ((source, self.to_target), (target, nn.Identity()))
        )
        return float(hardshrink(redrawn - real, _NOISE).square().mean() / real.var(1).mean())

    @torch.no_grad()
    def paired_errors(self, source: np.ndarray, target: np.ndarray) -> dict[str, float]:
        """Of the same states as each domain draws them. Only a simulated target can give those."""
        pairs = ((self._frames(source[each]), self._frames(target[each])) for each in in_order(source))
        return means([{"paired_pixel_error": l1_loss(self.to_target(x), y)} for x, y in pairs])

    @torch.no_grad()
    def _distances(self, queries: np.ndarray, rows: np.ndarray, redraw: nn.Module) -> Tensor:
        """Return the squared ones [queries, rows]."""
        wanted = self._frames(queries).flatten(1)
        return torch.cat([torch.cdist(wanted, part.flatten(1)).square() for part in self._drawn(rows, redraw)], dim=1)

    def _drawn(self, rows: np.ndarray, redraw: nn.Module) -> Iterator[Tensor]:
        return (redraw(self._frames(rows[each])) for each in in_order(rows))

    def _frames(self, rows: np.ndarray) -> Tensor:
        return pictures(rows["observation"][:, None], self._hardware.device)


def _spaced(rows: np.ndarray, most: int) -> np.ndarray:
    return rows[np.linspace(0, len(rows) - 1, min(most, len(rows))).astype(int)]


def batches(places: np.ndarray, size: int) -> Iterator[np.ndarray]:
    return (places[first : first + size] for first in range(0, len(places), size))


def in_order(rows: np.ndarray) -> Iterator[np.ndarray]:
    return batches(np.arange(len(rows)), _READING_BATCH)


def means(terms: list[dict[str, Tensor]]) -> dict[str, float]:
    return mean_by_key([{name: float(value) for name, value in each.items()} for each in terms])

"""An episode for each seed, played side by side in a batch of envs."""

from collections.abc import Sequence

import numpy as np

from rllib_evo.acting.episodes import EpisodeSummary
from rllib_evo.envs.batches import EnvBatch, Step


class Wave:
    """Shapes: S seeds, which take the first of the batch's envs, and N agents."""

    def __init__(self, envs: EnvBatch, seeds: Sequence[int]) -> None:
        envs.present[:] = False
        for index, seed in enumerate(seeds):
            envs.reset(index, seed)
        self._envs, self._size = envs, len(seeds)
        self._lengths = np.zeros(self._size, int)
        present = envs.present[: self._size]
        self.returns: np.ndarray = np.zeros(present.shape)
        """[S, N], before any transform. NaN where an episode met anything that is not finite."""
        self.returns[~present.any(1)] = np.nan

    @property
    def is_over(self) -> bool:
        return not self._envs.present.any()

    def step(self, actions: Sequence[np.ndarray]) -> Step:
        """Return the step of the S envs."""
        step = Step(*(part[: self._size] for part in self._envs.step(actions)))
        self.returns += step.raw_rewards
        self._lengths += step.acted.any(1)
        return step

    def summaries(self, totals: np.ndarray, names: Sequence[str]) -> list[EpisodeSummary]:
        """`totals` [S] are the episodes' returns, and `names` the agents'."""
        rows = zip(totals.tolist(), self._lengths.tolist(), self.returns.tolist(), strict=True)
        return [
            EpisodeSummary(total, length, *self._envs.info(index), dict(zip(names, own, strict=True)))
            for index, (total, length, own) in enumerate(rows)
        ]

"""AES-RL's controller for the share of individuals that are trained by gradient."""

from dataclasses import dataclass

import numpy as np


@dataclass
class PopulationControl:
    num_gradient: int = 1
    num_plain: int = 1
    share: float | None = None
    """The share for which the counts were gathered."""

    def draw(self, rng: np.random.Generator, *, share: float, gain: float) -> bool:
        """Decide whether the next individual is a gradient individual, and count it."""
        if share != self.share:  # or a new share would first have to make up for the whole run so far
            self.num_gradient, self.num_plain, self.share = 1, 1, share
        excess = self.num_gradient / (self.num_gradient + self.num_plain) - share
        # The controller alone would let a few of the other kind through at shares of 0 and 1.
        chance = share if share in (0, 1) else 0.5 - gain * excess
        is_gradient = bool(rng.random() < chance)
        self.num_gradient += is_gradient
        self.num_plain += not is_gradient
        return is_gradient

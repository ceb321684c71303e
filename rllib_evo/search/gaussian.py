"""The diagonal Gaussian from which individuals are drawn."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Gaussian:
    """A search distribution over D parameters, in float64. Each rule's state extends it."""

    mean: np.ndarray  # [D]
    variance: np.ndarray  # [D]

    def sample(self, count: int, rng: np.random.Generator, *, mirrored: bool = False) -> np.ndarray:
        """Draw [count, D] genomes. If `mirrored`, the second half negates the first half's noise.

        They are float32, as the networks are, so the vector that is told is the one that ran.
        """
        if mirrored and count % 2:
            raise ValueError(f"Mirrored sampling needs an even count, got {count}.")
        noise = rng.standard_normal((count // 2 if mirrored else count, len(self.mean)))
        if mirrored:
            noise = np.concatenate([noise, -noise])
        return (self.mean + np.sqrt(self.variance) * noise).astype(np.float32)

    def log_density(self, genome: np.ndarray) -> float:
        return -0.5 * float(np.sum((genome - self.mean) ** 2 / self.variance + np.log(2 * np.pi * self.variance)))


def require_finite(*values: np.ndarray | float) -> None:
    """Guard a tell: one NaN in the mean or the variance would spoil every later individual."""
    if not all(np.isfinite(value).all() for value in values):
        raise ValueError("Genomes and fitness values must be finite.")

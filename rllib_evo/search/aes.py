"""The update rules of AES-RL (Lee et al. 2020, arXiv 2012.05417): one individual at a time."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from rllib_evo.search.gaussian import Gaussian, require_finite

MeanRule = Literal["fixed-linear", "fixed-sigmoid", "baseline-absolute", "baseline-relative"]
VarianceRule = Literal["fixed", "adaptive"]

SMALLEST_STEP_FOR_VARIANCE = 1e-3
RETURN_WINDOW = 100


@dataclass(frozen=True)
class AESState(Gaussian):
    recent_fitness: tuple[float, ...] = ()
    """The latest individuals' fitness, from which the return scale is found."""


@dataclass(frozen=True)
class AES:
    """Move the mean a fraction p of the way to each individual; the fitter it is, the further."""

    mean_rule: MeanRule
    variance_rule: VarianceRule
    variance_floor: float
    return_scale: float | None = None
    """The paper's r. None finds it from the returns seen."""
    return_baseline: float | None = None
    """B of `baseline-absolute`. None puts it one return scale below the worst recent return."""
    negative_step_ratio: float = 0.0
    variance_window: float = 10
    """The paper's n, for the `fixed` variance rule."""

    def tell(self, state: AESState, genome: np.ndarray, fitness: float, mean_fitness: float) -> AESState:
        require_finite(genome, fitness, mean_fitness)
        p = self.step_size(state, fitness, mean_fitness)
        offset = genome - state.mean  # [D]
        variance = state.variance
        if p >= SMALLEST_STEP_FOR_VARIANCE:
            n = self.variance_window if self.variance_rule == "fixed" else max((1 - p) / p, 1)
            variance = np.maximum(variance + ((1 - p) * offset**2 - variance) / n, self.variance_floor)
        return AESState(state.mean + p * offset, variance, (*state.recent_fitness, fitness)[-RETURN_WINDOW:])

    def step_size(self, state: AESState, fitness: float, mean_fitness: float) -> float:
        """Return p. A negative p moves the mean away from the individual."""
        seen = (*state.recent_fitness, fitness, mean_fitness)
        scale = self.scale(seen)
        gain = (fitness - mean_fitness) / scale
        match self.mean_rule:
            case "fixed-linear":
                return min(gain, 1.0) if gain >= 0 else self.negative_step_ratio * max(gain, -1.0)
            case "fixed-sigmoid":
                return 0.5 + 0.5 * math.tanh(gain / 2)  # the logistic function, free of overflow
            case "baseline-relative":
                return _share_above_baseline(gain + 1, 1.0)
            case "baseline-absolute":
                baseline = min(seen) - scale if self.return_baseline is None else self.return_baseline
                return _share_above_baseline(fitness - baseline, mean_fitness - baseline)

    def scale(self, returns: tuple[float, ...]) -> float:
        """Return r. Found from `returns`, it makes p independent of their unit and their zero."""
        if self.return_scale is not None:
            return self.return_scale
        # Equal returns have no gain to scale, so any positive number serves.
        return float(np.std(returns)) or 1.0


def _share_above_baseline(individual: float, mean: float) -> float:
    """Both arguments are heights above the baseline."""
    if individual <= 0:
        return 0.0
    return individual / (individual + mean) if mean > 0 else 1.0

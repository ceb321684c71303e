"""The (1+1) evolution strategy with Rechenberg's one-fifth success rule."""

from dataclasses import dataclass

import numpy as np

from rllib_evo.search.gaussian import Gaussian, require_finite


@dataclass(frozen=True)
class OnePlusOneState(Gaussian):
    recent_successes: tuple[bool, ...] = ()


@dataclass(frozen=True)
class OnePlusOne:
    """Jump to any individual that beats the mean. Widen while that happens often, else narrow."""

    target_success_rate: float
    variance_factor: float
    variance_floor: float
    window: int = 10

    def tell(self, state: OnePlusOneState, genome: np.ndarray, fitness: float, mean_fitness: float) -> OnePlusOneState:
        require_finite(genome, fitness, mean_fitness)
        success = bool(fitness > mean_fitness)
        variance = state.variance
        if len(state.recent_successes) >= self.window:
            widen = sum(state.recent_successes) / self.window > self.target_success_rate
            variance = variance / self.variance_factor if widen else variance * self.variance_factor
            variance = np.maximum(variance, self.variance_floor)
        return OnePlusOneState(
            mean=genome.astype(np.float64) if success else state.mean,
            variance=variance,
            recent_successes=(*state.recent_successes, success)[-self.window :],
        )

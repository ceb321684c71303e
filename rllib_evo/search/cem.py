"""The cross-entropy method as CEM-RL uses it (Pourchot & Sigaud 2019, arXiv 1810.01222)."""

from dataclasses import dataclass, replace

import numpy as np

from rllib_evo.search.gaussian import Gaussian, require_finite


@dataclass(frozen=True)
class CEMState(Gaussian):
    noise: float
    """Added to the variance, so that the search does not collapse. It decays."""


@dataclass(frozen=True)
class ACEMState(CEMState):
    recent_genomes: tuple[np.ndarray, ...] = ()
    recent_fitness: tuple[float, ...] = ()


def elite_weights(num_elites: int) -> np.ndarray:
    """Return w_i proportional to ln((K + 1) / i) for the i-th fittest of K, summing to 1."""
    weights = np.log((num_elites + 1) / np.arange(1, num_elites + 1))
    return weights / weights.sum()


def elite_moments(mean: np.ndarray, genomes: np.ndarray, fitness: np.ndarray, num_elites: int) -> Gaussian:
    """Return the elites' weighted offset from `mean`, and their variance about it.

    Shapes: `genomes` [N, D] and `fitness` [N]. Ties go to the lower index.
    """
    if fitness.shape != genomes.shape[:1]:
        raise ValueError(f"Expected {len(genomes)} fitness values, got shape {fitness.shape}.")
    require_finite(genomes, fitness)
    offsets = genomes[np.argsort(-fitness, kind="stable")[:num_elites]] - mean  # [K, D]
    weights = elite_weights(len(offsets))  # [K]
    # The paper has no 1 / K, but the programs behind the published results do. Without it the
    # variance grows without bound in coordinates that do not affect fitness.
    return Gaussian(weights @ offsets, weights @ offsets**2 / len(offsets))


@dataclass(frozen=True)
class CEM:
    """Refit to the fitter half of each generation."""

    population_size: int
    noise_limit: float
    noise_decay: float

    def tell(self, state: CEMState, genomes: np.ndarray, fitness: np.ndarray) -> CEMState:
        elites = elite_moments(state.mean, genomes, fitness, self.population_size // 2)
        noise = self.noise_decay * state.noise + (1 - self.noise_decay) * self.noise_limit
        return CEMState(state.mean + elites.mean, elites.variance + noise, noise)


@dataclass(frozen=True)
class ACEM:
    """Asynchronous CEM (Lee et al. 2020): each individual makes 1 / N of a generation's step."""

    population_size: int
    noise_limit: float
    noise_decay: float

    def tell(self, state: ACEMState, genome: np.ndarray, fitness: float) -> ACEMState:
        require_finite(genome, fitness)
        size = self.population_size
        state = replace(
            state,
            recent_genomes=(*state.recent_genomes, genome)[-size:],
            recent_fitness=(*state.recent_fitness, fitness)[-size:],
        )
        if len(state.recent_fitness) < size:
            return state
        elites = elite_moments(state.mean, np.array(state.recent_genomes), np.array(state.recent_fitness), size // 2)
        decay = self.noise_decay ** (1 / size)
        noise = decay * state.noise + (1 - decay) * self.noise_limit
        return replace(state, mean=state.mean + elites.mean / size, variance=elites.variance + noise, noise=noise)

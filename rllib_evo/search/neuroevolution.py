"""One generation of the genetic algorithm of ERL and MERL (Khadka et al. 2020, arXiv 1906.07315). Higher is fitter."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import chain, zip_longest
from typing import NamedTuple

import numpy as np

from rllib_evo.search.variation import Noise, Shapes, cross, mutate

TOURNAMENT_SIZE = 3
FREE_SLOTS = 2
"""Never kept, so that there is room for the migrant and for something new."""

Lineage = list[float]
"""The latest fitnesses of an individual and of those it came from, oldest first."""


@dataclass(frozen=True)
class Population:
    genomes: np.ndarray  # [M, P]
    lineages: list[Lineage]
    migrant: int | None = None
    """The slot of the learner's copy, which has yet to be scored."""


@dataclass(frozen=True)
class Evolution:
    shapes: Shapes
    new_genome: Callable[[np.random.Generator], np.ndarray]
    num_elites: int
    crossover_prob: float
    mutation_prob: float
    num_anchors: int = 0
    num_blends: int = 0
    lineage_depth: int = 1
    mutation_noise: Noise = "gaussian"
    weight_clamp: float = 1e6
    extinction_prob: float = 0
    extinction_magnitude: float = 0


class Generation(NamedTuple):
    population: Population
    champion: int
    """This and `selected` are slots of the population that was scored."""
    selected: set[int]


class _Offspring:
    """The next population, as it is put together. Its first `protected` members stay as they are."""

    def __init__(self, rule: Evolution, rng: np.random.Generator) -> None:
        self._rule, self._rng = rule, rng
        self.genomes: list[np.ndarray] = []
        self.lineages: list[Lineage] = []
        self.protected, self.migrant = 0, list[int]()

    def __len__(self) -> int:
        return len(self.genomes)

    def add(self, genome: np.ndarray, lineage: Lineage) -> int:
        self.genomes.append(genome.copy())
        self.lineages.append(list(lineage))
        return len(self) - 1

    def protect(self, migrant: np.ndarray | None, lineage: Lineage) -> None:
        self.migrant = [] if migrant is None else [self.add(migrant, lineage)]
        self.protected = len(self)

    def cross(self, first: int, second: int) -> None:
        cross(self.genomes[first], self.genomes[second], self._rule.shapes, self._rng)
        inherited = [float(np.mean([np.mean(self.lineages[parent]) for parent in (first, second)]))]
        self.lineages[first], self.lineages[second] = inherited, list(inherited)

    def finish(self, size: int, mutated: Iterable[int]) -> Population:
        rule, rng, genomes, lineages = self._rule, self._rng, np.stack(self.genomes[:size]), self.lineages[:size]
        members = np.array([slot for slot in mutated if slot < size], int)
        mutate(genomes, members, rule.shapes, rng, noise=rule.mutation_noise, clamp=rule.weight_clamp)
        if rng.random() < rule.extinction_prob:
            for slot in range(self.protected, size):
                if rng.random() < rule.extinction_magnitude:
                    genomes[slot], lineages[slot] = rule.new_genome(rng), []
        return Population(genomes, lineages, *self.migrant)


def standard_step(
    old: Population, fitness: np.ndarray, migrant: np.ndarray | None, rule: Evolution, rng: np.random.Generator
) -> Generation:
    """Keep the elites, and breed the rest from them and from the winners of tournaments."""
    size, lineages, scores = _with_fitness(old, fitness, rule)
    ranked, new = _best_first(fitness), _Offspring(rule, rng)
    elites = _kept(size, ranked[: rule.num_elites], _best_first(scores)[: rule.num_elites])
    ranks = rng.integers(size, size=(size - len(elites) - (migrant is not None), TOURNAMENT_SIZE)).min(1)
    winners = [ranked[rank] for rank in dict.fromkeys(ranks.tolist())]

    for slot in elites:
        new.add(old.genomes[slot], lineages[slot])
    new.protect(migrant, [float(scores.mean())])
    places = {slot: new.add(old.genomes[slot], lineages[slot]) for slot in dict.fromkeys([*elites, *winners])}
    while len(new) < size:
        parents = rng.choice(elites), rng.choice(winners)
        new.cross(*(new.add(old.genomes[parent], lineages[parent]) for parent in parents))
    mates = [places[slot] for slot in winners]
    for first, second in zip_longest(mates[::2], mates[1::2], fillvalue=mates[0]):
        if first != second and rng.random() < rule.crossover_prob:
            new.cross(first, second)
    mutated = [slot for slot in range(new.protected, size) if rng.random() < rule.mutation_prob]
    survivors = {slot for slot, place in places.items() if place < size}
    return Generation(new.finish(size, mutated), ranked[0], {*elites, *survivors})


def multipoint_step(
    old: Population,
    fitness: np.ndarray,
    behaviours: np.ndarray,
    migrant: np.ndarray | None,
    rule: Evolution,
    rng: np.random.Generator,
) -> Generation:
    """Keep anchors that are good and far apart, and search around them. `behaviours` [M, K] are their actions."""
    size, lineages, scores = _with_fitness(old, fitness, rule)
    anchors, new = choose_anchors(scores, behaviours, rule.num_anchors), _Offspring(rule, rng)
    kept = _kept(size, _best_first(fitness)[: rule.num_elites], anchors, _best_first(scores)[: rule.num_elites])
    for slot in kept:
        new.add(old.genomes[slot], lineages[slot])
    new.protect(migrant, [])

    weights = fitness[anchors] - fitness[anchors].min() + abs(fitness[anchors].min())
    num_probes = max(0, size - len(new) - rule.num_blends)
    drawn = rng.choice(anchors, num_probes, p=weights / weights.sum() if weights.any() else None)
    probes = [new.add(old.genomes[anchor], [float(np.mean(lineages[anchor]))]) for anchor in drawn]
    while len(new) < size:
        new.cross(*(new.add(old.genomes[each], lineages[each]) for each in rng.choice(anchors, 2, replace=False)))
    return Generation(new.finish(size, probes), anchors[0], {*kept, *anchors})


def choose_anchors(scores: np.ndarray, behaviours: np.ndarray, count: int) -> list[int]:
    """Begin with the best. Each next one has the lowest sum of its ranks by score and by distance from the others."""
    anchors, distances = _best_first(scores)[:1], np.zeros(len(scores))
    while len(anchors) < count:
        distances += np.square(behaviours - behaviours[anchors[-1]]).sum(1)
        others = np.setdiff1d(np.arange(len(scores)), anchors)
        rank_sums = np.argsort(_best_first(scores[others])) + np.argsort(_best_first(distances[others]))
        anchors.append(int(others[rank_sums.argmin()]))
    return anchors


def _with_fitness(old: Population, fitness: np.ndarray, rule: Evolution) -> tuple[int, list[Lineage], np.ndarray]:
    """Return the population's size, its new lineages, and their scores."""
    if fitness.shape != old.genomes.shape[:1]:
        raise ValueError(f"Expected {len(old.genomes)} fitness values, got shape {fitness.shape}.")
    lineages = [[*past, now][-rule.lineage_depth :] for past, now in zip(old.lineages, fitness.tolist(), strict=True)]
    return len(fitness), lineages, 0.75 * np.array([np.mean(each) for each in lineages]) + 0.25 * fitness


def _best_first(values: np.ndarray) -> list[int]:
    return list(np.argsort(-values, kind="stable").tolist())


def _kept(size: int, *lists: list[int]) -> list[int]:
    """Take from the lists in turn, as far as there is room."""
    slots = (slot for slot in chain.from_iterable(zip_longest(*lists)) if slot is not None)
    return list(dict.fromkeys(slots))[: size - FREE_SLOTS]

from dataclasses import replace

import numpy as np
import pytest

from rllib_evo.search.coevolution import credit, form_teams
from rllib_evo.search.neuroevolution import Evolution, Population, choose_anchors, multipoint_step, standard_step
from rllib_evo.search.variation import cross, mutate

SHAPES = [(10, 4), (10,), (7, 10), (7,)]
SIZE = 127
RULE = Evolution(SHAPES, lambda rng: rng.normal(size=SIZE), 1, 0.5, 0.9, 1, 0, 3, "gaussian", 1e6, 0.2, 0.5)


def step(scheme, population, fitness, migrant, rule, rng):
    if scheme == "standard":
        return standard_step(population, fitness, migrant, rule, rng)
    return multipoint_step(population, fitness, population.genomes, migrant, rule, rng)


def population_of(size, rng):
    return Population(rng.normal(size=(size, SIZE)), [[] for _ in range(size)])


@pytest.mark.parametrize("repeats", [1, 3])
def test_each_individual_plays_in_equally_many_teams_with_shuffled_partners(repeats):
    teams = form_teams(3, 7, repeats, np.random.default_rng(0))
    assert [np.bincount(members).tolist() for members in teams.T] == [[repeats] * 7] * 3
    assert (teams[:, 0] != teams[:, 1]).any()


@pytest.mark.parametrize(("rule", "expected"), [("leniency", 5), ("mean", 3), ("min", 1)])
def test_credit_reduces_an_individuals_scores_and_one_without_any_ranks_last(rule, expected):
    members, scores = np.array([1, 0, 2, 1, 0, 2, 0, 1, 2]), np.array([1, -2, np.nan, 5, np.nan, np.nan, -2, 3, np.nan])
    fitness = credit(members, scores, rule)
    assert fitness[:2].tolist() == [-2, expected]
    assert -3 < fitness[2] < -2


@pytest.mark.parametrize("scheme", ["standard", "multipoint"])
@pytest.mark.parametrize("size", range(3, 13))
def test_whatever_is_allowed_the_size_the_best_and_the_migrant_are_kept(scheme, size):
    rng = np.random.default_rng(size)
    population = population_of(size, rng)
    for generation in range(40):
        elites, anchors, blends = rng.integers([1, 1, 0], size - 1).tolist()
        rule = replace(RULE, num_elites=elites, num_anchors=anchors, num_blends=blends * (anchors > 1))
        fitness = [rng.normal(size=size), np.zeros(size), -1 - rng.random(size), np.full(size, -3.0)][generation % 4]
        before, migrant = population.genomes.copy(), rng.normal(size=SIZE) if generation % 3 else None
        new, champion, selected = step(scheme, population, fitness, migrant, rule, rng)

        np.testing.assert_array_equal(population.genomes, before)
        assert (new.genomes.shape, len(new.lineages)) == ((size, SIZE), size)
        assert (new.genomes == before[fitness.argmax()]).all(1).any()
        assert new.migrant is None if migrant is None else np.array_equal(new.genomes[new.migrant], migrant)
        assert not np.shares_memory(new.genomes, population.genomes)
        assert len(set(map(id, new.lineages))) == size
        assert max(map(len, new.lineages)) <= rule.lineage_depth
        assert champion in selected
        assert scheme == "multipoint" or fitness[champion] == fitness.max()
        population = new


@pytest.mark.parametrize("scheme", ["standard", "multipoint"])
def test_on_a_fixed_fitness_the_best_never_falls_and_does_rise(scheme):
    rng, rule, best = np.random.default_rng(0), replace(RULE, num_elites=2, num_anchors=3, num_blends=1), []
    population = population_of(10, rng)
    for _ in range(200):
        best.append((fitness := -np.square(population.genomes).sum(1)).max())
        population = step(scheme, population, fitness, None, rule, rng).population
    assert (np.diff(best) >= 0).all()
    assert best[-1] > 0.7 * best[0]


def test_a_good_lineage_outlives_one_bad_score():
    rng = np.random.default_rng(0)
    old = replace(population_of(6, rng), lineages=[[9.0, 9.0], *([0.0] for _ in range(5))])
    new = standard_step(old, np.array([-1.0, 0, 0, 0, 0, 1]), np.zeros(SIZE), RULE, rng).population
    np.testing.assert_array_equal(new.genomes[:2], old.genomes[[5, 0]])
    assert new.lineages[:2] == [[0, 1], [9, 9, -1]]
    assert new.lineages[2] == pytest.approx([(0.75 * 17 / 3 - 0.25 + 0.75 * 0.5 + 0.25) / 6])


def test_an_anchor_may_be_chosen_for_being_far_from_the_others():
    scores, behaviours = np.array([4.0, 3, 2, 1]), np.array([[0.0], [0.1], [9], [0.2]])
    assert choose_anchors(scores, behaviours, 3) == [0, 2, 1]


def test_extinction_replaces_all_but_the_protected():
    rng, rule = np.random.default_rng(0), replace(RULE, extinction_prob=1, extinction_magnitude=1)
    new = standard_step(population_of(6, rng), np.arange(6.0), np.ones(SIZE), rule, rng).population
    assert list(map(len, new.lineages)) == [1, 1, 0, 0, 0, 0]


def test_each_row_of_a_child_is_that_row_of_one_parent():
    rng, copied = np.random.default_rng(0), np.zeros(2)
    for _ in range(100):
        first, second = np.arange(1.0, SIZE + 1), -np.arange(1.0, SIZE + 1)
        cross(first, second, SHAPES, rng)
        for index, child in enumerate([first, -second]):
            np.testing.assert_array_equal(np.abs(child), np.arange(1, SIZE + 1))
            for matrix in (child[:40].reshape(10, 4), child[50:120].reshape(7, 10)):
                assert np.ptp(np.sign(matrix), axis=1).max() == 0
                assert (matrix[:, 0] < 0).sum() <= 0.3 * len(matrix)
                copied[index] += (matrix[:, 0] < 0).sum()
    assert copied.min() > 80


@pytest.mark.parametrize("noise", ["gaussian", "laplace", "uniform"])
def test_the_three_kinds_of_mutation_come_in_their_shares(noise):
    genomes = np.full((301, 10_000), 1e6)
    mutate(genomes, np.arange(300), [(100, 100)], np.random.default_rng(0), noise=noise, clamp=np.inf)
    changed = genomes[genomes != 1e6]
    is_reset, steps = np.abs(changed) < 2, changed / 1e6 - 1
    is_super = (np.abs(steps) > 0.6) & ~is_reset  # which misses the 4 to 8% of them that are small
    assert (is_reset.mean(), is_super.mean()) == pytest.approx((0.02, 0.0475), abs=0.003)
    assert (steps[~is_reset & ~is_super].std(), changed[is_reset].std()) == pytest.approx((0.1, 0.1), rel=0.1)
    assert (genomes != 1e6).any(1).mean() == pytest.approx(0.75, abs=0.07)
    assert 0.04 < (genomes != 1e6).mean(1).max() <= 0.05
    assert (genomes[300] == 1e6).all()


def test_mutation_keeps_within_the_clamp_and_moves_a_zero_only_by_reset():
    genomes = np.tile([0.0, 1.0], (200, 5000))
    mutate(genomes, np.arange(200), [(100, 100)], np.random.default_rng(0), noise="gaussian", clamp=1.5)
    assert np.abs(genomes).max() == 1.5
    assert (genomes[:, ::2] != 0).sum() / (genomes[:, 1::2] != 1).sum() == pytest.approx(0.02, abs=0.005)

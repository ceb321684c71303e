import numpy as np
import pytest

from rllib_evo.search.finite_differences import combine, direction, rank_weights, top_weights

RULES = [rank_weights, lambda fitness: top_weights(fitness, len(fitness) // 2)]


def test_rank_weights_by_hand():
    # The ranks are 3, 0 and 1.5, 1.5, of at most 3, and there are 4 individuals.
    np.testing.assert_allclose(rank_weights(np.array([[9.0, -5.0], [2.0, 2.0]])), [0.25, 0])


def test_elite_weights_by_hand():
    # The best two directions have the returns 4, 0, 0 and 4, whose standard deviation is 2.
    np.testing.assert_allclose(top_weights(np.array([[4.0, 0.0], [3.0, -50.0], [0.0, 4.0]]), 2), [1, 0, -1])


@pytest.mark.parametrize("rule", RULES)
def test_the_unit_and_zero_of_fitness_change_nothing_and_a_flat_one_gives_no_step(rule):
    fitness = np.random.default_rng(0).normal(size=(8, 2))
    np.testing.assert_allclose(rule(1000 * fitness - 7), rule(fitness))
    assert not rule(np.ones((8, 2))).any()


@pytest.mark.parametrize("rule", RULES)
def test_the_step_points_up_the_slope(rule):
    slope, seeds = np.array([3.0, -1.0, 0.0, 2.0]), range(400)
    rises = np.array([direction(seed, 4) @ slope for seed in seeds])
    step = combine(seeds, rule(np.stack([rises, -rises], axis=1)), 4)
    assert step @ slope / np.linalg.norm(step) / np.linalg.norm(slope) > 0.98

from typing import get_args

import numpy as np
import pytest

from rllib_evo.search.aes import AES, AESState, MeanRule
from rllib_evo.search.cem import ACEM, CEM, ACEMState, CEMState, elite_weights
from rllib_evo.search.gaussian import Gaussian
from rllib_evo.search.importance_mixing import mix
from rllib_evo.search.one_plus_one import OnePlusOne, OnePlusOneState
from rllib_evo.search.population_control import PopulationControl

START = np.zeros(4), np.full(4, 1e-3)


def test_elite_weights_by_hand():
    np.testing.assert_allclose(elite_weights(5), [0.4295, 0.2634, 0.1662, 0.0972, 0.0437], atol=5e-5)


def test_relative_adaptive_update_by_hand():
    rule, state = AES("baseline-relative", "adaptive", 1e-5, return_scale=100), AESState(*START)
    assert rule.step_size(state, 0, 50) == pytest.approx(1 / 3)
    state = rule.tell(state, np.full(4, 0.1), 0, 50)
    np.testing.assert_allclose(state.mean, 0.03333, atol=5e-6)
    np.testing.assert_allclose(state.variance, 0.003833, atol=5e-7)


@pytest.mark.parametrize(
    ("fitness", "mean_fitness", "p"), [(1, -5, 1), (1, -1, 1), (-1, 1, 0), (0, 0, 0), (1, 3, 0.25)]
)
def test_absolute_baseline_with_returns_on_either_side_of_it(fitness, mean_fitness, p):
    rule = AES("baseline-absolute", "adaptive", 1e-5, return_baseline=0)
    assert rule.step_size(AESState(*START), fitness, mean_fitness) == p


def test_the_sigmoid_does_not_overflow():
    rule, state = AES("fixed-sigmoid", "adaptive", 1e-5, return_scale=1e-3), AESState(*START)
    assert [rule.step_size(state, fitness, 0) for fitness in (-1e9, 0, 1e9)] == [0, 0.5, 1]


@pytest.mark.parametrize("mean_rule", get_args(MeanRule))
@pytest.mark.parametrize(("unit", "zero"), [(1e-6, 0), (1e6, 0), (1, -5000)])
def test_the_automatic_scale_makes_the_search_blind_to_the_unit_and_zero_of_returns(mean_rule, unit, zero):
    rng, rule = np.random.default_rng(0), AES(mean_rule, "adaptive", 1e-5)
    plain = warped = AESState(*START)
    for _ in range(150):
        genome, returns = rng.normal(size=4), rng.normal(size=2)
        assert 0 <= rule.step_size(plain, *returns) <= 1
        plain, warped = rule.tell(plain, genome, *returns), rule.tell(warped, genome, *(unit * returns + zero))
    np.testing.assert_allclose(warped.mean, plain.mean, rtol=1e-6)
    np.testing.assert_allclose(warped.variance, plain.variance, rtol=1e-6)


@pytest.mark.parametrize("mean_rule", get_args(MeanRule))
def test_equal_returns_need_no_scale(mean_rule):
    state = AES(mean_rule, "adaptive", 1e-5).tell(AESState(*START), np.ones(4), 7.0, 7.0)
    np.testing.assert_array_equal(state.mean, 0 if mean_rule == "fixed-linear" else 0.5)


def test_one_plus_one_uses_a_sliding_window():
    rule, state, changes = OnePlusOne(0.2, 0.99, 1e-5), OnePlusOneState(*START), []
    for fitness in [1] * 10 + [-1] * 20:
        before, state = state.variance[0], rule.tell(state, np.ones(4), fitness, 0)
        changes.append(np.sign(state.variance[0] - before))
    assert changes == [0] * 10 + [1] * 8 + [-1] * 12


@pytest.mark.parametrize(("share", "low", "high"), [(0.5, 0.495, 0.505), (0.1, 0.104, 0.111)])
@pytest.mark.parametrize("seed", range(5))
def test_population_control_holds_the_share(share, low, high, seed):
    control, rng = PopulationControl(), np.random.default_rng(seed)
    for _ in range(1000):
        control.draw(rng, share=share, gain=50)
    assert low <= control.num_gradient / (control.num_gradient + control.num_plain) <= high


@pytest.mark.parametrize("share", [0, 1])
def test_shares_of_0_and_1_are_exact(share):
    control, rng = PopulationControl(), np.random.default_rng(0)
    assert {control.draw(rng, share=share, gain=50) for _ in range(1000)} == {bool(share)}


def test_a_new_share_applies_at_once():
    control, rng = PopulationControl(), np.random.default_rng(0)
    for share in (0.5, 0.1):
        assert np.mean([control.draw(rng, share=share, gain=50) for _ in range(300)]) == pytest.approx(share, abs=0.02)


def sphere(x):
    return -np.sum((x - 0.3) ** 2, axis=-1)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("rule", "state", "tolerance"),
    [
        (OnePlusOne(0.2, 0.99, 1e-5), OnePlusOneState(*START), 1e-4),
        (AES("fixed-linear", "adaptive", 1e-5, return_scale=0.01), AESState(*START), 2e-3),
    ],
)
def test_comparison_with_the_mean_finds_the_optimum(rule, state, tolerance, seed):
    rng = np.random.default_rng(seed)
    for _ in range(2000):
        (genome,) = state.sample(1, rng)
        state = rule.tell(state, genome, sphere(genome), sphere(state.mean))
    assert sphere(state.mean) > -tolerance


@pytest.mark.parametrize("seed", range(3))
def test_cem_and_acem_find_the_optimum(seed):
    rng, cem, acem = np.random.default_rng(seed), CEMState(*START, 1e-3), ACEMState(*START, 1e-3)
    for _ in range(200):
        genomes = cem.sample(10, rng, mirrored=True)
        cem = CEM(10, 1e-5, 0.95).tell(cem, genomes, sphere(genomes))
    for _ in range(2000):
        (genome,) = acem.sample(1, rng)
        acem = ACEM(10, 1e-5, 0.95).tell(acem, genome, sphere(genome))
    assert min(sphere(cem.mean), sphere(acem.mean)) > -1e-4


def test_cem_depends_only_on_the_ranking_and_breaks_ties_by_index():
    rng, rule, state = np.random.default_rng(0), CEM(10, 1e-5, 0.95), CEMState(*START, 1e-3)
    genomes, fitness = rng.normal(size=(10, 4)), rng.normal(size=10)
    np.testing.assert_equal(vars(rule.tell(state, genomes, fitness)), vars(rule.tell(state, genomes, np.exp(fitness))))
    np.testing.assert_allclose(rule.tell(state, genomes, np.zeros(10)).mean, elite_weights(5) @ genomes[:5])


@pytest.mark.parametrize(("genome", "fitness"), [(np.zeros(4), np.nan), (np.zeros(4), np.inf), (np.full(4, np.nan), 0)])
def test_no_rule_takes_what_is_not_finite(genome, fitness):
    for tell in (
        lambda: AES("baseline-relative", "adaptive", 1e-5).tell(AESState(*START), genome, fitness, 0),
        lambda: OnePlusOne(0.2, 0.99, 1e-5).tell(OnePlusOneState(*START), genome, fitness, 0),
        lambda: ACEM(10, 1e-5, 0.95).tell(ACEMState(*START, 1e-3), genome, fitness),
        lambda: CEM(2, 1e-5, 0.95).tell(CEMState(*START, 1e-3), np.array([genome] * 2), np.array([fitness] * 2)),
    ):
        with pytest.raises(ValueError, match="finite"):
            tell()


def test_mirrored_samples_come_in_opposite_pairs_with_the_right_spread():
    genomes = Gaussian(np.array([1.0, -2.0]), np.array([4.0, 0.01])).sample(
        4000, np.random.default_rng(0), mirrored=True
    )
    np.testing.assert_allclose((genomes[:2000] + genomes[2000:]) / 2, np.tile([1, -2], (2000, 1)), atol=1e-6)
    np.testing.assert_allclose(genomes.var(axis=0), [4, 0.01], rtol=0.1)


@pytest.mark.parametrize(("shift", "expected"), [(0, [0, 1, 2, 3, 4]), (10, [])])
def test_importance_mixing_reuses_all_or_none_at_the_extremes(shift, expected):
    rng, previous = np.random.default_rng(0), Gaussian(*START)
    kept, fresh = mix(Gaussian(START[0] + shift, START[1]), previous, list(previous.sample(5, rng)), 5, rng)
    assert (kept, len(fresh)) == (expected, 5 - len(expected))


def test_importance_mixing_gives_draws_from_the_current_distribution():
    rng = np.random.default_rng(0)
    previous, current = Gaussian(np.zeros(1), np.ones(1)), Gaussian(np.full(1, 0.8), np.full(1, 0.5))
    candidates = previous.sample(4000, rng)
    kept, fresh = mix(current, previous, list(candidates), 4000, rng)
    mixed = np.concatenate([candidates[kept], fresh])
    assert len(kept) > 1000
    assert (mixed.mean(), mixed.var()) == pytest.approx((0.8, 0.5), abs=0.04)

import numpy as np
import pytest

from rllib_evo.networks.mlp import Layout
from rllib_evo.networks.moments import LARGEST_SCALED, Moments
from rllib_evo.networks.numpy_mlp import StackedMLP


def observations(rng, count):
    return (rng.normal(size=(count, 3)) * [1e-3, 1, 50] + [0, -4, 100]).astype(np.float32)


@pytest.mark.parametrize("seed", range(5))
def test_the_sum_of_parts_is_the_whole(seed):
    rng = np.random.default_rng(seed)
    whole = observations(rng, 60)
    parts = np.split(whole, [0, *sorted(rng.integers(60, size=5))])
    total = sum(map(Moments.of, parts), Moments.of(whole[:0]))
    assert total.count == 60
    scaled = total.scaling().apply(whole)
    np.testing.assert_allclose([scaled.mean(0), scaled.std(0)], [[0] * 3, [1] * 3], atol=1e-5)


@pytest.mark.parametrize("hiddens", [(), (5,)])
def test_a_folded_network_does_on_raw_inputs_what_it_did_on_scaled_ones(hiddens):
    rng, layout = np.random.default_rng(0), Layout((3, *hiddens, 2), "tanh")
    seen, parameters = observations(rng, 20), layout.initial_parameters(rng)
    scaling = Moments.of(seen).scaling()
    folded = scaling.fold(layout, parameters)
    for x in seen:
        expected = StackedMLP(layout, parameters[None])(scaling.apply(x)[None, None])
        np.testing.assert_allclose(StackedMLP(layout, folded[None])(x[None, None]), expected, atol=1e-5)
    np.testing.assert_allclose(scaling.unfold(layout, folded), parameters, atol=1e-5)


def test_constant_and_rare_features_are_not_blown_up():
    seen = np.zeros((10_000, 3), np.float32)
    seen[:, 1], seen[0, 1], seen[0, 2] = 1000, np.nextafter(np.float32(1000), 0), 1
    scaling = Moments.of(seen).scaling()
    assert scaling.factor[:2].tolist() == [1, 1]
    assert scaling.apply(seen).max() == pytest.approx(LARGEST_SCALED)


def test_with_nothing_seen_nothing_changes():
    x = observations(np.random.default_rng(0), 4)
    np.testing.assert_array_equal(Moments.of(x[:0]).scaling().apply(x), x)

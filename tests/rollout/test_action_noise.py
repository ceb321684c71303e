import numpy as np
import pytest

from rllib_evo.rollout.action_noise import gaussian_noise


def noise_table(std, correlation, *, steps, size):
    explore = gaussian_noise([np.random.default_rng(0)], size, std, correlation)
    return np.array([explore(np.zeros((1, 1, size), np.float32)).ravel() for _ in range(steps)])


@pytest.mark.parametrize("correlation", [0, 0.7, 1])
def test_every_step_has_the_given_spread_and_correlation(correlation):
    noise = noise_table(0.1, correlation, steps=250, size=5000)
    np.testing.assert_allclose(noise.std(axis=1), 0.1, rtol=0.05)
    np.testing.assert_allclose((noise[1:] * noise[:-1]).mean(axis=1) / 0.1**2, correlation, atol=0.07)


def test_actions_stay_in_the_unit_box():
    actions = noise_table(5, 0.5, steps=20, size=3)
    assert (actions.min(), actions.max(), actions.dtype) == (-1, 1, np.float32)

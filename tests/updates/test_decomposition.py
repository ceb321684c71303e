import numpy as np
import pytest

from rllib_evo.rollout.replay import CUT
from rllib_evo.updates.decomposition import GOOD_FIT, ReturnDecomposition, ridge_regression
from rllib_evo.updates.transitions import columns


def late_episodes(reward, seed=0, units=1, longest=29):
    """Return the rows of 60 episodes, and what each step earned."""
    rng, episodes, earned = np.random.default_rng(seed), [], []
    for length in rng.integers(1, longest + 1, size=60):
        steps = columns(rows := rng.normal(size=(length, 9)).astype(np.float32), 3)
        steps.terminated[:], steps.reward[:] = 0, 0
        steps.terminated[-1] = rng.choice([1, CUT])
        earned.append(reward(steps))
        steps.reward[-1] = earned[-1].sum()
        steps.next_observation[:] *= units
        episodes.append(rows)
    return np.concatenate(episodes), np.concatenate(earned)


def fitted(rows):
    (decomposition := ReturnDecomposition(3)).add(rows)
    decomposition.add(rows[:0])  # an episode that met a NaN
    decomposition.fit()
    return decomposition


@pytest.mark.parametrize("units", [1, np.array([1e-4, 1, 1e4], np.float32)])
@pytest.mark.parametrize(
    "reward",
    [
        lambda steps: 1 + steps.next_observation[:, 0] - 0.1 * steps.action[:, 0] ** 2,
        lambda steps: 100.0 * (steps.terminated[:, 0] == 1),
    ],
)
def test_each_step_gets_back_what_it_earned_whatever_the_observations_units(reward, units):
    rows, earned = late_episodes(reward, units=units)
    decomposition = fitted(rows)
    assert decomposition.explained > 0.999
    np.testing.assert_allclose(decomposition.rewards(rows), earned, atol=1e-3)


@pytest.mark.parametrize("seed", range(5))
def test_returns_that_the_features_cannot_explain_get_no_good_fit(seed):
    rows, _ = late_episodes(lambda steps: np.sin(9 * steps.action[:, 0]), seed)
    assert fitted(rows).explained < GOOD_FIT / 2


def test_there_is_no_fit_to_equal_returns_or_once_a_reward_has_come_early():
    assert np.isnan(fitted(late_episodes(lambda steps: 0 * steps.action[:, 0])[0]).explained)
    rows, _ = late_episodes(lambda steps: steps.action[:, 0])
    decomposition, early = fitted(rows), rows.copy()
    columns(early, 3).reward[:] = 1
    for episodes in (early, rows):
        decomposition.add(episodes)
        decomposition.fit()
        assert np.isnan(decomposition.explained)


@pytest.mark.parametrize("longest", [1, 5])
def test_short_episodes_keep_the_envs_own_rewards(longest):
    assert np.isnan(fitted(late_episodes(lambda steps: steps.action[:, 0], longest=longest)[0]).explained)


def test_a_fit_through_every_point_explains_nothing():
    rng = np.random.default_rng(0)
    assert ridge_regression(rng.normal(size=(30, 100)), rng.normal(size=30))[1] < 0.3

import numpy as np
import pytest

from rllib_evo.networks.mlp import Layout
from rllib_evo.networks.numpy_mlp import StackedMLP, last_features
from rllib_evo.search.linear_directions import linear_offsets
from rllib_evo.search.standings import Standings

DENSE, LATE = np.arange(1000.0), np.eye(1000)[-1]


def after(learner, population, rewards=DENSE, unit=1, zero=0):
    """Each half plays 20 episodes and a contest at each of its levels."""
    standings = Standings()
    for levels in zip(learner, population, strict=True):
        for half, level in zip((standings.learner, standings.population), levels, strict=True):
            for luck in [-10, 10] * 10:
                standings.note_episode(zero + unit * (level + luck), rewards)
                half.note_episode(zero + unit * (level + luck), len(rewards))
            standings.note_contest(half, zero + unit * level)
    return standings.learners_share


RISING, FLAT = range(0, 800, 100), [50] * 8


def test_the_half_that_is_improving_gets_the_episodes():
    assert after(RISING, FLAT) > 0.95
    assert after(FLAT, RISING) < 0.05
    assert after(RISING, RISING) == pytest.approx(8 / 9)


def test_a_learner_that_improves_far_behind_the_population_keeps_its_share_only_for_a_while():
    behind = [4 * level for level in RISING]
    ahead = [2000 + level for level in behind]
    assert after(behind[:2], ahead[:2]) > 0.7
    assert after(behind, ahead) < 0.2


@pytest.mark.parametrize(("best_scout", "staleness", "pays"), [(90, 1, True), (50, 1, False), (50, 3, True)])
def test_scouts_go_on_until_they_are_far_behind_and_again_when_the_population_stalls(best_scout, staleness, pays):
    standings = Standings(lowest=0, highest=100, best_scout=best_scout)
    standings.population.record, standings.population.staleness = 100, staleness
    assert standings.wants_scouts == pays


def test_creeping_is_no_progress():
    assert after(50 + np.arange(8) / 10, RISING) == after(FLAT, RISING)


def test_a_late_reward_favours_the_population_until_the_learner_leads():
    assert after(RISING, np.add(RISING, 1), LATE) < 0.1
    assert after(np.add(RISING, 1), RISING, LATE) == pytest.approx(8 / 9)


@pytest.mark.parametrize("seed", range(10))
def test_neither_half_is_shut_out_and_the_rewards_unit_and_a_far_zero_change_nothing(seed):
    learner, population = np.random.default_rng(seed).normal(size=(2, 10)).cumsum(1) * 30
    assert 0 < after(learner, population, zero=1024) == after(learner, population, unit=2.0**-10, zero=-64) < 1


@pytest.mark.parametrize(("before", "now"), [(-30, -20), (100, 150)])
def test_one_disastrous_episode_hides_no_later_progress(before, now):
    standings = Standings(lowest=-1e6, highest=now)
    assert all(standings.note_contest(standings.population, score) for score in (before, now))


@pytest.mark.parametrize("hiddens", [(), (64,), (96, 96)])
def test_an_offset_adds_the_linear_function_that_was_asked_for(hiddens):
    rng, layout = np.random.default_rng(0), Layout((5, *hiddens, 3), "relu")
    genome, x = layout.initial_parameters(rng), rng.standard_normal((512, 5), np.float32)
    x, coefficients = (x - x.mean(0)) / x.std(0), rng.standard_normal((40, 3, 6))
    offsets = linear_offsets(last_features(layout, genome, x), x, coefficients)
    moved = genome + np.pad(offsets, ((0, 0), (len(genome) - offsets.shape[1], 0)))
    change = StackedMLP(layout, moved)(x) - StackedMLP(layout, genome[None])(x)
    wanted = np.column_stack([x, np.ones(512)]) @ coefficients.swapaxes(1, 2) / 6**0.5
    assert (change - wanted).std() < 0.1
    assert change.std() == pytest.approx(1, abs=0.1)

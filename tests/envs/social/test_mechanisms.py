"""What each mechanism pays, by known answers and identities."""

from math import atan2, pi

import numpy as np
import pytest

from rllib_evo import parallel_env
from rllib_evo.envs.mechanisms import Mechanisms, RewardTransform
from rllib_evo.envs.social.kernels import CLEAN, STAY
from rllib_evo.settings import ConfigError, ConfigNotice

AGENTS = ["a", "b", "c"]


def paid(options, *steps, present=(True, True, True)):
    """Return the last step's rewards."""
    transform = RewardTransform(Mechanisms.given(options), AGENTS, size=1)
    return [transform(np.array([rewards], float), np.array([present]))[0] for rewards in steps][-1]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"own_reward_share": 0.5}, [2 + 0.5, 1 + 1, 1 + 0.5]),
        ({"own_reward_share": 1 / 3}, [2, 2, 2]),
        ({"own_reward_share": {"a": 0}}, [0, 4, 2]),
        ({"use_collective_reward": {"c": True}}, [4, 2, 6]),
        ({"inequity_averse_reward": {"a": True, "c": True}}, [4 - 0.05 * 3, 2, -5 * 3]),
        ({"inequity_averse_reward": True, "alpha": {"b": 1}, "beta": 0}, [4, 2 - 1, -5 * 3]),
        ({"svo_weight": 2}, [4 - 2 * (pi / 4 - atan2(1, 4)), 2, -2 * pi / 4]),
        ({"svo_weight": {"c": 2}, "svo_angle": {"c": 90}}, [4, 2, 0]),
        ({"own_reward_share": 1 / 3, "inequity_averse_reward": True, "svo_weight": 2}, [2, 2, 2]),
    ],
)
def test_a_step_that_earns_4_2_and_0(options, expected):
    np.testing.assert_allclose(paid(options, [4, 2, 0]), expected, atol=1e-12)


def test_each_agent_smooths_all_rewards_at_its_own_rate():
    options = {"svo_weight": 1, "svo_angle": 0, "svo_trace_decay": {"a": 0.5, "b": 0}}
    expected = [1 - atan2(2, 1), -pi / 2, -atan2((1 + 0.975 * 4) / 2, 0.975 * 4)]
    np.testing.assert_allclose(paid(options, [0, 4, 4], [1, 0, 0]), expected)


@pytest.mark.parametrize("seed", range(5))
def test_exchange_keeps_the_sum_and_an_absent_agent_is_neither_paid_nor_charged(seed):
    rng = np.random.default_rng(seed)
    present = rng.random((200, 3)) < 0.6
    rewards = rng.normal(size=present.shape) * present
    exchange = {"own_reward_share": dict(zip(AGENTS, rng.random(3), strict=True))}
    everything = exchange | {"use_collective_reward": {"a": True}, "inequity_averse_reward": True, "svo_weight": 1}
    shared, mixed = (
        RewardTransform(Mechanisms.given(each), AGENTS, 200)(rewards, present) for each in (exchange, everything)
    )
    np.testing.assert_allclose(shared.sum(1), rewards.sum(1), atol=1e-12)
    assert not mixed[~present].any()
    alone = present.sum(1) == 1
    assert alone.any()
    np.testing.assert_allclose(mixed[alone], rewards[alone])


def test_what_an_absent_agent_is_paid_stays_its_own():
    for options, expected in [({"own_reward_share": 0}, [2, 1, 10]), ({"use_collective_reward": True}, [3, 3, 10])]:
        np.testing.assert_allclose(paid(options, [1, 2, 10], present=(True, True, False)), expected)


def test_the_reward_angle_goes_round_the_circle_and_costs_nothing_before_any_reward():
    above, below = (paid({"svo_weight": 1}, [-1, tiny, tiny])[0] for tiny in (1e-9, -1e-9))
    assert [above, below] == pytest.approx([-1 - 3 * pi / 4] * 2)
    assert not paid({"svo_weight": 1}, [0, 0, 0]).any()


def test_rewards_are_clipped_after_they_are_shared():
    transform = RewardTransform(Mechanisms.given({"own_reward_share": 0.5}), AGENTS, size=1, clip=2)
    np.testing.assert_allclose(transform(np.array([[-6.0, 0, 0]]), np.ones((1, 3), bool)), [[-2, -1.5, -1.5]])


def test_a_new_episode_forgets_only_its_own_smoothed_rewards():
    options = Mechanisms.given({"inequity_averse_reward": True, "inequity_trace_decay": 1})
    transform, present = RewardTransform(options, AGENTS, size=2), np.ones((2, 3), bool)
    transform(np.array([[2.0, 0, 0]] * 2), present)
    transform.reset(0)
    np.testing.assert_allclose(transform(np.zeros((2, 3)), present), [[0, 0, 0], [-0.1, -5, -5]])


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"cleaning_price": 0.2}, [0.4, -0.2, -0.2]),
        ({"cleaning_price": {"agent-1": 0.2}}, [0, 0, 0]),
        ({"cleaning_price": 0.2, "own_reward_share": 0}, [-0.2, 0.1, 0.1]),
    ],
)
def test_a_contract_pays_once_for_each_cell_and_the_results_say_who_cleaned(options, expected):
    env = parallel_env("cleanup", map=["PPPPP"] * 2, num_agents=3, spawning=False, episode_length=2, **options)
    state = {"terrain": ["HH...", "....."], "positions": [(1, 0), (1, 3), (1, 4)], "facings": "NNN"}
    env.reset(seed=0, options={"state": state})
    first, second = (env.step(dict(zip(env.agents, (CLEAN, STAY, STAY), strict=True))) for _ in range(2))
    np.testing.assert_allclose([list(step[1].values()) for step in (first, second)], [expected, [0] * 3], atol=1e-12)
    assert [info["untransformed_reward"] for info in first[4].values()] == [0] * 3
    assert [second[4]["agent-2"][f"waste_cleaned_by_agent-{index}"] for index in range(3)] == [2, 0, 0]


@pytest.mark.parametrize(
    ("world", "options", "message"),
    [
        ("cleanup", {"own_reward_share": 1.5}, "`own_reward_share` cannot be 1.5"),
        ("cleanup", {"own_reward_share": {"agent-0": -1}}, "`own_reward_share` cannot be -1"),
        ("cleanup", {"svo_weight": {"agent_1": 1}}, "names `agent_1`, which is no agent. Did you mean `agent-1`"),
        ("cleanup", {"cleaning_price": {0: 1}}, "The agents are agent-0, agent-1"),
        ("cleanup", {"num_agents": 1, "cleaning_price": 0.1}, "`cleaning_price` needs at least 2 agents"),
        ("switch", {"own_reward_share": 0.5}, "`own_reward_share` needs at least 2 agents"),
        ("harvest", {"cleaning_price": 0.1}, "no option `cleaning_price`"),
    ],
)
def test_bad_options_are_refused_by_name(world, options, message):
    with pytest.raises(ConfigError, match=message):
        parallel_env(world, **options)


@pytest.mark.parametrize(
    "options",
    [
        {"svo_angle": 30},
        {"alpha": {"agent-0": 1}, "inequity_averse_reward": {"agent-1": True}},
        {"own_reward_share": 0.5, "use_collective_reward": True},
        {"cleaning_price": 0.1, "use_collective_reward": True},
    ],
)
def test_an_option_without_effect_is_noted(options):
    with pytest.warns(ConfigNotice, match=f"`{next(iter(options))}` has no effect"):
        parallel_env("cleanup", **options)

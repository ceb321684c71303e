"""The figures under `diagnosis/`, against known answers."""

import time

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from toy_envs import Toy

from rllib_evo.envs.info import InfoLog, InfoTable
from rllib_evo.envs.summaries import EpisodeSummary
from rllib_evo.rollout.meter import Meter, _bounded_numbers

OFF_POLICY = {"actor_loss", "critic_loss", "q_mean", "actor_grad_norm", "critic_grad_norm", "updates"}
ON_POLICY = {"actor_loss", "critic_loss", "explained_variance", "entropy", "actor_grad_norm"}
ALWAYS = {"return_range", "env_time", "acting_time", "learning_time"}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("TD3", OFF_POLICY | {"real_return", "saturated_actions"}),
        *((name, OFF_POLICY | {"real_return", "entropy", "saturated_actions"}) for name in ("BaselineSAC", "AES-RL")),
        ("IDAPT/tuned", OFF_POLICY | {"real_return", "entropy", "saturated_actions"}),
        ("IDAPT/PPO", ON_POLICY | {"kl", "saturated_actions"}),
        ("MERL", OFF_POLICY | {"saturated_actions"}),
        ("BaselinePPO", ON_POLICY | {"kl"}),
        ("A3C", ON_POLICY),
        ("MAML", {"actor_loss", "entropy", "kl", "actor_grad_norm", "saturated_actions"}),
        ("ARS", {"saturated_actions"}),
    ],
)
def test_each_family_gives_the_figures_that_it_has(name, expected, build):
    algorithm = build(name)
    figures = [algorithm.train()["diagnosis"] for _ in range(2)][-1]
    assert {key for key, value in figures.items() if np.isfinite(value)} == expected | ALWAYS
    assert sum(figures[f"{part}_time"] for part in ("env", "acting", "learning")) == pytest.approx(1)


@pytest.mark.parametrize(("terminates", "real"), [(False, 10), (True, np.mean([1, 1.9, 2.71, 3.439, 4.0951]))])
def test_the_real_return_is_the_discounted_one_and_q_comes_near_it(terminates, real, build):
    settings = {"env_config": {"terminates": terminates}, "gamma": 0.9, "tau": 0.2, "lr": 0.01}
    algorithm = build("TD3", env=Toy, **settings, min_sample_timesteps_per_iteration=1500)
    figures = algorithm.train()["diagnosis"]
    assert figures["real_return"] == pytest.approx(real, rel=0.15)
    assert figures["q_mean"] == pytest.approx(real, rel=0.3)


def test_a_slow_env_has_the_time_and_a_policy_at_its_bounds_is_saturated(build):
    class Slow(Toy):
        def reward(self, action):
            time.sleep(0.003)
            return 1.0

    algorithm = build("ARS", env=Slow, min_sample_timesteps_per_iteration=60, normalize_observations=False)
    assert algorithm.train()["diagnosis"]["saturated_actions"] == 0
    algorithm.set_weights({key: {n: w + 3 for n, w in own.items()} for key, own in algorithm.get_weights().items()})
    figures = algorithm.train()["diagnosis"]
    assert figures["saturated_actions"] == 1
    assert figures["env_time"] > 0.5


def test_only_bounded_numbers_can_be_saturated():
    space = Dict(a=Discrete(3), b=Box(np.float32([-1, -np.inf]), np.float32([1, 0])), c=Box(0, 1, (1,)))
    assert _bounded_numbers(space) == [0, 2]


@pytest.mark.parametrize(
    ("flags", "findings"),
    [
        (["--set", "num_steps_sampled_before_learning_starts=10000"], [True, False]),
        (["--env", "toy_envs.Toy"], [False, True]),
        (["--env", "CartPole-v1"], [False, False]),  # each step pays the same, but the episodes differ
    ],
)
def test_a_run_says_when_it_made_no_update_or_its_reward_never_varied(flags, findings, rllib, tmp_path, ray_address):
    status, _, errors = rllib("train", "-f", "tiny.yaml", "--debug", *flags)
    assert (status, rllib("report", "out")[0]) == (0, 0)
    for text in (errors, (page := (tmp_path / "report.html").read_text())):
        assert [sign in text for sign in ("made no gradient update", "reward never varied")] == findings
    assert "Where the time goes" in page
    assert ("Q against the real return" in page) != findings[0]


def test_numbers_count_at_any_depth_of_info():
    log, table = InfoLog(), InfoTable(2)
    for value in (1.0, 3.0):
        log.add({"a": {"b": {"c": value}, "text": "x"}, "one": np.array([value]), "many": np.zeros(2)})
        table.add(
            np.arange(2), {"a": {"c": np.array([value, 0]), "_c": np.array([True, False])}, "_a": np.ones(2, bool)}
        )
    assert (log.means(), log.finals()) == ({"a/b/c": 2, "one": 2}, {"a/b/c": 3, "one": 3})
    assert (table.of(0), table.of(1)) == (({"a/c": 2}, {"a/c": 3}), ({}, {}))


def test_a_zero_sum_game_does_not_count_as_one_whose_reward_never_varies():
    for returns, varies in (({"a": 1, "b": -1}, True), ({"a": 1, "b": 1}, False)):
        (meter := Meter()).note_episode(EpisodeSummary(sum(returns.values()), 1, {}, {}, returns))
        assert (meter.reading.highest_return > meter.reading.lowest_return) == varies

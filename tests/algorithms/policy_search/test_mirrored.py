"""ES and ARS."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from support import own_state
from toy_envs import Choosing, Counting, Poisoned, Quitting

import rllib_evo
from rllib_evo.policy.scoring import score
from rllib_evo.registry import ALGORITHMS
from rllib_evo.settings import ConfigError, ConfigNotice

both = pytest.mark.parametrize("name", ["ES", "ARS"])
OLD_KEYS = {"noise_stdev": 0.3, "action_noise_std": 0.01, "noise_size": 250_000_000, "eval_prob": 0.2}
OLD_KEYS |= {"report_length": 3, "observation_filter": "NoFilter", "model": {"fcnet_hiddens": [4]}}


@pytest.mark.parametrize(
    ("name", "old", "current"),
    [
        (
            "ES",
            {"episodes_per_batch": 50, "stepsize": 0.5, "l2_coeff": 0.1, "return_proc_mode": "centered_rank"},
            {"population_size": 50, "lr": 0.5, "weight_decay": 0.1},
        ),
        (
            "ARS",
            {"num_rollouts": 1, "rollouts_used": 1, "sgd_stepsize": 0.5, "offset": 1},
            {"population_size": 1, "num_elites": 1, "lr": 0.5, "survival_bonus": 1},
        ),
    ],
)
def test_rllibs_old_keys_keep_their_meaning(name, old, current):
    with pytest.warns(ConfigNotice, match="has no effect"):
        config = ALGORITHMS[name].config_class.resolved({"env": "CartPole-v1", **OLD_KEYS, **old})
    expected = current | {"weight_noise": 0.3, "exploration_noise": 0.01, "normalize_observations": False}
    assert {key: config[key] for key in expected} == expected


def test_a_filter_that_a_builder_method_names_is_seen():
    config = rllib_evo.ESConfig().environment("CartPole-v1").env_runners(observation_filter="NoFilter")
    config.validate()
    assert not config.normalize_observations
    with pytest.raises(ConfigError, match="`observation_filter` cannot be 'Mean'"):
        config.training(observation_filter="Mean")


@both
@pytest.mark.parametrize(("settings", "steps"), [({"population_size": 3}, 20), ({"train_batch_size": 41}, 60)])
def test_a_generation_plays_whole_populations_and_counts_each_step(build, name, settings, steps):
    algorithm = build(name, env=Counting, **settings)
    Counting.steps = 0
    algorithm.training_step()
    assert Counting.steps == algorithm.counts.individual_steps == steps


@both
def test_it_learns_a_discrete_choice_and_the_module_makes_it_too(build, name, tmp_path):
    algorithm = build(name, env=Choosing, lr=0.1, weight_noise=0.2, min_sample_timesteps_per_iteration=3000)
    assert algorithm.train()["episode_reward_mean"] == 5
    algorithm.save(tmp_path)
    seen = torch.tensor([[100.0], [100.1]])
    assert [rllib_evo.load_policy(tmp_path).act(each.numpy()) for each in seen] == [3, 4]
    assert algorithm.get_module().forward_inference({"obs": seen})["actions"].tolist() == [3, 4]


@both
@pytest.mark.parametrize("scores", [(2, 5), (-5, -2)])
def test_a_little_action_noise_keeps_a_clear_discrete_choice(build, name, scores):
    linear = {"model_config": {"fcnet_hiddens": []}, "normalize_observations": False}
    algorithm = build(name, env=Choosing, lr=0, weight_noise=1e-6, action_noise_std=0.01, **linear)
    algorithm.set_weights({"default_policy": {"actor.genome": np.array([0, 0, *scores], np.float32)}})
    result = algorithm.train()
    # The second action is right on 2 steps of 5, and the first on 3.
    assert result["search"]["plain_fitness"] == result["episode_reward_mean"] == 2


@both
@pytest.mark.parametrize(("bonus", "length"), [(0, 5), (2, 1)])
def test_the_survival_bonus_is_taken_off_the_fitness_but_not_the_return(build, name, bonus, length):
    algorithm = build(name, env=Quitting, survival_bonus=bonus, weight_noise=0.5)
    assert algorithm.train()["episode_reward_mean"] == length


@both
def test_a_pair_that_meets_nan_is_left_out(build, name):
    algorithm = build(name, env=Poisoned, env_config={"where": "observation"})
    result = algorithm.train()
    assert result["env_runners"]["num_invalid_episodes_lifetime"] > 0
    assert result["episode_reward_mean"] > 0
    always = build(name, env=Poisoned, env_config={"where": "reward", "share": 1}, train_batch_size=10**6)
    with pytest.raises(FloatingPointError, match="Check what the env returns"):
        always.train()


@pytest.mark.slow
def test_a_seed_gives_the_same_on_any_number_of_runners(build):
    local, remote = build("ES", exploration_noise=0.1), build("ES", exploration_noise=0.1, num_env_runners=2)
    for algorithm in (local, remote):
        algorithm.train()
    np.testing.assert_equal(own_state(remote), own_state(local))


@pytest.mark.slow
@both
@pytest.mark.parametrize(("env", "goal"), [("CartPole-v1", 450), ("InvertedPendulum-v5", 900)])
def test_it_balances_a_pole_on_its_defaults(ray_address, name, env, goal):
    algorithm = ALGORITHMS[name](config={"env": env, "seed": 0})
    while (result := algorithm.train())["episode_reward_min"] < goal:
        assert result["timesteps_total"] < 500_000
    algorithm.stop()
    assert np.mean([score(gym.make(env), algorithm.get_policy(), seed).total_reward for seed in range(10)]) > goal

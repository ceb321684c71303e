"""Every rule learns, and every incentive's model with it."""

import gymnasium as gym
import numpy as np
import pytest
from mpe2 import simple_speaker_listener_v4
from support import shipped

from rllib_evo import parallel_env
from rllib_evo.policy.scoring import score
from rllib_evo.registry import ALGORITHMS

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("ray_address")]


def train_until(name, config, is_good, max_steps):
    """Return the last result and the policy. Fail if the goal is not reached."""
    algorithm = ALGORITHMS[name](config={"seed": 0, **config})
    try:
        while not is_good(result := algorithm.train()):
            assert result["timesteps_total"] < max_steps, result["episode_reward_mean"]
        print(f"{result['timesteps_total']} steps, {result['time_total_s']:.0f} s")
        return result, algorithm.get_policy()
    finally:
        algorithm.stop()


def reaches(goal):
    return lambda result: result["episode_reward_mean"] >= goal


def mean_return(env, policy, episodes):
    return np.mean([score(env, policy, seed).total_reward for seed in range(episodes)])


@pytest.mark.parametrize("rule", ["PPO", "A3C", "IMPALA"])
def test_it_learns_to_pull_both_switches_and_leave(rule):
    """A3C and IMPALA see each step once. With the published network, only some seeds find the door in time."""
    config = shipped("switch_baseline")
    if rule != "PPO":
        config = {key: config[key] for key in config.keys() - {"train_batch_size", "num_epochs", "kl_coeff"}}
        config |= {"rl_algorithm": rule, "lr": 3e-3, "num_envs_per_env_runner": 64}
        config |= {"model_config": shipped("cleanup_baseline")["model_config"]}
    _, policy = train_until("SocialBaseline", config, reaches(0.92), max_steps=300_000)
    assert mean_return(parallel_env("switch", **config["env_config"]), policy, 100) >= 0.8  # at random, about 0.01


def test_five_agents_learn_not_to_fire():
    def is_good(result):
        return result["episode_reward_mean"] > 0 and result["social"]["fire_beams"] < 0.04 * 5 * 100

    config = {"env": "harvest_env", "env_config": {"num_agents": 5, "episode_length": 100}, "num_report_episodes": 32}
    config |= {"num_envs_per_env_runner": 16, "train_batch_size": 1600, "num_epochs": 4, "lr": 1e-3, "kl_coeff": 0}
    result, _ = train_until("SocialBaseline", config, is_good, max_steps=150_000)
    assert result["social"]["apples_eaten"] > 20


@pytest.mark.parametrize("name", ["MOA", "SCM"])
@pytest.mark.parametrize("rule", ["PPO", "A3C", "IMPALA"])
def test_the_leader_of_a_copycat_gains_influence(name, rule):
    """At best, `b` earns 19 and `a` has an influence of ln 3 = 1.1, so the mean over both is 0.55."""
    config = {"env": "toy_teams.Copycat", "env_config": {"length": 20}, "rl_algorithm": rule, "gamma": 0.5, "lr": 3e-3}
    config |= {"rollout_fragment_length": 20, "model_config": {"lstm_cell_size": 32}, "influence_reward_weight": 0.1}
    config |= {"influence_agents": ["a"], "min_sample_timesteps_per_iteration": 1600}
    config |= {"entropy_coeff": 0.05}  # or `a` drops the action whose effect its model learns last

    def is_good(result):
        return result["episode_reward_mean"] > 17 and result["social"]["influence"] > 0.4

    result, _ = train_until(name, config, is_good, max_steps=60_000)
    assert result["social"]["moa_loss"] < 0.8  # `a` stays unpredictable, at ln 3, and `b` does not


def test_moa_learns_a_particle_task():
    _, policy = train_until("MOA", shipped("speaker_listener_moa"), reaches(-38), max_steps=150_000)
    assert mean_return(simple_speaker_listener_v4.parallel_env(), policy, 200) > -50  # at random, about -80


@pytest.mark.parametrize(("env", "goal"), [("CartPole-v1", 400), ("InvertedPendulum-v5", 600)])
def test_a3c_balances_a_pole_with_discrete_or_continuous_actions(env, goal):
    _, policy = train_until("A3C", {"env": env, "num_report_episodes": 10}, reaches(goal), max_steps=400_000)
    assert mean_return(gym.make(env), policy, 10) > 200  # at random, about 22 and 5

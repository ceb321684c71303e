"""BaselinePPO and BaselineSAC, and the refusals that lead to them."""

import numpy as np
import pytest
import torch
from support import learner_of
from toy_teams import Meeting

import rllib_evo
from rllib_evo.envs.pool import batch_of
from rllib_evo.rollout.loop import rollout
from rllib_evo.rollout.sequences import joint_observations

DEFAULT_SIZES = {
    "train_batch_size": 256,
    "num_envs_per_env_runner": 8,
    "rollout_fragment_length": "auto",
    "num_epochs": 8,
}


def test_a_central_critic_explains_what_only_the_other_agent_sees(build):
    def explained(**settings):
        algorithm = build("BaselinePPO", env="toy_teams.Whispering", gamma=0, **DEFAULT_SIZES, **settings)
        return [algorithm.train()["diagnosis"]["explained_variance"] for _ in range(4)][-1]

    assert explained() < 0.1
    assert explained(central_critic=True) > 0.9
    assert explained(central_critic=True, share_parameters=True) > 0.9


def test_the_joint_observation_has_zeros_for_an_agent_that_has_left():
    envs = batch_of(lambda: Meeting(length=4, leaves_at=2), 1)
    trajectories = rollout(envs, lambda envs: [{"actions": np.zeros((1, 2), int)}], [0])
    states = joint_observations(trajectories, envs.groups)[:5, 0]
    assert [bool(each.any()) for each in states[:, :4]] == [True] * 5
    assert [bool(each.any()) for each in states[:, 4:]] == [True, True, False, False, False]


def test_it_learns_from_observations_and_rewards_of_any_scale_and_exports_its_scaling(build, tmp_path):
    paying = [{"toy_spaces.paying": {"factor": 1e-5}}]
    algorithm = build("BaselinePPO", env="toy_envs.Choosing", env_wrappers=paying, gamma=0.5, **DEFAULT_SIZES)
    assert [algorithm.train()["episode_reward_mean"] for _ in range(6)][-1] > 4.5e-5
    assert learner_of(algorithm)._stacks[0].network.scaler.shift.item() == pytest.approx(100.04, abs=0.01)
    rllib_evo.export_policy(policy := algorithm.get_policy(), tmp_path / "policy.pt2")
    seen, graph = torch.tensor([[100.0], [100.1]]), torch.export.load(tmp_path / "policy.pt2").module()
    assert graph({"observation": seen, "noise": torch.zeros(2, 2)})["action"].tolist() == [3, 4]
    assert [policy.act(each.numpy(), greedy=True) for each in seen] == [3, 4]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "env", "steps", "least"),
    [("BaselinePPO", "CartPole-v1", 80_000, 475), ("BaselineSAC", "Pendulum-v1", 60_000, -250)],
)
def test_it_learns_on_its_defaults(name, env, steps, least, ray_address):
    algorithm = getattr(rllib_evo, f"{name}Config")().environment(env).training(seed=0).build_algo()
    while (result := algorithm.train())["episode_reward_mean"] < least:
        assert result["timesteps_total"] < steps
    algorithm.stop()


@pytest.mark.parametrize(
    ("run", "env", "settings", "parts"),
    [
        ("PPO", "toy_teams.Meeting", [], ["PettingZoo env", "BaselinePPO", "SocialBaseline"]),
        ("PPO", "cleanup_env", [], ["several agents", "BaselinePPO"]),
        ("DQN", "Pendulum-v1", [], ["not Discrete", "BaselineSAC", "TD3"]),
        ("PPO", "toy_spaces.Cued", ["--set", "env_config.sees=image"], ["cannot build a network", "BaselinePPO"]),
        ("PPO", "CartPole-v1", ["--metric", "distance"], ["nothing of the env's `info`", "BaselinePPO"]),
        ("TD3", "toy_teams.Meeting", [], ["multi-agent", "BaselinePPO", "MERL"]),
        ("MOA", "toy_teams.Pulling", [], ["These algorithms take its spaces", "MERL"]),
        ("TD3", "Pendulum-v1", ["--set", "population_size=4"], ["It is a setting of", "CEM-RL"]),
        ("BaselinePPO", "CartPole-v1", ["--set", "central_critic=true"], ["has one agent"]),
    ],
)
def test_a_dry_run_refuses_and_names_an_algorithm_that_would_serve(run, env, settings, parts, rllib):
    status, _, errors = rllib("train", "--run", run, "--env", env, *settings, "--dry-run")
    assert (status, [part for part in parts if part not in errors]) == (2, []), errors


def test_a_suggestion_names_no_private_key(rllib):
    errors = rllib("train", "--run", "PPO", "--env", "CartPole-v1", "--set", "disable_action_flatening=1")[2]
    assert "has no setting" in errors
    assert "`_" not in errors


def test_values_far_from_zero_are_reached_within_a_batch(build):
    settings = {"env": "toy_envs.Toy", "env_config": {"terminates": True, "length": 1}, "normalize_rewards": False}
    algorithm = build("BaselinePPO", **settings, env_wrappers=[{"toy_spaces.paying": {"factor": 500}}], lr=0)
    assert algorithm.train()["diagnosis"]["critic_loss"] < 1e-3

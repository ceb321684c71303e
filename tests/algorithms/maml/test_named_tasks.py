"""Test tasks that the user names, and keeping a policy that has adapted to one."""

import json

import gymnasium as gym
import numpy as np
import pytest
import torch
from toy_envs import Toy

import rllib_evo
from rllib_evo.settings import ConfigError


class Paying(Toy):
    """Each step pays the task."""

    def sample_tasks(self, count):
        return [0.0] * count

    def set_task(self, task):
        self.task = float(task)

    def reward(self, action):
        return self.task


@pytest.fixture
def run(build, tmp_path):
    algorithm = build("MAML", test_tasks=[[0.5, 0.5], [-0.5, 0]])
    algorithm.train()
    algorithm.save(tmp_path / "run")
    return str(tmp_path / "run")


def test_reports_meet_each_test_task_equally_often(build):
    result = build("MAML", env=Paying, test_tasks=[1, 2, 6]).train()
    assert (result["episode_reward_min"], result["episode_reward_mean"], result["episode_reward_max"]) == (5, 15, 30)


def test_a_task_that_the_env_does_not_take_is_refused_before_training(build):
    with pytest.raises(ConfigError, match=r"does not take the task \[1, 2, 3\]"):
        build("MAML", test_tasks=[[1, 2, 3]])


def test_evaluate_gives_a_row_for_each_named_task(run, rllib):
    def scores(*flags):
        return json.loads(rllib("evaluate", run, "--json", "--episodes", "1", *flags)[1])

    assert [each["task"] for each in scores()] == [[0.5, 0.5], [-0.5, 0]]
    near, far = scores("--task", "[0.2, 0]", "--task", "[9, 9]")
    assert far["return_mean"] < -100 < near["return_mean"]
    assert rllib("evaluate", run, "--task", "left")[0] == 2


def test_an_adapted_policy_is_saved_and_exported(run, rllib, tmp_path):
    start, seen = rllib_evo.load_policy(run), np.zeros(2, np.float32)
    adapted, _ = start.adapt(gym.make("PointEnv", max_episode_steps=10), 2, task=[0.4, -0.2])
    action = adapted.act(seen, greedy=True)
    assert not np.allclose(action, start.act(seen, greedy=True))
    rllib_evo.save_policy(adapted, tmp_path / "adapted")
    np.testing.assert_array_equal(rllib_evo.load_policy(tmp_path / "adapted").act(seen, greedy=True), action)
    assert rllib("evaluate", "adapted", "--env", "PointEnv", "--episodes", "1")[0] == 0
    assert "Name its env with --env" in rllib("evaluate", "adapted")[2]
    with pytest.raises(ValueError, match="is not empty"):
        rllib_evo.save_policy(adapted, run)

    assert rllib("export", run, "--out", "own.pt2", "--task", "[0.4, -0.2]", "--adapt-steps", "2")[0] == 0
    graph = torch.export.load(tmp_path / "own.pt2").module()
    exported = graph({"observation": torch.zeros(1, 2), "noise": torch.zeros(1, 2)})["action"][0]
    np.testing.assert_allclose(exported.detach(), action, atol=1e-6)

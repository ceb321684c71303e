"""Remote runners and Learners."""

import time

import numpy as np
import pytest
import ray

from rllib_evo import ray_compat
from rllib_evo.algorithms.social.learner import PolicyGradientLearner

pytestmark = pytest.mark.slow


def test_ppo_trains_the_same_with_a_remote_runner_and_learner(build, tmp_path):
    local, remote = build("SCM/PPO"), build("SCM/PPO", num_env_runners=1, num_learners=1, evaluation_num_env_runners=1)
    for _ in range(2):
        assert remote.train()["episode_reward_mean"] == local.train()["episode_reward_mean"]
    np.testing.assert_equal(remote.get_weights(), local.get_weights())
    assert set(remote.evaluate()["env_runners"]["agent_episode_returns_mean"]) == {"a", "b"}
    remote.save(tmp_path)
    local.train()
    local.restore(str(tmp_path))
    np.testing.assert_equal(local.get_weights(), remote.get_weights())


@pytest.mark.parametrize(("rule", "method"), [("A3C", "apply_a3c_gradients"), ("IMPALA", "learn_by_impala")])
def test_a_slow_runner_holds_nobody_up(rule, method, build, monkeypatch):
    """The slow runner needs 3.6 s for a fragment. In lockstep, 40 updates would take over a minute."""
    algorithm = build(f"MOA/{rule}", env="toy_teams.RLlibMeeting", env_config={"delays": {2: 0.2}}, num_env_runners=2)
    times, update = [], getattr(PolicyGradientLearner, method)
    monkeypatch.setattr(PolicyGradientLearner, method, lambda *given: times.append(time.monotonic()) or update(*given))
    while len(times) < 40:
        algorithm.training_step()
    assert times[-1] - times[0] < 25


@pytest.mark.parametrize("overlaps", [False, True])
def test_ppo_learns_while_its_runner_samples_only_if_asked(overlaps, build, monkeypatch):
    algorithm = build("SocialBaseline/PPO", num_env_runners=1, sample_while_learning=overlaps)
    pending, learn = [], PolicyGradientLearner.learn_by_ppo
    monkeypatch.setattr(
        PolicyGradientLearner,
        "learn_by_ppo",
        lambda *given: pending.append(len(algorithm.dispatcher.pending)) or learn(*given),
    )
    assert [algorithm.train()["timesteps_total"] for _ in range(2)] == [36, 72]
    assert pending == [overlaps] * 4


@pytest.mark.parametrize("rule", ["PPO", "A3C", "IMPALA"])
def test_training_goes_on_when_a_runner_is_killed(rule, build):
    algorithm = build(f"MOA/{rule}", num_env_runners=2)
    results = [algorithm.train()]
    ray.kill(ray_compat.runner_actors(algorithm.env_runner_group)[1], no_restart=False)
    while not results[-1]["fault_tolerance"]["num_remote_worker_restarts"]:
        results.append(algorithm.train())
    assert np.all(np.diff([result["timesteps_total"] for result in results]) == 36)
    assert algorithm.train()["fault_tolerance"]["num_healthy_workers"] == 2

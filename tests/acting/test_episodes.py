import gymnasium as gym
import numpy as np
import pytest
import torch
from toy_envs import Poisoned, Structured, Target, Toy

from rllib_evo.acting.episodes import Episode, play
from rllib_evo.acting.mlp_policy import MLPPolicy, actor_layout
from rllib_evo.acting.scoring import score
from rllib_evo.envs import time_limits
from rllib_evo.learning.replay import CUT, columns
from rllib_evo.models.actor import Actor


def random_policy(env, activation="tanh", scale=1.0, seed=0):
    spaces = env.observation_space, env.action_space
    genome = actor_layout(*spaces, [8, 8], activation).initial_parameters(np.random.default_rng(seed))
    return MLPPolicy(*spaces, [8, 8], activation, scale * genome)


@pytest.mark.parametrize("activation", ["tanh", "relu", "leaky_relu"])
@pytest.mark.parametrize("env", [Target(), Structured()])
def test_the_numpy_policy_acts_as_the_torch_module(env, activation):
    policy = random_policy(env, activation, scale=3)
    actor = Actor(actor_layout(env.observation_space, env.action_space, [8, 8], activation), env.action_space)
    actor.genome.data = torch.tensor(policy.get_state()["genome"])
    observation, _ = env.reset(seed=0)
    flat = torch.tensor(gym.spaces.flatten(env.observation_space, observation), dtype=torch.float32)
    np.testing.assert_allclose(policy.act(observation), actor(flat[None])[0].detach(), atol=1e-5)


@pytest.mark.parametrize("seed", range(20))
def test_saturated_actions_stay_inside_any_box(seed):
    rng, env = np.random.default_rng(seed), Toy()
    low = rng.normal(size=6).astype(np.float32) * 10
    env.action_space = gym.spaces.Box(low, low + rng.uniform(0, 3, 6).astype(np.float32))
    assert env.action_space.contains(random_policy(env, scale=100, seed=seed).act([0.5, -0.5]))


def test_a_batch_is_not_mistaken_for_one_observation():
    with pytest.raises(ValueError, match="one observation"):
        random_policy(Toy()).act(np.zeros((4, 2)))


def test_rows_replay_the_episode_and_stretches_add_up_to_it():
    env = gym.make("Pendulum-v1")
    policy = random_policy(env)
    summary, rows = play(env, policy, seed=3)
    assert summary.total_reward == pytest.approx(score(env, policy, seed=3).total_reward)

    env.reset(seed=3)
    batch = columns(rows, 3)
    steps = [env.step(2 * action) for action in batch.action]
    np.testing.assert_array_equal([step[0] for step in steps], batch.next_observation)

    episode = Episode(env, seed=3)
    batch.terminated[[69, 139]] = CUT
    np.testing.assert_array_equal(np.concatenate([episode.advance(policy, 70) for _ in range(3)]), rows)
    assert episode.is_over


def test_an_env_may_reuse_its_observation_and_overwrite_the_action():
    class InPlace(Toy):
        state = np.zeros(2, np.float32)

        def observe(self):
            self.state[:] = self.time
            return self.state

        def reward(self, action):
            action[:] = 99
            return 0.0

    batch = columns(play(InPlace(), random_policy(InPlace()), seed=0)[1], 2)
    assert batch.observation[:, 0].tolist() == [0, 1, 2, 3, 4]
    assert np.abs(batch.action).max() <= 1


def test_a_failure_on_the_last_allowed_step_is_terminal():
    env = gym.wrappers.TimeLimit(Toy({"terminates": True}), 5)
    assert columns(play(env, random_policy(env), seed=0)[1], 2).terminated.ravel().tolist() == [0, 0, 0, 0, 1]


def test_numeric_info_is_summarised():
    summary, _ = play(Toy(), random_policy(Toy()), seed=0)
    assert (summary.info_mean, summary.info_final) == ({"time": 3}, {"time": 5})


@pytest.mark.parametrize("length", [3, 5])
@pytest.mark.parametrize("value", [np.nan, np.inf, -1e300])
@pytest.mark.parametrize("where", ["reward", "observation"])
def test_an_episode_with_anything_not_finite_is_invalid_and_gives_no_rows(where, value, length):
    env = Poisoned({"share": 1, "where": where, "value": value, "length": length})
    summary, rows = play(env, random_policy(env, "relu"), seed=0)
    assert not summary.is_valid
    assert len(rows) == 0


def test_an_action_with_a_nan_in_its_last_entry_never_reaches_the_env():
    env = Target()
    policy = random_policy(env)
    policy.get_state()["genome"][-1] = np.nan
    summary, _ = play(env, policy, seed=0)
    assert policy.num_outputs > 1
    assert (summary.is_valid, summary.length) == (False, 0)


@pytest.mark.parametrize("play_once", [play, score])
def test_an_endless_episode_is_an_error_unless_the_env_has_a_time_limit(monkeypatch, play_once):
    monkeypatch.setattr(time_limits, "LONGEST_UNLIMITED_EPISODE", 50)
    env = Toy({"length": np.inf})
    with pytest.raises(RuntimeError, match="max_episode_steps"):
        play_once(env, random_policy(env), 0)
    assert play(gym.wrappers.TimeLimit(env, 80), random_policy(env), 0)[0].length == 80


def test_a_policy_that_was_not_meta_trained_says_that_it_cannot_adapt():
    with pytest.raises(TypeError, match="MAML"):
        random_policy(Target()).adapt(Target(), steps=1)

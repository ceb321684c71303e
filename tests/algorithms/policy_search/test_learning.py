"""All seven algorithms learn, on their defaults."""

import gymnasium as gym
import numpy as np
import pytest
from toy_envs import Target

from rllib_evo.checkpoint.format_1 import defaults_of
from rllib_evo.policy.scoring import score
from rllib_evo.registry import ALGORITHMS

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("ray_address")]

FAMILY = ["AES-RL", "CEM-RL", "ERL", "P-CEM-RL", "ACEM-RL", "(1+1)-ES", "TD3"]


def train_until(name, config, *, goal, max_steps):
    """Return the policy once its reported return has reached `goal` twice running."""
    algorithm, streak = ALGORITHMS[name](config={"seed": 0, **config}), 0
    while streak < 2:
        result = algorithm.train()
        streak = streak + 1 if result["episode_reward_mean"] >= goal else 0
        assert result["timesteps_total"] < max_steps, f"The return is still {result['episode_reward_mean']}."
    algorithm.stop()
    return algorithm.get_policy()


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *((name, {}) for name in FAMILY),
        ("P-CEM-RL", {"parallel_critic": True}),
        *((name, defaults_of(name)) for name in ("AES-RL", "CEM-RL")),
        ("AES-RL", {"critic_batch_norm": False}),
    ],
)
def test_it_swings_the_pendulum_up(name, settings):
    policy = train_until(name, {"env": "Pendulum-v1", **settings}, goal=-220, max_steps=300_000)
    # A policy that has not learned scores about -1,200.
    assert np.mean([score(gym.make("Pendulum-v1"), policy, seed).total_reward for seed in range(20)]) > -300


@pytest.mark.parametrize(
    ("name", "settings"),
    [*((name, {}) for name in FAMILY), ("CEM-RL", {"gradient_share": 0}), ("AES-RL", {"precision": "bfloat16"})],
)
def test_the_action_approaches_the_best_one_in_an_uneven_box(name, settings):
    small = {"model": {"fcnet_hiddens": [32, 32]}, "learning_starts": 200, "timesteps_per_iteration": 200}
    config = {"env": Target, "env_config": {"length": 1, "terminates": True}, **small, **settings}
    distance = 0.1  # an untrained actor is off by 2
    policy = train_until(name, config, goal=-(distance**2), max_steps=20_000)  # the env checks the box
    np.testing.assert_allclose(policy.act([0.5, -0.5]), Target.best, atol=distance)


def test_evolution_gets_the_car_up_the_hill_where_the_learner_settles_for_standing_still():
    policy = train_until("AES-RL", {"env": "MountainCarContinuous-v0"}, goal=90, max_steps=400_000)
    assert np.mean([score(gym.make("MountainCarContinuous-v0"), policy, seed).total_reward for seed in range(10)]) > 85

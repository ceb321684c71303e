"""What the family promises of its deterministic policy, beyond the shared contract."""

import json
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from support import HYBRIDS, POLICY_SEARCH, learner_of
from toy_envs import Structured

import rllib_evo
from rllib_evo.state import state_of

pytestmark = pytest.mark.parametrize("name", POLICY_SEARCH)


def test_actors_and_critics_take_their_own_learning_rates_after_a_restore(name, build, tmp_path):
    def critics(algorithm):
        return algorithm.learner.call(lambda learner: state_of(learner.critics)["parameters"])

    build = partial(build, normalize_rewards=False)  # it rescales the critics without a learning rate
    donor = build(name)
    donor.train()
    donor.save(tmp_path)
    frozen, actors_frozen = build(name, lr=0), build(name, actor_lr=0)
    for restored in (frozen, actors_frozen):
        restored.restore(str(tmp_path))
        restored.train()

    np.testing.assert_array_equal(critics(frozen), critics(donor))
    assert not np.array_equal(critics(actors_frozen), critics(donor))
    # Actors that do not learn end the same whatever their critics did, and unlike those that do.
    donor.train()
    np.testing.assert_equal(actors_frozen.get_weights(), frozen.get_weights())
    if name in HYBRIDS:  # whose published policy need not be the learner's
        assert not np.array_equal(*(learner_of(each).acting_genome() for each in (donor, frozen)))
        return
    assert not np.array_equal(donor.get_policy().act([1, 0, 0]), frozen.get_policy().act([1, 0, 0]))


def test_the_loaded_policy_acts_as_the_module_does(name, build, tmp_path):
    algorithm = build(name, env=Structured)
    algorithm.train()
    algorithm.save(tmp_path)
    policy = rllib_evo.load_policy(tmp_path)
    observation, _ = Structured().reset(seed=0)
    flat = torch.tensor(gym.spaces.flatten(Structured.observation_space, observation), dtype=torch.float32)

    assert Structured.action_space.contains(policy.act(observation))
    expected = algorithm.get_module().forward_inference({"obs": flat[None]})["actions"][0]
    np.testing.assert_allclose(policy.act(observation), expected, atol=1e-5)


def test_the_reported_return_is_that_of_the_checkpoints_policy(name, build, tmp_path):
    algorithm = build(name, env="toy_envs.Counting")
    algorithm.train()
    reported = algorithm.train()["episode_reward_mean"]
    algorithm.save(tmp_path)
    assert reported == pytest.approx(5 * rllib_evo.load_policy(tmp_path).act([0.5, -0.5])[0])
    assert reported == pytest.approx(algorithm.evaluate()["env_runners"]["episode_return_mean"])
    assert reported == json.loads((tmp_path / "rllib_evo.json").read_text())["episode_return_mean"]


def test_the_penalty_pulls_a_saturated_actor_back(name, build):
    if name in (*HYBRIDS, "BaselineSAC"):
        pytest.skip("SAC's entropy does that.")

    def genome_after(**settings):
        algorithm = build(name, actor_lr=0.02, **settings)
        weights = {key: value + 3 for key, value in algorithm.get_weights()["default_policy"].items()}
        algorithm.set_weights({"default_policy": weights})
        algorithm.train()
        return algorithm.genome[-9:]  # the output layer

    assert genome_after().sum() < genome_after(saturation_penalty=0).sum()


def test_the_search_goes_on_from_a_genome_that_was_set(name, build):
    algorithm, donor = build(name, env="toy_envs.Counting"), build(name, env="toy_envs.Counting")
    weights = {"default_policy": {key: value + 3 for key, value in donor.get_weights()["default_policy"].items()}}
    algorithm.set_weights(weights)
    assert algorithm.train()["episode_reward_mean"] == pytest.approx(5)
    assert donor.train()["episode_reward_mean"] != pytest.approx(5)

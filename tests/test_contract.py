"""What every registered algorithm must do."""

import json
import pickle
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from ray.tune.registry import get_trainable_cls
from ray.tune.utils import flatten_dict
from support import own_state, run_python, tiny_config
from toy_envs import Structured

import rllib_evo
from rllib_evo.registry import ALGORITHMS

pytestmark = pytest.mark.parametrize("name", ALGORITHMS)

CONTINUE_ELSEWHERE = """
import pickle, sys, pathlib
import ray
from ray.rllib.algorithms.algorithm import Algorithm
from support import own_state

ray.init()
for folder in pathlib.Path().iterdir():
    algorithm = Algorithm.from_checkpoint(str(folder.resolve()))
    result = algorithm.train()
    (folder / "continued.pkl").write_bytes(pickle.dumps((result, own_state(algorithm))))
"""


@pytest.fixture(scope="module")
def continued(ray_address, tmp_path_factory):
    """By name: the result and state after a third iteration, here and in a new process."""
    root, here = tmp_path_factory.mktemp("checkpoints"), {}
    for name in ALGORITHMS:
        algorithm = tiny_config(name, replay_buffer_config={"capacity": 150}).build_algo()
        algorithm.train()
        algorithm.train()
        algorithm.save(root / name)
        here[name] = algorithm.train(), own_state(algorithm)
        algorithm.stop()
    process = run_python(CONTINUE_ELSEWHERE, cwd=root, RAY_ADDRESS=ray_address)
    assert process.returncode == 0, process.stderr
    return {name: (here[name], pickle.loads((root / name / "continued.pkl").read_bytes())) for name in ALGORITHMS}


def test_it_is_registered_and_its_config_is_public(name, ray_address):
    assert get_trainable_cls(name) is ALGORITHMS[name]
    assert getattr(rllib_evo, ALGORITHMS[name].config_class.__name__)().algo_class is ALGORITHMS[name]


def test_it_trains_and_reports_the_result_keys(name, build):
    algorithm = build(name)
    before = algorithm.get_policy().act([1, 0, 0])
    first, last = (flatten_dict(algorithm.train()) for _ in range(2))

    assert not np.array_equal(algorithm.get_policy().act([1, 0, 0]), before)
    own = [key for key in last if key.startswith(("env_runners/", f"{algorithm.result_prefix}/"))]
    assert set(own) <= set(algorithm.result_keys()) <= set(first)
    assert all(np.isfinite(last[key]) for key in algorithm.result_keys())
    for statistic in ("mean", "min", "max"):
        assert last[f"episode_reward_{statistic}"] == last[f"env_runners/episode_return_{statistic}"]
    assert last["episode_reward_min"] < last["episode_reward_mean"] < last["episode_reward_max"]
    assert last["timesteps_total"] == last["num_env_steps_sampled_lifetime"] > first["timesteps_total"] > 0
    assert last["env_runners/num_episodes"] >= 5


def test_a_new_process_continues_exactly_where_the_checkpoint_was_made(name, continued):
    (result, state), (result_elsewhere, state_elsewhere) = continued[name]
    np.testing.assert_equal(state_elsewhere, state)
    for key in ("training_iteration", *ALGORITHMS[name].result_keys()):
        np.testing.assert_equal(flatten_dict(result_elsewhere)[key], flatten_dict(result)[key], err_msg=key)


def test_it_can_go_back_to_an_earlier_state(name, build):
    algorithm = build(name, replay_buffer_config={"capacity": 150})
    algorithm.train()
    earlier = algorithm.get_state()
    algorithm.train()
    expected = own_state(algorithm)
    algorithm.set_state(earlier)
    algorithm.train()
    np.testing.assert_equal(own_state(algorithm), expected)


def test_its_own_state_is_plain_data(name, build):
    def leaves(value):
        if isinstance(value, (dict, list, tuple)):
            return [leaf for item in (value.values() if isinstance(value, dict) else value) for leaf in leaves(item)]
        return [value]

    algorithm = build(name)
    algorithm.train()
    assert all(isinstance(leaf, (np.ndarray, int, float, str, type(None))) for leaf in leaves(own_state(algorithm)))


def test_a_changed_learning_rate_takes_effect_after_a_restore(name, build, tmp_path):
    def critics(algorithm):
        return algorithm.learner.call(lambda learner: learner.critics.get_state()["parameters"])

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


def test_a_seed_repeats_exactly_and_another_differs(name, build):
    def state_after_training(**settings):
        algorithm = build(name, **settings)
        algorithm.train()
        algorithm.train()
        return algorithm.get_policy().act([1, 0, 0]), own_state(algorithm)

    first = state_after_training(seed=5)
    np.testing.assert_equal(state_after_training(seed=5), first)
    assert state_after_training(seed=6)[0] != first[0]
    # Watching must not change what is watched.
    assert state_after_training(seed=5, num_report_episodes=7, evaluation_interval=1)[0] == first[0]


def test_training_goes_on_from_weights_that_were_set(name, build):
    algorithm, donor = build(name, env="toy_envs.Counting"), build(name, env="toy_envs.Counting")
    weights = {"default_policy": {key: value + 3 for key, value in donor.get_weights()["default_policy"].items()}}
    algorithm.set_weights(weights)
    assert algorithm.train()["episode_reward_mean"] == pytest.approx(5)
    assert donor.train()["episode_reward_mean"] < 4.9


@pytest.mark.parametrize("as_dict", [lambda config: config.to_dict(), lambda config: dict(config.items())])
@pytest.mark.filterwarnings("error::rllib_evo.core.settings.ConfigNotice")
def test_its_config_survives_a_trip_through_a_dict(name, as_dict):
    config = tiny_config(name, num_gpus=0.5)
    config.validate()
    assert type(config)().update_from_dict(as_dict(config)).settings() == config.settings()

"""What every registered algorithm must do."""

import json
import pickle

import numpy as np
import pytest
from ray.tune.registry import get_trainable_cls
from ray.tune.utils import flatten_dict
from support import CASES, POLICY_SEARCH, algorithm_of, own_state, run_python, tiny_config

import rllib_evo
from rllib_evo.acting.scoring import score
from rllib_evo.envs.social.outcomes import SOCIAL_METRICS

pytestmark = pytest.mark.parametrize("name", CASES)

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


def weights(algorithm):
    return np.concatenate([array.ravel() for module in algorithm.get_weights().values() for array in module.values()])


def small_replay(name):
    """One that has wrapped around by the time it is saved."""
    return {"replay_buffer_config": {"capacity": 150}} if name in POLICY_SEARCH else {}


@pytest.fixture(scope="module")
def continued(ray_address, tmp_path_factory):
    """By name: the result and state after a third iteration, here and in a new process."""
    root, here = tmp_path_factory.mktemp("checkpoints"), {}
    for name in CASES:
        algorithm = tiny_config(name, **small_replay(name)).build_algo()
        algorithm.train()
        algorithm.train()
        algorithm.save(root / name.replace("/", "-"))
        here[name] = algorithm.train(), own_state(algorithm)
        algorithm.stop()
    process = run_python(CONTINUE_ELSEWHERE, cwd=root, RAY_ADDRESS=ray_address)
    assert process.returncode == 0, process.stderr
    return {
        name: (here[name], pickle.loads((root / name.replace("/", "-") / "continued.pkl").read_bytes()))
        for name in CASES
    }


def test_it_is_registered_and_its_config_is_public(name, ray_address):
    assert get_trainable_cls(name.partition("/")[0]) is algorithm_of(name)
    assert getattr(rllib_evo, algorithm_of(name).config_class.__name__)().algo_class is algorithm_of(name)


def test_it_trains_and_reports_the_result_keys(name, build):
    algorithm = build(name)
    before = weights(algorithm)
    first, last = (flatten_dict(algorithm.train()) for _ in range(2))

    assert not np.array_equal(weights(algorithm), before)
    own = [key for key in last if key.startswith(("env_runners/", f"{algorithm.result_prefix}/"))]
    from_the_env = ("env_runners/info_", "env_runners/agent_")
    assert {key for key in own if not key.startswith(from_the_env)} <= set(algorithm.result_keys()) <= set(first)
    may_be_nan = {*SOCIAL_METRICS, *(() if name.endswith("PPO") else ("kl", "kl_coeff"))}
    assert {key.rpartition("/")[2] for key in algorithm.result_keys() if not np.isfinite(last[key])} <= may_be_nan
    for statistic in ("mean", "min", "max"):
        assert last[f"episode_reward_{statistic}"] == last[f"env_runners/episode_return_{statistic}"]
    assert last["episode_reward_min"] < last["episode_reward_mean"] < last["episode_reward_max"]
    assert last["timesteps_total"] == last["num_env_steps_sampled_lifetime"] > first["timesteps_total"] > 0
    assert last["env_runners/num_episodes"] >= 5


def test_a_new_process_continues_exactly_where_the_checkpoint_was_made(name, continued):
    (result, state), (result_elsewhere, state_elsewhere) = continued[name]
    np.testing.assert_equal(state_elsewhere, state)
    for key in ("training_iteration", *algorithm_of(name).result_keys()):
        np.testing.assert_equal(flatten_dict(result_elsewhere)[key], flatten_dict(result)[key], err_msg=key)


def test_it_can_go_back_to_an_earlier_state(name, build):
    algorithm = build(name, **small_replay(name))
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
    donor = build(name)
    donor.train()
    donor.save(tmp_path)
    same, slower = build(name), build(name, lr=donor.config.lr / 2)
    for restored in (same, slower):
        restored.restore(str(tmp_path))
    for algorithm in (donor, same, slower):
        algorithm.train()
    assert np.array_equal(weights(same), weights(donor))
    assert not np.array_equal(weights(slower), weights(donor))


def test_the_loaded_policy_is_the_trained_one_and_scores_as_reported(name, build, tmp_path):
    algorithm = build(name, num_report_episodes=30)
    untrained = algorithm.get_policy()
    result = algorithm.train()
    algorithm.save(tmp_path)
    env = algorithm.env_creator.factory()
    before, held, loaded = (
        [score(env, policy, seed).total_reward for seed in range(30)]
        for policy in (untrained, algorithm.get_policy(), rllib_evo.load_policy(tmp_path))
    )
    assert loaded == held != before
    assert result["episode_reward_mean"] == pytest.approx(np.mean(loaded), abs=4 * np.std(loaded) * np.sqrt(2 / 30))
    assert result["episode_reward_mean"] == json.loads((tmp_path / "rllib_evo.json").read_text())["episode_return_mean"]


def test_training_goes_on_from_weights_that_were_set(name, build):
    algorithm = build(name)
    algorithm.set_weights({key: {n: w + 3 for n, w in each.items()} for key, each in algorithm.get_weights().items()})
    algorithm.train()
    assert weights(algorithm).mean() == pytest.approx(3, abs=0.3)


def test_a_seed_repeats_exactly_and_another_differs(name, build):
    def state_after_training(**settings):
        algorithm = build(name, **settings)
        algorithm.train()
        algorithm.train()
        return weights(algorithm), own_state(algorithm)

    first = state_after_training(seed=5)
    np.testing.assert_equal(state_after_training(seed=5), first)
    assert not np.array_equal(state_after_training(seed=6)[0], first[0])
    # Watching must not change what is watched.
    assert np.array_equal(state_after_training(seed=5, num_report_episodes=7, evaluation_interval=1)[0], first[0])


@pytest.mark.parametrize("as_dict", [lambda config: config.to_dict(), lambda config: dict(config.items())])
@pytest.mark.filterwarnings("error::rllib_evo.settings.ConfigNotice")
def test_its_config_survives_a_trip_through_a_dict(name, as_dict):
    config = tiny_config(name, num_gpus=0.5)
    config.validate()
    assert type(config)().update_from_dict(as_dict(config)).settings() == config.settings()

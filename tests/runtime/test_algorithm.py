"""The base, as RLlib and Tune users meet it."""

import json
import time

import gymnasium as gym
import numpy as np
import pytest
import ray
import torch
from ray import tune
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.core.rl_module.rl_module import RLModule
from support import TINY, learner_of, own_state, replay_rows, weights
from toy_envs import Broken, Toy

import rllib_evo
from rllib_evo.checkpoint.files import CheckpointError
from rllib_evo.runtime import learner, resources
from rllib_evo.runtime.env_runner import EVALUATION_KEYS
from rllib_evo.settings import ConfigNotice


def test_tune_runs_it_by_name_on_an_env_that_only_the_driver_registered(ray_address, tmp_path):
    class OnlyHere(Toy):
        def reward(self, action):
            return 2.0

    gym.register("OnlyHere-v0", entry_point=OnlyHere)
    config = TINY | {"env": "OnlyHere-v0", "num_workers": 1}
    analysis = tune.run(
        "(1+1)-ES",
        config=config,
        stop={"timesteps_total": 400},
        checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=True),
        storage_path=str(tmp_path),
        verbose=0,
    )
    (trial,) = analysis.trials
    assert (trial.last_result["training_iteration"], trial.last_result["episode_reward_mean"]) == (2, 10)
    assert trial.last_result["fault_tolerance"]["num_healthy_workers"] == 1
    assert Toy.action_space.contains(rllib_evo.load_policy(trial.checkpoint).act([0, 0]))


def test_tune_raises_a_bad_key_on_the_driver(ray_address, tmp_path):
    with pytest.raises(ValueError, match="Did you mean `gamma`"):
        tune.run("TD3", config=TINY | {"gama": 0.9}, storage_path=str(tmp_path), verbose=0)


def test_a_name_given_to_register_env_gets_rllibs_context(build):
    tune.register_env("mine", lambda context: Toy({"length": context["length"] + context.worker_index}))
    assert build("TD3", env="mine", env_config={"length": 3}).train()["episode_len_mean"] == 3


def test_algorithm_callbacks_fire(build, tmp_path):
    calls = []

    class Watcher(RLlibCallback):
        def on_algorithm_init(self, *, algorithm, **kwargs):
            algorithm.set_weights(algorithm.get_weights())
            calls.append("init")

        def on_evaluate_end(self, **kwargs):
            calls.append("evaluate")

        def on_train_result(self, *, result, **kwargs):
            calls.append(result["episode_reward_mean"])

        def on_checkpoint_loaded(self, **kwargs):
            calls.append("loaded")

    algorithm = build("AES-RL", env=Toy, callbacks=Watcher, evaluation_interval=1)
    algorithm.train()
    algorithm.restore(algorithm.save(tmp_path))
    assert calls == ["init", "evaluate", 5.0, "loaded"]


@pytest.mark.parametrize(("unit", "duration", "episodes"), [("episodes", 3, 3), ("timesteps", 20, 3)])
def test_evaluation_has_its_own_env_and_counts_no_training_steps(build, unit, duration, episodes):
    algorithm = build(
        "CEM-RL/paper",
        env=Toy,
        evaluation_interval=1,
        evaluation_duration=duration,
        evaluation_duration_unit=unit,
        evaluation_config={"env_config": {"length": 8}},
    )
    result = algorithm.train()
    evaluated = result["evaluation"]["env_runners"]
    assert set(evaluated) == {*EVALUATION_KEYS, "agent_episode_returns_mean", "info_mean", "info_final"}
    assert (evaluated["episode_return_mean"], evaluated["num_episodes"]) == (8, episodes)
    assert (result["episode_reward_mean"], result["timesteps_total"]) == (5, 250)
    assert (result["env_runners"]["info_final"], evaluated["info_mean"]) == ({"time": 5}, {"time": 4.5})


def test_an_exception_in_the_env_reaches_the_caller(build):
    with pytest.raises(ZeroDivisionError, match="the user's own bug"):
        build("AES-RL", env=Broken).train()


def test_bfloat16_computes_differently_but_keeps_float32_weights(build):
    exact, reduced = build("TD3", precision="float32"), build("TD3", precision="bfloat16")
    for algorithm in (exact, reduced):
        algorithm.train()
    critics = [learner_of(algorithm).critics.parameters for algorithm in (exact, reduced)]
    assert critics[1].dtype == torch.float32
    assert 0 < (critics[0] - critics[1]).abs().mean() < 0.01


@pytest.mark.filterwarnings("ignore:The Learner was given a GPU")
@pytest.mark.parametrize("name", ["AES-RL", "TD3"])
def test_the_checkpoint_of_a_learner_given_a_gpu_opens_without_one(build, tmp_path, name):
    algorithm = build(name, num_gpus=1)
    assert algorithm.train()["search"]["actor_updates"] > 0
    on_cpu = build(name)
    on_cpu.restore(algorithm.save(tmp_path))
    np.testing.assert_equal(own_state(on_cpu), own_state(algorithm))


@pytest.fixture
def saved(build, tmp_path, monkeypatch):
    monkeypatch.setattr(learner, "REPLAY_BLOCK_BYTES", 1000)
    monkeypatch.chdir(tmp_path)
    algorithm = build("AES-RL")
    algorithm.train()
    algorithm.save_to_path("my run")
    return algorithm, tmp_path / "my run"


def test_relative_paths_and_rllibs_own_module_loading_work(saved):
    algorithm, folder = saved
    restored = type(algorithm).from_checkpoint("my run")
    np.testing.assert_equal(own_state(restored), own_state(algorithm))
    restored.stop()
    module = RLModule.from_checkpoint(folder / "learner_group/learner/rl_module/default_policy")
    np.testing.assert_equal(module.get_state(), algorithm.get_weights()["default_policy"])


def test_a_smaller_replay_keeps_the_newest_rows_and_can_be_saved_over_the_larger(saved, build):
    algorithm, folder = saved
    smaller = build("AES-RL", buffer_size=40)
    smaller.restore_from_path(folder)
    smaller.save_to_path(folder)
    newest = replay_rows(algorithm)[-40:]
    algorithm.restore_from_path(folder)
    np.testing.assert_array_equal(replay_rows(algorithm), newest)


def test_a_missing_replay_stops_a_restore_but_not_load_policy(saved):
    algorithm, folder = saved
    (folder / "replay/00001.npy").unlink()
    with pytest.raises(CheckpointError, match="replay/00001.npy is missing"):
        algorithm.restore_from_path(folder)
    assert rllib_evo.load_policy(folder).act([1, 0, 0]) == algorithm.get_policy().act([1, 0, 0])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / "rllib_evo.json").unlink(), "cut short"),
        (lambda folder: (folder / "rllib_evo.json").write_text('{"form'), "cut short"),
        (lambda folder: (folder / "policy.safetensors").write_bytes(b"abc"), "policy.safetensors has 3 of"),
        (lambda folder: (folder / "rllib_evo.json").write_text(json.dumps({"format": 99})), "format 99.*Upgrade"),
    ],
)
def test_a_damaged_or_newer_checkpoint_is_named_as_such(saved, damage, message):
    algorithm, folder = saved
    damage(folder)
    for load in (rllib_evo.load_policy, algorithm.restore_from_path, type(algorithm).from_checkpoint):
        with pytest.raises(CheckpointError, match=message):
            load(folder)


def test_another_algorithms_checkpoint_is_refused(saved, build):
    with pytest.raises(CheckpointError, match="of AES-RL, not of TD3"):
        build("TD3").restore_from_path(saved[1])


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ({"model_config": {"fcnet_activation": "tanh"}}, "model_config"),
        ({"critic_layer_norm": False}, "critic_layer_norm"),
        ({"env": Toy}, "observation size"),
    ],
)
def test_a_restore_into_other_networks_is_refused_by_name(saved, build, change, name):
    with pytest.raises(CheckpointError, match=f"was saved with `{name}`"):
        build("AES-RL", **change).restore_from_path(saved[1])


@pytest.mark.parametrize("form", ["dict", "object", "Tune's dict of an object"])
def test_a_restore_takes_the_networks_that_the_config_leaves_open(build, tmp_path, form):
    first = build("TD3", model_config={"fcnet_hiddens": [5], "fcnet_activation": "tanh"}, critic_layer_norm=False)
    first.train()
    folder = first.save_to_path(tmp_path / "first")
    given = {"env": first.config.env, "lr": 0.125, "min_sample_timesteps_per_iteration": 50}
    config = first.config_class.resolved(given)
    second = type(first)({"dict": given, "object": config}.get(form, config.to_dict()))
    second.restore_from_path(build("TD3", model_config={"fcnet_hiddens": [7]}).save_to_path(tmp_path / "other"))
    with pytest.warns(ConfigNotice, match=r"those of the checkpoint.*`model_config.fcnet_hiddens` = \[5\]"):
        second.restore_from_path(folder)
    np.testing.assert_array_equal(weights(second), weights(first))
    assert (second.config.lr, second.config.critic_layer_norm) == (0.125, False)
    assert second.train()["training_iteration"] == 2
    second.stop()


def test_a_default_that_is_given_counts_as_named_and_a_refusal_loses_nothing(build, tmp_path):
    first = build("TD3", model_config={"fcnet_hiddens": [5], "fcnet_activation": "tanh"})
    first.save_to_path(tmp_path)
    second = type(first)({"env": first.config.env, "model": {"fcnet_activation": "relu"}})
    before = weights(second)
    with pytest.raises(CheckpointError, match="was saved with `model_config`"):
        second.restore_from_path(tmp_path)
    np.testing.assert_array_equal(weights(second), before)
    second.stop()


def test_evaluation_goes_on_after_a_restore_as_it_would_have(saved, build):
    algorithm, folder = saved
    first = algorithm.evaluate()["env_runners"]["episode_return_mean"]
    algorithm.save_to_path(folder)
    restored = build("AES-RL")
    restored.restore_from_path(folder)
    second, again = (each.evaluate()["env_runners"]["episode_return_mean"] for each in (algorithm, restored))
    assert second == again != first


def test_evaluate_by_hand_uses_the_evaluation_config(build):
    algorithm = build("TD3", env=Toy, evaluation_config={"env_config": {"length": 8}})
    assert algorithm.evaluate()["env_runners"]["episode_return_mean"] == 8
    assert algorithm.compute_single_action([0, 1]) == algorithm.get_policy().act([0, 1])


def test_an_algorithm_that_failed_to_build_can_still_be_named():
    algorithm_class = rllib_evo.TD3Config().algo_class
    assert repr(algorithm_class.__new__(algorithm_class)) == "TD3"


def test_waiting_for_resources_in_use_is_announced(ray_address, monkeypatch):
    monkeypatch.setattr(resources, "_PATIENCE_S", 1)
    holder = ray.util.placement_group([{"GPU": 1}])
    ray.get(holder.ready())
    while ray.available_resources().get("GPU"):
        time.sleep(0.05)
    with pytest.warns(UserWarning, match="Waiting for GPU in use elsewhere"):
        resources.warn_if_taken([{"CPU": 1, "GPU": 1}])
    ray.util.remove_placement_group(holder)

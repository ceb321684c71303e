import json
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from support import learner_of, own_state, run_python, weights
from toy_tasks import Levers

import rllib_evo
from rllib_evo import MAMLConfig
from rllib_evo.algorithms.maml.maml import MAML
from rllib_evo.envs.meta.point import PointEnv
from rllib_evo.settings import ConfigError, ConfigNotice

LEVERS = {"env": "toy_tasks.Levers", "episodes_per_task": 20, "inner_lr": 1.0, "min_sample_timesteps_per_iteration": 0}
OWN_TASKS = """
from toy_tasks import Levers
class Task(dict): pass
class Family(Levers):
    def sample_tasks(self, n): return [*map(Task, super().sample_tasks(n))]
"""
ADAPT_WITHOUT_RAY = """
import gymnasium, ray, rllib_evo
policy, returns = rllib_evo.load_policy(".").adapt(gymnasium.make("PointEnv"), steps=3)
print(len(returns), ray.is_initialized())
"""


@pytest.mark.filterwarnings("ignore::rllib_evo.settings.ConfigNotice")
def test_both_older_sets_of_keys_keep_their_meaning():
    first = {"random_seed": 3, "outer_lr": 0.5, "num_inner_updates": 3, "num_sgd_iter": 2, "num_workers": 7}
    first |= {"num_envs_per_worker": 25, "sample_batch_size": 200, "horizon": 100, "use_gae": True, "lambda": 0.97}
    first |= {"observation_filter": "NoFilter", "batch_mode": "complete_episodes", "tf_session_args": {"a": 1}}
    config = MAMLConfig.resolved(first)
    assert (config.seed, config.lr, config.inner_adaptation_steps, config.maml_optimizer_steps) == (3, 0.5, 3, 2)
    assert (config.meta_batch_size, config.num_env_runners, config.rule().episodes_per_task) == (7, 0, 50)
    both = MAMLConfig.resolved({"num_workers": 2, "meta_batch_size": 9, "lambda_": 0.5, "use_meta_env": False})
    assert (both.meta_batch_size, both.num_env_runners) == (9, 2)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"env": "Pendulum-v1"}, r"lacks `sample_tasks\(n\)` and `set_task\(task\)`, or else `sample_reset_args"),
        ({"env": "toy_teams.Meeting"}, "multi-agent"),
        ({"num_tasks": 5}, r"`meta_batch_size` \(20\) cannot be above `num_tasks`"),
        ({"model": {"custom_model": "mine"}}, "Unknown model `mine`"),
        ({"precision": "bfloat16"}, "float32"),
    ],
)
def test_what_cannot_work_is_refused_before_training(settings, message):
    with pytest.raises(ConfigError, match=message):
        MAML.unchecked_resource_request({"env": "PointEnv"} | settings)


@pytest.mark.parametrize(
    ("settings", "episodes"),
    [
        ({"sample_batch_size": 200}, 20),
        ({"evaluation_duration_unit": "timesteps", "evaluation_duration": 5000}, 10),
        ({"evaluation_config": {"sample_batch_size": 300}}, 30),
        ({"evaluation_config": MAMLConfig().training(horizon=100, sample_batch_size=300)}, 30),
    ],
)
def test_rllibs_evaluation_adapts_from_as_many_episodes_as_were_asked_for(settings, episodes):
    config = MAMLConfig.resolved({"horizon": 100, "evaluation_interval": 1} | settings)
    assert config.get_evaluation_config_object().rule().episodes_per_task == episodes


def test_the_papers_baseline_is_the_value_function():
    assert MAMLConfig.resolved({"baseline": "learned"}).value_function == "learned"


def test_a_setting_that_the_value_function_ignores_draws_a_notice():
    with pytest.warns(ConfigNotice, match="`vf_loss_coeff` has no effect"):
        MAMLConfig.resolved({"vf_loss_coeff": 0.05})


def test_a_fragment_length_that_cannot_count_names_the_setting_that_it_needs():
    with pytest.warns(ConfigNotice, match="`rollout_fragment_length` has no effect: `max_episode_steps` is not set"):
        MAMLConfig.resolved({"rollout_fragment_length": 200})


def test_each_step_is_reported_and_the_return_is_that_of_the_last_on_held_out_tasks(build):
    result = build("MAML", inner_adaptation_steps=2, min_sample_timesteps_per_iteration=0).train()
    training, held_out = result["maml"]["training"], result["maml"]["held_out"]
    assert list(training) == list(held_out) == ["step_0", "step_1", "step_2"]
    assert result["episode_reward_mean"] == held_out["step_2"]["episode_return_mean"]
    assert result["episode_reward_mean_adapt_2"] == training["step_2"]["episode_return_mean"]
    assert result["timesteps_total"] == round(sum(s["episode_len_mean"] * s["num_episodes"] for s in training.values()))


@pytest.mark.parametrize(("inner_lr", "low", "high"), [(0, -0.1, 0.1), (1.0, 0.15, 1)])
def test_the_gain_comes_from_the_inner_step(build, inner_lr, low, high):
    result = build("MAML", **LEVERS | {"inner_lr": inner_lr, "num_report_episodes": 30}).train()
    assert low < result["maml"]["held_out_gain"] < high
    assert result["env_runners"]["info_final"]["success"] == pytest.approx(result["episode_reward_mean"])


@pytest.mark.parametrize(
    "settings",
    [
        {
            "value_function": "learned",
            "learn_inner_lr": True,
            "kl_target": 0.01,
            "inner_grad_clip": 0.1,
            "num_tasks": None,
        },
        {"outer_algorithm": "TRPO", "observation_filter": "MeanStdFilter", "value_function": "learned"},
        {"inner_adaptation_steps": 2, "earlier_steps_weight": 1, "initial_log_std": -1},
        {"env": "toy_tasks.Reaching", "env_config": {"goals": 5}, "num_tasks": 5},
        {"env": "Pendulum-v1", "use_meta_env": False, "num_tasks": 500, "inner_adaptation_steps": 0},
        {"env": "toy_tasks.PointByResetArguments", "meta_gradient": "frozen", "num_gpus_per_learner": 1},
    ],
)
@pytest.mark.filterwarnings("ignore:The Learner was given a GPU")
def test_its_options_train_and_a_meta_test_between_save_and_restore_changes_nothing(build, tmp_path, settings):
    straight, restored = build("MAML", **settings), build("MAML", **settings)
    straight.train()
    straight.save(tmp_path)
    restored.restore(str(tmp_path))
    before = weights(restored)
    restored.play_published([1, 2])
    restored.get_policy().adapt(restored.env_creator.factory(), steps=2)
    assert np.array_equal(weights(restored), before)
    straight.train(), restored.train()
    np.testing.assert_equal(own_state(restored), own_state(straight))
    assert (weights(restored) != before).mean() > 0.5


def test_reports_and_a_loaded_policy_hold_out_the_pool_also_after_a_restore(build, tmp_path, rllib):
    settings = {"env": "toy_tasks.Wages", "num_tasks": 1, "meta_batch_size": 1, "num_report_episodes": 20}
    first, restored = build("MAML", **settings), build("MAML", **settings)
    first.train()
    first.save(tmp_path)
    restored.restore(str(tmp_path))
    result = restored.train()
    other = 1 - result["maml"]["training"]["step_1"]["episode_return_mean"]
    assert result["episode_reward_min"] == result["episode_reward_max"] == other
    assert json.loads(rllib("evaluate", ".", "--json")[1])[0]["returns"] == [other] * 10


def test_the_learner_first_replays_the_weights_that_played_and_its_groups_change_nothing(build, monkeypatch):
    settings = {"inner_adaptation_steps": 2, "meta_batch_size": 3, "maml_optimizer_steps": 1, "inner_grad_clip": 0.1}
    together = build("MAML", **settings).train()["maml"]
    monkeypatch.setattr("rllib_evo.algorithms.maml.learner.STEPS_IN_A_GROUP", {"cpu": 128})  # two tasks, then one
    grouped = build("MAML", **settings).train()["maml"]
    assert max(abs(together["kl"]), abs(together["inner_kl"])) < 1e-9
    for name in ("grad_norm", "inner_grad_norm", "entropy"):
        assert grouped[name] == pytest.approx(together[name], rel=1e-4)


@pytest.mark.parametrize("max_kl", [0.001, 0.02])
def test_trpo_moves_the_adapted_policies_about_as_far_as_it_may(build, max_kl):
    algorithm = build("MAML", outer_algorithm="TRPO", max_kl=max_kl, min_sample_timesteps_per_iteration=0)
    figures = algorithm.train()["maml"]
    assert max_kl / 5 < figures["kl"] <= max_kl
    assert figures["policy_loss"] < 0  # it was 0 where the batch was played


def test_with_scaled_observations_the_learner_the_module_and_the_loaded_policy_agree(build, tmp_path):
    settings = {"env": "PendulumMass", "max_episode_steps": 20, "normalize_observations": True}
    algorithm = build("MAML", **settings, maml_optimizer_steps=1, min_sample_timesteps_per_iteration=0)
    assert abs([algorithm.train() for _ in range(2)][-1]["maml"]["kl"]) < 1e-9
    algorithm.save(tmp_path)
    policy, seen = rllib_evo.load_policy(tmp_path), np.float32([0.6, 0.8, 5])
    assert policy.meta_learned.scaling[1, 2] < 0.8  # the speed's factor
    mean = algorithm.get_module().forward_inference({"obs": torch.tensor(seen)[None]})["action_dist_inputs"][0, 0]
    assert policy.act(seen, greedy=True) == pytest.approx([2 * float(mean)], rel=1e-4)
    learned, env = policy.meta_learned, algorithm.env_creator.factory()
    plain = replace(learned, parameters=learned.architecture.folded(learned.parameters, learned.scaling), scaling=None)
    assert policy.adapt(env, 0).returns == policy.of_meta_learned(plain).adapt(env, 0).returns


def test_candidates_for_the_best_policy_all_meet_the_same_tasks(build):
    """Otherwise an early policy that drew near goals stays the best for good."""
    algorithm, returns = build("MAML", lr=0, num_ranking_episodes=12), []
    for _ in range(2):
        algorithm.train()
        returns.append(
            [episode.total_reward for episode in algorithm._play_for_ranking(algorithm.scoring_state(), 10, 0, False)]
        )
    assert returns[0] == returns[1]
    assert len(set(returns[0])) == 12


@pytest.mark.parametrize("is_free", [True, False])
def test_the_first_actions_have_the_spread_that_was_asked_for(build, is_free):
    algorithm = build("MAML", initial_log_std=-2, model_config={"free_log_std": is_free})
    outputs = algorithm.get_module().forward_inference({"obs": torch.zeros(1, 2)})["action_dist_inputs"]
    assert outputs.tolist() == [[0, 0, -2, -2]]


def test_a_benchmark_in_meta_worlds_form_trains_on_its_own_split_and_is_tested_on_the_other(build, tmp_path, rllib):
    """Its training tasks pay 1 at each of 3 steps, and its test tasks 10."""
    algorithm = build("MAML", env="toy_tasks.Reaching", env_config={"goals": 3}, num_tasks=6)
    figures = algorithm.train()["maml"]
    assert [figures[name]["step_1"]["episode_return_mean"] for name in ("training", "held_out")] == [3, 30]
    assert figures["held_out"]["step_0"]["success_rate"] == 1  # though only the first step is one
    assert len(set(algorithm._fingerprints)) == 6
    algorithm.save(tmp_path)
    (scores,) = json.loads(rllib("evaluate", ".", "--json")[1])
    assert (scores["return_mean_by_step"], scores["success_rate"]) == ([30, 30], 1)


@pytest.mark.parametrize(("kl_target", "factor"), [(1e-12, 2), (10, 0.5), (None, 1)])
def test_the_kl_penalty_follows_its_target(build, kl_target, factor):
    algorithm = build("MAML", kl_target=kl_target, min_sample_timesteps_per_iteration=0)
    assert [algorithm.train()["maml"]["kl_coeff"] for _ in range(2)] == pytest.approx([5e-4, 5e-4 * factor])


@pytest.mark.parametrize("where", ["reward", "observation"])
def test_episodes_that_meet_a_nan_are_counted_and_teach_nothing(build, where):
    env = {"env": "toy_envs.Poisoned", "env_config": {"where": where, "share": 0.6}, "use_meta_env": False}
    algorithm = build("MAML", **env, num_tasks=500)
    result = algorithm.train()
    assert result["env_runners"]["num_invalid_episodes_lifetime"] > 0
    assert np.isfinite([result["episode_reward_mean"], *weights(algorithm)]).all()


def test_a_loaded_policy_adapts_to_the_envs_own_task_and_stays_as_it_was(build, tmp_path, rllib):
    algorithm = build("MAML", **LEVERS)
    algorithm.train()
    algorithm.save(tmp_path)
    policy, env = rllib_evo.load_policy(tmp_path), Levers()
    for lever in (5, 6, 7):
        env.reset_task({"lever": lever})
        adapted, returns = policy.adapt(env, steps=4, episodes=50)
        assert (adapted.act(0, greedy=True), len(returns)) == (lever, 5)
        assert returns[0] < 0.6 < 0.8 < returns[-1]
    np.testing.assert_equal(policy.meta_learned.parameters, learner_of(algorithm).get_weights()["network.start"])
    with pytest.raises(ValueError, match="The policy maps"):
        policy.adapt(gym.make("PointEnv"))

    default, longer = (
        json.loads(rllib("evaluate", ".", "--json", *flags)[1])[0] for flags in ([], ["--adapt-steps", "3"])
    )
    assert (len(default["return_mean_by_step"]), len(longer["return_mean_by_step"])) == (2, 4)
    assert longer["return_mean"] == pytest.approx(longer["return_mean_by_step"][-1])
    assert longer["return_mean"] == pytest.approx(longer["success_rate"])
    assert longer["success_rate"] == pytest.approx(np.mean(longer["successes"]))
    assert longer["return_mean"] > default["return_mean"] > default["return_mean_by_step"][0]


def test_an_env_without_a_time_limit_is_adapted_to_with_that_of_training(build, tmp_path):
    build("MAML", max_episode_steps=10).save(tmp_path)
    policy, far = rllib_evo.load_policy(tmp_path), [100, 0]  # each step costs about 100
    adapted, returns = policy.adapt(PointEnv(), task=far)
    assert returns + adapted.adapt(PointEnv(), task=far).returns == pytest.approx([-1000] * 4, rel=0.02)
    assert policy.adapt(gym.make("PointEnv"), 0, task=far).returns == pytest.approx([-10_000], rel=0.1)
    with pytest.raises(ConfigError, match="`seed` cannot be None"):
        policy.adapt(PointEnv(), seed=None)


@pytest.mark.parametrize("use_meta_env", [True, False])
def test_evaluate_draws_tasks_only_if_training_did(build, tmp_path, rllib, use_meta_env):
    env = {"env_config": {"goal_distances": [100, 100]}, "use_meta_env": use_meta_env, "num_tasks": 500}
    build("MAML", **env).save(tmp_path)
    (scores,) = json.loads(rllib("evaluate", ".", "--json", "--episodes", "2")[1])
    assert (scores["return_mean"] < -100) == use_meta_env


@pytest.mark.slow
def test_its_model_serves_rllibs_own_ppo_on_both_api_stacks(ray_address):
    base = (
        PPOConfig()
        .environment("Pendulum-v1")
        .env_runners(num_env_runners=0)
        .training(train_batch_size=200, num_epochs=1)
    )
    new = base.copy().rl_module(rl_module_spec=RLModuleSpec(rllib_evo.MAMLModule))
    old = base.copy().api_stack(False, False).training(model={"custom_model": "maml_mlp"})
    for config in (new, old):
        algorithm = config.build_algo()
        before = weights(algorithm)
        algorithm.train()
        assert (weights(algorithm) != before).mean() > 0.5
        algorithm.stop()


@pytest.mark.slow
@pytest.mark.parametrize("env", ["PointEnv", "PendulumMass"])
def test_the_number_of_runners_changes_nothing(build, env):
    settings = {"env": env, "model_config": {"fcnet_hiddens": [64, 64]}, "meta_batch_size": 3}
    alone, spread = build("MAML", **settings), build("MAML", **settings, num_env_runners=2)
    results = [[each.train() for _ in range(2)][-1] for each in (alone, spread)]
    np.testing.assert_equal(own_state(spread), own_state(alone))
    np.testing.assert_equal(results[0]["maml"], results[1]["maml"])


@pytest.mark.slow
def test_a_runner_that_has_built_no_env_yet_takes_tasks_of_a_class_in_the_envs_module(build, tmp_path, monkeypatch):
    (tmp_path / "own_tasks.py").write_text(OWN_TASKS)
    monkeypatch.syspath_prepend(tmp_path)
    result = build("MAML", env="own_tasks.Family", num_env_runners=2, min_sample_timesteps_per_iteration=0).train()
    assert result["maml"]["training"]["step_1"]["num_episodes"] == 6


@pytest.mark.slow
def test_it_learns_the_point_task_without_seeing_the_goal(ray_address, tmp_path):
    config = MAMLConfig().environment("PointEnv").training(seed=0, min_sample_timesteps_per_iteration=1_800_000)
    algorithm = config.training(num_report_episodes=100).build_algo()
    figures = algorithm.train()["maml"]
    algorithm.save(tmp_path)
    algorithm.stop()
    assert figures["held_out"]["step_0"]["episode_return_mean"] < -35
    assert figures["held_out"]["step_1"]["episode_return_mean"] >= -17
    assert figures["held_out_gain"] >= 20
    assert run_python(ADAPT_WITHOUT_RAY, cwd=tmp_path).stdout == "4 False\n"


def test_the_rate_follows_its_schedule_within_an_iteration(build):
    algorithm = build(
        "MAML", **LEVERS | {"min_sample_timesteps_per_iteration": 500}, lr_schedule=[[400, 0.1], [401, 0]]
    )
    history = [algorithm.get_weights()["default_policy"]["network.start"]]
    for _ in range(2):
        algorithm.train()
        history.append(algorithm.get_weights()["default_policy"]["network.start"])
    assert [np.array_equal(history[index], history[index + 1]) for index in (0, 1)] == [False, True]
    with pytest.raises(ConfigError, match="must rise"):
        MAMLConfig.resolved({"env": "PointEnv", "lr_schedule": [[5, 0.1], [5, 0]]})


def test_given_weights_keep_their_scaling(build):
    first, second = (build("MAML", normalize_observations=True, lr=0, seed=seed) for seed in (0, 1))
    first.train()
    second.set_weights(first.get_weights())
    second.train()
    np.testing.assert_equal(second.get_weights(), first.get_weights())

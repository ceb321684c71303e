"""Each figure has one definition wherever it appears, and a policy is given with the reason it was chosen."""

import json

import gymnasium as gym
import numpy as np
import pytest
import toy_faults
from ray import tune
from support import PPO, QUICK, action_of, replay_rows, results_in, turning, weights
from toy_envs import Toy
from toy_tasks import Wages

import rllib_evo
from rllib_evo.registry import algorithm_named

FAMILIES = ["TD3", "AES-RL", "ES", "A3C", "MERL", "MAML", "IDAPT/SAC"]
ACTION = "env_runners/info_mean/action"


def on(env, name):
    """The settings with which each family trains on an ordinary env."""
    return {"env": env} | {"MAML": {"use_meta_env": False}, "IDAPT/SAC": {"target_env": env}}.get(name, {})


def scores(rllib, *arguments):
    return json.loads(rllib("evaluate", *map(str, arguments), "--json", "--no-save")[1])


# Which policy


@pytest.mark.slow
@pytest.mark.parametrize("way", ["command", "tune"])
def test_a_trial_gives_its_best_by_the_score_attribute(ray_address, tmp_path, way):
    """The action rises with the return, so the lowest is neither the latest nor the best paid."""
    saving = {"checkpoint_frequency": 1, "checkpoint_score_attribute": ACTION, "checkpoint_score_order": "min"}
    config, stop = turning(tmp_path), {"training_iteration": 3}
    if way == "command":
        experiment = {"run": "ARS", "config": config, "checkpoint_config": saving}
        trial = rllib_evo.run(experiment, stop=stop, storage_path=tmp_path)[0].path
    else:
        options = {"checkpoint_config": tune.CheckpointConfig(**saving), "storage_path": str(tmp_path), "verbose": 0}
        trial = tune.run("ARS", config=config, stop=stop, **options).trials[0].path
    actions = [result["env_runners"]["info_mean"]["action"] for result in results_in(trial)]
    assert action_of(trial) == pytest.approx(min(actions)) != actions[-1]


@pytest.mark.slow
def test_an_experiment_gives_and_names_the_best_trial_by_the_schedulers_metric(ray_address, tmp_path, capsys):
    scheduler = {"type": "pbt", "metric": "episode_len_mean", "mode": "min"}
    config = QUICK | {"env_config": {"length": {"grid_search": [9, 2]}}}
    experiment = {"run": "ARS", "config": config, "scheduler": scheduler}
    rllib_evo.run(experiment, stop={"training_iteration": 1}, storage_path=tmp_path)
    rllib_evo.load_policy(tmp_path / "ARS")
    assert "Of the 2 trials, 1_length=2 has the lowest env_runners/episode_len_mean" in capsys.readouterr().err


# Restoring


@pytest.mark.slow
@pytest.mark.parametrize("name", FAMILIES)
def test_trials_that_start_from_one_checkpoint_differ_by_their_seeds(build, tmp_path, name):
    donor = build(name)
    donor.train()
    donor.save(tmp_path)

    def trained(seed):
        algorithm = build(name, seed=seed)
        algorithm.restore_from_path(tmp_path)
        return algorithm.train()["episode_reward_mean"], weights(algorithm).tobytes()

    (one, again, other) = map(trained, (1, 1, 2))
    assert one == again
    assert one[0] != other[0]


@pytest.mark.parametrize("name", ["TD3", "AES-RL", "CEM-RL"])
def test_a_restore_into_another_env_leaves_the_replay_behind(build, tmp_path, name):
    donor, heir, twin = (build(name, env=env) for env in ("toy_faults.Shaped", "toy_envs.Toy", toy_faults.Shaped))
    donor.train()
    donor.save(tmp_path)
    with pytest.warns(UserWarning, match="The checkpoint is of toy_faults.Shaped"):
        heir.restore_from_path(tmp_path)
    for _ in range(2):
        heir.train()
    assert set(replay_rows(heir)[:, 3]) == {1}
    twin.restore_from_path(tmp_path)
    np.testing.assert_array_equal(replay_rows(twin), replay_rows(donor))


class HighWages(Wages):
    def sample_tasks(self, n):
        return [100] * n


def test_a_restore_into_another_env_leaves_the_task_pool_behind(build, tmp_path):
    donor, heir = build("MAML", env=Wages), build("MAML", env=HighWages)
    donor.train()
    donor.save(tmp_path)
    heir.restore_from_path(tmp_path)
    assert heir.train()["maml"]["training"]["step_0"]["episode_return_mean"] == 100


def test_a_grounding_that_is_restored_into_another_target_collects_again(build, tmp_path):
    donor, heir = build("IDAPT/PPO"), build("IDAPT/PPO", target_env="toy_pairs.Metered")
    while donor.train()["transfer"]["stage"] != "collect":
        pass
    donor.save(tmp_path)
    heir.restore_from_path(tmp_path)
    assert [heir.train()["transfer"]["stage"] for _ in range(2)] == ["collect", "dynamics"]


def test_a_checkpoint_of_a_given_state_is_all_of_that_state(build, tmp_path):
    algorithm = build("TD3")
    result, state, policy = algorithm.train(), algorithm.get_state(), algorithm.get_policy()
    algorithm.train()
    for name in ("a", "b"):
        algorithm.save_to_path(tmp_path / name, state=state)
    assert rllib_evo.load_policy(tmp_path / "b").act([1, 0, 0]) == policy.act([1, 0, 0])
    assert (
        json.loads((tmp_path / "b/rllib_evo.json").read_text())["episode_return_mean"] == result["episode_reward_mean"]
    )
    with pytest.raises(ValueError, match="should be all that"):
        algorithm.save_to_path(tmp_path / "a", state=algorithm.get_state("learner_group"))


# Returns and successes


@pytest.mark.parametrize("name", [*FAMILIES, "CEM-RL", "PPO"])
def test_training_and_evaluate_both_report_the_untransformed_reward(ray_address, build, rllib, tmp_path, name):
    settings = on("toy_faults.Shaped", name)
    algorithm = algorithm_named(name)(config=PPO | settings) if name == "PPO" else build(name, **settings)
    result = algorithm.train()
    algorithm.save(str(tmp_path / "run"))
    assert (
        pytest.approx(result["episode_reward_mean"])
        == scores(rllib, "run", "--episodes", 1)[0]["return_mean"]
        == pytest.approx(5)
    )
    if "plain_fitness" in result.get("search", {}):  # it learns from the shaped one
        assert result["search"]["plain_fitness"] == pytest.approx(500, abs=5)


@pytest.mark.parametrize("name", ["TD3", "PPO"])
def test_returns_are_those_from_before_normalize_reward(ray_address, build, name):
    settings = {"env": "toy_faults.with_scaled_rewards"}
    algorithm = algorithm_named(name)(config=PPO | settings) if name == "PPO" else build(name, **settings)
    assert algorithm.train()["episode_reward_mean"] == 5


def test_evaluate_leaves_out_an_episode_with_an_observation_of_nan_and_says_so(build, rllib, tmp_path):
    algorithm = build("ARS", env="toy_envs.Poisoned", env_config={"where": "observation", "length": 3})
    algorithm.save(tmp_path / "run")
    poisoned = sum(np.random.default_rng(seed).random() < 0.3 for seed in range(10))
    _, output, errors = rllib("evaluate", "run", "--json")
    (score,) = json.loads(output)
    assert (len(score["returns"]), score["invalid_episodes"]) == (10 - poisoned, poisoned)
    assert f"{poisoned} of 10 episodes of run met a NaN" in errors


@pytest.mark.parametrize("name", ["TD3", "A3C", "MAML", "IDAPT/SAC"])
def test_an_episode_that_does_not_mention_success_has_failed(build, rllib, tmp_path, name):
    algorithm = build(name, **on("toy_faults.Modest", name), num_report_episodes=20, evaluation_interval=1)
    result = algorithm.train()
    for figures in (result["env_runners"], result["evaluation"]["env_runners"]):
        assert 1 > figures["info_final"]["is_success"] == pytest.approx(figures["episode_return_mean"] / 5)
    algorithm.save(tmp_path / "run")
    (score,) = scores(rllib, "run")
    assert score["success_rate"] == pytest.approx(score["return_mean"] / 5)
    assert name != "IDAPT/SAC" or result["transfer"]["target_success"] == 0.5


def test_evaluate_pools_only_runs_with_equal_settings(build, rllib, tmp_path):
    runs = {"a": ("TD3", {}), "b": ("TD3", {"seed": 1}), "c": ("TD3", {"lr": 0.1}), "d": ("ES", {})}
    for run, (name, settings) in runs.items():
        build(name, **settings).save(tmp_path / run)
    pools = [score.get("across_runs", {}).get("runs") for score in scores(rllib, *runs, "--episodes", 1)]
    assert pools == [2, 2, None, None]
    assert "means of 2 runs like a" in rllib("evaluate", *runs, "--episodes", "1")[1]


@pytest.mark.slow
def test_pbt_replaces_a_trial_without_a_valid_episode(ray_address, tmp_path):
    options = {"where": "reward", "share": {"grid_search": [0, 1]}}
    config = QUICK | {"env": "toy_envs.Poisoned", "env_config": options, "min_sample_timesteps_per_iteration": 1}
    scheduler = {"type": "pbt", "perturbation_interval": 1, "synch": True}
    experiment = {"run": "ARS", "config": config | {"population_size": 4}, "scheduler": scheduler}
    outcomes = rllib_evo.run(experiment, stop={"training_iteration": 3}, storage_path=tmp_path)
    assert [outcome.config["env_config"]["share"] for outcome in outcomes] == [0, 0]


def test_a_run_that_ends_without_a_valid_episode_fails(ray_address, rllib):
    config = {"env_config": {"where": "reward", "share": 1}, "min_sample_timesteps_per_iteration": 1}
    flags = ("--config", json.dumps(config), "--stop", "{training_iteration: 1}", "--storage-path", "out", "--debug")
    status, _, errors = rllib("train", "--run", "ARS", "--env", "toy_envs.Poisoned", *flags)
    assert (status, "ended without a valid episode" in errors) == (1, True)


# The families' own figures


class Noting(Toy):
    """It notes the first normal draw of each episode, and the episode's first action."""

    seen = []

    def reward(self, action):
        if self.time == 1:
            Noting.seen.append((self.np_random.standard_normal(dtype=np.float32), action[0]))
        return 0.0

    def observe(self):
        return np.array([1, 0], np.float32)


def test_the_noise_on_the_weights_is_independent_of_the_envs_draws(build):
    settings = {"model_config": {"fcnet_hiddens": []}, "normalize_observations": False, "population_size": 600}
    build("ARS", env=Noting, env_config={"length": 1}, **settings).train()
    assert abs(np.corrcoef(np.transpose(Noting.seen[:600:2]))[0, 1]) < 0.2


def test_maml_evaluates_on_held_out_tasks(build):
    class Pooled(Wages):
        def sample_tasks(self, n):
            return [0] * n if n > 1 else self.np_random.integers(2, size=n).tolist()

    result = build("MAML", env=Pooled, evaluation_interval=1).train()
    assert result["maml"]["training"]["step_0"]["episode_return_max"] == 0
    assert result["evaluation"]["env_runners"]["episode_return_min"] == 1


def test_the_grounding_error_is_nan_where_a_wrapper_has_rescaled_the_state(build):
    def error(env):
        algorithm = build("IDAPT/PPO", env=env, target_env=env, max_episode_steps=10, initial_steps=30)
        while (figures := algorithm.train()["transfer"])["stage"] != "dynamics":
            pass
        return figures["grounding_error"]

    assert np.isnan(error("toy_faults.rescaled_cheetah"))
    assert np.isfinite(error("HalfCheetah-v5"))


def test_the_grounding_error_leaves_out_steps_whose_velocities_were_clipped():
    from rllib_evo.algorithms.idapt.probing import Probe, Steps
    from rllib_evo.rollout.episode_rows import row_type

    env, rows = gym.make("Hopper-v5"), np.zeros(4, row_type((11,), np.float32, 0, 3))
    rows["is_last"][[1, 3]], rows["action"] = True, 0.5
    for first, speed in ((0, 0), (2, 30)):
        env.reset(seed=0)
        env.unwrapped.set_state(env.unwrapped.init_qpos, np.full(6, speed))
        rows["observation"][first : first + 2] = env.unwrapped._get_obs(), env.step(np.zeros(3))[0]
    assert Probe(env).grounding_error(lambda features, action, rng: (0 * action, ()), Steps.of(rows)) < 0.01


def test_a_source_and_a_target_are_matched_by_their_keys(build):
    pair = {"env": "toy_faults.Keyed", "target_env": "toy_faults.Keyed", "target_env_config": {"order": ["b", "a"]}}
    figures = build("IDAPT/SAC", **pair).train()["transfer"]
    assert figures["target_return"] == pytest.approx(figures["source_return"])


def test_generations_in_which_all_teams_tie_select_no_migrant(build):
    algorithm = build("MERL", env_config={"constants": [1, 1]}, mirrored_search=False)
    assert np.isnan(algorithm.train()["merl"]["migrant_selection_rate"])


def test_a_teams_reward_does_not_rise_when_a_poorly_paid_agent_leaves(build, rllib, tmp_path):
    algorithm = build("MERL", env_config={"constants": [4, 0], "leaves_at": 1})
    result = algorithm.train()
    algorithm.save(tmp_path / "run")
    assert result["episode_reward_mean"] == scores(rllib, "run")[0]["return_mean"] == 5 * 2


# What an env gets


@pytest.mark.parametrize("actions", ["offset", "shapeless", "parts"])
def test_rllibs_own_algorithms_act_within_the_envs_space(ray_address, rllib, tmp_path, actions):
    options = {"actions": actions, "observations": "plain"}
    trainable = algorithm_named("PPO")(config=PPO | {"env": "toy_faults.Strict", "env_config": options})
    assert trainable.train()["env_runners"]["num_env_failures_lifetime"] == 0
    trainable.save(str(tmp_path / "run"))
    trainable.stop()
    assert scores(rllib, "run", "--episodes", 2)[0]["returns"] == [5, 5]


@pytest.mark.parametrize("name", ["TD3", "A3C", "MAML", "IDAPT/SAC"])
def test_envs_that_are_open_together_have_their_own_indices(build, tmp_path, name):
    options = {"env_config": {"ports": str(tmp_path)}, "evaluation_interval": 1}
    options |= {"target_env_config": options["env_config"]} if name == "IDAPT/SAC" else {}
    build(name, **on("toy_faults.Registering", name), **options).train()
    assert len(list(tmp_path.iterdir())) >= 3


@pytest.mark.slow
def test_so_they_have_under_rllibs_own_algorithms_with_seeds_of_their_own(ray_address, tmp_path):
    env = {"env": "toy_faults.Registering", "env_config": {"ports": str(tmp_path)}}
    workers = {"num_env_runners": 2, "num_envs_per_env_runner": 2, "evaluation_interval": 1}
    trainable = algorithm_named("PPO")(config=PPO | env | workers)
    trainable.train()
    seeds = [path.read_text() for path in tmp_path.iterdir()]
    trainable.stop()
    assert len(set(seeds)) == len(seeds) == 6

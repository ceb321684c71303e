"""Nothing that a run has earned is deleted or left unreadable unless the user asks for it."""

import json
import os
import signal
import subprocess
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
import toy_faults
import yaml
from ray import tune
from support import PPO, QUICK, TINY, TINY_IDAPT, action_of, iterations_in, results_in, tiny_config, turning
from toy_envs import Toy

import rllib_evo
from rllib_evo.checkpoint import files as checkpoint
from rllib_evo.checkpoint.folders import Folder
from rllib_evo.registry import algorithm_named

DQN = {"env": "CartPole-v1", "num_env_runners": 0, "min_sample_timesteps_per_iteration": 30}


# The best policy


@pytest.mark.slow
def test_a_run_that_peaks_collapses_and_is_resumed_still_gives_its_peak_policy(ray_address, rllib, tmp_path, capsys):
    experiment = {"run": "ARS", "config": turning(tmp_path), "storage_path": "out"}
    rllib_evo.run(experiment, stop={"training_iteration": 8})
    kept = set(Path("out/ARS/0").glob("*/rllib_evo.json"))
    (outcome,) = rllib_evo.run("out/ARS", resume=True, stop={"training_iteration": 30})

    returns = [result["episode_reward_mean"] for result in results_in(outcome.path)]
    assert returns[-1] < 0 < returns[0] < returns[2]
    assert 5 * action_of("out/ARS") == pytest.approx(returns[2])
    assert action_of("out/ARS", latest=True) == action_of(outcome.checkpoint) < 0
    assert kept < set(Path("out/ARS/0").glob("*/rllib_evo.json"))

    (tmp_path / "turned").unlink()
    capsys.readouterr()
    for flags, action, said in (
        ((), returns[2] / 5, "from iteration 3"),
        (["--latest"], -returns[-1] / 5 - 5, "latest"),
    ):
        _, output, errors = rllib("evaluate", "out/ARS", "--json", *flags)
        assert (json.loads(output)[0]["return_mean"], said in errors) == (pytest.approx(5 * action, abs=1e-4), True)
        assert said in rllib("export", "out/ARS", "--out", "a.pt2", *flags)[2]
        exported = torch.export.load("a.pt2").module()({"observation": torch.tensor([[0.5, -0.5]])})
        assert exported["action"].item() == pytest.approx(action, abs=1e-4)


@pytest.mark.slow
def test_plain_tune_keeps_the_peak_policy_and_stores_no_class_by_value(ray_address, tmp_path):
    saving = tune.CheckpointConfig(checkpoint_at_end=True)
    options = {"stop": {"training_iteration": 20}, "storage_path": str(tmp_path), "verbose": 0}
    analysis = tune.run("ARS", config=turning(tmp_path) | {"num_learners": 1}, checkpoint_config=saving, **options)
    assert action_of(analysis.trials[0].checkpoint) < 0 < action_of(analysis.experiment_path)
    pickles = list(Path(analysis.trials[0].checkpoint.path).rglob("*.pkl"))
    assert len(pickles) > 10
    assert [path for path in pickles if b"_make_skeleton_class" in path.read_bytes()] == []


@pytest.mark.slow
def test_a_lucky_report_does_not_make_a_policy_the_best(ray_address, tmp_path):
    config = QUICK | {"env": "toy_faults.Lottery", "callbacks": "toy_faults.Sinking", "lr": 0, "num_env_runners": 1}
    saving = {"checkpoint_config": {"checkpoint_frequency": 1}, "storage_path": str(tmp_path)}
    (outcome,) = rllib_evo.run({"run": "ARS", "config": config, **saving}, stop={"training_iteration": 3})
    assert outcome.result["episode_reward_mean"] == 100
    assert action_of(outcome.path) > 0 > action_of(outcome.checkpoint)


def best_of(trial):
    (manifest,) = Path(trial).glob("best_*/rllib_evo.json")
    return json.loads(manifest.read_text())


def test_the_best_by_an_evaluation_is_a_policy_that_was_evaluated(ray_address, tmp_path):
    config = turning(tmp_path) | {"evaluation_interval": 2, "lr": 0.01, "weight_noise": 0.1}
    saving = {"checkpoint_score_attribute": "evaluation/env_runners/episode_return_mean"}
    experiment = {"run": "ARS", "config": config, "checkpoint_config": saving}
    (outcome,) = rllib_evo.run(experiment, stop={"training_iteration": 3}, storage_path=tmp_path, debug=True)
    assert best_of(outcome.path)["result"]["training_iteration"] == 2
    assert best_of(outcome.path)["best"]["value"] == pytest.approx(5 * action_of(outcome.path))


def test_a_lucky_rate_of_success_does_not_outlive_episodes_that_mention_none(build, tmp_path):
    from rllib_evo.checkpoint.folders import Folder
    from rllib_evo.runtime.ranking import Goal

    Goal(key := "env_runners/info_final/is_success").write(Folder.at(tmp_path))
    algorithm = build("ARS", env=Toy, callbacks_on_train_result=lambda result, **_: result.update({key: 0.4}))
    algorithm.keep_best_in(Folder.at(tmp_path / "trial"))
    algorithm.train()
    assert [best_of(tmp_path / "trial")["best"][name] for name in ("reported", "value")] == [0.4, 0]


@pytest.mark.slow
def test_the_best_checkpoint_trains_on_with_a_new_replay(ray_address, build, tmp_path):
    (outcome,) = rllib_evo.run({"run": "TD3", "config": TINY}, stop={"training_iteration": 1}, storage_path=tmp_path)
    (best,) = Path(outcome.path).glob("best_*")
    algorithm = build("TD3")
    with pytest.warns(UserWarning, match="without the replay"):
        algorithm.restore_from_path(best)
    figures = algorithm.train()["search"]
    assert (figures["replay_size"], figures["critic_updates"]) == (240, pytest.approx(2 * (240 - 60), abs=20))


@pytest.mark.slow
def test_a_transfer_keeps_every_round_and_gives_the_last_whatever_the_target_pays(ray_address, tmp_path, capsys):
    config = TINY_IDAPT | {"target_env": "toy_pairs.Metered", "target_env_config": {"poisoned": True}}
    (outcome,) = rllib_evo.run({"run": "IDAPT", "config": config}, storage_path=tmp_path)
    seen = np.full(rllib_evo.load_policy(outcome.path).observation_space.shape, 0.3)
    runs = [*(f"{outcome.path}/round_{number}" for number in range(3)), outcome.path, outcome.checkpoint]
    actions = [tuple(rllib_evo.load_policy(run).act(seen)) for run in runs]
    assert (len(set(actions[:3])), len(set(actions[2:]))) == (3, 1)
    assert "round_2: the last finished round" in capsys.readouterr().err


# Checkpoints


@pytest.mark.slow
def test_a_resume_keeps_the_stored_checkpoint_config_and_passes_over_a_damaged_checkpoint(ray_address, rllib):
    flags = ("train", "-f", "tiny.yaml", "-n", "mine", "--stop")
    assert rllib(*flags, "{training_iteration: 5}", "--checkpoint-freq", "1", "--keep-checkpoints-num", "50")[0] == 0
    state = Path("out/mine/0/checkpoint_000004/algorithm_state.pkl")
    state.write_bytes(bytes(state.stat().st_size))
    status, output, errors = rllib(*flags, "{training_iteration: 10}", "--resume")
    assert (status, "goes on after iteration 4" in output) == (0, True)
    assert "checkpoint_000004 is damaged: algorithm_state.pkl" in errors
    assert len(list(Path("out/mine/0").glob("checkpoint_*"))) == 5 + 6
    assert iterations_in("out/mine/0") == [list(range(1, 11))] * 2


def test_one_changed_byte_is_noticed(build, tmp_path):
    algorithm = build("TD3")
    algorithm.train()
    algorithm.save(tmp_path)
    content = bytearray((block := tmp_path / "replay/00000.npy").read_bytes())
    content[-4] ^= 1
    block.write_bytes(content)
    with pytest.raises(ValueError, match="replay/00000.npy is not as it was written"):
        algorithm.restore_from_path(tmp_path)


@pytest.mark.parametrize("name", ["replay_buffer.pkl", "env_runner/state.pkl"])
def test_a_checkpoint_of_rllibs_own_algorithm_that_has_lost_a_file_is_refused(ray_address, tmp_path, name):
    trainable = algorithm_named("DQN")(config=dict(DQN))
    trainable.save(str(tmp_path))
    (tmp_path / name).unlink()
    with pytest.raises(ValueError, match=f"{name} is missing"):
        trainable.restore(str(tmp_path))
    trainable.stop()


class Interrupting(Toy):
    steps = 0

    def reward(self, action):
        self.steps += 1
        if self.steps == 300:
            os.kill(os.getpid(), signal.SIGINT)
        return 1.0


def test_debug_saves_by_the_clock_and_when_it_is_interrupted(ray_address, tmp_path, monkeypatch):
    experiment = {"run": "ARS", "config": QUICK | {"env": Interrupting}, "stop": {"training_iteration": 99}}
    with pytest.raises(KeyboardInterrupt):
        rllib_evo.run(experiment, debug=True, storage_path=tmp_path)
    assert [path.name for path in tmp_path.glob("ARS/debug/checkpoint_*")] == ["checkpoint_000000"]

    monkeypatch.setattr("rllib_evo.experiment.storing.saving.SECONDS_BETWEEN_CHECKPOINTS", 0)
    monkeypatch.setattr("rllib_evo.experiment.storing.saving.MOST_TIME_SAVING", 1e9)
    rllib_evo.run({"run": "ARS", "config": QUICK}, stop={"training_iteration": 4}, debug=True, storage_path=tmp_path)
    assert sorted(path.name[-1] for path in tmp_path.glob("ARS-2/debug/checkpoint_*")) == list("123")


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=20m", "tmpfs", disk], capture_output=True).returncode:
        pytest.skip("A small file system cannot be mounted here.")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.mark.slow
def test_a_full_disk_is_named_and_costs_no_earlier_result(start, small_disk, tmp_path):
    experiment = {"run": "ARS", "config": QUICK, "checkpoint_freq": 1, "storage_path": str(small_disk)}
    (tmp_path / "mine.yaml").write_text(yaml.safe_dump({"mine": experiment}))
    program = "from rllib_evo.cli.main import main\nfrom rllib_evo.experiment.execution import supervisor"
    (tmp_path / "impatient.py").write_text(f"{program}\nsupervisor.STORE_PATIENCE_S = 3\nmain()")
    command, trial = start("impatient", "train", "-f", "mine.yaml", cwd=tmp_path), small_disk / "mine/0"
    command.wait_until(lambda: list(trial.glob("checkpoint_00001*/trial.pkl")))
    with (small_disk / "filler").open("ab", buffering=0) as filler:
        while command.child.poll() is None:  # whatever the run frees is taken too
            try:
                filler.write(bytes(4096))
            except OSError:
                time.sleep(0.001)
    assert (command.child.wait(), "is on a full disk" in command.output) == (1, True), command.output
    assert [log[:10] for log in iterations_in(trial)] == [list(range(1, 11))] * 2

    (small_disk / "filler").unlink()
    goal = len(results_in(trial)) + 2
    command = start("rllib_evo", "train", "--resume", trial.parent, "--stop", f"{{training_iteration: {goal}}}")
    assert command.child.wait(120) == 0, command.output
    assert iterations_in(trial) == [list(range(1, goal + 1))] * 2


# The statistics of `NormalizeObservation`


@pytest.mark.parametrize("runners", [0, pytest.param(2, marks=pytest.mark.slow)])
def test_the_policy_keeps_the_statistics_of_its_envs_wrapper(build, rllib, tmp_path, runners):
    settings = QUICK | {"env": "toy_faults.normalised", "model_config": {"fcnet_hiddens": []}, "lr": 0.5}
    algorithm = build("ARS", **settings, num_env_runners=runners, evaluation_interval=10)
    result = [algorithm.train() for _ in range(10)][-1]
    assert min(result["episode_reward_mean"], result["evaluation"]["env_runners"]["episode_return_mean"]) > 4
    algorithm.save(tmp_path / "run")

    assert json.loads(rllib("evaluate", "run", "--json", "--episodes", "1")[1])[0]["return_mean"] > 4
    with pytest.warns(UserWarning, match="Give it observations without that"):
        policy = rllib_evo.load_policy("run")
    assert policy.act([999.0]) < -0.8 < 0.8 < policy.act([1001.0])
    assert rllib("export", "run", "--out", "a.pt2")[0] == 0
    raw = [[999.0], [1000.2], [2000.0]]
    exported = torch.export.load("a.pt2").module()({"observation": torch.tensor(raw)})["action"]
    np.testing.assert_allclose(exported, [policy.act(each) for each in raw], atol=1e-3)

    restored = build("ARS", **settings)
    restored.restore_from_path(tmp_path / "run")
    assert restored.train()["episode_reward_min"] > 4


@pytest.mark.parametrize("name", ["TD3", "A3C", "MERL", "MAML", "IDAPT/PPO", "PPO"])
def test_every_family_saves_those_statistics(ray_address, build, tmp_path, name):
    env = "toy_faults.normalised"
    own = {"MAML": {"use_meta_env": False}, "IDAPT/PPO": {"target_env": env}}.get(name, {})
    algorithm = algorithm_named(name)(config=PPO | {"env": env}) if name == "PPO" else build(name, env=env, **own)
    algorithm.train()
    algorithm.save(str(tmp_path))
    assert checkpoint.load(Folder.at(tmp_path), checkpoint.POLICY)["normaliser"]["mean"] == pytest.approx(1000, abs=1)


def test_statistics_that_the_policy_could_not_apply_are_refused(build):
    with pytest.raises(ValueError, match="changed again after `NormalizeObservation`"):
        build("TD3", env="toy_faults.normalised", env_config={"stacked": True})


@pytest.mark.parametrize("seed", range(5))
def test_the_runners_pooled_statistics_are_those_of_all_their_observations(seed):
    from rllib_evo.envs.normaliser import SharedStatistics, pooled

    rng, total, seen = np.random.default_rng(seed), None, []
    for _ in range(3):
        start = total
        for _ in range(3 if start else 1):  # runners that set out together
            (shared := SharedStatistics()).normaliser = start
            shared.attach(env := gym.wrappers.NormalizeObservation(Toy()))
            for observation in rng.normal(50, 3, (rng.integers(1, 30), 2)):
                env.observation(observation)
                seen.append(observation)
            total = pooled(total, start, shared.normaliser)
    np.testing.assert_allclose([total.mean, total.variance], [np.mean(seen, 0), np.var(seen, 0)], rtol=2e-3)


# Envs that crash or hang


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *((name, {"env": "toy_faults.OftenFlaky"}) for name in ("AES-RL", "CEM-RL", "TD3", "ES", "A3C")),
        ("MOA/PPO", {"env": "toy_faults.FlakyMeeting"}),
        ("MERL", {"env": "toy_faults.FlakyPulling", "population_size": 60}),  # over 100 copies fail at once
        ("MAML", {"env": "toy_faults.FlakyLevers"}),
        ("IDAPT/SAC", {"env": "toy_faults.OftenFlaky", "target_env": "toy_faults.OftenFlaky", "initial_steps": 30}),
    ],
)
def test_an_env_that_raises_now_and_then_loses_only_that_episode(build, caplog, name, settings):
    algorithm = build(name, **settings)
    results = [algorithm.train() for _ in range(3)]
    figures = results[-1]["env_runners"]
    assert figures["num_env_failures_lifetime"] > 0
    assert figures["num_invalid_episodes_lifetime"] > 0
    assert "the simulator has gone" in caplog.text
    assert all(np.isfinite(result["episode_reward_mean"]) for result in results)
    if settings["env"].endswith("OftenFlaky"):
        assert {(result["episode_reward_min"], result["episode_len_mean"]) for result in results} == {(5, 5)}


@pytest.mark.parametrize("team", [False, True])
def test_so_it_does_under_rllibs_own_algorithms(ray_address, team):
    agents = {"policies": ["a", "b"], "policy_mapping_fn": lambda agent, *_, **__: agent}
    env = {"env": "toy_faults.FlakyRLlibMeeting", **agents} if team else {"env": "toy_faults.OftenFlaky"}
    trainable = algorithm_named("PPO")(config=PPO | env)
    result = [trainable.train() for _ in range(2)][-1]
    trainable.stop()
    assert result["env_runners"]["num_env_failures_lifetime"] >= 4
    assert team or result["episode_reward_min"] == result["episode_reward_mean"] == 5


@pytest.mark.slow
@pytest.mark.parametrize("runners", [0, 1])
def test_a_run_on_an_env_that_raises_once_in_3000_steps_reaches_its_stop_rule(ray_address, tmp_path, runners):
    config = {"env_config": {"length": 200}, "num_env_runners": runners, "min_sample_timesteps_per_iteration": 5000}
    experiment = {"run": "ARS", "env": "toy_faults.Flaky", "config": config}
    (outcome,) = rllib_evo.run(experiment, stop={"timesteps_total": 40_000}, storage_path=tmp_path)
    assert (outcome.is_finished, outcome.result["episode_reward_mean"]) == (True, 200)
    assert outcome.result["env_runners/num_env_failures_lifetime"] >= 13
    assert iterations_in(outcome.path) == [list(range(1, outcome.result["training_iteration"] + 1))] * 2


@pytest.mark.slow
def test_a_trial_that_dies_more_often_than_max_failures_but_gets_on_finishes_with_each_result_once(
    ray_address, tmp_path, capsys
):
    (fuses := tmp_path / "fuses").mkdir()
    for iteration in (3, 6):
        (fuses / str(iteration)).touch()
    config = QUICK | {"env_config": {"fuses": str(fuses)}, "callbacks": "toy_faults.Dying"}
    experiment = {"run": "ARS", "config": config, "max_failures": 1}
    (outcome,) = rllib_evo.run(experiment, stop={"training_iteration": 8}, storage_path=tmp_path)
    assert iterations_in(outcome.path) == [list(range(1, 9))] * 2
    errors = capsys.readouterr().err
    assert "from the start (1 of 1)" in errors
    assert "from its last checkpoint (1 of 1)" in errors


@pytest.mark.slow
@pytest.mark.timeout(60)
def test_a_simulator_gets_time_to_come_back_but_not_to_hang(build, monkeypatch):
    settings = {"env": toy_faults.Rebooting, "min_sample_timesteps_per_iteration": 1, "sample_timeout_s": 1}
    algorithms = [build("ARS", **settings, env_config={"hangs": hangs}) for hangs in (False, True)]
    monkeypatch.setattr(toy_faults.Rebooting, "down_until", 0)
    assert algorithms[0].train()["env_runners"]["num_env_failures_lifetime"] > 0
    with pytest.raises(RuntimeError, match="stuck in `__init__`"):
        algorithms[1].train()


@pytest.mark.slow
def test_a_trial_that_fails_as_it_is_built_is_retried_and_reported(ray_address, tmp_path):
    experiment = {"run": "ARS", "config": QUICK | {"callbacks": "toy_faults.Stillborn"}, "max_failures": 1}
    with pytest.raises(rllib_evo.TrainingError, match="a bug in the set-up"):
        rllib_evo.run(experiment, stop={"time_total_s": 100}, storage_path=tmp_path)


@pytest.mark.timeout(60)
def test_an_env_that_hangs_is_named_and_given_up(build, caplog):
    algorithm = build("TD3", env="toy_faults.Hanging", env_config={"at": 3}, sample_timeout_s=2)
    with pytest.raises(RuntimeError, match=r"`toy_faults.Hanging` .* stuck in `step` for [23] seconds"):
        algorithm.train()
    assert caplog.text.count("has been stuck") >= 2  # a warning came first


@pytest.mark.slow
@pytest.mark.timeout(200)
@pytest.mark.parametrize("in_c", [False, True])
def test_a_remote_runner_whose_env_hangs_is_replaced(build, tmp_path, in_c):
    (fuse := tmp_path / "fuse").touch()
    options = {"at": 3, "fuse": str(fuse), "in_c": in_c}
    algorithm = build("ARS", env="toy_faults.Hanging", env_config=options, num_env_runners=1, sample_timeout_s=2)
    result = algorithm.train()
    assert (result["episode_reward_mean"], result["fault_tolerance"]["num_remote_worker_restarts"]) == (5, 1)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "config"), [("ARS", QUICK), ("ARS", QUICK | {"num_env_runners": 1}), ("PPO", PPO)])
def test_a_run_whose_env_hangs_says_so_and_ends_by_its_time(start, tmp_path, name, config):
    hanging = {"env": "toy_faults.Hanging", "env_config": {"at": 100}}
    experiment = {"run": name, "config": config | hanging, "stop": {"time_total_s": 5}, "storage_path": "out"}
    (tmp_path / "mine.yaml").write_text(yaml.safe_dump({"mine": experiment}))
    command = start("rllib_evo", "train", "-f", "mine.yaml", cwd=tmp_path)
    command.wait_to_print("has been stuck in `step`")
    assert command.child.wait(30) == 1, command.output
    assert "the run's time is up" in command.output
    assert "is retried" not in command.output


# Memory


@pytest.mark.timeout(60)
@pytest.mark.parametrize(
    ("name", "setting"),
    [
        *((name, "replay_buffer_config.capacity=1e11") for name in ("TD3", "MERL", "SAC")),
        *((name, "model_config.fcnet_hiddens=[1000000, 1000000]") for name in ("TD3", "A3C", "PPO")),
        *((name, "population_size=1e9") for name in ("CEM-RL", "ES", "MERL")),
        *((name, "num_env_runners=1e9") for name in ("TD3", "PPO")),
        ("TD3", "critic_hiddens=[1000000, 1000000]"),
    ],
)
def test_a_setting_that_cannot_fit_in_memory_is_refused_at_once(rllib, name, setting):
    status, _, errors = rllib("train", "--run", name, "--env", "Pendulum-v1", "--set", setting, "--dry-run")
    assert (status, f"`{setting.partition('=')[0]}` cannot be" in errors) == (2, True), errors


class Wide(Toy):
    observation_space = gym.spaces.Box(0, 1, (10**6,), np.float32)


def test_the_default_replay_is_fitted_to_the_machine(ray_address):
    import psutil

    with pytest.warns(UserWarning, match="The replay holds .* since the default of 200,000 would take 1,600.0 GB"):
        algorithm = tiny_config("TD3", env=Wide, model_config={"fcnet_hiddens": [1]}).build_algo()
    assert 0 < algorithm.learner.call(lambda learner: learner.replay._rows.nbytes) <= psutil.virtual_memory().total / 4
    algorithm.stop()

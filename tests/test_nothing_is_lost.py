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
import yaml
from ray import tune
from support import QUICK, TINY, TINY_IDAPT, action_of, iterations_in, results_in, tiny_config, turning
from toy_envs import Toy

import rllib_evo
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
    from rllib_evo.runtime.goal import Goal

    Goal(key := "env_runners/info_final/is_success").write(Folder.at(tmp_path))
    algorithm = build("ARS", env=Toy, callbacks_on_train_result=lambda result, **_: result.update({key: 0.4}))
    algorithm.keep_best_in(Folder.at(tmp_path / "trial"))
    algorithm.train()
    assert [best_of(tmp_path / "trial")["best"][name] for name in ("reported", "value")] == [0.4, 0]


def test_the_best_policy_is_stored_with_the_statistics_that_it_was_ranked_with(build, tmp_path, monkeypatch):
    algorithm = build("ARS", env_wrappers=["gymnasium.wrappers.NormalizeObservation"], num_ranking_episodes=2)
    algorithm.keep_best_in(Folder.at(tmp_path / "trial"))
    aside, counts = algorithm.dispatcher.aside, []

    def train_meanwhile(jobs, advance):
        counts.append(algorithm.dispatcher.normaliser.count)
        algorithm.training_step()
        return aside(jobs, advance)

    monkeypatch.setattr(algorithm.dispatcher, "aside", train_meanwhile)
    algorithm.train()
    assert (
        rllib_evo.load_policy(tmp_path / "trial").normaliser.count
        == counts[0]
        < algorithm.get_policy().normaliser.count
    )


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
    program = "from rllib_evo_command.main import main\nfrom rllib_evo.experiment.execution import supervisor"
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

"""Runs that are stopped, killed or cut off from their store, and go on."""

import csv
import ipaddress
import json
import os
import shutil
import signal
import tempfile
from functools import partial
from itertools import groupby
from pathlib import Path

import pytest
import yaml
from servers import SECRET, Relay, wait_for
from support import QUICK, TINY, TINY_IDAPT, results_in

import rllib_evo
from rllib_evo.checkpoint import files as checkpoint
from rllib_evo.checkpoint.folders import Folder
from rllib_evo.registry import algorithm_named
from rllib_evo.settings import ConfigNotice

pytestmark = pytest.mark.slow

ENDLESS = {"run": "CEM-RL", "stop": {"training_iteration": 10**6}, "storage_path": "out", "config": TINY}
IMPATIENT = """
from rllib_evo_command.main import main
from rllib_evo.experiment.execution import supervisor

supervisor.STORE_PATIENCE_S = 6
main()
"""


def counted(results):
    return [result["training_iteration"] for result in results]


def test_a_run_resumed_on_a_later_day_equals_one_that_never_stopped(ray_address, tmp_path):
    saving = {"checkpoint_config": {"checkpoint_frequency": 1}, "storage_path": f"{tmp_path}/{{date}}"}
    experiment = {"mine": ENDLESS | saving}
    (first,) = rllib_evo.run(experiment, stop={"training_iteration": 4})
    trial = Path(first.path).parents[1].rename(tmp_path / "2020-01-01") / "mine" / first.label
    # As if it had been killed while the fourth checkpoint was being written.
    for name in ("finished.pkl", "checkpoint_000003/trial.pkl", "checkpoint_000003/rllib_evo.json"):
        (trial / name).unlink()

    with pytest.raises(ValueError, match="`seed` differs from the run to resume"):
        rllib_evo.run(experiment, config={"seed": 1}, resume=True)
    with pytest.warns(ConfigNotice, match="`log_level` changes from its default to ERROR"):
        (last,) = rllib_evo.run(experiment, config={"log_level": "ERROR"}, stop={"training_iteration": 6}, resume=True)

    straight = rllib_evo.CEMRLConfig().update_from_dict(TINY).build_algo()
    expected = [straight.train() for _ in range(6)]
    straight.stop()
    for key in ("training_iteration", "timesteps_total", "episode_reward_mean"):
        assert [result[key] for result in results_in(trial)] == [result[key] for result in expected]
    with (trial / "progress.csv").open() as file:
        assert [row["training_iteration"] for row in csv.DictReader(file)] == list("123456")
    assert (last.path, last.is_finished) == (str(trial), True)
    assert len(list(trial.glob("checkpoint_*/rllib_evo.json"))) == 2 + 3  # the first run's whole ones, and its own

    (again,) = rllib_evo.run(trial.parent, resume=True)  # nothing is left to do
    assert (again.checkpoint, again.is_finished, len(results_in(trial))) == (last.checkpoint, True, 6)


@pytest.mark.parametrize(("name", "message"), [("AES-RL", "of TD3, not of AES-RL"), ("SAC", "TRIAL/checkpoint_N")])
def test_a_checkpoint_that_cannot_be_restored_is_refused_before_training(tmp_path, name, message):
    (tmp_path / "rllib_evo.json").write_text('{"format": 1, "algorithm": "TD3", "files": {}}')
    with pytest.raises(ValueError, match=message):
        rllib_evo.run(
            {"run": name, "env": "Pendulum-v1", "restore": str(tmp_path)}, stop={"timesteps_total": 1}, dry_run=True
        )


@pytest.mark.parametrize(
    ("name", "config"),
    [
        ("ARS", {"population_size": 4, "min_sample_timesteps_per_iteration": 1}),
        ("PPO", {"num_env_runners": 0, "train_batch_size": 64, "minibatch_size": 32, "num_epochs": 1}),
    ],
)
def test_a_restore_takes_and_records_the_checkpoints_networks(ray_address, tmp_path, name, config):
    model = {"fcnet_hiddens": [5], "fcnet_activation": "elu"}
    experiment = {"run": name, "env": "CartPole-v1", "config": config, "stop": {"training_iteration": 2}}
    first = experiment | {"config": config | {"model_config": model}, "stop": {"training_iteration": 1}}
    (outcome,) = rllib_evo.run(first, storage_path=tmp_path / "first")
    experiment["restore"] = str(max(Path(outcome.path).glob("checkpoint_*")))
    with pytest.warns(ConfigNotice, match="The networks are those of the checkpoint"):
        (outcome,) = rllib_evo.run(experiment, storage_path=tmp_path / "second")
    assert outcome.result["training_iteration"] == 2
    assert json.loads(Path(outcome.path, "params.json").read_text())["model_config"].items() >= model.items()

    # Plain Tune has no such preparation, so there the trial sees to it.
    trainable = algorithm_named(name)(config | {"env": "CartPole-v1"})
    with pytest.warns(ConfigNotice, match="`model_config.fcnet_activation` = elu"):
        trainable.load_checkpoint(experiment["restore"])
    assert trainable.train()["timesteps_total"] > 0
    trainable.stop()

    if name == "ARS":
        other = experiment | {"config": config | {"model_config": {"fcnet_hiddens": [6]}}}
        with pytest.raises(checkpoint.CheckpointError, match="was saved with `model_config`"):
            rllib_evo.run(other, dry_run=True)


def test_one_of_rllibs_own_algorithms_resumes_with_its_replay(ray_address, tmp_path):
    config = {"learning_starts": 150, "timesteps_per_iteration": 100, "min_iter_time_s": 0, "hiddens": [8]}
    experiment = {"run": "DQN", "env": "CartPole-v1", "config": config | {"callbacks": "support.ReplaySize"}}
    rllib_evo.run(experiment, stop={"training_iteration": 2}, storage_path=tmp_path)
    (outcome,) = rllib_evo.run(experiment, stop={"training_iteration": 3}, storage_path=tmp_path, resume=True)
    results = results_in(outcome.path)
    assert [result["replay_size"] for result in results] == [result["timesteps_total"] for result in results]
    assert results[2]["timesteps_total"] > results[1]["timesteps_total"] >= 200


def test_each_signal_stops_it_cleanly_and_it_goes_on_even_after_a_kill(start, tmp_path, monkeypatch, request):
    request.addfinalizer(partial(signal.signal, signal.SIGHUP, signal.signal(signal.SIGHUP, signal.SIG_DFL)))  # nohup
    (tmp_path / "mine.yaml").write_text(yaml.safe_dump({"mine": ENDLESS}))
    for name in ("RAY_USAGE_STATS_ENABLED", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"):  # the command sets these itself
        monkeypatch.delenv(name)
    trial, arguments = tmp_path / "out" / "mine" / "0", ["-f", "mine.yaml"]

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        command = start("rllib_evo", "train", *arguments, cwd=tmp_path)
        command.wait_to_print("steps/s")
        assert_it_keeps_to_this_machine(command.family())
        os.killpg(command.child.pid, number)  # as a terminal does
        assert command.child.wait(60) == 128 + number, command.output
        assert wait_for(lambda command=command: not command.survivors(), 3)
        assert "Traceback" not in command.output
        assert "received at" not in command.output
        assert "Its last checkpoint is" in command.output
        arguments = ["--resume", "out/mine"]

    saved = set(trial.glob("checkpoint_*"))
    command = start("rllib_evo", "train", *arguments, "--checkpoint-freq", "1", cwd=tmp_path)
    command.wait_until(lambda: len(set(trial.glob("checkpoint_*")) - saved) > 1)
    with pytest.raises(ValueError, match="is still going"):
        rllib_evo.run(trial.parent, resume=True)
    command.kill()

    goal = len(results_in(trial)) + 3
    command = start("rllib_evo", "train", *arguments, "--stop", f"{{training_iteration: {goal}}}", cwd=tmp_path)
    assert command.child.wait(120) == 0, command.output
    assert counted(results_in(trial)) == list(range(1, goal + 1))


def test_a_transfer_that_is_stopped_while_grounding_repeats_no_stage(start, tmp_path):
    endless_grounding = TINY_IDAPT | {"rounds": 1, "dynamics": TINY_IDAPT["dynamics"] | {"iterations": 10**6}}
    experiment = {"run": "IDAPT", "storage_path": "out", "config": endless_grounding}
    (tmp_path / "mine.yaml").write_text(yaml.safe_dump({"mine": experiment}))
    trial, command = tmp_path / "out" / "mine" / "0", start("rllib_evo", "train", "-f", "mine.yaml", cwd=tmp_path)
    command.wait_to_print("round 1 dynamics")
    assert len(list(trial.glob("checkpoint_*"))) == 2  # one for each finished stage
    os.killpg(command.child.pid, signal.SIGTERM)
    assert command.child.wait(60) == 143, command.output

    command = start("rllib_evo", "train", "--resume", "out/mine", "--set", "dynamics.iterations=1", cwd=tmp_path)
    assert command.child.wait(120) == 0, command.output
    figures = [result["transfer"] for result in results_in(trial)]
    assert [stage for stage, _ in groupby(each["stage"] for each in figures)] == [
        "policy",
        "collect",
        "dynamics",
        "policy",
    ]
    assert figures[-1]["target_steps"] == TINY_IDAPT["target_steps_per_round"]


def assert_it_keeps_to_this_machine(family):
    listening = [each.laddr.ip for member in family for each in member.net_connections() if each.status == "LISTEN"]
    assert listening
    assert all(ipaddress.ip_address(address.removeprefix("::ffff:")).is_loopback for address in listening), listening
    (raylet,) = [member for member in family if member.name() == "raylet"]
    assert raylet.environ()["RAY_USAGE_STATS_ENABLED"] == "0"
    assert not any("dashboard.py" in " ".join(member.cmdline()) for member in family)  # it asks for cloud metadata


def test_a_killed_pbt_run_resumes_and_finishes_from_its_uri_alone(start, store, tmp_path):
    population = {"num_samples": 3, "scheduler": {"type": "pbt", "perturbation_interval": 2}}
    experiment = ENDLESS | population | {"stop": {"training_iteration": 10}, "storage_path": "s3://results/runs"}
    local = Path(tempfile.mkdtemp())  # short, since Ray keeps its sockets in it
    (local / "mine.yaml").write_text(yaml.safe_dump({"mine": experiment}))
    command = start("rllib_evo", "train", "-f", "mine.yaml", "--ray-num-cpus", 1, cwd=local, TMPDIR=str(local))
    command.wait_until(lambda: sum(key.endswith("trial.pkl") for key in store.files()) >= 5)
    command.kill()
    shutil.rmtree(local)
    assert not any(key.endswith("finished.pkl") for key in store.files())

    resumed = start("rllib_evo", "train", "--resume", "s3://results/runs/mine", "--ray-num-cpus", 1, cwd=tmp_path)
    assert resumed.child.wait(200) == 0, resumed.output
    assert resumed.output.count("goes on after iteration") == 3
    for label in ("0_seed=0", "1_seed=1", "2_seed=2"):
        results = list(map(json.loads, store.read(f"runs/mine/{label}/result.json").splitlines()))
        assert (counted(results).count(1), counted(results)[-1]) == (1, 10)
        assert results[-1]["timesteps_total"] > results[0]["timesteps_total"] * 8
    assert json.loads(store.read("runs/mine/pbt_schedule.json"))["schedule"][0]["training_iteration"] == 0
    assert {f"runs/mine/{name}" for name in ("cmd.sh", "git.txt", "packages.txt", "params.json")} < set(store.files())
    assert not any(SECRET.encode() in store.read(key) for key in store.files())
    assert SECRET not in command.output + resumed.output
    assert rllib_evo.load_policy("s3://results/runs/mine").act([1.0, 0.0, 0.0]).shape == (1,)


def test_a_store_that_goes_away_is_reported_and_keeps_a_whole_checkpoint(start, store, tmp_path):
    def recorded():
        return sorted(key.rpartition("/")[0] for key in store.files() if key.endswith("trial.pkl"))

    experiment = ENDLESS | {"storage_path": "s3://results", "checkpoint_freq": 2, "keep_checkpoints_num": 1}
    (tmp_path / "mine.yaml").write_text(yaml.safe_dump({"mine": experiment}))
    (tmp_path / "impatient.py").write_text(IMPATIENT)
    relay = Relay(store.port)
    command = start("impatient", "train", "-f", "mine.yaml", cwd=tmp_path, AWS_ENDPOINT_URL=relay.endpoint)
    command.wait_until(recorded)

    relay.is_cut = True
    command.wait_to_print("cannot be written")
    before, relay.is_cut = recorded()[-1], False
    command.wait_until(lambda: max(recorded(), default="") > before)
    assert "is back" in command.output
    stored = [json.loads(line) for line in store.read("mine/0/result.json").splitlines()]
    assert counted(stored) == list(range(1, len(stored) + 1))

    relay.is_cut = True
    assert command.child.wait(200) == 1, command.output
    assert "s3://results/mine has gone away" in command.output
    assert "Traceback" not in command.output
    assert checkpoint.verify(Folder.at(f"s3://results/{recorded()[-1]}"))["algorithm"] == "CEM-RL"


def test_a_run_that_is_resumed_from_another_machine_gives_way_and_writes_nothing_more(ray_address, tmp_path):
    def resume_elsewhere(*, algorithm, **details):
        if algorithm.iteration == 3:
            (tmp_path / "mine/resume-1").mkdir()
            (tmp_path / "mine/0/result.json").write_text("the other command's")

    config = QUICK | {"callbacks_on_train_result": resume_elsewhere}
    experiment = ENDLESS | {"run": "ARS", "config": config, "checkpoint_freq": 1}
    with pytest.raises(rllib_evo.TrainingError, match="Another command has resumed"):
        rllib_evo.run({"mine": experiment}, storage_path=tmp_path)
    assert sorted(path.name[-1] for path in tmp_path.glob("mine/0/checkpoint_*")) == ["0", "1"]
    assert (tmp_path / "mine/0/result.json").read_text() == "the other command's"

import ipaddress
import json
import os
import signal
import subprocess
import sys

import psutil
import pytest
import yaml
from support import TINY, run_python
from toy_envs import Counting

from rllib_evo.cli.main import main
from rllib_evo.cli.progress import status_line
from rllib_evo.registry import ALGORITHMS

OWN_FILE = """
import toy_envs

class Mine(toy_envs.Toy):
    def reward(self, action):
        return 3.0
"""


@pytest.fixture
def rllib(capsys, monkeypatch, tmp_path):
    """Run the command in this process, from a folder with `tiny.yaml`. Return status, output and errors."""
    experiment = {"run": "AES-RL", "stop": {"training_iteration": 2}, "storage_path": "out", "config": TINY}
    (tmp_path / "tiny.yaml").write_text(yaml.safe_dump({"[bold]tiny": experiment}))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", os.environ["PYTHONPATH"])  # the command extends both paths
    monkeypatch.setattr(sys, "path", sys.path.copy())

    def call(*arguments):
        with pytest.raises(SystemExit) as stopped:
            main(arguments)
        return stopped.value.code, *capsys.readouterr()

    return call


def test_list_names_every_algorithm(rllib):
    status, output, _ = rllib("list")
    assert (status, [line.split()[0] for line in output.splitlines()[1:]]) == (0, list(ALGORITHMS))


def test_a_dry_run_prints_the_resolved_experiment_and_writes_nothing(rllib, tmp_path):
    status, output, errors = rllib(
        *("train", "file", "tiny.yaml", "--dry-run", "--stop", '{"timesteps_total": 2e5}'),
        *("--config", '{"num_workers": 1, "lr": 0.5, "framework": "tf"}'),
        *("--set", "lr=3e-4", "--set", "model.fcnet_hiddens=[4, 2]"),
    )
    described = yaml.safe_load(output)["[bold]tiny"]
    assert (status, errors) == (0, "Note: `framework` has no effect: everything runs on torch.\n")
    assert (described["stop"], described["resources_per_trial"]) == ({"timesteps_total": 200_000}, {"CPU": 2})
    assert (described["config"]["lr"], described["config"]["model_config"]["fcnet_hiddens"]) == (3e-4, [4, 2])
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train", "Give either"),
        ("train tiny.yaml", "-f FILE"),
        ("train -f missing.yaml", "Cannot read missing.yaml"),
        ("train -f tiny.yaml --set gama=1", "Did you mean `gamma`"),
        ("train -f tiny.yaml --set gamma", "KEY=VALUE"),
        ("train -f tiny.yaml --config [1]", "`--config` cannot be [1]"),
        ("train -f tiny.yaml --stop {", "--stop, line 1"),
        ("train -f tiny.yaml --set num_workers=50", "needs 51 CPU"),
        ("train -f tiny.yaml --storage-path tiny.yaml/inside", "Cannot write results"),
        ("train --run TD3 --env CartPole-v1", "Box of floats"),
        ("train -f tiny.yaml --set lr.grid_search=3", "`grid_search` takes a list"),
        ("evaluate foo://nowhere", "foo://nowhere"),
        ("evaluate nowhere", "not a folder"),
    ],
)
def test_bad_input_gets_one_line_and_status_2(rllib, ray_address, arguments, message):
    status, _, errors = rllib(*arguments.split())
    assert (status, len(errors.splitlines())) == (2, 1)
    assert message in errors


def test_debug_trains_in_this_process_and_evaluate_scores_the_result(rllib, ray_address):
    Counting.steps = 0
    status, output, _ = rllib(
        "train", "-f", "tiny.yaml", "--debug", "--env", "toy_envs.Counting", "--set", "num_workers=2"
    )
    assert status == 0
    assert Counting.steps > 480

    status, scores, _ = rllib("evaluate", "out/[bold]tiny", "--episodes", "3", "--json")
    (score,) = json.loads(scores)
    assert (status, score["run"], score["env"], len(score["returns"])) == (0, "out/[bold]tiny", "toy_envs.Counting", 3)
    assert f"return of {score['return_mean']:.3g} after 480 steps" in output

    assert (
        "out/[bold]tiny  toy_envs.Toy  10        5 +/- 0"
        in rllib("evaluate", "out/[bold]tiny", "--env", "toy_envs.Toy")[1]
    )
    assert rllib("evaluate", "out/[bold]tiny", "--env", "Pendulum-v1")[0] == 2


def test_a_failed_run_shows_the_users_traceback_with_status_1(rllib, ray_address):
    status, _, errors = rllib("train", "-f", "tiny.yaml", "--env", "toy_envs.Broken")
    assert status == 1
    assert 'toy_envs.py", line' in errors
    assert "ZeroDivisionError: the user's own bug" in errors


def test_the_status_line_follows_the_nearest_counter():
    result = {"episode_reward_mean": 1234.5, "timesteps_total": 50_000, "time_total_s": 20.0}
    line = status_line(result, {"timesteps_total": 200_000, "time_total_s": 400, "episode_reward_mean": 1300})
    assert " ".join(line.split()) == "25% return 1,234 50,000 steps 2,500 steps/s 00:20 in 01:00 left"


def test_the_real_command_trains_quietly_on_an_env_in_the_users_file(rllib, tmp_path):
    (tmp_path / "own_env.py").write_text(OWN_FILE)
    process = run_python(
        "-m", "rllib_evo", "train", "-f", "tiny.yaml", "--env", "own_env.Mine", "--set", "num_workers=1"
    )
    assert (process.returncode, process.stderr) == (0, "")
    assert "\x1b" not in process.stdout
    assert "ended with a return of 15 after 480 steps" in process.stdout
    assert f"Results are in {tmp_path}/out/[bold]tiny\n" in process.stdout

    elsewhere = run_python("-m", "rllib_evo", "evaluate", tmp_path / "out/[bold]tiny", "--json", cwd=tmp_path.parent)
    assert json.loads(elsewhere.stdout)[0]["returns"] == [15] * 10


@pytest.mark.slow
def test_its_ray_listens_on_loopback_only_and_an_interrupt_leaves_nothing_running(rllib, monkeypatch):
    monkeypatch.delenv("RAY_USAGE_STATS_ENABLED")
    command = [sys.executable, "-u", "-m", "rllib_evo", "train", "-f", "tiny.yaml", "--stop", '{"time_total_s": 100}']
    # The command must not rely on this being set for it.
    monkeypatch.delenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER")
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            next(line for line in process.stdout if "steps/s" in line)
            family = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
            listening = [
                each.laddr.ip for member in family for each in member.net_connections() if each.status == "LISTEN"
            ]
            commands = [" ".join(member.cmdline()) for member in family]
            (raylet,) = [member for member in family if member.name() == "raylet"]
            usage_statistics = raylet.environ()["RAY_USAGE_STATS_ENABLED"]
        finally:
            process.send_signal(signal.SIGINT)
            process.communicate()

    assert listening
    assert all(ipaddress.ip_address(address.removeprefix("::ffff:")).is_loopback for address in listening), listening
    assert usage_statistics == "0"
    assert not any("dashboard.py" in each for each in commands)  # the process that asks for cloud metadata
    assert process.returncode == 130
    assert psutil.wait_procs(family, timeout=20)[1] == []

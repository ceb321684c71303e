import json
import re
from pathlib import Path

import pytest
import yaml
from support import run_python
from toy_envs import Counting

from rllib_evo.algorithms.stock.trainable import STOCK
from rllib_evo.cli.progress import status_line
from rllib_evo.registry import ALGORITHMS
from rllib_evo.runtime.goal import Goal
from rllib_evo_command.algorithms import OURS, RLLIBS

OWN_FILE = """
import toy_envs

class Mine(toy_envs.Toy):
    def reward(self, action):
        return 3.0
"""


def test_list_names_every_algorithm(rllib):
    status, output, _ = rllib("list")
    assert (status, [line.split()[0] for line in output.splitlines()[1:]]) == (0, [*ALGORITHMS, *STOCK])


def test_a_user_without_a_clone_is_led_to_the_shipped_files_and_keeps_any_edits(rllib, tmp_path):
    status, _, errors = rllib("train", "-f", "experiments/quickstart.yaml")
    assert (status, "`rllib experiments`" in errors) == (2, True)
    assert rllib("experiments")[0] == 0
    originals = Path(__file__).parents[2] / "experiments"
    for original in originals.rglob("*.yaml"):
        assert (tmp_path / "experiments" / original.relative_to(originals)).read_bytes() == original.read_bytes()

    (edited := tmp_path / "experiments" / "quickstart.yaml").write_text("mine")
    status, _, errors = rllib("experiments")
    assert (status, edited.read_text(), errors.count("left as it is")) == (0, "mine", 1)
    assert rllib("experiments", "tiny.yaml")[0] == 2


def test_a_dry_run_prints_the_resolved_experiment_and_writes_nothing(rllib, tmp_path):
    status, output, errors = rllib(
        *("train", "file", "tiny.yaml", "--dry-run", "--stop", '{"timesteps_total": 2e5}'),
        *("--config", '{"num_workers": 1, "lr": 0.5, "framework": "tf"}'),
        *("--set", "lr=3e-4", "--set", "model.fcnet_hiddens=[4, 2]"),
    )
    described = yaml.safe_load(output)["[bold]tiny"]
    assert status == 0
    assert errors.splitlines() == [
        "Note: `framework` has no effect: everything runs on torch.",
        "Note: Translated: num_workers -> num_env_runners, model.fcnet_hiddens -> model_config.fcnet_hiddens.",
    ]
    assert (described["stop"], described["resources_per_trial"]) == ({"timesteps_total": 200_000}, {"CPU": 2})
    assert (described["config"]["lr"], described["config"]["model_config"]["fcnet_hiddens"]) == (3e-4, [4, 2])
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train -f tiny.yaml --run TD3", "Give either"),
        ("train tiny.yaml", "-f FILE"),
        ("train -f missing.yaml", "Cannot read missing.yaml"),
        ("train -f tiny.yaml --set gama=1", "Did you mean `gamma`"),
        ("train -f tiny.yaml --set gamma", "KEY=VALUE"),
        ("train -f tiny.yaml --config [1]", "`--config` cannot be [1]"),
        ("train -f tiny.yaml --stop {", "--stop, line 1"),
        ("train -f tiny.yaml --set num_env_runners=50", "needs 51 CPU"),
        ("train -f tiny.yaml --storage-path tiny.yaml/inside", "Cannot write results"),
        ("train --run TD3 --env cleanup_env", "multi-agent env"),
        ("train -f tiny.yaml --set lr.grid_search=3", "`grid_search` takes a list"),
        (
            "train -f tiny.yaml --set persistent_learner=false --set num_gpus_per_trial=2 --set num_env_runners=1",
            "needs 2 GPU, but Ray has 1. Lower `num_gpus_per_trial`",
        ),
        ("train -f tiny.yaml --resume", "no run of [bold]tiny to resume"),
        ("train --resume .", "holds no experiment to resume"),
        ("train -f tiny.yaml --restore nowhere", "not a folder"),
        ("train -f tiny.yaml --scheduler pbtt", "Unknown `scheduler` pbtt"),
        ("train -f tiny.yaml --resources-per-trial {}", "The request follows from the config"),
        ("train -f tiny.yaml --wandb-key k", "WandbLoggerCallback"),
        ("train --run DDPG --env Pendulum-v1", "Use TD3"),
        ("evaluate foo://nowhere", "foo://nowhere"),
        ("evaluate nowhere", "not a folder"),
    ],
)
def test_bad_input_gets_one_line_and_status_2(rllib, ray_address, arguments, message):
    status, _, errors = rllib(*arguments.split())
    assert (status, len(errors.splitlines())) == (2, 1), errors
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
    (log,) = Path("out").rglob("result.json")
    steps = json.loads(log.read_text().splitlines()[-1])["timesteps_total"]
    assert f"return of {score['return_mean']:.3g} after {steps} steps" in output

    assert (
        "out/[bold]tiny  toy_envs.Toy  10        5 +/- 0"
        in rllib("evaluate", "out/[bold]tiny", "--env", "toy_envs.Toy")[1]
    )
    assert rllib("evaluate", "out/[bold]tiny", "--env", "Pendulum-v1")[0] == 2


@pytest.mark.slow
def test_a_failed_run_is_retried_and_then_shows_the_users_traceback_with_status_1(rllib, ray_address):
    status, _, errors = rllib("train", "-f", "tiny.yaml", "--env", "toy_envs.Broken", "--max-failures", "1")
    assert status == 1
    assert len(re.findall(r"is retried from the start \(1 of 1\): .*ZeroDivisionError", errors)) == 1
    assert 'toy_envs.py", line' in errors
    assert "ZeroDivisionError: the user's own bug" in errors


def test_the_status_line_follows_the_nearest_counter():
    result = {"episode_reward_mean": 1234.5, "timesteps_total": 50_000, "time_total_s": 20.0}
    line = status_line(result, {"timesteps_total": 200_000, "time_total_s": 400, "episode_reward_mean": 1300}, Goal())
    assert " ".join(line.split()) == "25% return 1,234 50,000 steps 2,500 steps/s 00:20 in 01:00 left"


def test_after_a_restore_the_status_line_counts_only_what_is_new():
    start = {"timesteps_total": 100_000, "time_total_s": 1.0}
    result = {
        "episode_reward_mean": 5,
        "timesteps_total": 110_000,
        "time_total_s": 11.0,
        "env_runners/info_final/gap": 2,
    }
    line = status_line(result, {"timesteps_total": 200_000}, Goal("gap"), start)
    assert " ".join(line.split()) == "55% gap 2 return 5 110,000 steps 1,000 steps/s 00:11 in 01:30 left"


def test_the_list_is_the_registry():
    assert {name: kind.__doc__ for name, kind in ALGORITHMS.items()} == OURS
    assert list(STOCK) == RLLIBS


def test_help_the_list_and_usage_errors_import_neither_ray_nor_torch():
    program = """
    import sys
    from rllib_evo_command.main import main
    for arguments in (["--help"], ["list"], ["train", "--help"], ["train"], ["train", "--nosuch"], ["evaluate"]):
        try:
            main(arguments)
        except SystemExit as stop:
            print("status", stop.code)
    assert not {"ray", "torch", "rllib_evo"} & sys.modules.keys()
    """
    process = run_python(program)
    assert process.returncode == 0, process.stderr
    assert re.findall(r"status (\d)", process.stdout) == list("000222")


@pytest.mark.slow
def test_the_real_command_trains_quietly_on_an_env_in_the_users_file(rllib, tmp_path):
    (tmp_path / "own_env.py").write_text(OWN_FILE)
    process = run_python(
        "-m", "rllib_evo", "train", "-f", "tiny.yaml", "--env", "own_env.Mine", "--set", "num_env_runners=1"
    )
    (note,) = process.stderr.splitlines()
    assert (process.returncode, "Its reward never varied" in note) == (0, True)
    assert "\x1b" not in process.stdout
    assert re.search(r"ended with a return of 15 after \d+ steps", process.stdout)
    assert f"Results are in {tmp_path}/out/[bold]tiny\n" in process.stdout

    elsewhere = run_python("-m", "rllib_evo", "evaluate", tmp_path / "out/[bold]tiny", "--json", cwd=tmp_path.parent)
    assert json.loads(elsewhere.stdout)[0]["returns"] == [15] * 10


@pytest.mark.parametrize(("scheduler", "is_endless"), [("asha", False), ("hyperband", False), ("pbt", True)])
def test_a_run_that_its_scheduler_ends_is_not_called_endless(rllib, scheduler, is_endless):
    arguments = "--run", "ARS", "--env", "Pendulum-v1", "--num-samples", "2", "--scheduler", scheduler
    status, _, errors = rllib("train", *arguments, "--dry-run")
    assert (status, "no stop rule" in errors) == (0, is_endless)

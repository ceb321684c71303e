"""Tune's callbacks in an experiment file, and the way from a real run to its export and its report."""

import pytest
import torch
import yaml
from support import TINY

import rllib_evo
from rllib_evo.report.logs import read_trials


def write(tmp_path, callbacks):
    experiment = {"run": "TD3", "stop": {"training_iteration": 2}, "storage_path": "out", "config": TINY}
    (tmp_path / "mine.yaml").write_text(yaml.safe_dump({"mine": experiment | {"callbacks": callbacks}}))


@pytest.mark.slow
def test_a_run_feeds_its_loggers_and_can_be_exported_and_reported(rllib, ray_address, tmp_path):
    write(tmp_path, ["CSVLoggerCallback", {"type": "support.Notebook", "path": str(tmp_path / "notes")}])
    assert rllib("train", "-f", "mine.yaml")[0] == 0
    assert (tmp_path / "notes").read_text() == "1\n2\n"
    assert len((tmp_path / "out/mine/0/progress.csv").read_text().splitlines()) == 3
    (events,) = (tmp_path / "out/mine/0").glob("events.out.tfevents.*")
    assert events.read_bytes().count(b"ray/tune/env_runners/episode_return_mean") >= 2

    assert "input   observation  float32  batch, 3" in rllib("export", "out/mine", "--out", "mine.pt2")[1]
    observations = torch.rand(5, 3)
    actions = torch.export.load("mine.pt2").module()({"observation": observations})["action"]
    assert actions[4].item() == pytest.approx(
        rllib_evo.load_policy("out/mine").act(observations[4].numpy()).item(), abs=1e-5
    )
    assert "Pendulum-v1  mine  1" in rllib("report", "out")[1]


@pytest.mark.parametrize(
    ("callbacks", "message"),
    [
        ("wanb", "Did you mean `wandb`?"),
        ([{"type": "wandb", "api_key": "hunter22"}], "cannot hold `api_key`"),
        (["support.Notebook"], "missing 1 required positional argument: 'path'"),
        (["support.Witness"], "RLlib's callbacks go in `config`"),
        (["absent.Logger"], "No module named 'absent'"),
        ([{"project": "x"}], "a dict with `type`"),
    ],
)
def test_a_bad_callback_is_refused_before_training(rllib, tmp_path, callbacks, message):
    write(tmp_path, callbacks)
    status, _, errors = rllib("train", "-f", "mine.yaml", "--dry-run")
    assert status == 2
    assert message in errors
    assert "hunter22" not in errors


def test_a_debug_run_is_reported_with_its_own_point_of_the_grid(rllib, ray_address):
    flags = ("--set", "lr={grid_search: [0.01, 0.02]}", "--stop", "{training_iteration: 1}")
    assert rllib("train", "-f", "tiny.yaml", "--debug", *flags)[0] == 0
    (trial,) = read_trials(["out"])
    assert trial.settings["lr"] == 0.01

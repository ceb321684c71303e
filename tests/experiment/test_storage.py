"""Folders, dates, the checks of a bucket, and what is recorded of a run's origin."""

import json
import shlex
import subprocess
import sys
import time
from datetime import UTC, datetime

import pytest
from servers import SECRET, Store, free_port

from rllib_evo.checkpoint.folders import Folder
from rllib_evo.experiment.reading import spec
from rllib_evo.experiment.storing import provenance, storage
from rllib_evo.redaction import redact


def experiment_in(path, name="a", **entries):
    return spec.from_dict(name, {"run": "TD3", "storage_path": str(path), **entries})


def test_an_existing_folder_is_never_reused(tmp_path):
    folders = [str(storage.reserve(experiment_in(tmp_path, "../a"))) for _ in range(3)]
    assert folders == [f"{tmp_path}/_._a{suffix}" for suffix in ("", "-2", "-3")]


@pytest.mark.parametrize(("zone", "date"), [("UTC", "2030-01-01"), ("Pacific/Auckland", "2030-01-02")])
def test_the_date_is_that_of_the_time_zone(zone, date):
    experiment = experiment_in("s3://bucket/{date}/runs", timezone=zone)
    assert str(storage.root_of(experiment, datetime(2030, 1, 1, 20, tzinfo=UTC))) == f"s3://bucket/{date}/runs"


def test_runs_of_earlier_days_are_found_with_the_latest_first(tmp_path):
    names = ["on-2020-01-02/a-10", "on-2020-01-02/a-2", "on-2020-01-02/a", "on-2019-12-31/a"]
    for name in [*names, "on-2020-01-03/another", "on-holiday/a"]:
        (tmp_path / name).mkdir(parents=True)
    found = storage.earlier_runs(experiment_in(tmp_path / "on-{date}"))
    assert list(map(str, found)) == [str(tmp_path / name) for name in names]


def test_the_check_of_a_bucket_names_what_is_wrong_and_leaves_nothing(rllib, store, monkeypatch, tmp_path):
    def complaint(uri="s3://results/runs", **variables):
        with monkeypatch.context() as patch:
            for name, value in variables.items():
                patch.delenv(name) if value is None else patch.setenv(name, value)
            start = time.monotonic()
            status, _, errors = rllib("train", "-f", "tiny.yaml", "--dry-run", "--upload-dir", uri)
        assert (status, time.monotonic() - start < 10) == (2 if "Error" in errors else 0, True)
        assert SECRET not in errors
        return errors.partition("Error: ")[2]

    assert (complaint(), store.files()) == ("", [])
    assert "The bucket absent does not exist" in complaint("s3://absent/runs")
    assert "does not answer" in complaint(AWS_ENDPOINT_URL=f"http://127.0.0.1:{free_port()}")
    assert "credentials are missing" in complaint(AWS_ACCESS_KEY_ID=None, AWS_SECRET_ACCESS_KEY=None)
    assert "holds credentials" in complaint(f"s3://me:{SECRET}@results/runs")
    strict = Store(tmp_path, INITIAL_NO_AUTH_ACTION_COUNT="1")  # it checks keys once it has its bucket
    try:
        assert "credentials were refused" in complaint(AWS_ENDPOINT_URL=strict.endpoint)
    finally:
        strict.process.kill()


def test_provenance_has_the_command_commit_and_packages_a_diff_on_request_and_no_credential(tmp_path, monkeypatch):
    def git(*arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        return subprocess.run(["git", *identity, *arguments], check=True, capture_output=True, text=True).stdout

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    arguments = ["-m", "rllib_evo", "--config", '{"a": "$(touch hacked); it\'s"}']
    monkeypatch.setattr(sys, "orig_argv", ["python", *arguments, "--set", "api_key=hunter22"])
    (tmp_path / "env.py").write_text("gravity = 9\n")
    git("init")
    git("add", "env.py")
    git("commit", "-m", "Start")
    (tmp_path / "env.py").write_text(f"gravity = 10\nconnect('{SECRET}')\npassword = 'hunter22'\n")
    (out := tmp_path / "out").mkdir()

    provenance.record(Folder.at(out), {"config": {"lr": 0.5, "env_config": {"token": "hunter22"}}}, with_diff=True)

    texts = {path.name: path.read_text() for path in out.iterdir()}
    assert shlex.split(texts["cmd.sh"])[1:5] == arguments
    assert f"commit {git('rev-parse', 'HEAD')}" in texts["git.txt"]
    assert "-gravity = 9\n+gravity = 10\n" in texts["git.txt"]
    assert "\nray==" in texts["packages.txt"]
    assert json.loads(texts["params.json"])["config"]["lr"] == 0.5
    assert not any(secret in text for text in texts.values() for secret in (SECRET, "hunter22"))


def test_the_arguments_of_another_program_are_left_out():
    assert provenance.command(["mine.py", "--login", "hunter22"]).endswith(" mine.py  # its arguments are left out\n")


def test_provenance_does_without_git(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "not in a git repository" in provenance.working_tree()
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "git is not installed" in provenance.working_tree()


@pytest.mark.parametrize("text", ["tokens: 12", "max_tokens=5", "s3://bucket/a:b", "the secret is out"])
def test_ordinary_text_is_not_redacted(text):
    assert redact(text) == text

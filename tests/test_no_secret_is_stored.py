"""A credential or a private path never reaches a stored or exported file."""

import json
import subprocess
from pathlib import Path

import pytest
import yaml
from ray import tune
from support import PPO, QUICK, files_holding, results_in
from toy_envs import Toy

import rllib_evo

TOKEN = "made-up-7f3a9c1e5b-0d42c6"  # not as long as its reference, or the env would pay the same for either
LICENSED = {"env": "toy_faults.Licensed", "env_config": {"token": "${env:SIM_LICENCE}"}, "num_env_runners": 1}


@pytest.mark.slow
def test_a_token_reaches_a_remote_runners_env_and_no_file(start, tmp_path):
    def git(*arguments):
        subprocess.run(
            ["git", "-c", "user.name=a", "-c", "user.email=a@b.invalid", *arguments], cwd=tmp_path, check=True
        )

    (tmp_path / "mine.yaml").write_text(yaml.safe_dump({"run": "ARS", "config": QUICK | LICENSED}))
    (tmp_path / "notes.py").touch()
    for arguments in (["init"], ["add", "notes.py"], ["commit", "-m", "Start"]):
        git(*arguments)
    (tmp_path / "notes.py").write_text('API_KEY: str = "in-a-diff-1"\nwandb.login(key="in-a-diff-2")\n')
    flags = ("--stop", "{training_iteration: 2}", "--storage-path", "out")
    command = start("rllib_evo", "train", "-f", "mine.yaml", *flags, cwd=tmp_path, SIM_LICENCE=TOKEN)
    assert command.child.wait(120) == 0, command.output
    assert results_in(tmp_path / "out/mine/0")[-1]["episode_reward_mean"] == 5 * len(TOKEN)
    assert "M notes.py" in (tmp_path / "out/mine/git.txt").read_text()

    command = start("rllib_evo", "evaluate", "out/mine", cwd=tmp_path, SIM_LICENCE=TOKEN)
    assert command.child.wait(60) == 0, command.output
    assert files_holding(TOKEN, tmp_path / "out") == files_holding("in-a-diff", tmp_path / "out") == []


@pytest.mark.slow
@pytest.mark.parametrize(("name", "config"), [("ARS", QUICK), ("RLlibPPO", PPO)])
def test_it_reaches_a_cluster_that_was_started_without_it(ray_address, tmp_path, monkeypatch, name, config):
    monkeypatch.setenv("SIM_LICENCE", TOKEN)
    saving = tune.CheckpointConfig(checkpoint_at_end=True)
    options = {"stop": {"training_iteration": 1}, "storage_path": str(tmp_path), "checkpoint_config": saving}
    (trial,) = tune.run(name, config=config | LICENSED, verbose=0, **options).trials
    assert trial.last_result["episode_reward_mean"] == 5 * len(TOKEN)
    assert files_holding(TOKEN, tmp_path) == []


@pytest.mark.slow
def test_an_error_that_quotes_it_is_stored_without_it(ray_address, tmp_path, monkeypatch):
    monkeypatch.setenv("SIM_LICENCE", TOKEN)
    config = QUICK | LICENSED | {"env_config": LICENSED["env_config"] | {"complains": True}}
    with pytest.raises(rllib_evo.TrainingError, match=r"\$\{env:SIM_LICENCE\} has expired"):
        rllib_evo.run({"run": "ARS", "config": config, "max_failures": 0}, storage_path=tmp_path)
    assert list(tmp_path.rglob("error.txt"))
    assert files_holding(TOKEN, tmp_path) == []


def test_a_variable_that_is_not_set_is_named(build):
    with pytest.raises(ValueError, match="the variable SIM_LICENCE is not set"):
        build("ARS", **LICENSED)


@pytest.mark.parametrize(
    ("entries", "way"),
    [
        ({"config": {"env_config": {"api_key": TOKEN}}}, '"${env:API_KEY}"'),
        ({"config": {"env_config": {"password": {"grid_search": [TOKEN]}}}}, '"${env:PASSWORD}"'),
        ({"config": {"env_config": {"servers": [f"https://{TOKEN}@host/a"]}}}, '"${env:SERVERS}"'),
        ({"config": {"env_config": {"headers": {"x": f"Bearer {TOKEN}"}}}}, '"${env:X}"'),
        ({"config": {"evaluation_config": {"env_config": {"url": f"http://host?token={TOKEN}"}}}}, '"${env:URL}"'),
        ({"config": {"env_config": {"db": f"redis://:{TOKEN}@db:6379/0"}}}, '"${env:DB}"'),
        ({"config": {"env_config": {"db": f"https://${{env:USER}}:{TOKEN}@host"}}}, '"${env:DB}"'),
        ({"config": {"env_config": {"credentials": {"user": "me", "key": TOKEN}}}}, '"${env:KEY}"'),
        ({"config": {"env_config": {"api_keys": [TOKEN]}}}, '"${env:API_KEYS}"'),
        ({"run": "PPO", "config": {"env_config": {"api_key": TOKEN}}}, '"${env:API_KEY}"'),
        ({"restore": f"s3://KEY:{TOKEN}@bucket/run"}, "AWS_SECRET_ACCESS_KEY"),
        ({"storage_path": f"gs://me:{TOKEN}@bucket"}, "environment variable"),
        ({"run": "IDAPT", "config": {"target_data": f"s3://KEY:{TOKEN}@bucket/a.npz"}}, "AWS_SECRET_ACCESS_KEY"),
        ({"callbacks": [{"type": "mlflow", "tracking_uri": f"https://me:{TOKEN}@host"}]}, "environment variable"),
    ],
)
def test_a_literal_secret_is_refused_before_anything_is_written(rllib, tmp_path, entries, way):
    experiment = {"run": "ARS", "env": "toy_envs.Toy", "storage_path": "out", "stop": {"training_iteration": 1}}
    (tmp_path / "a.json").write_text(json.dumps(experiment | entries))
    status, output, errors = rllib("train", "-f", "a.json", "--dry-run")
    assert (status, "holds credentials" in errors, way in errors) == (2, True, True), errors
    assert TOKEN not in output + errors


def test_plain_tune_refuses_it_too(ray_address, tmp_path):
    (tmp_path / "marker").touch()
    with pytest.raises(ValueError, match="holds credentials"):
        tune.run(
            "ARS",
            config=QUICK | {"env_config": {"token": TOKEN}},
            stop={"timesteps_total": 1},
            storage_path=str(tmp_path),
            verbose=0,
        )
    assert files_holding(TOKEN, tmp_path) == []


def test_a_secret_that_a_scripts_env_has_captured_is_refused(build, monkeypatch):
    monkeypatch.setenv("SIM_TOKEN", token := TOKEN)
    with pytest.raises(ValueError, match="holds the value of SIM_TOKEN"):
        build("ARS", env=lambda: Toy({"login": token}))


def test_options_that_only_sound_like_secrets_are_taken(build):
    options = {"eos_token": "</s>", "token": 3, "max_tokens": "many", "credentials": __file__, "url": "ssh://git@host"}
    options |= {"player_token": "X", "max_token": 200_000, "image": "docker://sim:1.2@sha256:abcd"}
    options |= {"at": ["https://me:${env:HOME}@host", "https://${env:HOME}@host?token=${env:HOME}"]}
    assert build("ARS", env="toy_envs.Toy", env_config=options).train()["episode_reward_mean"] == 5


@pytest.mark.parametrize("suffix", [".pt2", pytest.param(".onnx", marks=pytest.mark.slow)])
def test_an_export_holds_no_path_of_this_machine(build, rllib, tmp_path, suffix):
    import torch

    build("A3C", env="CartPole-v1").save(tmp_path / "run")
    assert rllib("export", "run", "--out", f"exported/a{suffix}")[0] == 0
    for package in (rllib_evo, torch):
        assert files_holding(str(Path(package.__file__).parent), tmp_path / "exported") == []

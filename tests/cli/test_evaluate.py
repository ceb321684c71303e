"""`rllib evaluate`, on policies and envs of known return."""

import json
import shutil
from unittest import mock

import gymnasium as gym
import imageio.v3 as imageio
import numpy as np
import pytest

from rllib_evo import Policy
from rllib_evo.checkpoint import files as checkpoint
from rllib_evo.checkpoint.folders import Folder
from rllib_evo.envs.sources import EnvFactory, find_source
from rllib_evo.networks.mlp import Layout
from rllib_evo.networks.network import mlp_settings, mlp_weights
from rllib_evo.results import evaluation


@pytest.fixture
def runs(tmp_path):
    """Three policies that always answer 1, 2.5 and 4. `OneStep` pays minus their distance from 4."""
    factory = EnvFactory("toy_pairs.OneStep", find_source("toy_pairs.OneStep"), {})
    env = factory()
    for name, action in (("low", 1), ("middle", 2.5), ("high", 4)):
        genome = np.array([0, np.arctanh(action / 2.5 - 1)])
        layout = Layout((1, 1), "relu")
        policy = Policy(env.observation_space, env.action_space, mlp_settings(layout), [mlp_weights(layout, genome)])
        (tmp_path / name).mkdir()
        about = {"algorithm": "TD3", "settings": {"seed": action}, "episode_return_mean": action - 4}
        pickles = {checkpoint.POLICY: policy.stored(), checkpoint.ENV: factory}
        checkpoint.finish(Folder.at(tmp_path / name), about, pickles, [np.zeros(3)])
    return ["low", "middle", "high"]


def test_several_runs_give_a_row_each_and_the_spread_of_their_means(rllib, runs, tmp_path):
    status, output, _ = rllib("evaluate", *runs, "--episodes", "2")
    assert status == 0
    assert output.splitlines()[-1].split() == ["means", "of", "3", "runs", "toy_pairs.OneStep", "-1.5", "+/-", "1.22"]
    for run in runs:
        listing, table = sorted((tmp_path / run / "evaluation").iterdir())
        assert table.read_text() == output
        returns = [score["returns"] for score in json.loads(listing.read_text())]
        np.testing.assert_allclose(returns, [[-3, -3], [-1.5, -1.5], [0, 0]], atol=1e-6)


def test_the_json_has_the_documented_keys(rllib, runs):
    scores = json.loads(rllib("evaluate", *runs, "--episodes", "2", "--json")[1])
    assert scores[0].keys() >= {"run", "checkpoint", "env", "returns", "lengths", "return_mean", "return_std"}
    assert scores[0]["across_runs"] == pytest.approx({"runs": 3, "return_mean": -1.5, "return_std": 1.5**0.5})


def test_several_envs_give_a_row_each(rllib, runs, tmp_path, monkeypatch):
    from toy_pairs import OneStep

    def scaled(factor=1):
        return gym.wrappers.TransformReward(OneStep(), lambda reward: factor * reward)

    for name, more in (("Once-v0", 1), ("Twice-v0", 2)):
        spec = gym.envs.registration.EnvSpec(name, lambda more=more, factor=1: scaled(more * factor))
        monkeypatch.setitem(gym.registry, name, spec)
    flags = ("--env", "Once-v0", "--env", "Twice-v0", "--env-config", "{factor: 10}", "--json", "--no-save")
    scores = json.loads(rllib("evaluate", "low", *flags)[1])
    assert {score["env"]: score["return_mean"] for score in scores} == pytest.approx({"Once-v0": -30, "Twice-v0": -60})
    assert not (tmp_path / "low" / "evaluation").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("low", "absent"), "not a folder"),
        (("low", "--env", "toy_pairs.OneStep", "--env", "Pendulum-v1"), "but `Pendulum-v1` has"),
        (("low", "--env-config", "{colour: 1}"), "could not be built"),
    ],
)
def test_a_fault_anywhere_is_found_before_the_first_episode(rllib, runs, arguments, message):
    with mock.patch.object(evaluation, "score") as score:
        status, _, errors = rllib("evaluate", *arguments)
    assert (status, score.called) == (2, False)
    assert message in errors


def test_the_old_commands_steps_end_the_episodes_and_its_run_is_checked(rllib, runs):
    def episodes(*flags):
        return len(json.loads(rllib("evaluate", "low", "--json", *flags)[1])[0]["returns"])

    assert (episodes("--steps", "25", "--run", "TD3"), episodes("--steps", "25", "--episodes", "3")) == (25, 3)
    assert "is a run of TD3" in rllib("evaluate", "low", "--run", "PPO")[2]


@pytest.mark.parametrize(
    ("case", "settings", "name", "frames"),
    [
        ("MOA/PPO", {"env": "cleanup_env", "env_config": {"num_agents": 2}, "max_episode_steps": 6}, "new/a.gif", 7),
        ("MAML", {}, "a.mp4", 11),
        ("MERL", {"env": "rover_env", "env_config": {"episode_length": 4}}, "a.mp4", 5),
        ("TD3", {"env": "HalfCheetah-v5"}, "a.mp4", 21),
    ],
)
def test_a_video_shows_the_first_episode_and_changes_no_score(rllib, build, tmp_path, case, settings, name, frames):
    build(case, **settings).save(tmp_path / "run")
    (plain,), (filmed,) = (
        json.loads(rllib("evaluate", "run", "--json", "--episodes", "2", *flags)[1])
        for flags in ([], ["--video", name])
    )
    assert filmed == plain | {"video": name}
    assert ("equality" in plain.get("social", {})) == (case == "MOA/PPO")
    video = imageio.imread(tmp_path / name, index=None)
    assert len(video) == frames
    assert min(video.shape[1:3]) >= 256
    assert not np.array_equal(video[0], video[-1])


def test_an_env_that_cannot_be_drawn_leaves_an_earlier_video_alone(rllib, runs, tmp_path):
    (tmp_path / "a.gif").write_text("earlier")
    status, _, errors = rllib("evaluate", "low", "--video", "a.gif")
    assert (status, (tmp_path / "a.gif").read_text()) == (2, "earlier")
    assert "render mode `rgb_array`" in errors


def test_the_best_trial_needs_no_replay_and_one_that_is_passed_over_is_named(rllib, runs, tmp_path):
    def evaluated():
        _, output, errors = rllib("evaluate", "experiment", "--json", "--episodes", "1")
        return round(json.loads(output)[0]["return_mean"], 3), errors

    for index, run in enumerate(runs):
        shutil.rmtree(tmp_path / run / "replay")
        shutil.copytree(tmp_path / run, tmp_path / f"experiment/{index}/checkpoint_000000")
    chosen = f"Using {tmp_path}/experiment/2/checkpoint_000000: the latest checkpoint."
    best, errors = evaluated()
    reason, code = errors.splitlines()
    assert (best, reason) == (0, f"{chosen} Of the 3 trials, 2 has the highest return.")
    assert code.endswith("env.json names `toy_pairs.OneStep`, which is imported when it is needed.")
    (tmp_path / "experiment/2/checkpoint_000000/policy.json").write_bytes(b"")
    second_best, errors = evaluated()
    assert second_best == -1.5
    assert "2/checkpoint_000000 is incomplete" in errors


@pytest.mark.parametrize("command", ["evaluate", "report"])
def test_a_store_that_does_not_answer_is_named(rllib, command):
    with mock.patch.object(Folder, "file_sizes", side_effect=OSError("Could not connect")):
        assert rllib(command, "run") == (2, "", "Error: Cannot read run: Could not connect\n")


@pytest.mark.parametrize("name", ["policy.json", "policy.safetensors", "env.json"])
def test_a_file_of_the_right_size_may_still_be_damaged(rllib, runs, tmp_path, name):
    file = tmp_path / "low" / name
    file.write_bytes(bytes(file.stat().st_size))
    status, _, errors = rllib("evaluate", "low")
    assert status == 2
    assert "low is damaged" in errors


def test_a_uri_gives_its_checkpoint_as_a_uri_and_may_hold_no_credentials(rllib, runs, tmp_path):
    shutil.copytree(tmp_path / "low", tmp_path / "trial/checkpoint_000000")
    uri = (tmp_path / "trial").as_uri()
    status, _, errors = rllib("evaluate", f"{uri}/?token=hunter22")
    assert (status, "?token=REDACTED holds credentials" in errors) == (2, True)
    (score,) = json.loads(rllib("evaluate", f"{uri}/?region=here", "--json")[1])
    assert score["checkpoint"] == f"{uri}/checkpoint_000000?region=here"
    assert ["hunter22" in file.read_text() for file in (tmp_path / "trial/evaluation").iterdir()] == [False, False]


@pytest.fixture
def lacking_pygame(monkeypatch):
    from toy_pairs import OneStep

    def make():
        env = OneStep()
        env.metadata = {"render_modes": ["rgb_array"]}
        env.render = mock.Mock(side_effect=gym.error.DependencyNotInstalled("pygame is not installed"))
        return env

    monkeypatch.setitem(gym.registry, "Drawn-v0", gym.envs.registration.EnvSpec("Drawn-v0", make))
    return "Drawn-v0"


@pytest.mark.parametrize("name", ["a.gif", "a.mp4"])
def test_a_missing_drawing_library_is_named(rllib, runs, lacking_pygame, name):
    status, _, errors = rllib("evaluate", "low", "--env", lacking_pygame, "--video", name)
    assert (status, errors.splitlines()[-1]) == (2, "Error: --video cannot draw this env: pygame is not installed")


def test_an_env_that_draws_through_an_inner_simulator_is_filmed_and_one_that_gives_no_frame_is_named(rllib, runs):
    from toy_pairs import OneStep

    simulator = mock.Mock(render_mode=None)
    drawn = {"metadata": {"render_modes": ["rgb_array"]}, "create": True}
    command = ("evaluate", "low", "--env", "toy_pairs.OneStep", "--video", "a.gif")
    with mock.patch.multiple(OneStep, render=lambda _: simulator.render_mode and np.ones((4, 4, 3), "u1"), **drawn):
        status, _, errors = rllib(*command)
        assert (status, "got no frame" in errors) == (2, True)
        with mock.patch.object(OneStep, "env", simulator, create=True):
            assert rllib(*command)[0] == 0
    assert simulator.render_mode is None


def test_a_later_env_that_cannot_be_drawn_is_found_before_the_first_episode(rllib, runs, lacking_pygame):
    with mock.patch.object(evaluation, "score") as score:
        status, _, errors = rllib(
            "evaluate", "low", "--env", lacking_pygame, "--env", "toy_pairs.OneStep", "--video", "a.gif"
        )
    assert (status, score.called) == (2, False)
    assert "render mode `rgb_array`" in errors


def test_an_env_that_never_ends_is_named(rllib, runs):
    endless = mock.patch("toy_pairs.OneStep.step", return_value=(np.zeros(1, "f"), 0.0, False, False, {}))
    with endless, mock.patch("rllib_evo.envs.time_limits.LONGEST_UNLIMITED_EPISODE", 50):
        status, _, errors = rllib("evaluate", "low")
    assert (status, "does not end" in errors) == (2, True), errors


def test_each_env_config_gets_its_row(rllib, build, tmp_path):
    build("ARS", env="toy_envs.Toy").save(tmp_path / "run")
    lengths = ["--env-config", '{"length": 2}', "--env-config", '{"length": 7}']
    for envs in ([], ["--env", "toy_envs.Toy", "--env", "toy_envs.Counting"]):
        scores = json.loads(rllib("evaluate", "run", "--json", *envs, *lengths)[1])
        assert [(each["env_config"]["length"], each["lengths"][0]) for each in scores] == [(2, 2), (7, 7)]
    assert "toy_envs.Toy length=7" in rllib("evaluate", "run", *lengths)[1]
    assert rllib("evaluate", "run", *envs, *lengths, "--env-config", "{}")[0] == 2

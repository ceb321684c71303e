"""The second promise: what a release stored opens, whole, in every later one."""

import os
import pickle
import re
import shutil
import tarfile
from pathlib import Path

import exported
import numpy as np
import pytest
import stored_runs
import tree
from ray.rllib.algorithms.algorithm import Algorithm
from ray.tune.utils import flatten_dict
from stored_runs import CHECKPOINTS, EXPERIMENTS, PLAIN_TUNE, RUNS, archives, facts_in, missing_runs
from support import files_holding, results_in, run_python, weights

import rllib_evo
from rllib_evo.checkpoint import files as checkpoint
from rllib_evo.checkpoint.folders import Folder
from rllib_evo.envs.agent_spaces import PerAgent
from rllib_evo.experiment.reading import trials
from rllib_evo.experiment.reading.spec import Experiment
from rllib_evo.experiment.storing import journal
from rllib_evo.policy.graph import PolicyGraph
from rllib_evo.registry import ALGORITHMS
from rllib_evo.results.evaluation import evaluate


class Stored(dict):
    def __missing__(self, name):
        pytest.skip(f"{name} is newer than this format.")


@pytest.fixture(scope="module", params=range(1, checkpoint.FORMAT + 1), ids="format-{}".format)
def stored(request, tmp_path_factory):
    """From a run's name to its folder, and to what the release that wrote it recorded."""
    root, runs = tmp_path_factory.mktemp("stored"), Stored()
    for path in archives(request.param):
        with tarfile.open(path) as archive:
            archive.extractall(root)
        runs.update({name: (root / name, facts) for name, facts in facts_in(path).items()})
    assert runs, f"There is no archive of format {request.param}."
    return runs


def test_the_archives_cover_every_algorithm_and_both_kinds_of_record():
    assert {case.partition("/")[0] for case, _ in CHECKPOINTS.values()} == ALGORITHMS.keys()
    assert journal.FORMAT <= checkpoint.FORMAT, "A new format of records needs an archive too."
    assert missing_runs() == [], "Run `python tests/stored_runs.py`."


def test_a_later_algorithm_gets_an_archive_of_its_own(monkeypatch, tmp_path, ray_address):
    released = {path.name: path.read_bytes() for path in archives(checkpoint.FORMAT)}
    for name, content in released.items():
        (tmp_path / name).write_bytes(content)
    monkeypatch.setattr(stored_runs, "DATA", tmp_path)
    monkeypatch.setattr(stored_runs, "RUNS", [*RUNS, "checkpoints/later"])
    monkeypatch.setitem(CHECKPOINTS, "later", ("ARS", {}))
    stored_runs.write()
    (added,) = (path for path in archives(checkpoint.FORMAT) if path.name not in released)
    assert list(facts_in(added)) == ["checkpoints/later"]
    assert missing_runs() == []
    assert {name: (tmp_path / name).read_bytes() for name in released} == released


@pytest.mark.parametrize("name", [*RUNS, *PLAIN_TUNE, "experiments/credential"])
def test_its_policy_acts_as_recorded_and_can_be_scored(stored, name):
    folder, facts = stored[name]
    policy = rllib_evo.load_policy(folder)
    for observation, recorded in facts["steps"]:
        action = policy.act(observation, greedy=True)
        np.testing.assert_allclose(tree.flatten(action), tree.flatten(recorded), atol=1e-5)
    assert len(facts["steps"]) >= 3
    assert np.isfinite(evaluate(folder, episodes=1)["return_mean"])


@pytest.mark.slow
@pytest.mark.parametrize("name", [f"checkpoints/{name}" for name in CHECKPOINTS])
def test_its_export_acts_as_recorded(stored, name, rllib, tmp_path):
    folder, facts = stored[name]
    assert rllib("export", str(folder), "--out", str(tmp_path / "policy.pt2"))[0] == 0
    policy = rllib_evo.load_policy(folder)
    blank = {key: tensor.numpy() for key, tensor in PolicyGraph(policy).blank_inputs(1).items()}

    def named(kind, value):
        is_team = isinstance(policy.action_space, PerAgent)
        return flatten_dict({agent: {kind: each} for agent, each in value.items()} if is_team else {kind: value})

    steps = [
        blank | {key: np.array([x], blank[key].dtype) for key, x in named("observation", seen).items() if key in blank}
        for seen, _ in facts["steps"]
    ]
    outputs = exported.play(exported.runner_of(tmp_path / "policy.pt2"), steps)
    for (_, recorded), output in zip(facts["steps"], outputs, strict=True):
        for key, action in named("action", recorded).items():
            np.testing.assert_allclose(output[key][0], action, atol=1e-4)


@pytest.mark.parametrize("name", [*(f"checkpoints/{name}" for name in CHECKPOINTS), *PLAIN_TUNE])
def test_a_checkpoint_opens_whole_and_trains_on(stored, name, ray_address):
    folder, facts = stored[name]
    algorithm = Algorithm.from_checkpoint(str(folder / PLAIN_TUNE.get(name, "")))
    np.testing.assert_array_equal(weights(algorithm), facts["weights"])
    assert sum(map(len, algorithm.get_state("replay")["replay"])) == facts["replay_rows"]
    results = [algorithm.train() for _ in range(3)]
    assert results[0]["training_iteration"] == facts["training_iteration"] + 1
    assert results[-1]["timesteps_total"] > facts["timesteps_total"]
    assert not np.array_equal(weights(algorithm), facts["weights"])
    algorithm.stop()


@pytest.mark.slow
@pytest.mark.parametrize("name", EXPERIMENTS)
def test_an_experiment_resumes_and_can_be_reported(stored, name, ray_address, rllib):
    folder, facts = stored[f"experiments/{name}"]
    before = {trial.parent: results_in(trial.parent) for trial in folder.glob("*/result.json")}
    outcomes = rllib_evo.run(folder, resume=True, stop={"training_iteration": 3})
    assert [outcome.result["training_iteration"] for outcome in outcomes] == [3] * facts["trials"]
    for trial, results in before.items():
        assert results_in(trial)[0] == results[0]
    assert rllib("report", str(folder))[0] == 0


OPEN_AND_TRAIN = """
import sys, ray, rllib_evo
from ray.rllib.algorithms.algorithm import Algorithm

ray.init()
print(rllib_evo.__file__)
for folder in sys.argv[1:]:
    algorithm = Algorithm.from_checkpoint(folder)
    print(type(algorithm).__name__, algorithm.train()["training_iteration"])
    algorithm.stop()
"""


@pytest.mark.slow
def test_checkpoints_made_under_tune_open_after_private_names_have_changed(stored, ray_address, tmp_path):
    package = shutil.copytree(Path(rllib_evo.__file__).parent, tmp_path / "rllib_evo")
    for path in package.rglob("*.py"):
        text = re.sub(r"\b(_play_for_ranking|play_published|EpisodeSummary)\b", r"\1_renamed", path.read_text())
        path.write_text(text.replace("networks.moments", "networks.moved"))
    (package / "networks/moments.py").rename(package / "networks/moved.py")
    folders = [stored["tune/MOA"][0] / PLAIN_TUNE["tune/MOA"]]
    folders.append(min(stored["experiments/population"][0].glob("0*/checkpoint_*")))
    process = run_python("-c", OPEN_AND_TRAIN, *folders, cwd=tmp_path, RAY_ADDRESS=ray_address)
    assert process.stdout.splitlines() == [str(package / "__init__.py"), "MOA 3", "TD3 2"], process.stderr


def test_every_class_path_of_format_1_leads_somewhere():
    import pkgutil

    from rllib_evo.checkpoint.format_1 import CLASS_PATHS

    found = {path: pkgutil.resolve_name(today) for path, today in CLASS_PATHS.items()}
    assert {ALGORITHMS[name] for name in ALGORITHMS.keys() - {"ERL", "BaselinePPO", "BaselineSAC"}} < set(
        found.values()
    )


def test_a_stored_class_that_has_moved_is_found_through_its_row(monkeypatch):
    from rllib_evo.checkpoint import format_1

    monkeypatch.setitem(format_1.CLASS_PATHS, "rllib_evo.gone:Old", "rllib_evo:TD3Config")
    assert format_1.loads(b"crllib_evo.gone\nOld\n.") is rllib_evo.TD3Config
    with pytest.raises(ImportError):
        format_1.loads(b"crllib_evo.gone\nOther\n.")


@pytest.mark.slow
def test_a_run_with_a_secret_in_its_files_goes_on_whole_and_does_not_store_it_again(stored, ray_address, monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ.copy())
    folder, _ = stored["experiments/credential"]
    with pytest.warns(UserWarning, match="needs the variable RLLIB_EVO_ENV_CONFIG_API_KEY"):
        (outcome,) = rllib_evo.run(folder, resume=True, stop={"training_iteration": 3})
    assert outcome.result["search/replay_size"] == outcome.result["timesteps_total"] == 720
    for new in (outcome.checkpoint, folder / "resume-1"):
        assert files_holding("made-up-key-of-an-older-run", new) == []


def test_a_run_of_the_first_release_resumes_with_that_releases_defaults(tmp_path):
    experiment = Experiment("old", "AES-RL", {"env": "Pendulum-v1", "lr": 0.005})
    journal.write_experiment(folder := Folder.at(tmp_path), experiment, [])
    assert trials.config_of(journal.read_experiment(folder)[0], {}) == experiment.config

    record = pickle.loads(folder.read(journal.EXPERIMENT))
    del (content := pickle.loads(record["content"]))["experiment"]["earlier_defaults"]
    folder.write(journal.EXPERIMENT, pickle.dumps(record | {"content": pickle.dumps(content)}))
    for _ in range(2):  # a resume stores the experiment again
        journal.write_experiment(folder, old := journal.read_experiment(folder)[0], [])
        config = rllib_evo.AESRLConfig.resolved(trials.config_of(old, {}))
        assert (config.persistent_learner, config.gamma, config.lr) == (False, 0.997, 0.005)
        assert (config.fixed_gradient_share, config.fixed_update_ratio) == (0.8, 1)

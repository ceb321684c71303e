from pathlib import Path

import pytest

from rllib_evo.core import resources
from rllib_evo.experiment import spec, storage
from rllib_evo.experiment.checks import check
from rllib_evo.settings import ConfigError

EXPERIMENTS = Path(__file__).parents[2] / "experiments"
CLEAN = """\
mine:
  run: TD3
  env: Pendulum-v1
  stop:
    timesteps_total: 200000
  config:
    lr: 0.001
    num_env_runners: 1
"""


def read(tmp_path, content):
    (tmp_path / "mine.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return spec.from_file(tmp_path / "mine.yaml")


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("0.001", "1e-3").replace("200000", "2e5"),
        CLEAN.replace("200000", "200_000"),
        CLEAN.replace("num_env_runners", "num_workers"),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        f"---\n# café\n{CLEAN}\n  checkpoint_config:\n",
    ],
)
def test_a_file_as_people_save_it_reads_as_a_clean_one(tmp_path, content):
    assert read(tmp_path, content) == read(tmp_path, CLEAN)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "    lr: 0.1\n", "mine.yaml, line 9: `lr` is given twice"),
        (CLEAN.replace("    lr", "\tlr"), "line 7: found a tab"),
        (CLEAN.replace("stop", "stpo"), "Did you mean `stop`"),
        (CLEAN.replace("TD3", "aesrl"), "Did you mean `AES-RL`"),
        (CLEAN.replace("  run: TD3\n", ""), "`run` is missing"),
        (CLEAN.replace("200000", "soon"), "`stop.timesteps_total` cannot be 'soon'"),
        (CLEAN + "    env: Hopper-v5\n", "Give one"),
        (CLEAN.replace("0.001", "!!python/object/apply:os.getcwd []"), "line 7: could not determine a constructor"),
        ("run: TD3\nenv: Pendulum-v1\n", "should hold an experiment's name"),
        ("", "should hold an experiment's name"),
        (b"caf\xe9: 1", "not UTF-8"),
    ],
)
def test_a_bad_file_is_explained(tmp_path, content, message):
    with pytest.raises(ConfigError, match=message):
        read(tmp_path, content)


def test_an_override_wins_under_any_name_even_at_the_default(tmp_path):
    (experiment,) = read(tmp_path, CLEAN + "    model_config: {fcnet_activation: tanh}\n")
    config = experiment.with_config({"num_workers": 0, "model": {"fcnet_hiddens": [4]}}).config
    assert (config["num_env_runners"], config["model_config"]) == (
        0,
        {"fcnet_activation": "tanh", "fcnet_hiddens": [4]},
    )


def test_every_point_of_a_grid_is_checked(tmp_path):
    (experiment,) = read(tmp_path, CLEAN)
    assert [each.config.tau for each in check(experiment.with_config({"tau": {"grid_search": [0.1, 1]}}))] == [0.1, 1]
    models = experiment.with_config({"model": {"grid_search": [{"fcnet_hiddens": [3]}, {"fcnet_hiddens": [4]}]}})
    assert [each.config.model_config["fcnet_hiddens"] for each in check(models)] == [[3], [4]]
    with pytest.raises(ConfigError, match="`tau` cannot be 2"):
        check(experiment.with_config({"tau": {"grid_search": [0.1, 2]}}))


@pytest.mark.parametrize(
    ("stop", "message"),
    [
        ({"timestep_total": 1}, "never reports `timestep_total`.*Did you mean `timesteps_total`"),
        ({"search/mean_steps": 1}, "TD3 never reports"),
        ({"evaluation/env_runners/episode_return_mean": 1}, "needs `evaluation_interval`"),
        ({}, "never end"),
    ],
)
def test_a_stop_rule_that_cannot_fire_is_an_error(tmp_path, stop, message):
    (experiment,) = read(tmp_path, CLEAN)
    with pytest.raises(ConfigError, match=message):
        check(experiment.with_stop(stop))


def test_stop_keys_may_be_nested(tmp_path):
    experiment = read(tmp_path, CLEAN)[0].with_stop({"env_runners": {"episode_return_mean": -200}})
    assert experiment.stop == {"env_runners/episode_return_mean": -200}
    assert len(check(experiment)) == 1


def test_an_existing_folder_is_never_reused(tmp_path):
    experiment = spec.from_dict("../a", {"run": "TD3", "storage_path": str(tmp_path)})
    assert [storage.reserve(experiment).name for _ in range(3)] == ["_._a", "_._a-2", "_._a-3"]


@pytest.mark.parametrize("path", sorted(EXPERIMENTS.rglob("*.yaml")), ids=lambda path: path.stem)
@pytest.mark.filterwarnings("error::rllib_evo.settings.ConfigNotice")
def test_every_shipped_file_passes_the_checks(path, monkeypatch):
    monkeypatch.setattr(resources, "check_fits", lambda bundles: None)  # the tests' own Ray is smaller than a paper's
    for experiment in spec.from_file(path):
        for variant in check(experiment):
            assert sum(bundle["CPU"] for bundle in variant.bundles) <= (13 if path.parent.name == "paper" else 2)

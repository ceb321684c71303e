import pickle
import sys

import pytest
from toy_envs import Toy

from rllib_evo.envs.sources import Constructor, EnvFactory, find_source

OWN_FILE = """
import gymnasium as gym
from toy_envs import Toy

class Mine(Toy):
    def __init__(self, size=1):
        self.size = size

gym.register("Mine-v0", entry_point="own_file:Mine")
gym.register("MineByClass-v0", entry_point=Mine)
"""


@pytest.mark.parametrize("name", ["own_file.Mine", "own_file:Mine", "own_file:Mine-v0", "own_file:MineByClass-v0"])
@pytest.mark.filterwarnings("ignore:.*Overriding environment")
def test_an_env_in_the_users_file_is_found_again_without_the_import_path(name, tmp_path, monkeypatch):
    (tmp_path / "own_file.py").write_text(OWN_FILE)
    monkeypatch.syspath_prepend(tmp_path)
    pickled = pickle.dumps(EnvFactory(name, find_source(name), {"size": 7}))
    sys.path.remove(str(tmp_path))
    del sys.modules["own_file"]
    assert pickle.loads(pickled)().unwrapped.size == 7
    del sys.modules["own_file"]


@pytest.mark.parametrize(
    ("function", "options", "expected"),
    [
        (lambda config=None: config, {"size": 2}, {"size": 2}),
        (lambda settings: settings, {"size": 2}, {"size": 2}),
        (lambda size: size, {"size": 2}, 2),
        (lambda render_mode=None, size=1: (render_mode, size), {"size": 2}, (None, 2)),
        (lambda **keywords: keywords["size"], {"size": 2}, 2),
        (lambda: "nothing", {}, "nothing"),
    ],
)
def test_options_arrive_whole_or_as_keywords_as_the_signature_asks(function, options, expected):
    assert Constructor(function)(options) == expected


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("Pendulun-v1", "Did you mean: `Pendulum`"),
        ("no_such_file.Env", "Cannot import `no_such_file`"),
        ("toy_envs.Missing", "no class or function `Missing`"),
        ("toy_envs:Missing-v0", "Cannot find the env `Missing-v0`"),
    ],
)
def test_a_wrong_name_is_explained(name, message):
    with pytest.raises(ValueError, match=message):
        find_source(name)


def test_what_is_not_a_gymnasium_env_is_refused():
    with pytest.raises(ValueError, match="is a dict, not"):
        EnvFactory("mine", dict, {})()
    assert isinstance(EnvFactory("mine", Toy, {})(), Toy)


def test_building_a_mujoco_env_leaves_no_file_and_prints_nothing(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    find_source("HalfCheetah-v5")({}).close()
    assert (list(tmp_path.iterdir()), *capfd.readouterr()) == ([], "", "")

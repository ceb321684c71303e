from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from rllib_evo.checkpoint import trees
from rllib_evo.envs.agent_spaces import PerAgent
from rllib_evo.envs.sources import Constructor, EnvFactory, ImportPath, find_source
from rllib_evo.registry import ENVIRONMENTS

SPACES = [
    spaces.Box(-np.inf, np.array([1, 2]), dtype=np.float64),
    spaces.Box(0, 255, (2, 3, 1), np.uint8),
    spaces.Box(0, 1, ()),
    spaces.Discrete(3, start=-1),
    spaces.Discrete(2, dtype=np.int32),
    spaces.MultiBinary([2, 2]),
    spaces.MultiDiscrete([2, 3], start=[1, 0]),
    spaces.Tuple([spaces.Discrete(2), spaces.MultiBinary(3)]),
    spaces.Dict([("z", spaces.Discrete(2)), ("a/b", spaces.Box(0, 1, (1,)))]),
    PerAgent({2: spaces.Discrete(2), ("a", 1): spaces.Discrete(3)}),
]


def round_trip(tree):
    files = trees.encoded("part", tree)
    return trees.decoded("part", files.__getitem__, "folder"), files


def random_tree(rng, depth=3):
    leaves = [None, True, 2**70, -0.1, np.inf, "$", "é", rng.normal(size=(2, 3)).T, np.array(7), np.zeros((0, 2), bool)]
    if not depth or rng.random() < 0.2:
        return leaves[rng.integers(len(leaves))]
    items = [random_tree(rng, depth - 1) for _ in range(rng.integers(4))]
    keys = [["a", "b", "c"], ["$", "of", "a"], ["a/0", "a", ""], [1, (1, "x"), None]][rng.integers(4)]
    return [items, tuple(items), dict(zip(keys, items, strict=False))][rng.integers(3)]


@pytest.mark.parametrize("seed", range(30))
def test_plain_data_comes_back_as_it_was_without_a_pickle(seed, capsys):
    tree = random_tree(np.random.default_rng(seed))
    read, files = round_trip(tree)
    assert repr(read) == repr(tree)
    assert files.keys() <= {"part.json", "part.safetensors"}
    assert not capsys.readouterr().err


@pytest.mark.parametrize("space", SPACES, ids=str)
def test_a_space_keeps_its_kind_its_bounds_and_its_order(space):
    read, files = round_trip(space)
    assert (read, type(read), repr(read)) == (space, type(space), repr(space))
    assert files.keys() <= {"part.json", "part.safetensors"}


@pytest.mark.parametrize("name", ["Pendulum-v1", "PointEnv", "cleanup_env"])
def test_gymnasiums_envs_and_ours_are_stored_by_name_and_need_no_warning(name, capsys):
    factory = EnvFactory(name, ENVIRONMENTS.get(name) or find_source(name), {}, 7)
    read, files = round_trip(factory)
    assert list(files) == ["part.json"]
    assert b"rllib_evo" not in files["part.json"]
    assert read().observation_space == factory().observation_space
    assert not capsys.readouterr().err


def test_a_users_code_is_named_before_it_is_imported_or_unpickled(capsys):
    round_trip(find_source("toy_envs.Toy"))
    assert "names `toy_envs.Toy`" in capsys.readouterr().err
    round_trip(ImportPath("gymnasium", "make"))  # whose options can name any module
    assert "names `gymnasium.make`" in capsys.readouterr().err
    round_trip(replace(find_source("Pendulum-v1"), folder="elsewhere"))
    assert "names `gymnasium.envs.classic_control" in capsys.readouterr().err
    round_trip(EnvFactory("MuJoCoVariant", ENVIRONMENTS["MuJoCoVariant"], {"base": "mine.Robot"}))
    assert "names `mine.Robot`" in capsys.readouterr().err
    source, _ = round_trip(Constructor(lambda: gym.make("CartPole-v1")))
    assert not capsys.readouterr().err
    assert source({}).spec.id == "CartPole-v1"
    assert "Unpickling folder/part.0.pkl" in capsys.readouterr().err
    assert round_trip({"space": spaces.Text(3)})[0] == {"space": spaces.Text(3)}
    assert "Unpickling" in capsys.readouterr().err

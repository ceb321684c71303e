import copy
import re

import numpy as np
import pytest
import yaml
from pettingzoo.test import parallel_api_test, parallel_seed_test

from rllib_evo import parallel_env
from rllib_evo.envs.looped import MultiAgentEnvs
from rllib_evo.envs.multi_agent import AgentsEnv
from rllib_evo.envs.pool import batch_of
from rllib_evo.envs.social import kernels, outcomes
from rllib_evo.envs.social.colours import palette
from rllib_evo.envs.social.kernels import FIRE, FORWARD, STAY
from rllib_evo.envs.social.options import WORLDS, options_for
from rllib_evo.envs.social.worlds import Worlds
from rllib_evo.registry import ENVIRONMENTS

GREEN, YELLOW = [0, 255, 0], [255, 255, 0]


def arranged(terrain, positions, facings, world="harvest", **options):
    drawing = [re.sub("[^D]", "P", row) for row in terrain]
    env = parallel_env(world, map=drawing, num_agents=len(positions), spawning=False, **options)
    state = {"terrain": terrain, "positions": positions, "facings": facings}
    return env, env.reset(seed=0, options={"state": state})[0]


def started(world, size, **options):
    worlds = Worlds(options_for(world, options), size)
    for index in range(size):
        worlds.reset(index, seed=index)
    return worlds


def act(env, *actions):
    return env.step(dict(zip(env.agents, actions, strict=True)))


@pytest.mark.parametrize("world", WORLDS)
@pytest.mark.filterwarnings("error")
def test_pettingzoos_own_checks_pass(world):
    parallel_api_test(parallel_env(world, episode_length=60), num_cycles=100)
    parallel_seed_test(lambda: parallel_env(world, episode_length=60))


@pytest.mark.parametrize("world", WORLDS)
def test_observations_fit_their_space_and_stay_unchanged(world):
    env = parallel_env(world)
    first, _ = env.reset(seed=0)
    kept = copy.deepcopy(first)
    for _ in range(20):
        observations = act(env, *(env.action_space(agent).sample() for agent in env.agents))[0]
        assert all(env.observation_space(agent).contains(observations[agent]) for agent in env.agents)
    np.testing.assert_equal(first, kept)


def test_crowded_agents_never_share_a_cell():
    worlds, rng = started("harvest", 50, map=["PPP"] * 3, num_agents=5), np.random.default_rng(0)
    for _ in range(200):
        worlds.step([rng.integers(7, size=(50, 5))])
        positions = worlds.state.positions
        assert np.all((positions >= 0) & (positions < 3))
        assert np.all(np.diff(np.sort(positions @ [3, 1]), axis=1) > 0)


@pytest.mark.parametrize("rivals", [2, 3, 4])
def test_each_rival_wins_a_free_cell_equally_often(rivals):
    trials = 2000
    worlds = started("harvest", trials, map=["PPP"] * 3, num_agents=rivals)
    worlds.state.positions[:] = [(2, 1), (1, 0), (0, 1), (1, 2)][:rivals]
    worlds.state.facings[:] = range(rivals)
    worlds.step([np.full((trials, rivals), FORWARD)])
    won = (worlds.state.positions == 1).all(-1)
    assert np.all(won.sum(1) == 1)
    np.testing.assert_allclose(won.mean(0), 1 / rivals, atol=4 * np.sqrt(0.25 / trials))


@pytest.mark.parametrize(("facing", "apple"), [("N", (0, 1)), ("E", (1, 2)), ("S", (2, 1)), ("W", (1, 0))])
def test_ahead_is_up(facing, apple):
    terrain = ["".join("A" if (row, column) == apple else "." for column in range(3)) for row in range(3)]
    view = arranged(terrain, [(1, 1)], facing)[1]["agent-0"]["curr_obs"]
    assert np.argwhere((view == GREEN).all(-1)).tolist() == [[6, 7]]
    assert view[7, 7].tolist() == [0, 0, 255]


@pytest.mark.parametrize("draw_beams", [True, False])
def test_beams_show_for_one_step(draw_beams):
    env, _ = arranged(["..."] * 7, [(6, 1)], "N", draw_beams=draw_beams)
    lit = [(act(env, action)[0]["agent-0"]["curr_obs"] == YELLOW).all(-1).sum() for action in (FIRE, STAY)]
    assert lit == [15 * draw_beams, 0]


def test_a_world_does_not_depend_on_its_neighbours():
    alone, among_others = started("cleanup", 1, num_agents=5), started("cleanup", 3, num_agents=5)
    among_others.reset(2, seed=0)
    for actions in np.random.default_rng(0).integers(9, size=(300, 1, 3, 5)):
        np.testing.assert_array_equal(alone.step(actions[:, 2:]).rewards[0], among_others.step(actions).rewards[2])
    np.testing.assert_array_equal(alone.render(0), among_others.render(2))
    assert not np.array_equal(among_others.render(1), among_others.render(2))


@pytest.mark.parametrize("episode_length", [80, 1000])
def test_the_batched_form_equals_the_rllib_env_stepped_alone(episode_length):
    options = {"num_agents": 4, "use_collective_reward": True, "episode_length": episode_length}

    def build():
        return AgentsEnv(ENVIRONMENTS["harvest_env"](options), max_episode_steps=80)

    batches = batch_of(build, 2), MultiAgentEnvs([build(), build()], "images")
    assert isinstance(batches[0], Worlds)
    for batch in batches:
        batch.reset(0, 5)
        batch.reset(1, 6)
    for actions in np.random.default_rng(0).integers(8, size=(80, 1, 2, 4)):
        np.testing.assert_equal(*(tuple(batch.step(actions)) for batch in batches))
        np.testing.assert_equal(*((batch.observations, batch.visible, batch.present) for batch in batches))
    assert not batches[0].present.any()
    if episode_length == 80:  # an env that is cut off from outside gives no closing figures
        assert batches[0].info(1)[1].items() <= batches[1].info(1)[1].items()


def test_the_time_limit_truncates():
    env = parallel_env("cleanup", episode_length=2)
    env.reset()
    assert not any(act(env, STAY, STAY)[3].values())
    _, _, terminated, truncated, infos = act(env, STAY, STAY)
    assert (any(terminated.values()), all(truncated.values()), env.agents) == (False, True, [])
    assert infos["agent-0"]["peace"] == 2


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [[1, 0], [0, 0]]),
        ({"use_collective_reward": True}, [[1, 1], [0, 0]]),
        ({"inequity_averse_reward": True}, [[0.95, -5], [0, 0]]),
        ({"inequity_averse_reward": True, "inequity_trace_decay": 0.5}, [[0.95, -5], [-0.025, -2.5]]),
    ],
)
def test_reward_transforms(options, expected):
    env, _ = arranged(["A.", ".."], [(1, 0), (1, 1)], "NN", **options)
    first, second = act(env, FORWARD, STAY), act(env, STAY, STAY)
    np.testing.assert_allclose([list(step[1].values()) for step in (first, second)], expected)
    assert [info["untransformed_reward"] for info in first[4].values()] == [1, 0]


@pytest.mark.parametrize("seed", range(3))
def test_the_view_by_kinds_marks_what_the_view_in_colour_shows_in_each_block(seed):
    both = [started("cleanup", 2, num_agents=5, view=view) for view in ("colours", "kinds")]
    for actions in np.random.default_rng(seed).integers(9, size=(60, 1, 2, 5)):
        for worlds in both:
            worlds.step(list(actions))
        colours, kinds = (worlds.observations[0] for worlds in both)
        for channel, symbol in enumerate(b"#AHRF"):
            cells, starts = (colours == palette(5)[symbol]).all(-1), [0, 4, 6, 7, 8, 9, 11]
            blocks = np.maximum.reduceat(np.maximum.reduceat(cells, starts, axis=2), starts, axis=3)
            np.testing.assert_array_equal(kinds[..., channel], blocks)
    assert kinds[..., [0, 2, 3, 5]].any(axis=(0, 1, 2, 3)).all()


def test_a_toggle_beam_does_not_open_a_door():
    env, _ = arranged(["#D#", "w.#"], [(1, 1)], "N", world="switch")
    act(env, FIRE)
    assert act(env, FORWARD)[1:3] == ({"agent-0": 0}, {"agent-0": False})


@pytest.mark.parametrize(("apples", "equality"), [((1, 0, 0, 0, 0), 0.2), ((3,) * 5, 1), ((0,) * 5, 1)])
def test_equality_and_peace(apples, equality):
    tallies = np.zeros(5, kernels.TALLY)
    tallies["apples"] = apples
    metrics = outcomes.social_metrics(tallies, steps=10)
    assert (metrics["equality"], metrics["peace"]) == (pytest.approx(equality), 5)


def test_the_two_quirks_can_be_turned_off():
    def regrowth(**options):
        worlds = started("harvest", 1, map=["B.AP"], num_agents=1, **options)
        return kernels.growth_chances(worlds.rules, worlds.state.terrain[0], worlds.state.positions[0])[0]

    def waste(**options):
        worlds = started("cleanup", 400, map=["R" * 20 + "P"], num_agents=1, **options)
        return (worlds.state.terrain == ord("H")).sum() / 400

    assert (regrowth(), regrowth(regrowth_neighbours=12)) == (0, 0.005)
    assert (waste(), waste(waste_probability=0.5)) == (1, pytest.approx(0.5, abs=0.1))


def test_many_agents_have_their_own_colours_and_keep_their_order():
    assert len(np.unique(palette(20)[-20:], axis=0)) == 20
    env = parallel_env("harvest", num_agents=12)
    env.reset(seed=0)
    actions = [index % 7 for index in range(12)]
    assert act(env, *actions)[0]["agent-0"]["other_agent_actions"].tolist() == actions[1:]


def test_a_map_may_be_typed_in_any_usual_way():
    drawings = (["#PA#", "#P.#"], ["#PA#\n", "#P.#\n", ""], "\ufeff#PA#\n#P.#", "\r\n    #PA#  \r\n    #P.#\r\n\r\n")
    starts = [started("harvest", 1, map=drawing).rules.start for drawing in drawings]
    np.testing.assert_equal(starts[1:], starts[:-1])


@pytest.mark.parametrize(
    ("world", "options", "message"),
    [
        ("harvest", {"map": ["PP.", "PP"]}, "ragged: row 1 has 2 cells, but row 0 has 3"),
        ("harvest", {"map": ["PPH"]}, "unknown symbol 'H' in row 0, column 2"),
        ("harvest", {"map": ""}, "empty"),
        ("harvest", {"map": ["  P.P", "..A  "]}, "unknown symbol ' ' in row 0"),
        ("harvest", yaml.safe_load("map:\n  ####\n  #PP#"), "In YAML `#` starts a comment"),
        ("harvest", yaml.safe_load("map:\n- ####\n- .PP."), "In YAML `#` starts a comment"),
        ("switch", {"map": ["wP."]}, "no door"),
        ("cleanup", {"num_agents": 11}, "`num_agents` is 11, but the map has 10 spawn cells"),
        ("cleanup", {"num_agent": 3}, "Did you mean `num_agents`"),
        ("cleanup", {"num_agents": 1, "inequity_averse_reward": True}, "at least 2 agents"),
        ("switch", {"num_agents": 2}, "num_agents"),
        ("clean", {}, "There is no world `clean`"),
    ],
)
def test_bad_options_are_refused_by_name(world, options, message):
    with pytest.raises(ValueError, match=message):
        parallel_env(world, **options)


@pytest.mark.parametrize("action", [8, -1, None, 1.5, [1]])
def test_a_bad_action_is_refused(action):
    env = parallel_env("harvest")
    env.reset()
    with pytest.raises(ValueError, match="The action of agent-1"):
        act(env, 0, action)

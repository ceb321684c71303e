"""The worlds against recordings of the original implementation."""

import base64
import json
import zlib

import numpy as np
import pytest

from rllib_evo import parallel_env
from rllib_evo.envs.social import kernels, maps
from rllib_evo.envs.social.options import options_for
from rllib_evo.envs.social.worlds import Worlds

pytestmark = pytest.mark.reference


def read(reference, name):
    return json.loads((reference / "ssd" / f"{name}.json").read_text())


def image(text, shape):
    return np.frombuffer(zlib.decompress(base64.b64decode(text)), np.uint8).reshape(shape)


def rows(terrain):
    return [row.tobytes().decode() for row in terrain]


def replay(scenario):
    env = parallel_env(scenario["env"], num_agents=len(scenario["pos"]), spawning=False, **scenario["options"])
    env.reset(
        options={"state": {"terrain": scenario["grid"], "positions": scenario["pos"], "facings": scenario["ori"]}}
    )
    state, grid = env._world.state, [list(row) for row in scenario["grid"]]
    for step in scenario["steps"]:
        observations, rewards, terminated, _, infos = env.step(dict(zip(env.agents, step["act"], strict=True)))
        for row, column, symbol in step.get("set", []):
            grid[row][column] = symbol
        assert rows(state.terrain[0]) == ["".join(row) for row in grid]
        assert state.positions[0].tolist() == step["pos"]
        assert "".join("NESW"[facing] for facing in state.facings[0]) == step["ori"]
        assert list(rewards.values()) == pytest.approx(step["rew"])
        assert any(terminated.values()) == step.get("terminated", False)
        # Where two beams cross, the recording lists both.
        lit = {(row, column, chr(state.beams[0, row, column])) for row, column in np.argwhere(state.beams[0]).tolist()}
        recorded = {tuple(beam) for beam in step.get("beams", [])}
        assert lit <= recorded
        assert {beam[:2] for beam in lit} == {beam[:2] for beam in recorded}
        if "frame" in step:
            np.testing.assert_array_equal(env.render(), image(step["frame"], env.render().shape))
        for expected in step.get("obs", []):
            for key, value in observations[f"agent-{expected['agent']}"].items():
                if key == "curr_obs":
                    expected[key] = np.rot90(image(expected[key], value.shape), 2 * expected["turn180"])
                np.testing.assert_array_equal(value, expected[key], err_msg=key)
    return env._world, infos


@pytest.mark.parametrize("name", ["cleanup", "harvest", "switch"])
def test_every_scenario_replays_exactly(reference, name):
    scenarios = read(reference, name)["scenarios"]
    assert scenarios
    for scenario in scenarios:
        print(scenario["name"])
        world, _ = replay(scenario)
        final, terrain = scenario["final"], world.state.terrain[0]
        assert rows(terrain) == final["grid"]
        chances = kernels.growth_chances(world.rules, terrain, world.state.positions[0])
        if name == "cleanup":
            assert chances.max() == pytest.approx(final["apple_prob"])
            assert (kernels.waste_chance(world.rules, terrain) > 0) == final["waste_spawns"]
        elif name == "harvest":
            cells = zip(world.rules.orchard.tolist(), chances, strict=True)
            assert [[*cell, chance] for cell, chance in cells if chance] == sorted(final["regrow"])
        else:
            for key, value in final["info"].items():
                np.testing.assert_equal(world.info(0)[1][key], np.nan if value is None else value, err_msg=key)


def test_the_maps_are_the_published_ones(reference):
    recorded = read(reference, "maps")
    assert (maps.CLEANUP_MAP.split(), maps.HARVEST_MAP.split()) == (recorded["cleanup"], recorded["harvest"])


@pytest.mark.parametrize("name", ["cleanup", "harvest"])
def test_random_agents_give_the_recorded_statistics(reference, name):
    recorded, episodes = read(reference, "random_policy"), 100
    options = options_for(name, {"num_agents": recorded["num_agents"]})
    worlds, rng = Worlds(options, episodes), np.random.default_rng(0)
    for index in range(episodes):
        worlds.reset(index, seed=index)
    returns, apples, waste = 0, [], []
    for _ in range(recorded["episode_steps"]):
        returns += worlds.step(rng.integers(options.num_actions, size=(1, episodes, options.num_agents))).rewards.sum(1)
        apples.append((worlds.state.terrain == maps.APPLE).sum((1, 2)))
        waste.append((worlds.state.terrain == maps.WASTE).sum((1, 2)) / 119)
    assert not worlds.present.any()

    infos = [worlds.info(index)[1] for index in range(episodes)]
    ours = {key: np.array([info[key] for info in infos]) for key in infos[0]}
    np.testing.assert_array_equal(returns, ours["apples_eaten"] - ours["fire_beams"] - 50 * ours["hits"])
    ours |= {
        "collective_reward": returns,
        "fire_actions": ours["fire_beams"],
        "clean_actions": ours["clean_beams"],
        "equality_apples": ours["equality"],
        "mean_apples_on_map": np.mean(apples, axis=0),
        "final_apples_on_map": apples[-1],
        "mean_waste_density": np.mean(waste, axis=0),
        "final_waste_density": waste[-1],
    }
    for key, expected in recorded[name].items():
        combined_error = np.hypot(expected["se"], np.nanstd(ours[key], ddof=1) / np.sqrt(episodes))
        assert abs(np.nanmean(ours[key]) - expected["mean"]) < 4 * combined_error, key

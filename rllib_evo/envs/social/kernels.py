"""The compiled rules. Each function works on one world of a batch, whose arrays it changes in place.

numba renews its cache of a function only when that function's own file changes, so all kernels are here.
"""

from typing import NamedTuple

import numpy as np

from rllib_evo.compiling import kernel
from rllib_evo.envs.social.maps import (
    APPLE,
    CLEAN_BEAM,
    CLOSED_DOOR,
    EMPTY,
    FIRE_BEAM,
    OPEN_DOOR,
    RIVER,
    SWITCH_OFF,
    SWITCH_ON,
    WALL,
    WASTE,
)

CLEANUP, HARVEST, SWITCH = range(3)
LEFT, RIGHT, FORWARD, BACK, STAY, TURN_RIGHT, TURN_LEFT, FIRE, CLEAN = range(9)
AHEAD = ((-1, 0), (0, 1), (1, 0), (0, -1))
"""The forward vector when facing north, east, south and west."""
_QUARTER_TURNS = (3, 1, 0, 2)
"""From the facing to the direction of each of the four steps."""

BEAM_LENGTH, FIRE_COST, FINE = 5, 1, 50
DEPLETING_WASTE_DENSITY, BEST_GROWTH = 0.4, 0.05
REGROWTH = (0.0, 0.005, 0.02, 0.05)
"""By the number of apples nearby."""
FIRST_AGENT_COLOUR = 128
"""Colours below this are those of symbols."""

TALLY = np.dtype(
    [
        (name, np.int64)
        for name in (
            *("reward", "apples", "eating_times", "fired", "hits", "steps_hit", "last_hit", "cleans", "cleaned"),
            *("pulled_on", "pulled_off", "first_pull", "last_pull", "exits"),
        )
    ]
)
"""What an agent has done in this episode. Times count from 1, so 0 is never."""


class Rules(NamedTuple):
    world: int
    start: np.ndarray  # [H, W] terrain
    spawn_cells: np.ndarray  # [K, 2]
    orchard: np.ndarray  # [K, 2], where apples grow
    river: np.ndarray  # [K, 2], where waste can be
    neighbours: np.ndarray  # [K, 2] offsets
    palette: np.ndarray  # [colours, 3]
    kinds: np.ndarray  # [colours] channels of the coarse view, or -1. Empty for the view in colour
    bands: np.ndarray  # [V] the coarse view's row or column for each of the window's
    waste_probability: float  # negative for the published rule
    spawning: bool
    draw_beams: bool


class State(NamedTuple):
    terrain: np.ndarray  # [E, H, W] symbols
    beams: np.ndarray  # [E, H, W] this step's beam symbols, or 0
    positions: np.ndarray  # [E, N, 2]
    facings: np.ndarray  # [E, N]
    tallies: np.ndarray  # [E, N] of TALLY
    times: np.ndarray  # [E]
    generators: np.ndarray  # [E] uint64


@kernel()
def _uniform(generator: np.ndarray) -> float:
    """SplitMix64 (Steele, Lea & Flood 2014). Its state is one number, so each world can have its own."""
    generator[0] += np.uint64(0x9E3779B97F4A7C15)
    z = generator[0]
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return ((z ^ (z >> np.uint64(31))) >> np.uint64(11)) / 2.0**53


@kernel()
def _permutation(count: int, generator: np.ndarray) -> np.ndarray:
    order = np.empty(count, np.int64)
    for i in range(count):
        j = int(_uniform(generator) * (i + 1))
        order[i] = order[j]
        order[j] = i
    return order


@kernel(inline="always")
def _cell(terrain: np.ndarray, row: int, column: int) -> np.uint8:
    """Beyond the map's edge, all is wall."""
    return terrain[row, column] if 0 <= row < terrain.shape[0] and 0 <= column < terrain.shape[1] else np.uint8(WALL)


@kernel(inline="always")
def _agent_at(positions: np.ndarray, row: int, column: int) -> int:
    found = -1
    for agent in range(len(positions)):
        if positions[agent, 0] == row and positions[agent, 1] == column:
            found = agent
    return found


@kernel()
def _move(
    terrain: np.ndarray, positions: np.ndarray, facings: np.ndarray, actions: np.ndarray, generator: np.ndarray
) -> None:
    count, width = len(positions), terrain.shape[1]
    here, target = np.empty(count, np.int64), np.empty(count, np.int64)  # cell numbers
    for i in range(count):
        here[i] = target[i] = positions[i, 0] * width + positions[i, 1]
        if actions[i] < STAY:
            down, right = AHEAD[(facings[i] + _QUARTER_TURNS[actions[i]]) % 4]
            if _cell(terrain, positions[i, 0] + down, positions[i, 1] + right) not in (
                WALL,
                CLOSED_DOOR,
                SWITCH_OFF,
                SWITCH_ON,
            ):
                target[i] += down * width + right
        elif actions[i] in (TURN_RIGHT, TURN_LEFT):
            facings[i] = (facings[i] + (1 if actions[i] == TURN_RIGHT else 3)) % 4

    # Two agents cannot swap. Of rivals for a cell, the first in a random order wins.
    order = _permutation(count, generator)
    for i in range(count):
        for j in range(i):
            if target[i] == here[j] and target[j] == here[i]:
                target[i], target[j] = here[i], here[j]
    for rank in range(count):
        for earlier in range(rank):
            if target[order[rank]] == target[order[earlier]]:
                target[order[rank]] = here[order[rank]]
    # Whoever stays blocks those who want its cell, and they block others in turn.
    is_settled = False
    while not is_settled:
        is_settled = True
        for i in range(count):
            for j in range(count):
                if i != j and target[i] == here[j] == target[j]:
                    target[i], is_settled = here[i], False
    for i in range(count):
        positions[i, 0], positions[i, 1] = divmod(target[i], width)


@kernel()
def _shoot(state: State, world: int, shooter: int, beam: int, rewards: np.ndarray) -> None:
    terrain, positions, tallies = state.terrain[world], state.positions[world], state.tallies[world]
    down, right = AHEAD[state.facings[world, shooter]]
    for lane in (-1, 0, 1):
        nearest = 1 if lane == 0 else 0  # the side lanes begin beside the shooter
        for distance in range(nearest, nearest + BEAM_LENGTH):
            row = positions[shooter, 0] + distance * down + lane * right
            column = positions[shooter, 1] + distance * right - lane * down
            if _cell(terrain, row, column) == WALL:
                break
            state.beams[world, row, column] = beam
            if beam == CLEAN_BEAM and terrain[row, column] == WASTE:
                terrain[row, column] = RIVER
                tallies[shooter]["cleaned"] += 1
                break
            victim = _agent_at(positions, row, column)
            if victim >= 0:
                if beam == FIRE_BEAM:
                    rewards[victim] -= FINE
                    tallies[victim]["hits"] += 1
                    tallies[victim]["steps_hit"] += tallies[victim]["last_hit"] != state.times[world]
                    tallies[victim]["last_hit"] = state.times[world]
                break


@kernel()
def _toggle(state: State, world: int, agent: int) -> None:
    terrain, tally = state.terrain[world], state.tallies[world, agent]
    down, right = AHEAD[state.facings[world, agent]]
    row, column = state.positions[world, agent, 0] + down, state.positions[world, agent, 1] + right
    cell = _cell(terrain, row, column)
    if cell != WALL:
        state.beams[world, row, column] = FIRE_BEAM
    if cell in (SWITCH_OFF, SWITCH_ON):
        terrain[row, column] = SWITCH_ON if cell == SWITCH_OFF else SWITCH_OFF
        tally["pulled_on"] += cell == SWITCH_OFF
        tally["pulled_off"] += cell == SWITCH_ON
        tally["last_pull"] = state.times[world]
        if tally["first_pull"] == 0:
            tally["first_pull"] = state.times[world]


@kernel()
def waste_cells(rules: Rules, terrain: np.ndarray) -> int:
    count = 0
    for k in range(len(rules.river)):
        count += terrain[rules.river[k, 0], rules.river[k, 1]] == WASTE
    return count


@kernel()
def growth_chances(rules: Rules, terrain: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Return the probability of a new apple on each orchard cell."""
    orchard, neighbours = rules.orchard, rules.neighbours
    chances = np.zeros(len(orchard))
    density = waste_cells(rules, terrain) / max(1, len(rules.river))
    if density >= DEPLETING_WASTE_DENSITY:
        return chances
    for k in range(len(orchard)):
        row, column = orchard[k, 0], orchard[k, 1]
        if terrain[row, column] == APPLE or _agent_at(positions, row, column) >= 0:
            continue
        if rules.world == CLEANUP:
            chances[k] = BEST_GROWTH * (1 - density / DEPLETING_WASTE_DENSITY)
        else:
            nearby = 0
            for n in range(len(neighbours)):
                nearby += _cell(terrain, row + neighbours[n, 0], column + neighbours[n, 1]) == APPLE
            chances[k] = REGROWTH[min(nearby, 3)]
    return chances


@kernel()
def waste_chance(rules: Rules, terrain: np.ndarray) -> float:
    """Return the probability that one river cell turns to waste."""
    waste = waste_cells(rules, terrain)
    if len(rules.river) == 0 or waste / len(rules.river) >= DEPLETING_WASTE_DENSITY:
        return 0.0
    return rules.waste_probability if rules.waste_probability >= 0 else 1 - 0.5 ** (len(rules.river) - waste)


@kernel()
def _spawn(rules: Rules, terrain: np.ndarray, positions: np.ndarray, generator: np.ndarray) -> None:
    if rules.world == SWITCH:
        cells, door = terrain.reshape(terrain.size), OPEN_DOOR
        for cell in cells:
            if cell == SWITCH_OFF:
                door = CLOSED_DOOR
        for k in range(len(cells)):
            if cells[k] in (CLOSED_DOOR, OPEN_DOOR):
                cells[k] = door
    elif rules.spawning:
        chances = growth_chances(rules, terrain, positions)
        for k in range(len(chances)):
            if chances[k] > 0 and _uniform(generator) < chances[k]:
                terrain[rules.orchard[k, 0], rules.orchard[k, 1]] = APPLE
        is_due = _uniform(generator) < waste_chance(rules, terrain)
        while is_due:  # over 60% of the river is clean, so this ends soon
            k = int(_uniform(generator) * len(rules.river))
            if terrain[rules.river[k, 0], rules.river[k, 1]] == RIVER:
                terrain[rules.river[k, 0], rules.river[k, 1]], is_due = WASTE, False


@kernel()
def populate(rules: Rules, state: State, world: int) -> None:
    """Place the agents on a world whose terrain is new."""
    positions, generator = state.positions[world], state.generators[world : world + 1]
    order = _permutation(len(rules.spawn_cells), generator)
    for agent in range(len(positions)):
        positions[agent, 0] = rules.spawn_cells[order[agent], 0]
        positions[agent, 1] = rules.spawn_cells[order[agent], 1]
        state.facings[world, agent] = int(4 * _uniform(generator))
    _spawn(rules, state.terrain[world], positions, generator)


@kernel()
def _step_world(rules: Rules, state: State, world: int, actions: np.ndarray, rewards: np.ndarray) -> None:
    terrain, positions, tallies = state.terrain[world], state.positions[world], state.tallies[world]
    generator = state.generators[world : world + 1]
    state.times[world] += 1
    state.beams[world] = 0
    _move(terrain, positions, state.facings[world], actions, generator)
    for agent in range(len(positions)):
        cell = terrain[positions[agent, 0], positions[agent, 1]]
        if cell == APPLE:
            terrain[positions[agent, 0], positions[agent, 1]] = EMPTY
            tallies[agent]["apples"] += 1
            tallies[agent]["eating_times"] += state.times[world]
        tallies[agent]["exits"] += cell == OPEN_DOOR
        rewards[agent] += cell in (APPLE, OPEN_DOOR)
    for agent in _permutation(len(positions), generator):
        if actions[agent] == FIRE and rules.world == SWITCH:
            _toggle(state, world, agent)
        elif actions[agent] >= FIRE:
            is_fire = actions[agent] == FIRE
            rewards[agent] -= FIRE_COST * is_fire
            tallies[agent]["fired"] += is_fire
            tallies[agent]["cleans"] += not is_fire
            _shoot(state, world, agent, FIRE_BEAM if is_fire else CLEAN_BEAM, rewards)
    for agent in range(len(positions)):
        tallies[agent]["reward"] += int(rewards[agent])
    _spawn(rules, terrain, positions, generator)


@kernel()
def step(rules: Rules, state: State, worlds: np.ndarray, actions: np.ndarray, rewards: np.ndarray) -> None:
    """Step the listed worlds. `actions` and `rewards`, which must be zero, are [E, N]."""
    for world in worlds:
        _step_world(rules, state, world, actions[world], rewards[world])


@kernel()
def paint(rules: Rules, state: State, world: int, canvas: np.ndarray) -> None:
    """Write colour numbers into the middle of `canvas`: terrain, then agents, then beams."""
    terrain, beams, positions = state.terrain[world], state.beams[world], state.positions[world]
    margin = (canvas.shape[0] - terrain.shape[0]) // 2
    for row in range(terrain.shape[0]):
        for column in range(terrain.shape[1]):
            is_lit = rules.draw_beams and beams[row, column] != 0
            canvas[margin + row, margin + column] = beams[row, column] if is_lit else terrain[row, column]
    for agent in range(len(positions)):
        row, column = positions[agent, 0], positions[agent, 1]
        if not (rules.draw_beams and beams[row, column] != 0):
            canvas[margin + row, margin + column] = FIRST_AGENT_COLOUR + agent


@kernel()
def _in_colour(rules: Rules, colours: np.ndarray, corner: int, ahead: int, rightwards: int, image: np.ndarray) -> None:
    palette = rules.palette
    for i in range(len(image)):
        for j in range(len(image)):
            colour = colours[np.uint64(corner - i * ahead + j * rightwards)]  # unsigned: no wrap-around test
            image[i, j, 0] = palette[colour, 0]
            image[i, j, 1] = palette[colour, 1]
            image[i, j, 2] = palette[colour, 2]


@kernel()
def _by_kind(rules: Rules, colours: np.ndarray, corner: int, ahead: int, rightwards: int, image: np.ndarray) -> None:
    """Mark each kind of thing in the blocks that hold any of it."""
    kinds, bands = rules.kinds, rules.bands
    image[:] = 0
    for i in range(len(bands)):
        for j in range(len(bands)):
            kind = kinds[colours[np.uint64(corner - i * ahead + j * rightwards)]]
            if kind >= 0:
                image[bands[i], bands[j], kind] = 1


@kernel()
def observe(rules: Rules, state: State, worlds: np.ndarray, images: np.ndarray, visible: np.ndarray) -> None:
    """Write the listed worlds' views, facing up, into `images` [E, N, ...], and `visible` [E, N, N]."""
    size = len(rules.bands)
    radius, width = size // 2, state.terrain.shape[2] + size - 1
    canvas = np.full((state.terrain.shape[1] + size - 1, width), EMPTY, np.uint32)
    colours = canvas.reshape(canvas.size)
    for world in worlds:
        paint(rules, state, world, canvas)
        positions = state.positions[world]
        for agent in range(len(positions)):
            row, column = positions[agent, 0], positions[agent, 1]
            down, right = AHEAD[state.facings[world, agent]]
            ahead, rightwards = down * width + right, right * width - down  # strides in `colours`
            top_left = (row + radius) * width + column + radius + radius * (ahead - rightwards)
            if len(rules.kinds):
                _by_kind(rules, colours, top_left, ahead, rightwards, images[world, agent])
            else:
                _in_colour(rules, colours, top_left, ahead, rightwards, images[world, agent])
            for other in range(len(positions)):
                distance = max(abs(positions[other, 0] - row), abs(positions[other, 1] - column))
                visible[world, agent, other] = distance <= radius

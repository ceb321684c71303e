"""The compiled rules. Angles are in turns, anticlockwise from +x."""

import math
from typing import NamedTuple

import numpy as np

from rllib_evo.compiling import kernel

SECTORS = 36
OBSERVATION_SIZE = 2 * SECTORS + 3
GLOBAL_PAYMENT = 10.0
_EDGE = 1e-9
"""Rovers start on whole numbers, so things often lie exactly between two sectors. Rounding must not choose."""


class Rules(NamedTuple):
    coupling: int
    radius: float
    sensor_range: float
    senses_density: bool
    local_weight: float
    global_weight: float


class State(NamedTuple):
    """Of E fields, with N rovers and K points of interest."""

    rovers: np.ndarray  # [E, N, 2]
    headings: np.ndarray  # [E, N]
    speeds: np.ndarray  # [E, N]
    pois: np.ndarray  # [E, K, 2]
    remaining: np.ndarray  # [E, K]
    observations: np.ndarray  # [E, N, OBSERVATION_SIZE]


@kernel()
def step(state: State, rules: Rules, fields: np.ndarray, actions: np.ndarray, rewards: np.ndarray) -> None:
    """Move the rovers of `fields` by `actions` [E, N, 2], and fill in their `rewards` [E, N]."""
    for field in fields:
        rovers, headings, remaining = state.rovers[field], state.headings[field], state.remaining[field]
        visitors = np.zeros(len(remaining), np.int64)
        for rover in range(len(rovers)):
            speed = (min(max(actions[field, rover, 0], -1), 1) + 1) / 2
            heading = (headings[rover] + min(max(actions[field, rover, 1], -1), 1) / 4 + 0.5) % 1 - 0.5
            state.speeds[field, rover], headings[rover] = speed, heading
            rovers[rover, 0] += speed * math.cos(2 * math.pi * heading)
            rovers[rover, 1] += speed * math.sin(2 * math.pi * heading)

            nearest = math.inf
            for poi in range(len(remaining)):
                if remaining[poi]:
                    x, y = state.pois[field, poi, 0] - rovers[rover, 0], state.pois[field, poi, 1] - rovers[rover, 1]
                    distance = math.sqrt(x * x + y * y)
                    visitors[poi] += distance <= rules.radius
                    nearest = min(nearest, distance)
            closeness = rules.radius / max(nearest, rules.radius)
            rewards[field, rover] = rules.local_weight * closeness + rules.global_weight * (nearest <= rules.radius)
        remaining &= visitors < rules.coupling
        sense(state, rules, field)


@kernel()
def sense(state: State, rules: Rules, field: int) -> None:
    """An observation is the rover's index, the sectors for rovers, those for points, its speed and its heading."""
    rovers, counts = state.rovers[field], np.empty(OBSERVATION_SIZE, np.int64)
    for rover in range(len(rovers)):
        seen, heading = state.observations[field, rover], state.headings[field, rover]
        seen[:], counts[:] = -1, 0
        seen[0], seen[-2], seen[-1] = rover, state.speeds[field, rover], 2 * heading
        for thing in range(len(rovers) + state.pois.shape[1]):
            poi = thing - len(rovers)
            if thing == rover or (poi >= 0 and not state.remaining[field, poi]):
                continue
            x = (rovers[thing, 0] if poi < 0 else state.pois[field, poi, 0]) - rovers[rover, 0]
            y = (rovers[thing, 1] if poi < 0 else state.pois[field, poi, 1]) - rovers[rover, 1]
            squared = x * x + y * y
            if squared > rules.sensor_range**2:
                continue
            bearing = math.atan2(y, x) / (2 * math.pi) - heading if squared > _EDGE else 0.0
            index = 1 + SECTORS * (poi >= 0) + math.floor(bearing * SECTORS + _EDGE) % SECTORS
            reading = 1 / max(squared, 1)
            counts[index] += 1
            if rules.senses_density:
                seen[index] += (reading - seen[index]) / counts[index]
            else:
                seen[index] = max(seen[index], reading)

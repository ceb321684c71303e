"""A point that must reach a goal, with controls that may be rotated and in colours that may differ."""

from typing import Any

import gymnasium as gym
import numpy as np

from rllib_evo.envs.options import Section
from rllib_evo.envs.transfer.options import Options
from rllib_evo.envs.transfer.overrides import Colour, extremes, read
from rllib_evo.envs.transfer.wrappers import Step
from rllib_evo.settings import Number

SPEED, TOLERANCE = 0.1, 0.1
_RADII = {"goal": 0.24, "point": 0.15}
_VIEW = 1.15
"""Half the side of the picture."""


class Physics(Section):
    rotation: Number = 0
    """Degrees anticlockwise, from the action to the move."""


class Look(Section):
    background: Colour = (0.1, 0.1, 0.15)
    goal: Colour = (0.2, 0.8, 0.3)
    point: Colour = (0.9, 0.25, 0.2)


class PointOptions(Options):
    physics: dict[str, Any] = {}
    look: dict[str, Any] = {}


_ANY_COLOUR = {"between": [[0, 0, 0], [1, 1, 1]]}
RANGES: dict[str, dict[str, Any]] = {
    "narrow": {"physics": {"rotation": {"between": [-30, 30]}}, "look": {"background": _ANY_COLOUR}},
    "wide": {"physics": {"rotation": {"between": [-100, 100]}}, "look": dict.fromkeys(Look.model_fields, _ANY_COLOUR)},
}


def point_reach(**given: Any) -> gym.Env[Any, Any]:
    options = PointOptions.given(given)
    overrides = {"physics": options.physics, "look": options.look} | RANGES.get(options.randomise or "", {})
    return options.dressed(lambda size: PointReach(size=size, **overrides))


class PointReach(gym.Env[np.ndarray, np.ndarray]):
    """It observes the point and the goal. The reward is minus their distance."""

    metadata: dict[str, Any] = {"render_modes": ["rgb_array"], "render_fps": 10}
    render_mode = "rgb_array"

    def __init__(self, physics: dict[str, Any], look: dict[str, Any], size: int) -> None:
        self.observation_space, self.action_space = (gym.spaces.Box(-1, 1, (n,), np.float32) for n in (4, 2))
        self._given, self._size = (physics, look), size
        self._physics, self._look = extremes(Physics, "physics", physics)[0], extremes(Look, "look", look)[0]
        self._state = np.zeros(4, np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._state = self.np_random.uniform(-0.5, 0.5, 4).astype(np.float32)
        self._physics = read(Physics, "physics", self._given[0], self.np_random)
        self._look = read(Look, "look", self._given[1], self.np_random)
        cos, sin = np.cos(angle := np.radians(self._physics.rotation)), np.sin(angle)
        self._rotation = np.array([[cos, -sin], [sin, cos]])
        return self._state.copy(), {}

    def step(self, action: np.ndarray) -> Step:
        point, goal = self._state[:2], self._state[2:]
        point[:] = (point + SPEED * (self._rotation @ action).clip(-1, 1)).clip(-1, 1)
        distance = float(np.hypot(*(point - goal)))
        return self._state.copy(), -distance, False, False, {"success": distance < TOLERANCE}

    def set_observation(self, observation: np.ndarray) -> None:
        self._state = np.array(observation, np.float32)

    def render(self) -> Any:
        pixel = 2 * _VIEW / self._size
        centres = pixel * (np.arange(self._size, dtype=np.float32) + 0.5) - _VIEW
        picture = np.full((self._size, self._size, 3), self._look.background, np.float32)
        for name, (x, y) in (("goal", self._state[2:]), ("point", self._state[:2])):
            # Soft edges, so that a small picture still shows where within a pixel a disc is.
            cover = (0.5 + (_RADII[name] - np.hypot(centres - x, centres[::-1, None] - y)) / pixel).clip(0, 1)
            picture += cover[..., None] * (np.array(getattr(self._look, name), np.float32) - picture)
        return (255 * picture + 0.5).astype(np.uint8)

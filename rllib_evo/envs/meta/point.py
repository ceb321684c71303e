"""A point in the plane that must find a goal which it cannot see (Finn, Abbeel & Levine 2017)."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from pydantic import TypeAdapter

from rllib_evo.envs.agent_spaces import LONE_AGENT
from rllib_evo.envs.batches import Envs
from rllib_evo.envs.meta.family import TaskFamily
from rllib_evo.envs.meta.tasks import AS_IT_IS, Task
from rllib_evo.settings import ConfigError, NonNegative, checked

SPEED = 0.1
TOLERANCE = 0.01
_PICTURE_SIZE = 256
_DISTANCES = TypeAdapter(tuple[NonNegative, NonNegative])


def move(positions: np.ndarray, goals: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each is [..., 2]. Return the new positions, the rewards, and which have arrived."""
    positions = positions + SPEED * np.clip(actions, -1, 1, dtype=float)
    offsets = np.abs(positions - goals)
    return positions, -np.hypot(offsets[..., 0], offsets[..., 1]), (offsets < TOLERANCE).all(-1)


def observe(positions: np.ndarray) -> np.ndarray:
    return np.clip(positions, -1, 1).astype(np.float32)


class PointEnv(TaskFamily, gym.Env[np.ndarray, np.ndarray]):
    """Goals are uniform in [-0.5, 0.5]^2, or in the ring between the two `goal_distances`."""

    metadata: dict[str, Any] = {"render_modes": ["rgb_array"], "render_fps": 20}

    def __init__(self, goal_distances: tuple[float, float] | None = None, render_mode: str | None = None) -> None:
        self.observation_space, self.action_space = (gym.spaces.Box(-1, 1, (2,), np.float32) for _ in range(2))
        if goal_distances is not None:
            goal_distances = checked("goal_distances", goal_distances, _DISTANCES)
            if goal_distances[0] > goal_distances[1]:
                raise ConfigError(
                    f"`goal_distances` cannot be {goal_distances}: the smaller should come first.", "goal_distances"
                )
        self._goal_distances, self.render_mode = goal_distances, render_mode
        self.task, self._position = np.array([0.3, 0.3]), np.zeros(2)

    def sample_tasks(self, count: int) -> list[Task]:
        if self._goal_distances is None:
            return list(self.np_random.uniform(-0.5, 0.5, (count, 2)))
        return self._points_in_ring(count, *self._goal_distances)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._position = np.zeros(2)
        return observe(self._position), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self._position, reward, has_arrived = move(self._position, self.task, action)
        return observe(self._position), float(reward), bool(has_arrived), False, {}

    def render(self) -> Any:
        xs, ys = np.meshgrid(np.linspace(-1, 1, _PICTURE_SIZE), np.linspace(1, -1, _PICTURE_SIZE))
        picture = np.full((*xs.shape, 3), 245, np.uint8)
        for (x, y), radius, colour in ((self.task, 0.06, (60, 170, 90)), (self._position, 0.04, (40, 80, 200))):
            picture[np.hypot(xs - x, ys - y) < radius] = colour
        return picture

    def batched(self, size: int, horizon: int) -> Envs:
        return _Points(self, size, horizon)


class _Points(Envs):
    def __init__(self, own: PointEnv, size: int, horizon: int) -> None:
        super().__init__([LONE_AGENT], [[0]], [np.zeros((size, 1, 2), np.float32)])
        self._own, self._horizon, self._tasks = own, horizon, [AS_IT_IS] * size
        self._goals, self._positions = np.zeros((2, size, 1, 2))

    def set_task(self, index: int, task: Task) -> None:
        self._tasks[index] = task

    def _reset(self, index: int, seed: int) -> None:
        self._goals[index] = self._own.task if self._tasks[index] is AS_IT_IS else self._tasks[index]
        self._positions[index], self.observations[0][index], self.present[index] = 0, 0, True

    def _step(self, actions: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        positions, rewards, have_arrived = move(self._positions, self._goals, actions[0])
        np.copyto(self._positions, positions, where=self.present[..., None])
        self.observations[0][:] = observe(self._positions)
        rewards, terminated = np.where(self.present, rewards, 0), self.present & have_arrived
        self.present &= ~have_arrived & (self.lengths < self._horizon)[:, None]
        return rewards, rewards, terminated

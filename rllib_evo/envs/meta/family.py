"""What the library's own task families share."""

from typing import Any

import numpy as np

from rllib_evo.envs.meta.tasks import Task


class TaskFamily:
    """The settable protocol. A task outlives resets."""

    task: Task
    np_random: np.random.Generator

    def sample_tasks(self, count: int) -> list[Task]:
        raise NotImplementedError

    def set_task(self, task: Task) -> None:
        given, shape = np.array(task, float), np.shape(self.task)
        if given.shape != shape or not np.isfinite(given).all():
            raise ValueError(f"A task of {type(self).__name__} is like {self.task!r}, not {task!r}.")
        self.task = given if shape else float(given)

    def get_task(self) -> Any:
        return self.task

    def _directions(self, count: int) -> list[float]:
        """Half of each, so that a small meta-batch does not lean one way."""
        first = float(self.np_random.choice([-1, 1]))
        return [first * (-1) ** index for index in range(count)]

    def _points_in_ring(self, count: int, inner: float, outer: float) -> list[np.ndarray]:
        angles = self.np_random.uniform(0, 2 * np.pi, count)
        radii = np.sqrt(self.np_random.uniform(inner**2, outer**2, count))
        return list(np.stack([radii * np.cos(angles), radii * np.sin(angles)], axis=1))

"""Gymnasium's pendulum, with its mass as the task."""

from gymnasium.envs.classic_control import PendulumEnv

from rllib_evo.envs.meta.family import TaskFamily
from rllib_evo.envs.meta.tasks import Task


class PendulumMass(TaskFamily, PendulumEnv):
    task = 1.0

    def sample_tasks(self, count: int) -> list[Task]:
        return list(self.np_random.uniform(0.5, 2, count).tolist())

    def set_task(self, task: Task) -> None:
        super().set_task(task)
        self.m = self.task

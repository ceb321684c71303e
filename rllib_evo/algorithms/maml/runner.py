"""The jobs of MAML's runners: draw tasks, and adapt to them."""

import copy
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any

import cloudpickle
import numpy as np

from rllib_evo.algorithms.maml.config import MAMLConfig
from rllib_evo.envs.meta.tasks import AS_IT_IS, Task, draw_held_out, draw_tasks, fingerprint
from rllib_evo.envs.pool import EnvPool
from rllib_evo.envs.summaries import EpisodeSummary
from rllib_evo.networks.hardware import Weights
from rllib_evo.rollout.adaptation import Adapted, Adapter
from rllib_evo.runtime.env_runner import EnvRunner

TRAINING_TASKS = "training_tasks"
SCALING = "network.scaling"


def start_and_offsets(weights: Weights) -> tuple[np.ndarray, np.ndarray]:
    return weights["network.start"], weights["network.rate_offsets"]


class MAMLRunner(EnvRunner):
    config: MAMLConfig
    _training_tasks: Collection[str] = ()

    def draw(self, count: int, seed: int) -> tuple[list[bytes], list[str]]:
        """Return pickled tasks, and their fingerprints."""
        tasks = draw_tasks(self.env, count, seed)
        return list(map(cloudpickle.dumps, tasks)), list(map(fingerprint, tasks))

    def adapt_to_pickled(self, weights: Weights, tasks: Sequence[bytes], seeds: Sequence[int]) -> list[Adapted]:
        _ = self.env  # building it is what lets this process import a task's class
        return self.adapt(weights, [*map(cloudpickle.loads, tasks)], seeds)

    def adapt(
        self, weights: Weights, tasks: Sequence[Task], seeds: Sequence[int], *, for_training: bool = True
    ) -> list[Adapted]:
        architecture, device = self.module.network.architecture, self.hardware.device
        adapter = Adapter(architecture, self.config.rule(), device, weights.get(SCALING))
        steps = self.config.inner_adaptation_steps
        return adapter.adapt(
            self._pool, *start_and_offsets(weights), tasks, seeds, steps=steps, for_training=for_training
        )

    def meta_test(self, weights: Weights, seeds: Sequence[int], training: Collection[str] = ()) -> list[Adapted]:
        """Adapt to a held-out task for each seed. Consecutive seeds go through the `test_tasks` in turn."""
        if not self.config.use_meta_env:
            tasks = [AS_IT_IS] * len(seeds)
        elif named := self.config.test_tasks:
            tasks = [copy.deepcopy(named[seed % len(named)]) for seed in seeds]
        else:
            tasks = [draw_held_out(self.env, seed, training) for seed in seeds]
        return self.adapt(weights, tasks, seeds, for_training=False)

    def play_module(self, seeds: list[int]) -> list[EpisodeSummary]:
        """For RLlib's evaluation, an episode is the first after adapting to a new task."""
        return [task.episodes[-1][0] for task in self.meta_test(self.module.get_state(), seeds, self._training_tasks)]

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        self._training_tasks = state.get(TRAINING_TASKS, self._training_tasks)

    @cached_property
    def _pool(self) -> EnvPool:
        return self.pool_for(self.module.network.architecture.settings)

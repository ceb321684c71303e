"""How many runners can one driver keep busy, if an episode has 1,000 steps and takes a second?

The driver is real, and so is its traffic through Ray. One actor stands in for all the runners: it does each kind of job
once, and from then on sleeps as long as that job's steps would take, and gives the same result with new returns.
"""

import argparse
import asyncio
import json
import tempfile
import time
from dataclasses import replace
from typing import Any
from unittest import mock

import gymnasium as gym
import numpy as np
import ray
from gymnasium.spaces import Box, Discrete
from measuring import machine
from pettingzoo import ParallelEnv

from rllib_evo import ray_compat
from rllib_evo.checkpoint.folders import Folder
from rllib_evo.cli.terminal import print_table
from rllib_evo.envs.summaries import EpisodeSummary
from rllib_evo.experiment.execution.connection import quiet_ray
from rllib_evo.registry import ALGORITHMS

STEP_SECONDS, LENGTH = 0.001, 1000
GAIN = 2
"""Returns have a deviation of 10, and rise by this much a second, so that the run keeps finding new best policies."""


class Alone(gym.Env[np.ndarray, np.ndarray]):
    """It has HalfCheetah's sizes."""

    observation_space, action_space, steps = Box(-1, 1, (17,)), Box(-1, 1, (6,)), 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._coming = list(self.np_random.uniform(-1, 1, (LENGTH + 1, 17)).astype(np.float32))
        return self._coming.pop(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        type(self).steps += 1
        return (seen := self._coming.pop()), float(seen[0]), False, not self._coming, {}

    def sample_tasks(self, count: int) -> list[int]:
        return list(range(count))

    def set_task(self, task: int) -> None:
        pass


class Team(ParallelEnv[str, np.ndarray, Any]):
    possible_agents, metadata = ["a", "b", "c"], {}

    def __init__(self, config: dict[str, Any]) -> None:
        self._world, self._actions = Alone(), Discrete(6) if config.get("chooses") else Alone.action_space

    def observation_space(self, agent: str) -> gym.Space[Any]:
        return Alone.observation_space

    def action_space(self, agent: str) -> gym.Space[Any]:
        return self._actions

    def reset(self, seed: int | None = None, options: Any = None) -> Any:
        self.agents = list(self.possible_agents)
        return tuple(dict.fromkeys(self.agents, each) for each in self._world.reset(seed=seed))

    def step(self, actions: Any) -> Any:
        step = self._world.step(actions)
        self.agents = [] if step[3] else self.agents
        return tuple(dict.fromkeys(self.possible_agents, each) for each in step)


SETTINGS: dict[str, dict[str, Any]] = {
    "MOA": {"env": Team, "env_config": {"chooses": True}, "num_envs_per_env_runner": 1},
    "MERL": {"env": Team, "generations_per_iteration": 2},
    "MAML": {"episodes_per_task": 2},
}
"""Beside the defaults. The numbers keep an iteration short."""


@ray.remote(num_cpus=0)
class StandIn:
    def __init__(self, runner_class: type, arguments: dict[str, Any]) -> None:
        self._runner, self._known, self._spans = runner_class(**arguments), {}, list[tuple[float, float]]()
        self._rng, self._began = np.random.default_rng(0), time.time()

    async def run(self, job: Any, *arguments: Any) -> Any:
        sizes = [len(each) for each in (*job.args, *job.keywords.values()) if isinstance(each, list | np.ndarray)]
        if (kind := (job.func.__name__, *sizes)) not in self._known:
            before, done = Alone.steps, self._runner.run(job, *arguments)
            self._known[kind] = done, (Alone.steps - before) * STEP_SECONDS
        done, seconds = self._known[kind]
        self._spans.append((start := time.time(), start + seconds))
        await asyncio.sleep(seconds)
        return done._replace(result=self._with_new_returns(done.result))

    def _with_new_returns(self, result: Any) -> Any:
        if isinstance(result, EpisodeSummary):
            return replace(result, total_reward=self._rng.normal(GAIN * (time.time() - self._began), 10))
        return type(result)(map(self._with_new_returns, result)) if type(result) in (list, tuple) else result

    def busy_seconds(self, since: float, until: float) -> float:
        return float(np.diff(np.clip(self._spans, since, until)).sum())


def measure(name: str, runners: int, seconds: float, config: dict[str, Any]) -> list[str]:
    algorithm = ALGORITHMS[name](config={"env": Alone, "seed": 0} | SETTINGS.get(name, {}) | config)
    stand_in = StandIn.options(max_concurrency=1000).remote(
        algorithm.runner_class, algorithm.env_runner.get_ctor_args_and_kwargs()[1]
    )
    vars(algorithm.config)["num_env_runners"] = runners
    with mock.patch.object(ray_compat, "runner_actors", return_value=dict.fromkeys(range(1, runners + 1), stand_in)):
        algorithm.finish_setup()
    with tempfile.TemporaryDirectory() as folder:
        algorithm.keep_best_in(Folder.at(folder) / "trial")  # as under Tune
        for span in (seconds / 3, seconds):  # the first is a warm-up
            updates, since, used = updates_of(algorithm), time.time(), time.process_time()
            while (until := time.time()) < since + span:
                algorithm.train()
    busy, used = ray.get(stand_in.busy_seconds.remote(since, until)), time.process_time() - used
    updates, span = updates_of(algorithm) - updates, until - since
    figures = [
        f"{busy / span / runners:.0%}",
        f"{busy / span:.0f}",
        f"{used / span:.0%}",
        f"{updates * STEP_SECONDS / busy:.3f}",
    ]
    algorithm.stop()
    ray.kill(stand_in)
    return [name, str(runners), *figures]


def updates_of(algorithm: Any) -> int:
    return getattr(getattr(algorithm, "counts", None), "critic_updates", 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runners", type=int, nargs="+", default=[8, 32, 128, 256])
    parser.add_argument("--seconds", type=float, default=30, help="Of each measurement, after the warm-up.")
    parser.add_argument("--only", nargs="+", default=["AES-RL"], help="The algorithms.")
    parser.add_argument("--config", type=json.loads, default={}, help="JSON, in place of some defaults.")
    arguments = parser.parse_args()
    with quiet_ray():
        cases = [(name, runners) for name in arguments.only for runners in arguments.runners]
        rows = [measure(*case, arguments.seconds, arguments.config) for case in cases]
    print(machine())
    print_table(["", "runners", "busy", "episodes a second", "driver's core", "critic updates a step"], rows)


if __name__ == "__main__":
    main()

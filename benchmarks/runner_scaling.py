"""Rollouts against the number of runners, on a simulator that sleeps, so that 2 cores can hold many."""

import argparse
import json
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from measuring import machine

from rllib_evo.cli.terminal import print_table
from rllib_evo.experiment.execution.connection import quiet_ray
from rllib_evo.registry import ALGORITHMS

STEP_SECONDS, SHORTEST, LONGEST = 0.001, 50, 1000


class Sleeper(gym.Env[np.ndarray, np.ndarray]):
    """HalfCheetah's sizes, with episodes of uneven length."""

    observation_space = gym.spaces.Box(-1, 1, (17,))
    action_space = gym.spaces.Box(-1, 1, (6,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        length = self.np_random.integers(SHORTEST, LONGEST)
        self._coming = list(self.np_random.uniform(-1, 1, (length + 1, 17)).astype(np.float32))
        return self._coming.pop(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        time.sleep(STEP_SECONDS)
        return self._coming.pop(), float(action[0]), False, not self._coming, {}


def timed(job: Callable[[Any], Any], runner: Any) -> Any:
    start = time.perf_counter()
    result = job(runner)
    runner.busy_seconds = getattr(runner, "busy_seconds", 0) + time.perf_counter() - start
    return result


class Stopwatches:
    """Of an algorithm's runners, of its critic, and of the rest of its driver."""

    def __init__(self, algorithm: Any) -> None:
        self._algorithm, self._critic_seconds = algorithm, 0.0
        submit, train_critic = algorithm.dispatcher.submit, algorithm.train_critic

        def timed_critic(updates: int) -> None:
            start = time.thread_time()
            train_critic(updates)
            self._critic_seconds += time.thread_time() - start

        algorithm.dispatcher.submit = lambda job, tag=None: submit(partial(timed, job), tag)
        algorithm.train_critic = timed_critic

    def read(self) -> dict[str, float]:
        counts, runners = self._algorithm.counts, self._algorithm.env_runner_group
        return {
            "busy": sum(runners.foreach_env_runner(lambda each: getattr(each, "busy_seconds", 0))),
            "wall": time.perf_counter(),
            "critic": self._critic_seconds,
            "driver": time.process_time() - self._critic_seconds,
            "steps": counts.individual_steps + counts.mean_steps + counts.report_steps,
            "individuals": counts.individuals,
        }


def measure(name: str, runners: int, seconds: float, config: dict[str, Any]) -> dict[str, float]:
    algorithm = ALGORITHMS[name](config={"env": Sleeper, "seed": 0, "num_env_runners": runners} | config)
    stopwatches = Stopwatches(algorithm)
    while not algorithm.counts.gradient_individuals:
        algorithm.train()
    before = stopwatches.read()
    while time.perf_counter() < before["wall"] + seconds:
        algorithm.train()
    after = stopwatches.read()
    algorithm.stop()
    return {key: after[key] - before[key] for key in after}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runners", type=int, nargs="+", default=[1, 8])
    parser.add_argument("--seconds", type=float, default=60, help="Of each measurement, after the warm-up.")
    parser.add_argument("--only", nargs="+", default=["AES-RL", "P-CEM-RL"], help="The algorithms.")
    parser.add_argument("--config", type=json.loads, default={}, help="JSON, in place of some defaults.")
    arguments = parser.parse_args()
    rows = []
    with quiet_ray(num_cpus=max(arguments.runners) + 1):
        for name in arguments.only:
            spent = {
                runners: measure(name, runners, arguments.seconds, arguments.config) for runners in arguments.runners
            }
            speeds = {runners: each["steps"] / each["wall"] for runners, each in spent.items()}
            for runners, each in spent.items():
                speed = [f"{speeds[runners]:,.0f}", f"{speeds[runners] / speeds[min(speeds)]:.2f}"]
                idle = f"{1 - each['busy'] / (runners * each['wall']):.0%}"
                costs = [f"{1000 * each[part] / each['individuals']:,.0f}" for part in ("busy", "driver", "critic")]
                rows.append([name, str(runners), *speed, idle, *costs])
    print(f"The last three are milliseconds for each individual. {machine()}")
    print_table(["", "runners", "steps a second", "speed-up", "runners idle", "runner", "driver", "critic"], rows)


if __name__ == "__main__":
    main()

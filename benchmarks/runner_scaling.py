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
GOAL, GOAL_SEEDS = -250, 3
"""The return on the sleeping pendulum whose time is taken, as a median over seeds."""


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


class SleepingPendulum(gym.Wrapper[Any, Any, Any, Any]):
    def __init__(self, config: Any = None) -> None:
        super().__init__(gym.make("Pendulum-v1"))

    def step(self, action: np.ndarray) -> Any:
        time.sleep(STEP_SECONDS)
        return self.env.step(action)


def timed(job: Callable[[Any], Any], runner: Any) -> Any:
    start = time.perf_counter()
    result = job(runner)
    runner.busy_seconds = getattr(runner, "busy_seconds", 0) + time.perf_counter() - start
    return result


class Stopwatches:
    """Of an algorithm's runners, of its critic, and of the rest of its driver."""

    def __init__(self, algorithm: Any) -> None:
        self._algorithm, self._critic_seconds = algorithm, 0.0
        submit, call = algorithm.dispatcher.submit, algorithm.learner.call

        def timed_call(method: Any, *arguments: Any) -> Any:
            start, result = time.thread_time(), call(method, *arguments)
            self._critic_seconds += time.thread_time() - start
            return result

        algorithm.dispatcher.submit = lambda job, tag=None: submit(partial(timed, job), tag)
        algorithm.learner.call = timed_call

    def read(self) -> dict[str, float]:
        counts, runners = self._algorithm.counts, self._algorithm.env_runner_group
        return {
            "busy": sum(runners.foreach_env_runner(lambda each: getattr(each, "busy_seconds", 0))),
            "wall": time.perf_counter(),
            "critic": self._critic_seconds,
            "driver": time.process_time() - self._critic_seconds,
            "steps": counts.individual_steps + counts.mean_steps + counts.report_steps,
            "updates": counts.critic_updates,
        }


def measure(name: str, runners: int, seconds: float, config: dict[str, Any]) -> dict[str, float]:
    algorithm = ALGORITHMS[name](config={"env": Sleeper, "seed": 0, "num_env_runners": runners} | config)
    stopwatches = Stopwatches(algorithm)
    while not algorithm.counts.critic_updates:
        algorithm.train()
    before = stopwatches.read()
    while time.perf_counter() < before["wall"] + seconds:
        algorithm.train()
    after = stopwatches.read()
    algorithm.stop()
    return {key: after[key] - before[key] for key in after}


def seconds_to_goal(name: str, runners: int, seed: int, config: dict[str, Any]) -> float:
    algorithm = ALGORITHMS[name](config={"env": SleepingPendulum, "seed": seed, "num_env_runners": runners} | config)
    start = time.perf_counter()
    while algorithm.train()["episode_reward_mean"] < GOAL:
        pass
    seconds = time.perf_counter() - start
    algorithm.stop()
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runners", type=int, nargs="+", default=[1, 8])
    parser.add_argument("--seconds", type=float, default=60, help="Of each measurement, after the warm-up.")
    parser.add_argument("--only", nargs="+", default=["AES-RL"], help="The algorithms.")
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
                costs = [f"{each[part] / each['wall']:.0%}" for part in ("driver", "critic")]
                times = [seconds_to_goal(name, runners, seed, arguments.config) for seed in range(GOAL_SEEDS)]
                learning = [f"{each['updates'] / each['steps']:.2f}", f"{np.median(times):.0f}"]
                rows.append([name, str(runners), *speed, idle, *costs, *learning])
    print(f"The driver and the learner are given as shares of a core. {machine()}")
    of_speed = ["steps a second", "speed-up", "runners idle", "driver", "learner"]
    print_table(["", "runners", *of_speed, "updates a step", f"seconds to {GOAL}"], rows)


if __name__ == "__main__":
    main()

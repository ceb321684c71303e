"""How soon does `BaselinePPO`, on its defaults, reach a return, beside Stable-Baselines3's PPO?

Each gets one thread. The clock runs from the first step, and stops while the greedy policy is scored on fresh episodes.
"""

import argparse
import math
import statistics
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import stable_baselines3
import torch
from contender import score
from measuring import machine
from peers import Act
from stable_baselines3.common.callbacks import ConvertCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from rllib_evo import BaselinePPOConfig
from rllib_evo.experiment.execution.connection import quiet_ray
from rllib_evo.networks.hardware import threads_for

TASKS = {"CartPole-v1": (475, 4096), "HalfCheetah-v5": (3000, 40_960)}
"""The return to reach, and the steps between scores."""
PATIENCE, LEAST_SECONDS, MOST_SECONDS = 2, 60, 600
"""A peer is given up after this many times our time."""
ZOO: dict[str, dict[str, Any]] = {
    "CartPole-v1": {"n_envs": 8, "n_steps": 32, "batch_size": 256, "n_epochs": 20, "gamma": 0.98, "gae_lambda": 0.8}
    | {"learning_rate": lambda left: 1e-3 * left, "clip_range": lambda left: 0.2 * left, "total": 100_000},
    "HalfCheetah-v5": {"n_steps": 512, "batch_size": 64, "n_epochs": 20, "gamma": 0.98, "gae_lambda": 0.92}
    | {"learning_rate": 2.0633e-5, "clip_range": 0.1, "ent_coef": 0.000401762, "vf_coef": 0.58096, "max_grad_norm": 0.8}
    | {
        "policy_kwargs": {
            "log_std_init": -2,
            "ortho_init": False,
            "activation_fn": torch.nn.ReLU,
            "net_arch": [256] * 2,
        }
    },
}
"""The settings that RL Baselines3 Zoo has tuned for each task."""


class Clock:
    def __init__(self, task: str, limit: float) -> None:
        self._task, self._limit, self._since = task, limit, time.perf_counter()
        self.seconds, self.steps, self.best = 0.0, 0, -math.inf

    @property
    def has_arrived(self) -> bool:
        return self.best >= TASKS[self._task][0]

    def goes_on(self, steps: int, act: Act) -> bool:
        self.seconds, self.steps = self.seconds + time.perf_counter() - self._since, steps
        self.best = max(self.best, score(self._task, act))
        self._since = time.perf_counter()
        return not self.has_arrived and self.seconds < self._limit


def ours(task: str, seed: int) -> Clock:
    config = (
        BaselinePPOConfig().environment(task).training(seed=seed, min_sample_timesteps_per_iteration=TASKS[task][1])
    )
    algorithm, clock = config.build_algo(), Clock(task, MOST_SECONDS)
    while clock.goes_on(algorithm.train()["timesteps_total"], partial(algorithm.get_policy().act, greedy=True)):
        pass
    algorithm.stop()
    return clock


def theirs(task: str, seed: int, limit: float, given: dict[str, Any]) -> Clock:
    settings = {key: value for key, value in given.items() if key not in ("n_envs", "total")}
    envs: Any = make_vec_env(task, n_envs=given.get("n_envs", 1), seed=seed)
    scale = lambda observation: observation  # noqa: E731
    if task != "CartPole-v1":  # as the Zoo does
        envs = VecNormalize(envs, gamma=given.get("gamma", 0.99))
        scale = envs.normalize_obs
    model = stable_baselines3.PPO("MlpPolicy", envs, seed=seed, device="cpu", **settings)

    def goes_on(*_: Any) -> bool:
        is_due = model.num_timesteps > clock.steps + TASKS[task][1]  # so the update at that step has been made
        steps = clock.steps + TASKS[task][1]
        return not is_due or clock.goes_on(steps, lambda seen: model.predict(scale(seen), deterministic=True)[0])

    clock = Clock(task, limit)
    model.learn(given.get("total", 10**7), ConvertCallback(goes_on))
    return clock


def race(task: str, seed: int) -> Iterator[tuple[str, Clock]]:
    yield "BaselinePPO", (own := ours(task, seed))
    for name, settings in (("SB3, the Zoo's settings", ZOO[task]), ("SB3, its defaults", {})):
        yield name, theirs(task, seed, max(LEAST_SECONDS, PATIENCE * own.seconds), settings)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    arguments = parser.parse_args()
    print(machine())
    with quiet_ray(), threads_for(1):
        for task in arguments.tasks:
            times: dict[str, list[float]] = {}
            for seed in arguments.seeds:
                for name, clock in race(task, seed):
                    times.setdefault(name, []).append(clock.seconds if clock.has_arrived else math.inf)
                    fate = "arrived" if clock.has_arrived else f"was given up at a best of {clock.best:,.0f}"
                    print(f"{task}, seed {seed}: {name} {fate} after {clock.seconds:.1f} s and {clock.steps:,} steps")
            print(f"{task}, median seconds:", {name: round(statistics.median(own), 1) for name, own in times.items()})


if __name__ == "__main__":
    main()

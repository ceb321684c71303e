"""Each family's speed and learning on a short task, beside another checkout's.

    python benchmarks/families.py OTHER_CHECKOUT [--only ES MERL] [--seeds 3]

It uses only the public surface, so the other checkout may be of any release. The two take turns at each iteration,
on one thread, since a shared machine's speed can change by a third within seconds.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any

CHEETAH = {"env": "HalfCheetah-v5", "num_steps_sampled_before_learning_starts": 2000}
PENDULUM = {"env": "Pendulum-v1", "min_sample_timesteps_per_iteration": 4000}
TASKS: dict[str, tuple[str, dict[str, Any], int]] = {
    "TD3": ("TD3", CHEETAH | {"min_sample_timesteps_per_iteration": 5000}, 4),
    "AES-RL": ("AES-RL", PENDULUM | {"num_steps_sampled_before_learning_starts": 2000}, 5),
    "ES": ("ES", {"env": "CartPole-v1", "min_sample_timesteps_per_iteration": 20_000}, 4),
    "ARS": ("ARS", {"env": "Swimmer-v5", "min_sample_timesteps_per_iteration": 16_000}, 16),
    "MAML": ("MAML", {"env": "PointEnv"}, 16),
    "MERL": ("MERL", {"env": "rover_env", "env_config": {"num_agents": 4, "coupling": 2}}, 5),
    "IDAPT": ("IDAPT", {"source_env": "PointReach", "target_env": "PointReachRotated", "rl_algorithm": "PPO"}, 4),
    "A3C": ("A3C", {"env": "CartPole-v1"}, 4),
}
"""The algorithm, its settings and its iterations. The first iteration compiles, and is not timed."""


def iterations(name: str, seed: int) -> Iterator[dict[str, float]]:
    from ray.tune.registry import get_trainable_cls

    run, settings, count = TASKS[name]
    algorithm, steps = get_trainable_cls(run)(config=settings | {"seed": seed}), 0
    for _ in range(count):
        start, result = time.perf_counter(), algorithm.train()
        speed, steps = (result["timesteps_total"] - steps) / (time.perf_counter() - start), result["timesteps_total"]
        yield {"speed": speed, "return": result["episode_reward_mean"]}
    algorithm.stop()


def serve() -> None:
    """Answer each line of input with the next iteration of that task and seed."""
    import ray

    import rllib_evo  # noqa: F401  it registers the algorithms

    ray.init(num_cpus=1, include_dashboard=False, log_to_driver=False)
    runs: dict[str, Iterator[dict[str, float]]] = {}
    for line in sys.stdin:
        print("measured", json.dumps(next(runs.setdefault(line, iterations(*json.loads(line))), None)), flush=True)


def ask(process: Any, name: str, seed: int) -> dict[str, float] | None:
    print(json.dumps([name, seed]), file=process.stdin, flush=True)
    return json.loads(next(line for line in process.stdout if line.startswith("measured")).removeprefix("measured"))


def compare(processes: list[Any], name: str, seeds: int) -> list[str]:
    runs = [
        list(iter(lambda seed=seed: [ask(process, name, seed) for process in processes], [None, None]))
        for seed in range(seeds)
    ]
    timed = [pair for run in runs for pair in run[1:]]
    return [
        name,
        *(f"{median(pair[side]['speed'] for pair in timed):,.0f}" for side in (0, 1)),
        f"{median(ours['speed'] / other['speed'] for other, ours in timed):.2f}",
        *(f"{median(run[-1][side]['return'] for run in runs):.4g}" for side in (0, 1)),
    ]


def main() -> None:
    from rllib_evo.cli.terminal import print_table

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path)
    parser.add_argument("--only", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    processes = [
        subprocess.Popen([sys.executable, __file__], env=os.environ | {"PYTHONPATH": str(root.resolve())}, **pipes)
        for root in (options.other, Path(__file__).parents[1])
    ]
    rows = [compare(processes, name, options.seeds) for name in options.only]
    for process in processes:
        process.communicate()
    print_table(["medians", "other's steps/s", "ours", "ratio", "other's return", "ours"], rows)


if __name__ == "__main__":
    main() if sys.argv[1:] else serve()

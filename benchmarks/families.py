"""Each family's speed and learning on a short task, beside another checkout's.

    python benchmarks/families.py OTHER_CHECKOUT [--only ES MERL] [--seeds 3]

It uses only the public surface, so the other checkout may be of any release. The two take turns, on one thread.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from typing import Any

CHEETAH = {"env": "HalfCheetah-v5", "num_steps_sampled_before_learning_starts": 2000}
PENDULUM = {"env": "Pendulum-v1", "min_sample_timesteps_per_iteration": 4000}
TASKS: dict[str, tuple[str, dict[str, Any], int]] = {
    "TD3": ("TD3", CHEETAH | {"min_sample_timesteps_per_iteration": 5000}, 4),
    "AES-RL": ("AES-RL", PENDULUM | {"num_steps_sampled_before_learning_starts": 2000}, 5),
    "ES": ("ES", {"env": "CartPole-v1", "min_sample_timesteps_per_iteration": 20_000}, 4),
    "ARS": ("ARS", {"env": "Swimmer-v5", "min_sample_timesteps_per_iteration": 16_000}, 4),
    "MAML": ("MAML", {"env": "PointEnv"}, 16),
    "MERL": ("MERL", {"env": "rover_env", "env_config": {"num_agents": 4, "coupling": 2}}, 5),
    "IDAPT": ("IDAPT", {"source_env": "PointReach", "target_env": "PointReachRotated", "rl_algorithm": "PPO"}, 4),
    "A3C": ("A3C", {"env": "CartPole-v1"}, 4),
}
"""The algorithm, its settings and its iterations. The first iteration compiles, and is not timed."""


def measure(name: str, seed: int) -> dict[str, float]:
    from ray.tune.registry import get_trainable_cls

    run, settings, iterations = TASKS[name]
    algorithm = get_trainable_cls(run)(config=settings | {"seed": seed})
    first, start = algorithm.train(), time.perf_counter()
    last = [algorithm.train() for _ in range(iterations - 1)][-1]
    speed = (last["timesteps_total"] - first["timesteps_total"]) / (time.perf_counter() - start)
    algorithm.stop()
    return {"speed": speed, "return": last["episode_reward_mean"]}


def serve() -> None:
    """Answer each line of input with a measurement."""
    import ray

    import rllib_evo  # noqa: F401  it registers the algorithms

    ray.init(num_cpus=1, include_dashboard=False, log_to_driver=False)
    for line in sys.stdin:
        print("measured", json.dumps(measure(*json.loads(line))), flush=True)


def ask(process: Any, name: str, seed: int) -> dict[str, float]:
    print(json.dumps([name, seed]), file=process.stdin, flush=True)
    return json.loads(next(line for line in process.stdout if line.startswith("measured")).removeprefix("measured"))


def main() -> None:
    from rllib_evo.cli.terminal import print_table

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path)
    parser.add_argument("--only", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--seeds", type=int, default=3)
    options, rows = parser.parse_args(), []
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    processes = [
        subprocess.Popen([sys.executable, __file__], env=os.environ | {"PYTHONPATH": str(root.resolve())}, **pipes)
        for root in (options.other, Path(__file__).parents[1])
    ]
    for name in options.only:
        pairs = [[ask(process, name, seed) for process in processes] for seed in range(options.seeds)]
        speeds, returns = ([median(pair[side][key] for pair in pairs) for side in (0, 1)] for key in pairs[0][0])
        ratio = median(ours["speed"] / other["speed"] for other, ours in pairs)
        rows.append([name, *(f"{each:,.0f}" for each in speeds), f"{ratio:.2f}", *(f"{each:.4g}" for each in returns)])
    for process in processes:
        process.communicate()
    print_table(["medians", "other's steps/s", "ours", "ratio", "other's return", "ours"], rows)


if __name__ == "__main__":
    main() if sys.argv[1:] else serve()

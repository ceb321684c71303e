"""Steps a second on the CPU and on a GPU, with the networks of `experiments/paper/`, in one process.

Without a GPU it gives only the first.
"""

import argparse
import time
import warnings
from pathlib import Path
from typing import Any

import torch
from measuring import machine

from rllib_evo import nested
from rllib_evo.cli.terminal import print_table
from rllib_evo.experiment.execution.connection import quiet_ray
from rllib_evo.experiment.reading import files
from rllib_evo.settings import ConfigNotice

PAPER = Path(__file__).parents[1] / "experiments" / "paper"
SOON = {"num_steps_sampled_before_learning_starts": 1000}
CHANGES: dict[str, dict[str, Any]] = {
    "halfcheetah_td3": SOON,
    "halfcheetah_aesrl": SOON,
    "cleanup_moa": {"num_envs_per_env_runner": 4},
    "point_maml": {},
    "rover_merl": {},
    "halfcheetah_idapt": SOON | {"target_env": "HalfCheetahHard", "baseline": "no_transfer"},
}
"""They bring the first updates forward, and change no network."""


def steps_a_second(name: str, gpus: int, cpus: int, seconds: float) -> float:
    (experiment,) = files.from_file(PAPER / f"{name}.yaml")
    place = {"num_env_runners": 0, "num_gpus_per_learner": gpus, "num_cpus_per_learner": cpus}
    config = nested.merged(experiment.config, CHANGES[name] | place | {"min_sample_timesteps_per_iteration": 1100})
    algorithm = experiment.algorithm(config=config)
    before, start = algorithm.train()["timesteps_total"], time.perf_counter()  # that one compiles and warms up
    while (steps := algorithm.train()["timesteps_total"]) and time.perf_counter() < start + seconds:
        pass
    speed = float((steps - before) / (time.perf_counter() - start))
    algorithm.stop()
    return speed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=CHANGES, default=list(CHANGES))
    parser.add_argument("--cpus", type=int, default=1, help="For the Learner's threads.")
    parser.add_argument("--seconds", type=float, default=20, help="At least, for each measurement.")
    arguments, has_gpu, rows = parser.parse_args(), torch.cuda.is_available(), []
    warnings.simplefilter("ignore", ConfigNotice)  # a baseline reads none of the grounding's settings
    with quiet_ray():
        for name in arguments.only:
            speeds = [steps_a_second(name, gpus, arguments.cpus, arguments.seconds) for gpus in range(1 + has_gpu)]
            rows.append([name, *(f"{each:,.0f}" for each in speeds), *[f"{speeds[-1] / speeds[0]:.1f}"] * has_gpu])
    print(machine(), torch.cuda.get_device_name() if has_gpu else "There is no CUDA device.", sep="\n")
    print_table(["file", "CPU", *["GPU", "speed-up"] * has_gpu], rows)


if __name__ == "__main__":
    main()

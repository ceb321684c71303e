"""What the command costs beside training: `--help` against importing RLlib, and a sweep of short trials."""

import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from measuring import machine, median_seconds

RLLIB = str(Path(sys.executable).with_name("rllib"))
TRIALS, SECONDS = 8, 10
CPUS = len(os.sched_getaffinity(0))


def sweep(trials: int, stop: dict[str, int]) -> tuple[float, float]:
    """Return the command's seconds, and the sum of its trials' training times."""
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--run", "BaselinePPO", "--env", "Pendulum-v1", "--stop", json.dumps(stop), "--storage-path", folder]
        flags += ["--num-samples", str(trials), "--ray-num-cpus", str(CPUS), "--set", "seed=0"]
        start = time.perf_counter()
        subprocess.run([RLLIB, "train", *flags], check=True, stdout=subprocess.DEVNULL)
        seconds = time.perf_counter() - start
        lasts = (json.loads(log.read_text().splitlines()[-1]) for log in Path(folder).rglob("result.json"))
        return seconds, sum(result["time_total_s"] for result in lasts)


def main() -> None:
    print(machine())
    commands = {"rllib --help": [RLLIB, "--help"], "import ray.rllib": [sys.executable, "-c", "import ray.rllib"]}
    run = partial(subprocess.run, check=True, capture_output=True)
    ours, rllibs = median_seconds({name: partial(run, command) for name, command in commands.items()}, 3).values()
    print(f"--help takes {ours:.2f} s, which is {ours / rllibs:.3f} of the {rllibs:.1f} s that importing RLlib takes.")

    whole, training = sweep(1, {"training_iteration": 1})
    print(f"A start-up takes {(start_up := whole - training):.1f} s.")
    whole, training = sweep(TRIALS, {"time_total_s": SECONDS})
    ratio = (whole - start_up) / (training / CPUS)
    print(f"{TRIALS} trials that train for {training:.0f} s in all take {whole:.0f} s on {CPUS} CPUs.")
    print(f"Less one start-up, that is {ratio:.2f} times their training time.")


if __name__ == "__main__":
    main()

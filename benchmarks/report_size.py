"""Time, memory and size of a report on 100 trials of 10,000 iterations, with logs as wide as AES-RL's."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.csv
from measuring import MIB, machine

from rllib_evo.cli.terminal import print_table
from rllib_evo.registry import ALGORITHMS

TRIALS, ITERATIONS, COLUMNS = 100, 10_000, 60


def write_logs(folder: Path, groups: int) -> None:
    rng, iterations = np.random.default_rng(0), np.arange(1, ITERATIONS + 1)
    names = [*ALGORITHMS["AES-RL"].result_keys(), *(f"timers/{index}" for index in range(COLUMNS))][:COLUMNS]
    for trial in range(TRIALS):
        columns = {name: rng.normal(size=ITERATIONS).cumsum() for name in names}
        columns |= {"num_env_steps_sampled_lifetime": 1000 * iterations, "time_total_s": 0.7 * iterations}
        (path := folder / f"AES-RL_{trial}").mkdir(parents=True)
        (path / "params.json").write_text(json.dumps({"env": "Made up", "seed": trial, "lr": trial % groups}))
        pyarrow.csv.write_csv(pa.table(columns), path / "progress.csv")


def main() -> None:
    rows = []
    for groups in (1, 10, 100):
        with tempfile.TemporaryDirectory() as folder:
            write_logs(Path(folder, "run"), groups)
            page, start, peak = Path(folder, "report.html"), time.perf_counter(), 0
            command = psutil.Popen(
                [sys.executable, "-m", "rllib_evo", "report", folder, "--out", page], stdout=subprocess.DEVNULL
            )
            while command.poll() is None:
                peak = max(peak, command.memory_info().rss)
                time.sleep(0.02)
            seconds = time.perf_counter() - start
            rows.append([str(groups), f"{seconds:.1f}", f"{peak / MIB:.0f}", f"{page.stat().st_size / 1e6:.2f}"])
    print(f"The whole command. {machine()}")
    print_table(["groups", "seconds", "peak MiB", "page MB"], rows)


if __name__ == "__main__":
    main()

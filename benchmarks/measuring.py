"""What the benchmarks share: interleaved timing on one thread, peak memory, and the machine's name."""

import json
import multiprocessing
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from rllib_evo.networks.hardware import has_native_bfloat16, threads_for

MIB = 2**20


def median_seconds(contenders: dict[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """Time each contender once a round, so that a change in the machine's load touches all alike."""
    seconds = defaultdict(list)
    with threads_for(1):
        for _ in range(rounds + 1):
            for name, contender in contenders.items():
                start = time.perf_counter()
                contender()
                seconds[name].append(time.perf_counter() - start)
    return {name: statistics.median(times[1:]) for name, times in seconds.items()}  # the first round warms up


def peak_bytes_of(function: Callable[[int], None], size: int) -> int:
    """Call a function in a new process, and return that process's largest resident memory."""
    with multiprocessing.get_context("spawn").Pool(1) as new_process:
        return new_process.apply(_peak_bytes_after, [function, size])


def _peak_bytes_after(function: Callable[[int], None], size: int) -> int:
    function(size)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def machine() -> str:
    bfloat16 = "native" if has_native_bfloat16("cpu") else "emulated"
    name, vectors = torch.cpu.get_capabilities()["cpu_name"], torch.backends.cpu.get_cpu_capability()
    return f"{name} ({vectors}, {bfloat16} bfloat16), torch {torch.__version__}"


@contextmanager
def trained(file: str, seed: int, flags: list[str]) -> Iterator[tuple[str, float, float, list[dict[str, Any]]]]:
    """Run `rllib train`. Yield its folder, when it started, the seconds that it took, and its results."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "rllib_evo", "train", "-f", file, "--set", f"seed={seed}", *flags]
        start = time.time()
        subprocess.run([*command, "--storage-path", folder], check=True, stdout=sys.stderr)
        seconds = time.time() - start
        (log,) = Path(folder).rglob("result.json")
        results = [json.loads(line) for line in log.read_text().splitlines()]
        yield folder, start, seconds, results

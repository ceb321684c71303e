"""Run `rllib train` with the given arguments, and print the peak memory of all its processes together, Ray's included.

A page that several share counts once. It needs Linux.
"""

import subprocess
import sys
import time
from contextlib import suppress

import psutil
from measuring import MIB

SECONDS_BETWEEN_LOOKS = 2


def main() -> None:
    command, peak = psutil.Popen([sys.executable, "-m", "rllib_evo", "train", *sys.argv[1:]]), 0
    while command.poll() is None:
        with suppress(psutil.NoSuchProcess):
            peak = max(peak, sum(each.memory_full_info().pss for each in (command, *command.children(recursive=True))))
        time.sleep(SECONDS_BETWEEN_LOOKS)
    print(f"Peak memory: {peak / MIB:,.0f} MiB")
    if command.returncode:
        raise subprocess.CalledProcessError(command.returncode, command.args)


if __name__ == "__main__":
    main()

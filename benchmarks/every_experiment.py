"""Take experiment files through one iteration of `train`, then `evaluate --video`, `export` and `report`."""

import argparse
import contextlib
import sys
import tempfile
from pathlib import Path

from rllib_evo.cli.terminal import print_table
from rllib_evo.experiment.execution.connection import quiet_ray
from rllib_evo_command.main import main as rllib

SHIPPED = Path(__file__).parents[1] / "experiments"
FILES = [file for file in sorted(SHIPPED.glob("*.yaml")) if "metaworld" not in file.name]  # it needs another MuJoCo


def status_of(*arguments: object) -> str:
    try:
        with contextlib.redirect_stdout(sys.stderr):
            rllib(list(map(str, arguments)))
    except SystemExit as stopped:
        if isinstance(stopped.code, int) and stopped.code > 128:  # a signal
            raise
        return f"status {stopped.code}" if stopped.code else "ok"
    return "ok"


def outcomes(file: Path, flags: list[str], folder: Path) -> list[str]:
    def size_of(name: str, *command: object) -> str:
        status = status_of(*command, folder / name)
        return f"{(folder / name).stat().st_size / 1000:,.0f} kB" if status == "ok" else status

    trained = status_of("train", "-f", file, "--stop", '{"training_iteration": 1}', "--storage-path", folder, *flags)
    run = next(folder.iterdir(), folder)
    return [
        trained,
        size_of("episode.mp4", "evaluate", run, "--episodes", 1, "--video"),
        size_of("policy.pt2", "export", run, "--out"),
        size_of("report.html", "report", run, "--out"),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to `rllib train`.")
    parser.add_argument("--files", type=Path, nargs="+", default=FILES)
    arguments, flags = parser.parse_known_args()
    rows = []
    with quiet_ray():
        for file in arguments.files:
            with tempfile.TemporaryDirectory() as folder:
                rows.append([file.stem, *outcomes(file, flags, Path(folder))])
    print_table(["experiment", "train", "video", "export", "report"], rows)
    sys.exit(any(cell.startswith("status") for row in rows for cell in row))


if __name__ == "__main__":
    main()

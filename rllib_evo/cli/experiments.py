"""`rllib experiments`."""

from pathlib import Path

from rllib_evo.cli.outputs import check_folder, write_output
from rllib_evo.cli.terminal import note, out
from rllib_evo.experiment.reading import files


def copy_shipped(folder: Path) -> None:
    folder, shipped = check_folder(folder, "FOLDER"), files.shipped()
    for name, source in shipped.items():
        path, content = check_folder((folder / name).parent, "FOLDER") / name.name, source.read_bytes()
        if not path.exists():
            write_output(path, content)
        elif not (path.is_file() and path.read_bytes() == content):
            note(f"{path} differs from the shipped file, and is left as it is.")
    out.print(f"The {len(shipped)} experiment files are in {folder}")

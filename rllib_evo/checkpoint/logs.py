"""Storing a log that grows, at a cost in step with its length.

On a disk, the new bytes are appended. An object in a store cannot grow, so there they become a piece beside it, until
the log has grown enough to be worth writing whole.
"""

import threading
from contextlib import suppress
from pathlib import Path

import pyarrow.fs

from rllib_evo.checkpoint.folders import Folder

PIECE = ".from-"
"""Between a log's name and the place at which a piece begins."""
SMALL_BYTES, GROWTH = 2**18, 1.25
"""A log is written whole while it is small, and then whenever it has grown by this factor."""
_COMPARED_BYTES = 4096
"""Rows have timestamps, so a stored log that ends in the same bytes has the same ones throughout."""
_lock = threading.Lock()  # Tune uploads from a thread of its own


def read(folder: Folder, name: str) -> bytes:
    return b"".join(map(folder.read, _parts(_files(folder, name), name)))


def store(log: Path, folder: Folder, *, whole: bool = False) -> int:
    """Bring the folder's copy up to date, and return its size. With `whole`, it ends up as one file."""
    with _lock, log.open("rb") as file:
        name, size = log.name, log.stat().st_size
        parts = _parts(files := _files(folder, name), name)
        end, overlap = sum(parts.values()), min(_COMPARED_BYTES, [0, *parts.values()][-1])
        file.seek(end - overlap)
        continues = bool(parts) and end <= size and file.read(overlap) == _last_bytes(folder, [*parts][-1], overlap)
        if continues and not (whole and len(parts) > 1):
            if end == size:
                return size
            if folder.is_local and len(parts) == 1:
                with Path(folder.path, name).open("ab") as stored:
                    stored.write(file.read(size - end))
                folder.flush(name)
                return size
            if not whole and SMALL_BYTES < size < GROWTH * parts[name]:
                folder.write(f"{name}{PIECE}{end}", file.read(size - end))
                return size
        file.seek(0)
        folder.filesystem.create_dir(folder.path)
        folder.write(name, file.read(size))
        for piece in files.keys() - {name}:
            with suppress(FileNotFoundError):
                folder.filesystem.delete_file((folder / piece).path)
        return size


def _files(folder: Folder, name: str) -> dict[str, int]:
    entries = folder.filesystem.get_file_info(pyarrow.fs.FileSelector(folder.path, allow_not_found=True))
    return {each.base_name: each.size for each in entries if each.base_name.partition(PIECE)[0] == name}


def _parts(files: dict[str, int], name: str) -> dict[str, int]:
    """Return the log's own file and the pieces that follow on from it, with their sizes."""
    parts, part = dict[str, int](), name
    while part in files and part not in parts:
        parts[part] = files[part]
        part = f"{name}{PIECE}{sum(parts.values())}"
    return parts


def _last_bytes(folder: Folder, name: str, count: int) -> bytes:
    with folder.filesystem.open_input_file((folder / name).path) as file:
        return bytes(file.read_at(count, file.size() - count))

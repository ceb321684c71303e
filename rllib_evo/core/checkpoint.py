"""Our files in a checkpoint folder, beside RLlib's. `docs/compatibility.md` describes the format."""

import json
import os
import pickle
import posixpath
import re
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow.fs
from ray import cloudpickle

FORMAT = 1
MANIFEST = "rllib_evo.json"
POLICY = "policy.pkl"
ENV = "env.pkl"
REPLAY = "replay"
TRIAL_RECORD = "trial.pkl"
"""Added by `rllib train` once a checkpoint has arrived in its store."""
_CONTENTS = {POLICY, ENV, REPLAY, "algorithm_state.pkl", "class_and_ctor_args.pkl", "learner_group"}


class CheckpointError(ValueError):
    """A checkpoint is missing, incomplete, or not one that this version can read."""


class CutShortError(CheckpointError):
    """Some of a checkpoint's files are missing or incomplete."""


@dataclass(frozen=True)
class Folder:
    """A folder on any file system that pyarrow knows."""

    filesystem: pyarrow.fs.FileSystem
    path: str

    @classmethod
    def at(cls, location: str | os.PathLike[str], filesystem: pyarrow.fs.FileSystem | None = None) -> "Folder":
        location = os.fspath(location)
        if filesystem is not None:
            return cls(filesystem, location)
        if "://" in location:
            try:
                return cls(*pyarrow.fs.FileSystem.from_uri(location))
            except ValueError as error:
                raise CheckpointError(str(error)) from None
        return cls(pyarrow.fs.LocalFileSystem(), os.path.abspath(os.path.expanduser(location)))

    def __truediv__(self, name: str) -> "Folder":
        return Folder(self.filesystem, f"{self.path.rstrip('/')}/{name}")

    def has(self, name: str) -> bool:
        return bool(self.filesystem.get_file_info((self / name).path).type != pyarrow.fs.FileType.NotFound)

    def read(self, name: str) -> bytes:
        with self.filesystem.open_input_stream((self / name).path) as stream:
            return bytes(stream.read())

    def write(self, name: str, content: bytes) -> None:
        with self.filesystem.open_output_stream((self / name).path) as stream:
            stream.write(content)

    def subfolders(self) -> list[str]:
        entries = self.filesystem.get_file_info(pyarrow.fs.FileSelector(self.path, allow_not_found=True))
        return sorted(entry.base_name for entry in entries if entry.type == pyarrow.fs.FileType.Directory)

    def file_sizes(self) -> dict[str, int]:
        """Return the size of every file at any depth, by relative path. A missing folder has none."""
        if self.filesystem.get_file_info(self.path).type != pyarrow.fs.FileType.Directory:
            return {}
        entries = self.filesystem.get_file_info(pyarrow.fs.FileSelector(self.path, recursive=True))
        return {entry.path.removeprefix(self.path).lstrip("/"): entry.size for entry in entries if entry.is_file}


def checkpoint_number(path: str) -> int:
    """Return the number in a name that Tune gave, or -1."""
    match = re.fullmatch(r"checkpoint_(\d+)", posixpath.basename(path))
    return int(match[1]) if match else -1


def copy(source: Folder, destination: Folder) -> None:
    """The copy counts as incomplete until its last file is there."""
    begin(destination)
    names = sorted(source.file_sizes().keys() - {TRIAL_RECORD}, key=lambda name: name == MANIFEST)
    if not names:
        raise FileNotFoundError(f"{source.path} is gone.")
    for parent in {posixpath.dirname((destination / name).path) for name in names}:
        destination.filesystem.create_dir(parent)
    for name in names:
        destination.write(name, source.read(name))


def begin(folder: Folder) -> None:
    """Mark the folder as incomplete until `finish`, in case it holds an earlier checkpoint."""
    if folder.has(MANIFEST):
        folder.filesystem.delete_file((folder / MANIFEST).path)


def finish(folder: Folder, about: dict[str, Any], *, policy: Any, env: Any, replay: Iterable[np.ndarray]) -> None:
    """Write our files. The manifest, which holds `about`, comes last."""
    folder.write(POLICY, cloudpickle.dumps(policy))
    folder.write(ENV, cloudpickle.dumps(env))
    folder.filesystem.create_dir((folder / REPLAY).path)
    blocks = set()
    for index, block in enumerate(replay):
        blocks.add(name := f"{REPLAY}/{index:05d}.npy")
        with folder.filesystem.open_output_stream((folder / name).path) as stream:
            np.save(stream, block)
    files = {
        name: size
        for name, size in sorted(folder.file_sizes().items())
        if name in blocks or name.partition("/")[0] in _CONTENTS - {REPLAY}
    }
    manifest = {"format": FORMAT, **about, "saved_at": time.time(), "files": files}
    folder.write(MANIFEST, json.dumps(manifest, indent=1).encode())


def read_manifest(folder: Folder) -> dict[str, Any]:
    if not folder.has(MANIFEST):
        raise CheckpointError(f"{folder.path} has no {MANIFEST}: it is not an rllib_evo checkpoint, or was cut short.")
    try:
        manifest: dict[str, Any] = json.loads(folder.read(MANIFEST))
    except ValueError:
        raise CutShortError(f"The checkpoint {folder.path} was cut short: {MANIFEST} is damaged.") from None
    if manifest["format"] > FORMAT:
        raise CheckpointError(
            f"The checkpoint {folder.path} has format {manifest['format']}, and this version reads up to {FORMAT}. "
            "Upgrade rllib_evo."
        )
    return manifest


def verify(folder: Folder, only: str | None = None) -> dict[str, Any]:
    """Return the manifest, having checked that all its files, or `only` that one, are whole."""
    manifest, sizes = read_manifest(folder), folder.file_sizes()
    for name, size in manifest["files"].items():
        if only in (None, name) and sizes.get(name) != size:
            fault = f"has {sizes[name]} of {size} bytes" if name in sizes else "is missing"
            raise CutShortError(f"The checkpoint {folder.path} is incomplete: {name} {fault}.")
    return manifest


def load(folder: Folder, name: str) -> Any:
    """Unpickle `POLICY` or `ENV`, whatever has become of the other files."""
    verify(folder, only=name)
    return pickle.loads(folder.read(name))


def replay_blocks(folder: Folder, manifest: dict[str, Any]) -> Iterator[np.ndarray]:
    for name in manifest["files"]:
        if name.startswith(f"{REPLAY}/"):
            with folder.filesystem.open_input_file((folder / name).path) as stream:
                yield np.load(stream)

"""Our files in a checkpoint folder, beside RLlib's. `docs/compatibility.md` describes the format."""

import json
import pickle
import posixpath
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from pyarrow import ArrowInvalid

from rllib_evo.checkpoint import format_1, trees
from rllib_evo.checkpoint.folders import Folder
from rllib_evo.envs.sources import announce_unpickling
from rllib_evo.redaction import redact

FORMAT = 2
MANIFEST = "rllib_evo.json"
POLICY, ENV, SOURCE_ENV = "policy", "env", "source_env"
"""Each is a part, whose files have this name and any ending."""
CONSTRUCTOR = "class_and_ctor_args.pkl"
REPLAY = "replay"
STOCK_REPLAY = "replay_buffer.pkl"
PREFIX = "checkpoint_"
TRIAL_RECORD = "trial.pkl"
"""Added by `rllib train` once a checkpoint has arrived in its store."""
FAILED = "failed.txt"
"""In the folder of a trial that has used up its retries, with the last error."""
_CONTENTS = {
    *(STOCK_REPLAY, CONSTRUCTOR, "algorithm_state.pkl", "rllib_checkpoint.json", "learner_group"),
    *("env_runner", "eval_env_runner", "env_to_module_connector", "module_to_env_connector"),
}
"""What RLlib writes. A user may keep other things in the same folder."""


class CheckpointError(ValueError):
    """A checkpoint is missing, incomplete, or not one that this version can read."""


class CutShortError(CheckpointError):
    """Some of a checkpoint's files are missing, incomplete or damaged."""


@contextmanager
def reading(place: object) -> Iterator[None]:
    """Explain a store that does not answer, a file that may not be read, or a damaged pickle."""
    try:
        yield
    except (OSError, ArrowInvalid) as error:
        raise CheckpointError(redact(f"Cannot read {place}: {error}")) from error
    except (pickle.UnpicklingError, EOFError) as error:
        raise CheckpointError(f"The checkpoint {place} is damaged: {error}") from error


def checkpoint_number(path: str) -> int:
    """Return the number in a name that Tune gave, or -1."""
    match = re.fullmatch(rf"{PREFIX}(\d+)", posixpath.basename(path))
    return int(match[1]) if match else -1


def copy(source: Folder, destination: Folder, about: Mapping[str, Any] = {}) -> None:
    """The copy counts as incomplete until its last file is there. `about` is added to its manifest."""
    begin(destination)
    names = sorted(source.file_sizes().keys() - {TRIAL_RECORD}, key=lambda name: name == MANIFEST)
    if not names:
        raise FileNotFoundError(f"{source.path} is gone.")
    for parent in {posixpath.dirname((destination / name).path) for name in names}:
        destination.filesystem.create_dir(parent)
    for name in names:
        is_amended = name == MANIFEST and about
        destination.write(name, _encoded({**read_manifest(source), **about}) if is_amended else source.read(name))


def begin(folder: Folder) -> None:
    """Mark the folder as incomplete until `finish`, in case it holds an earlier checkpoint."""
    if folder.has(MANIFEST):
        folder.filesystem.delete_file((folder / MANIFEST).path)


def finish(folder: Folder, about: dict[str, Any], parts: dict[str, Any], replay: Iterable[np.ndarray] = ()) -> None:
    """Write our files. The manifest, which holds `about`, comes once all the others are on the disk."""
    contents = {file: each for name, tree in parts.items() for file, each in trees.encoded(name, tree).items()}
    for name, content in contents.items():
        folder.write(name, content)
    folder.filesystem.create_dir((folder / REPLAY).path)
    ours = set(contents)
    for index, block in enumerate(replay):
        ours.add(name := f"{REPLAY}/{index:05d}.npy")
        with folder.filesystem.open_output_stream((folder / name).path) as stream:
            np.save(stream, block)
    sizes = sorted(folder.file_sizes().items())
    files = {name: size for name, size in sizes if name in ours or name.partition("/")[0] in _CONTENTS}
    folder.flush(*files)
    listing = {"files": files, "checksums": {name: folder.checksum(name) for name in files}}
    folder.write(MANIFEST, _encoded({"format": FORMAT, **about, "saved_at": time.time(), **listing}))


def _encoded(manifest: Mapping[str, Any]) -> bytes:
    return json.dumps(manifest, indent=1).encode()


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
    """Return the manifest, having checked that all its files, or `only` one file or part, are whole."""
    manifest, sizes = read_manifest(folder), folder.file_sizes()
    for name, size in manifest["files"].items():
        if only not in (None, name, name.partition(".")[0]):
            continue
        if sizes.get(name) != size:
            fault = f"has {sizes[name]} of {size} bytes" if name in sizes else "is missing"
            raise CutShortError(f"The checkpoint {folder.path} is incomplete: {name} {fault}.")
        if not _is_as_written(folder, name, manifest):
            raise CutShortError(f"The checkpoint {folder.path} is damaged: {name} is not as it was written.")
    return manifest


def _is_as_written(folder: Folder, name: str, manifest: Mapping[str, Any]) -> bool:
    if "checksums" in manifest:
        return bool(folder.checksum(name) == manifest["checksums"][name])
    # Release 0.1.0 kept none. A power cut leaves zeros, with which neither kind of file begins and no pickle ends.
    content = folder.read(name)
    return content[:1] != b"\0" and (content.endswith(pickle.STOP) or not name.endswith(".pkl"))


def shape_in(manifest: dict[str, Any]) -> dict[str, Any]:
    """Return what must be the same for a checkpoint's weights to mean the same."""
    return format_1.converted_shape(manifest) if manifest["format"] == 1 else dict(manifest["shape"])


def has_part(folder: Folder, part: str) -> bool:
    return any(name.partition(".")[0] == part for name in read_manifest(folder)["files"])


def load(folder: Folder, part: str) -> Any:
    """Read one part, whatever has become of the others."""
    if verify(folder, only=part)["format"] > 1:
        return trees.decoded(part, folder.read, folder.path)
    announce_unpickling(f"{folder.path}/{part}.pkl")
    stored = format_1.loads(folder.read(f"{part}.pkl"))
    return format_1.converted_policy(stored) if part == POLICY else stored


def load_constructor(folder: Folder) -> Any:
    """Unpickle the algorithm's class and its settings, as RLlib stores them."""
    verify(folder, only=CONSTRUCTOR)
    return format_1.loads(folder.read(CONSTRUCTOR))


def replay_blocks(folder: Folder, manifest: dict[str, Any]) -> Iterator[np.ndarray]:
    for name in manifest["files"]:
        if name.startswith(f"{REPLAY}/"):
            with folder.filesystem.open_input_file((folder / name).path) as stream:
                yield np.load(stream)

"""Folders on a disk or in a store, and writing to them so that a failure spoils nothing."""

import os
import re
import uuid
import zlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pyarrow.fs

from rllib_evo.checkpoint.buckets import open_bucket, refuse_credentials
from rllib_evo.settings import ConfigError

_CHUNK_BYTES = 8 * 2**20


@dataclass(frozen=True)
class Folder:
    """A folder on any file system that pyarrow knows. Its path has forward slashes, as pyarrow's do."""

    filesystem: pyarrow.fs.FileSystem
    path: str

    @classmethod
    def at(cls, location: str | os.PathLike[str], filesystem: pyarrow.fs.FileSystem | None = None) -> "Folder":
        location = os.fspath(location)
        if filesystem is not None:
            return cls(filesystem, location)
        if "://" not in location:
            return cls(pyarrow.fs.LocalFileSystem(), absolute(location))
        refuse_credentials(location)
        try:
            return cls(*(open_bucket if location.startswith("s3://") else pyarrow.fs.FileSystem.from_uri)(location))
        except ValueError as error:
            raise ConfigError(str(error)) from None

    def __truediv__(self, name: str) -> "Folder":
        return Folder(self.filesystem, f"{self.path.rstrip('/')}/{name}")

    @property
    def parent(self) -> "Folder":
        return Folder(self.filesystem, self.path.rstrip("/").rpartition("/")[0])

    @property
    def name(self) -> str:
        return self.path.rstrip("/").rpartition("/")[2]

    @property
    def is_local(self) -> bool:
        return isinstance(self.filesystem, pyarrow.fs.LocalFileSystem)

    def has(self, name: str) -> bool:
        return bool(self.filesystem.get_file_info((self / name).path).type != pyarrow.fs.FileType.NotFound)

    def read(self, name: str) -> bytes:
        with self.filesystem.open_input_stream((self / name).path) as stream:
            return bytes(stream.read())

    def write(self, name: str, content: bytes) -> None:
        """After a full disk or a power cut, the file has its old content or its new one."""
        if not self.is_local:  # an object in a store appears whole
            with self.filesystem.open_output_stream((self / name).path) as stream:
                stream.write(content)
            return
        path = Path(self.path, name)
        draft = path.with_name(f".draft-{uuid.uuid4().hex}")
        try:
            draft.write_bytes(content)
            _flush(draft)
            draft.replace(path)
        finally:
            with suppress(OSError):
                draft.unlink()

    def flush(self, *names: str) -> None:
        """Wait until these files, which others have written, are on the disk."""
        for name in names if self.is_local else ():
            _flush(Path(self.path, name))

    def checksum(self, name: str) -> int:
        checksum = 0
        with self.filesystem.open_input_stream((self / name).path) as stream:
            while chunk := stream.read(_CHUNK_BYTES):
                checksum = zlib.crc32(chunk, checksum)
        return checksum

    def subfolders(self) -> list[str]:
        entries = self.filesystem.get_file_info(pyarrow.fs.FileSelector(self.path, allow_not_found=True))
        return sorted(entry.base_name for entry in entries if entry.type == pyarrow.fs.FileType.Directory)

    def numbered(self, prefix: str) -> dict[int, "Folder"]:
        """Return the subfolders such as `checkpoint_000012`, by their numbers and in that order."""
        matches = filter(None, (re.fullmatch(rf"{prefix}(\d+)", name) for name in self.subfolders()))
        return {int(match[1]): self / match[0] for match in sorted(matches, key=lambda match: int(match[1]))}

    def file_sizes(self) -> dict[str, int]:
        """Return the size of every file at any depth, by relative path. A missing folder has none."""
        if self.filesystem.get_file_info(self.path).type != pyarrow.fs.FileType.Directory:
            return {}
        entries = self.filesystem.get_file_info(pyarrow.fs.FileSelector(self.path, recursive=True))
        return {entry.path.removeprefix(self.path).lstrip("/"): entry.size for entry in entries if entry.is_file}


def absolute(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path)).replace(os.path.sep, "/")


def _flush(path: Path) -> None:
    with path.open("r+b") as file:
        os.fsync(file.fileno())

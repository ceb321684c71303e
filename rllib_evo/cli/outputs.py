"""Files that a command is asked to write."""

import os
from collections.abc import Sequence
from pathlib import Path

from rllib_evo.settings import ConfigError


def check_output(path: Path, flag: str, suffixes: Sequence[str]) -> Path:
    """Refuse a file that could not be written, before the work of making it."""
    if path.suffix.lower() not in suffixes:
        raise ConfigError(f"{flag} cannot be {path}: it should end in {' or '.join(suffixes)}.")
    path = check_folder(path.parent, flag) / path.name
    if os.path.isdir(path) or (os.path.exists(path) and not os.access(path, os.W_OK)):
        raise ConfigError(f"{flag} cannot be {path}: that is a folder, or read-only.")
    return path


def check_folder(path: Path, flag: str) -> Path:
    """It is made if need be."""
    if path.parts and path.parts[0].endswith(":"):
        raise ConfigError(f"{flag} takes a path on this machine, not a URI.")
    try:
        (path := path.expanduser()).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ConfigError(f"{flag} cannot write to {path}: {error.strerror}.") from None
    if not os.access(path, os.W_OK):
        raise ConfigError(f"{flag} cannot write to {path}: it is read-only.")
    return path


def write_output(path: Path, content: bytes) -> None:
    try:
        path.write_bytes(content)
    except OSError as error:
        raise ConfigError(f"Cannot write {path}: {error.strerror}.") from None

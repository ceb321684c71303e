"""Where an experiment's results go, and where those of an earlier run are."""

import itertools
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from pathlib import Path

import pytz

from rllib_evo.checkpoint.buckets import refuse_credentials
from rllib_evo.checkpoint.folders import Folder, absolute
from rllib_evo.experiment.reading.spec import Experiment
from rllib_evo.experiment.storing import s3
from rllib_evo.settings import ConfigError, suggestion

DATE = "{date}"


@dataclass(frozen=True)
class Location:
    """A folder as the user can name it: an absolute path or a URI."""

    address: str
    query: str = ""

    @classmethod
    def of(cls, text: str) -> "Location":
        if "://" not in text:
            return cls(absolute(text))
        refuse_credentials(text)
        address, mark, query = text.partition("?")
        return cls(address.rstrip("/"), mark + query)

    def __truediv__(self, name: str) -> "Location":
        return Location(f"{self.address.rstrip('/')}/{name}", self.query)

    def __str__(self) -> str:
        return self.address + self.query

    @cached_property
    def folder(self) -> Folder:
        return Folder.at(str(self))

    @property
    def is_local(self) -> bool:
        return self.folder.is_local


def root_of(experiment: Experiment, now: datetime | None = None) -> Location:
    """Return `storage_path` with today's date."""
    try:
        zone = pytz.timezone(experiment.timezone)
    except pytz.UnknownTimeZoneError:
        hint = suggestion(experiment.timezone, pytz.all_timezones) or " Give one such as Europe/Amsterdam."
        raise ConfigError(f"Unknown `timezone` {experiment.timezone}.{hint}", "timezone") from None
    date = (now or datetime.now(pytz.utc)).astimezone(zone).date()
    return Location.of(experiment.storage_path.replace(DATE, date.isoformat()))


def check_writable(root: Location) -> None:
    """Leave nothing behind, not even the folder."""
    if root.address.startswith("s3://"):
        s3.check_writable(str(root))
    with _errors_explained(root):
        if root.is_local:
            nearest = next(path for path in (Path(root.folder.path), *Path(root.folder.path).parents) if path.exists())
            probe = nearest / f".probe-{uuid.uuid4().hex}"
            probe.touch()
            probe.unlink()


def folder_name(experiment: Experiment) -> str:
    return re.sub(r"[/\\?#%]|^\.", "_", experiment.name)


def reserve(experiment: Experiment) -> Location:
    """Create a new folder for the experiment: `name`, or else `name-2` and so on."""
    root, stem = root_of(experiment), folder_name(experiment)
    names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    with _errors_explained(root):
        return next(root / name for name in names if _create(root, name))


def earlier_runs(experiment: Experiment) -> list[Location]:
    """Return the folders that `reserve` may have made for the experiment on any day, the latest first."""
    template, roots = Location.of(experiment.storage_path), [Location.of(experiment.storage_path)]
    with _errors_explained(template):
        if DATE in template.address:
            parent, _, start = template.address.partition(DATE)[0].rpartition("/")
            found = (
                re.match(rf"{re.escape(start)}(\d{{4}}-\d\d-\d\d)", name)
                for name in Location(parent or "/", template.query).folder.subfolders()
            )
            dates = sorted({match[1] for match in found if match}, reverse=True)
            roots = [Location(template.address.replace(DATE, date), template.query) for date in dates]
        runs = []
        for root in roots:
            found = (
                re.fullmatch(rf"{re.escape(folder_name(experiment))}(?:-(\d+))?", name)
                for name in root.folder.subfolders()
            )
            runs += [root / match[0] for match in sorted(filter(None, found), key=lambda match: -int(match[1] or 1))]
    return runs


def _create(root: Location, name: str) -> bool:
    """Of two commands that start together, only one succeeds."""
    if root.is_local:
        os.makedirs(root.folder.path, exist_ok=True)
        try:
            os.mkdir((root / name).folder.path)
        except FileExistsError:
            return False
        return True
    if root.folder.has(name) or (root.address.startswith("s3://") and not s3.claim(str(root / name))):
        return False
    root.folder.filesystem.create_dir((root / name).folder.path)
    return True


@contextmanager
def _errors_explained(location: Location) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise ConfigError(f"Cannot write results to {location}: {getattr(error, 'strerror', None) or error}") from None

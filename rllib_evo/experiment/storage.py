"""Where an experiment's results go."""

import itertools
import re
from dataclasses import dataclass

from rllib_evo.core.checkpoint import Folder
from rllib_evo.experiment.spec import Experiment
from rllib_evo.settings import ConfigError


@dataclass(frozen=True)
class Location:
    root: str
    """An absolute path or a URI."""
    name: str

    def __str__(self) -> str:
        address, mark, query = self.root.partition("?")
        return f"{address.rstrip('/')}/{self.name}{mark}{query}"


def reserve(experiment: Experiment) -> Location:
    """Create a new folder for the experiment: `name`, or else `name-2` and so on."""
    stem = re.sub(r"[/\\]|^\.", "_", experiment.name)
    try:
        root = Folder.at(experiment.storage_path)
        names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
        name = next(name for name in names if not root.has(name))
        root.filesystem.create_dir((root / name).path)
    except (OSError, ValueError) as error:
        raise ConfigError(f"Cannot write results to {experiment.storage_path}: {error}") from None
    return Location(experiment.storage_path if "://" in experiment.storage_path else root.path, name)

"""An experiment: an algorithm, its config, when to stop and where to store the results."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter
from ray.tune.utils import flatten_dict
from typing_extensions import TypedDict

from rllib_evo.core.algorithm import Algorithm
from rllib_evo.core.translation import Vocabulary
from rllib_evo.experiment import yaml_text
from rllib_evo.registry import algorithm_named
from rllib_evo.settings import ConfigError, Count, Number, PositiveCount, checked

_VOCABULARY = Vocabulary(
    owner="An experiment",
    defaults={
        "run": None,
        "env": None,
        "config": None,
        "stop": None,
        "num_samples": 1,
        "storage_path": None,
        "checkpoint_config.checkpoint_at_end": True,
        "checkpoint_config.checkpoint_frequency": 0,
        "checkpoint_config.num_to_keep": None,
    },
    aliases={
        "checkpoint_at_end": "checkpoint_config.checkpoint_at_end",
        "checkpoint_freq": "checkpoint_config.checkpoint_frequency",
        "keep_checkpoints_num": "checkpoint_config.num_to_keep",
        "local_dir": "storage_path",
    },
)


class CheckpointSettings(TypedDict, total=False):
    checkpoint_at_end: bool
    checkpoint_frequency: Count
    num_to_keep: PositiveCount | None


@dataclass(frozen=True)
class Experiment:
    name: str
    run: str
    config: dict[str, Any] = field(default_factory=dict)
    """In current names, with `env`. Values may be `{grid_search: [...]}`."""
    stop: dict[str, float] = field(default_factory=dict)
    """A trial ends when any of these result keys reaches its value."""
    num_samples: int = 1
    storage_path: str = "~/ray_results"
    checkpoint_config: CheckpointSettings = field(default_factory=lambda: CheckpointSettings(checkpoint_at_end=True))

    @property
    def algorithm(self) -> type[Algorithm]:
        return algorithm_named(self.run)

    def with_config(self, changes: Any, origin: str = "config") -> "Experiment":
        """Merge `changes` into the config. They win, under whichever name either was written."""
        changes = checked(origin, changes, TypeAdapter(dict[str, Any]))
        # A grid over whole dicts is translated later, point by point.
        grids = {key: value for key, value in changes.items() if _is_grid_of_dicts(value)}
        translated = self.algorithm.config_class.translate({k: v for k, v in changes.items() if k not in grids})
        return replace(self, config=_merged(self.config, translated | grids))

    def with_stop(self, stop: Any, origin: str = "stop") -> "Experiment":
        """Replace the stop rule. Keys may be nested, or joined with slashes."""
        flat = flatten_dict(checked(origin, stop, TypeAdapter(dict[str, Any])))
        return replace(self, stop=checked(origin, flat, TypeAdapter(dict[str, Number])))


def from_dict(name: str, given: Mapping[str, Any]) -> Experiment:
    """Build an experiment from one entry of a file. An empty section counts as absent."""
    entries = _VOCABULARY.translate({key: value for key, value in given.items() if value is not None})
    if "run" not in entries:
        raise ConfigError("`run` is missing: name an algorithm, such as AES-RL.")
    experiment = Experiment(name, checked("run", entries["run"], TypeAdapter(str)))
    experiment = replace(
        experiment,
        num_samples=checked("num_samples", entries.get("num_samples", 1), TypeAdapter(PositiveCount)),
        storage_path=checked("storage_path", entries.get("storage_path", experiment.storage_path), TypeAdapter(str)),
        checkpoint_config=checked(
            "checkpoint_config",
            experiment.checkpoint_config | entries.get("checkpoint_config", {}),
            TypeAdapter(CheckpointSettings),
        ),
    )
    experiment = experiment.with_config(entries.get("config", {})).with_stop(entries.get("stop", {}))
    if "env" not in entries:
        return experiment
    if experiment.config.get("env", entries["env"]) != entries["env"]:
        raise ConfigError(f"`env` is {entries['env']}, but `config.env` is {experiment.config['env']}. Give one.")
    return experiment.with_config({"env": entries["env"]})


def from_file(path: Path) -> list[Experiment]:
    """Read a file of the form `{name: {run, env, stop, config, ...}, ...}`."""
    try:
        document = yaml_text.parse(path.read_bytes(), str(path))
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None
    if not (isinstance(document, dict) and document and all(isinstance(each, dict) for each in document.values())):
        raise ConfigError(f"{path} should hold an experiment's name, and indented under it `run`, `env` and `stop`.")
    try:
        return [from_dict(str(name), entries) for name, entries in document.items()]
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None


def _is_grid_of_dicts(value: Any) -> bool:
    points = value.get("grid_search") if isinstance(value, dict) else None
    return isinstance(points, list) and any(isinstance(point, dict) for point in points)


def _merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in changes.items():
        both_are_sections = all(isinstance(each, dict) and "grid_search" not in each for each in (base.get(key), value))
        merged[key] = _merged(base[key], value) if both_are_sections else value
    return merged

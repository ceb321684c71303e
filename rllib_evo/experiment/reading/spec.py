"""An experiment: an algorithm, its config, when to stop and where to store the results."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from pydantic import ConfigDict, TypeAdapter
from ray.tune.utils import flatten_dict
from typing_extensions import TypedDict

from rllib_evo import nested, ray_compat
from rllib_evo.config import credentials
from rllib_evo.config.translation import recording_renames
from rllib_evo.envs.retired import current_id
from rllib_evo.experiment.reading import loggers, old_keys, schedulers
from rllib_evo.experiment.reading.origin import Origin
from rllib_evo.registry import Trainable, algorithm_named
from rllib_evo.runtime.goal import Goal
from rllib_evo.settings import ConfigError, Count, Number, PositiveCount, checked, notify


class CheckpointSettings(TypedDict, total=False):
    checkpoint_at_end: bool
    checkpoint_frequency: Count
    """In iterations. 0 saves by the clock."""
    num_to_keep: PositiveCount | None
    checkpoint_score_attribute: str | None
    checkpoint_score_order: Literal["min", "max"]


class SearchSettings(TypedDict):
    __pydantic_config__ = ConfigDict(extra="forbid")  # type: ignore[misc]

    type: Literal["optuna"]
    n_startup_trials: PositiveCount
    """Settings are drawn at random until so many have ended."""


_CHECKPOINTS = CheckpointSettings(checkpoint_at_end=True, checkpoint_frequency=0, num_to_keep=3)
_PLAIN_KEYS: dict[str, Any] = {
    "name": str,
    "metric": str,
    "mode": Literal["min", "max"],
    "num_samples": PositiveCount,
    "storage_path": str,
    "timezone": str,
    "max_failures": Count,
    "restore": str,
    "store_diff": bool,
}
_VOCABULARY = old_keys.vocabulary(
    ["run", "env", "config", "stop", "scheduler", "search_alg", "callbacks", *_PLAIN_KEYS]
    + [f"checkpoint_config.{key}" for key in CheckpointSettings.__annotations__]
)


@dataclass(frozen=True)
class Experiment:
    name: str
    run: str
    config: dict[str, Any] = field(default_factory=dict)
    """In current names, with `env`. A value may be a grid or a distribution."""
    stop: dict[str, float] = field(default_factory=dict)
    """A trial ends when any of these result keys reaches its value."""
    metric: str | None = None
    mode: str | None = None
    num_samples: int = 1
    search_alg: dict[str, Any] = field(default_factory=dict)
    scheduler: dict[str, Any] = field(default_factory=lambda: {"type": "fifo"})
    callbacks: list[Any] = field(default_factory=list)
    """Tune's, such as loggers."""
    storage_path: str = "~/ray_results"
    timezone: str = "UTC"
    """Of `{date}` in `storage_path`."""
    checkpoint_config: CheckpointSettings = field(default_factory=lambda: CheckpointSettings())
    """Only what was given, so that a resume can keep the rest as it was."""
    max_failures: int = 2
    restore: str | None = None
    """Another run, from whose checkpoint each trial starts."""

    store_diff: bool = False
    earlier_defaults: dict[str, Any] = field(default_factory=dict, compare=False)
    """For a run that an earlier release began: that release's, where today's differ."""
    module_folders: tuple[str, ...] = field(default=(), compare=False)
    """Where the user's own modules may lie."""
    origin: Origin = field(default_factory=Origin, compare=False)
    renamed: dict[str, str] = field(default_factory=dict, compare=False)
    """Each old name that was given, with its current one."""

    @property
    def algorithm(self) -> Trainable:
        return algorithm_named(self.run)

    @property
    def saving(self) -> CheckpointSettings:
        return _CHECKPOINTS | self.checkpoint_config

    def goal(self, start: int = 0) -> Goal:
        goal = Goal.given(self.saving, self.scheduler, time_total_s=self.stop.get("time_total_s"), start=start)
        goal = goal.changed(self.metric, self.mode)
        return replace(goal, is_column=bool(self.metric and goal.metric))

    @property
    def scheduling(self) -> dict[str, Any]:
        """The `scheduler`, which follows the experiment's metric unless it names one itself."""
        if "metric" in self.scheduler or not (self.metric or self.mode):
            return self.scheduler
        return self.scheduler | {"metric": (goal := self.goal()).metric or goal.key, "mode": goal.mode}

    def refuse_credentials(self) -> None:
        places = {key: getattr(self, key) for key in ("storage_path", "restore", "scheduler")}
        credentials.refuse_literals(self.config | places | {"callbacks": self.callbacks})

    @property
    def own_end(self) -> str | None:
        """What ends a trial even without a stop rule, if anything does."""
        if self.scheduler["type"] in ("asha", "hyperband"):
            return "the scheduler stops it"
        return "its last stage ends" if getattr(self.algorithm, "ends_by_itself", False) else None

    def with_config(self, changes: Any, origin: str = "config") -> "Experiment":
        """Merge `changes` into the config. They win, under whichever name either was written."""
        changes = old_keys.without_fake_gpus(checked(origin, changes, TypeAdapter(dict[str, Any])))
        # A grid over whole dicts is translated later, point by point.
        grids = {key: value for key, value in changes.items() if _is_grid_of_dicts(value)}
        with recording_renames() as renamed:
            translated = self.algorithm.config_class.translate({k: v for k, v in changes.items() if k not in grids})
        if isinstance(env := translated.get("env"), str) and not ray_compat.registered_env(env):
            translated["env"] = current_id(env)
        changed = [f"config.{nested.dotted(path)}" for path in nested.leaves(translated)]
        return replace(
            self,
            config=nested.merged(self.config, translated | grids),
            renamed=self.renamed | renamed,
            origin=self.origin.without(changed + ["env"] * ("env" in translated)),
        )

    def with_stop(self, stop: Any, origin: str = "stop") -> "Experiment":
        """Replace the stop rule. Keys may be nested, or joined with slashes."""
        flat = flatten_dict(checked(origin, stop, TypeAdapter(dict[str, Any])))
        limits = checked(origin, flat, TypeAdapter(dict[str, Number]))
        with recording_renames() as renamed:
            names = {key: old_keys.result_key(key) for key in limits}
        rule = {name: min(limits[key] for key in names if names[key] == name) for name in names.values()}
        return replace(self, stop=rule, renamed=self.renamed | renamed, origin=self.origin.without(["stop"]))

    def with_entries(self, given: Mapping[str, Any]) -> "Experiment":
        """Apply the keys of a file's entry. An empty one counts as absent."""
        with recording_renames() as renamed:
            entries = _VOCABULARY.translate(old_keys.prepared(given))
            saving = {**self.checkpoint_config, **entries.get("checkpoint_config", {})}
            if isinstance(score := saving.get("checkpoint_score_attribute"), str):
                saving["checkpoint_score_attribute"] = old_keys.result_key(score.removeprefix("min-"))
                saving |= {"checkpoint_score_order": "min"} if score.startswith("min-") else {}
            scheduler = schedulers.read_section(entries.get("scheduler", self.scheduler))
        plain = {
            key: checked(key, entries[key], TypeAdapter(kind)) for key, kind in _PLAIN_KEYS.items() if key in entries
        }
        if "metric" in plain:
            plain["metric"] = old_keys.result_key(plain["metric"].strip())
            plain.setdefault("mode", self.mode if self.metric in (None, plain["metric"]) else None)
        if search := entries.get("search_alg"):
            search = {"n_startup_trials": 5} | (search if isinstance(search, dict) else {"type": search})
            plain["search_alg"] = checked("search_alg", search, TypeAdapter(SearchSettings))
        experiment = replace(
            self,
            **plain,
            checkpoint_config=checked("checkpoint_config", saving, TypeAdapter(CheckpointSettings)),
            scheduler=scheduler,
            callbacks=loggers.read_section(entries.get("callbacks", self.callbacks)),
            renamed=self.renamed | renamed,
        )
        config = checked("config", entries.get("config", {}), TypeAdapter(dict[str, Any]))
        if "env" in entries and config.setdefault("env", entries["env"]) != entries["env"]:
            raise ConfigError(
                f"`env` is {entries['env']}, but `config.env` is {config['env']}. Give one.", "env", "config.env"
            )
        experiment = experiment.with_config(config)
        return experiment.with_stop(entries["stop"]) if "stop" in entries else experiment


def from_dict(name: str, given: Mapping[str, Any], origin: Origin | None = None) -> Experiment:
    """Build an experiment from one entry of a file."""
    origin = origin or Origin()
    with origin.blamed():
        if given.get("run") is None:
            _VOCABULARY.translate(old_keys.prepared(given))  # it may be there, misspelt
            raise ConfigError("`run` is missing: name an algorithm, such as AES-RL.", "run")
        experiment = Experiment(name, checked("run", given["run"], TypeAdapter(str))).with_entries(given)
    if experiment.timezone != "UTC" and "{date}" not in experiment.storage_path:
        notify("`timezone` has no effect: `storage_path` has no {date}.")
    return replace(experiment, origin=origin.with_names(experiment.renamed))


def _is_grid_of_dicts(value: Any) -> bool:
    points = value.get("grid_search") if isinstance(value, dict) else None
    return isinstance(points, list) and any(isinstance(point, dict) for point in points)

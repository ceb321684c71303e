"""From an experiment's `scheduler` section to a Tune scheduler."""

import inspect
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal

from pydantic import Field, TypeAdapter
from ray.tune import schedulers

from rllib_evo.experiment.pbt import pbt
from rllib_evo.experiment.reading.old_keys import result_key
from rllib_evo.runtime.episode_metrics import FLAT_RETURN
from rllib_evo.settings import ConfigError, Count, Fraction, NonNegative, Positive, checked, suggestion

_CLASSES = {
    "fifo": schedulers.FIFOScheduler,
    "pbt": schedulers.PopulationBasedTraining,
    "asha": schedulers.ASHAScheduler,
    "hyperband": schedulers.HyperBandScheduler,
    "median_stopping_rule": schedulers.MedianStoppingRule,
}
_OTHER_NAMES = {
    "populationbasedtraining": "pbt",
    "asynchyperband": "asha",
    "medianstopping": "median_stopping_rule",
    "medianstoppingrule": "median_stopping_rule",
}
_FROM_PYTHON = ("hbbohb", "pb2", "pbtreplay", "resourcechanging")
_KINDS: dict[str, Any] = {
    **dict.fromkeys(("metric", "time_attr"), str),
    **dict.fromkeys(("burn_in_period", "grace_period", "min_time_slice"), NonNegative),
    "custom_explore_fn": Callable | None,
    "hyperparam_mutations": dict[str, Any],
    "mode": Literal["min", "max"],
    "perturbation_factors": tuple[Positive, Positive],
    "perturbation_interval": Positive,
    "quantile_fraction": Annotated[Positive, Field(le=0.5)],
    "reduction_factor": Positive,
    "resample_probability": Fraction,
    "seed": Count,
}


def read_section(section: Any) -> dict[str, Any]:
    """Return a name, or a dict with `type` and that scheduler's options, as a checked dict."""
    options = (
        {"type": section} if isinstance(section, str) else checked("scheduler", section, TypeAdapter(dict[str, Any]))
    )
    written = options.pop("type", None) or options.pop("name", None)
    if written is None:
        raise ConfigError("`scheduler` needs a `type`, such as pbt or asha.", "scheduler")
    plain = str(written).lower().removesuffix("scheduler").replace("_", "")
    if plain in _FROM_PYTHON:
        raise ConfigError(
            f"The `scheduler` {written} needs Python objects. Give it to `tune.run`, or use pbt or asha.", "scheduler"
        )
    kind = _OTHER_NAMES.get(plain, plain)
    if kind not in _CLASSES:
        raise ConfigError(f"Unknown `scheduler` {written}. There are {', '.join(_CLASSES)}.", "scheduler")
    defaults = {name: each.default for name, each in inspect.signature(_CLASSES[kind]).parameters.items()}
    defaults |= {"seed": None} if kind == "pbt" else {}
    if "reward_attr" in options:
        options["metric"] = options.pop("reward_attr")
    for key, value in options.items():
        if key not in defaults:
            raise ConfigError(
                f"The scheduler {kind} has no option `scheduler.{key}`.{suggestion(key, defaults)}", f"scheduler.{key}"
            )
        expected = _KINDS.get(key) or {bool: bool, int: Count}.get(type(defaults[key]), Any)
        options[key] = checked(f"scheduler.{key}", value, TypeAdapter(expected))
        if key in ("metric", "time_attr"):
            options[key] = result_key(options[key])
    return {"type": kind, **options}


def build(section: Mapping[str, Any], algorithm: str, seed: int) -> schedulers.TrialScheduler:
    kind, options = section["type"], {key: value for key, value in section.items() if key != "type"}
    if kind == "fifo":
        return schedulers.FIFOScheduler()
    options = {"metric": FLAT_RETURN, "mode": "max", "time_attr": "training_iteration"} | options
    if kind == "median_stopping_rule" and options["time_attr"] == "training_iteration":
        options.setdefault("grace_period", 1)  # Tune's 60 is meant as seconds
    try:
        return pbt(algorithm, **dict[str, Any](seed=seed) | options) if kind == "pbt" else _CLASSES[kind](**options)
    except AssertionError as error:
        raise ConfigError(f"`scheduler` is not valid: {error}", "scheduler") from None

"""Tune's callbacks, such as its loggers, as an experiment file names them."""

import importlib
import inspect
from collections.abc import Mapping
from typing import Any

from ray import tune

from rllib_evo import nested
from rllib_evo.redaction import is_secret_name
from rllib_evo.settings import ConfigError, suggestion
from rllib_evo.tune_compat import LeanJSONLogger, SteadyCSVLogger

_PATHS = {
    "wandb": "ray.air.integrations.wandb.WandbLoggerCallback",
    "mlflow": "ray.air.integrations.mlflow.MLflowLoggerCallback",
    "comet": "ray.air.integrations.comet.CometLoggerCallback",
    "aim": "ray.tune.logger.aim.AimLoggerCallback",
    "tensorboard": "ray.tune.logger.TBXLoggerCallback",
    "json": "rllib_evo.tune_compat.LeanJSONLogger",
    "csv": "rllib_evo.tune_compat.SteadyCSVLogger",
}
_BY_CLASS = {path.rpartition(".")[2]: path for path in _PATHS.values()}
_BY_CLASS |= dict.fromkeys(("CSVLoggerCallback", "ray.tune.logger.CSVLoggerCallback"), _PATHS["csv"])
_BY_CLASS |= dict.fromkeys(("JsonLoggerCallback", "ray.tune.logger.JsonLoggerCallback"), _PATHS["json"])


def read_section(given: Any) -> list[Any]:
    """Each entry becomes a dict with `type` and the options. A callback from Python stays as it is."""
    entries = [
        {"type": each} if isinstance(each, str) else each for each in (given if isinstance(given, list) else [given])
    ]
    for entry in (each for each in entries if not isinstance(each, tune.Callback)):
        if not (isinstance(entry, Mapping) and isinstance(entry.get("type"), str)):
            raise ConfigError(
                f"`callbacks` cannot hold {entry!r}: give a name, or a dict with `type` and its options.", "callbacks"
            )
        if secret := next((path for path in nested.leaves(entry) if is_secret_name(path[-1])), None):
            raise ConfigError(
                f"`callbacks` cannot hold `{nested.dotted(secret)}`, since the experiment is stored with its results. "
                "Give it in an environment variable.",
                "callbacks",
            )
    return entries


def build(entries: list[Any]) -> list[tune.Callback]:
    """Tune adds its TensorBoard logger by itself. A run always needs our two."""
    callbacks = [each if isinstance(each, tune.Callback) else _built(**each) for each in entries]
    given = {type(each) for each in callbacks}
    return callbacks + [kind() for kind in (SteadyCSVLogger, LeanJSONLogger) if kind not in given]


def _built(type: str, **options: Any) -> tune.Callback:
    module, _, name = (_PATHS.get(type.lower()) or _BY_CLASS.get(type, type)).replace(":", ".").rpartition(".")
    if not module:
        hint = suggestion(type, [*_PATHS, *_BY_CLASS]) or f" There are {', '.join(_PATHS)}, or give an import path."
        raise ConfigError(f"`callbacks` cannot hold `{type}`.{hint}", "callbacks")
    try:
        kind = getattr(importlib.import_module(module), name)
        if not (inspect.isclass(kind) and issubclass(kind, tune.Callback)):
            raise TypeError("it is no subclass of `tune.Callback`. RLlib's callbacks go in `config`")
        return kind(**options)
    except (ImportError, AttributeError, TypeError, ValueError, RuntimeError, AssertionError) as error:
        raise ConfigError(f"`callbacks` cannot hold `{type}`: {str(error).rstrip('.')}.", "callbacks") from error

"""Reading experiments from YAML, from the AES-RL authors' JSON, from a Python file, or from a dict."""

import os
import runpy
import sys
import traceback
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ray.rllib.algorithms.algorithm_config import AlgorithmConfig

from rllib_evo import nested, overriding, ray_compat
from rllib_evo.algorithms.policy_search import authors
from rllib_evo.config.translation import recording_renames, same
from rllib_evo.experiment.reading import spec, yaml_text
from rllib_evo.experiment.reading.origin import Origin
from rllib_evo.experiment.reading.spec import Experiment
from rllib_evo.settings import ConfigError

MOST_BYTES = 2**20


def look_for_modules_in(folder: str) -> None:
    """Extend the import path here, and in the workers of a Ray that is started afterwards."""
    if folder not in sys.path:
        sys.path.append(folder)
    if folder not in (paths := os.environ.get("PYTHONPATH", "").split(os.pathsep)):
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [*paths, folder]))


def shipped() -> dict[Path, Path]:
    """Return the shipped experiment files, by their paths within `experiments/`."""
    package = Path(__file__).parents[2]
    folder = package / "shipped" if (package / "shipped").is_dir() else package.parent / "experiments"  # in a clone
    return {path.relative_to(folder): path for path in sorted(folder.rglob("*.yaml"))}


def from_file(path: Path) -> list[Experiment]:
    try:
        with path.open("rb") as file:
            content = file.read(MOST_BYTES + 1)
    except OSError as error:
        is_shipped = not os.path.exists(path) and path.name in {each.name for each in shipped()}
        hint = " `rllib experiments` copies the shipped files to this folder." if is_shipped else ""
        raise ConfigError(f"Cannot read {path}: {error.strerror}.{hint}") from None
    if len(content) > MOST_BYTES:
        raise ConfigError(f"{path} is larger than 1 MiB, which no experiment file is.")
    look_for_modules_in(folder := str(path.resolve().parent))  # the user's env may lie beside the file
    experiments = [_from_python(path)] if path.suffix == ".py" else _from_text(path, content)
    return [replace(experiment, module_folders=(folder,)) for experiment in experiments]


def from_document(document: Any, file: Path | None = None, lines: Mapping[nested.Path, int] = {}) -> list[Experiment]:
    """Read `{name: {run, env, ...}, ...}`, or one experiment without a name."""

    def origin(*start: str) -> Origin:
        own = {path[len(start) :]: line for path, line in lines.items() if path[: len(start)] == start}
        # A stop key has slashes, whether it was written with them or nested.
        names = {
            path: f"stop.{'/'.join(path[1:])}" if path[:1] == ("stop",) and path[1:] else nested.dotted(path)
            for path in own
        }
        return Origin(str(file) if file else None, {names[path]: line for path, line in own.items()})

    if isinstance(document, dict) and isinstance(document.get("run"), str):
        return [spec.from_dict(file.stem if file else document["run"], document, origin())]
    if not (isinstance(document, dict) and document and all(isinstance(each, dict) for each in document.values())):
        raise ConfigError(
            f"{file or 'The dict'} should hold an experiment's name, and indented under it `run`, `env` and `stop`."
        )
    return [spec.from_dict(str(name), entries, origin(str(name))) for name, entries in document.items()]


def changed_attributes(config: AlgorithmConfig) -> dict[str, Any]:
    """Return what was set on a config object, as a config dict."""
    pristine = vars(type(config)())
    return {
        key: value
        for key, value in vars(config).items()
        if key not in ray_compat.CONFIG_INTERNALS and not (key in pristine and same(value, pristine[key]))
    }


def _from_text(path: Path, content: bytes) -> list[Experiment]:
    if path.suffix.lower() == ".json":
        content = content.replace(b"\t", b" ")  # JSON may be indented with tabs, which YAML forbids
    document, lines = yaml_text.parse_with_lines(content, str(path))
    if not (isinstance(document, dict) and "run" not in document and authors.is_their_format(document)):
        return from_document(document, path, lines)
    origin = Origin(str(path), {nested.dotted(key): line for key, line in lines.items()})
    with origin.blamed(), recording_renames() as renamed:
        entries = authors.to_experiment(document)
    experiment = spec.from_dict(path.stem, entries, origin.with_names(renamed))
    return [replace(experiment, renamed=renamed)]


def _from_python(path: Path) -> Experiment:
    """The file is a program, which leaves an AlgorithmConfig in `config` and may leave a dict in `stop`."""
    try:
        with overriding.attribute(sys, "argv", [str(path)]):  # RLlib's examples parse arguments of their own
            variables = runpy.run_path(str(path))
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        line = lines[-1] if lines else getattr(error, "lineno", 1)
        raise ConfigError(f"{path}, line {line}: {type(error).__name__}: {error}") from error
    config = variables.get("config")
    if not isinstance(config, AlgorithmConfig) or config.algo_class is None:
        raise ConfigError(f"{path} should set `config` to an algorithm's config, such as `rllib_evo.AESRLConfig()`.")
    run = getattr(config, "algorithm_name", config.algo_class.__name__)
    entries = {"run": run, "config": changed_attributes(config), "stop": variables.get("stop")}
    return spec.from_dict(path.stem, entries, Origin(str(path)))

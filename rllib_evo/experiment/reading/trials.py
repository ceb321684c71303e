"""An experiment's trials: each point of its grid, once for each repeat, with seeds of their own."""

import itertools
import math
import re
import secrets
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from ray.tune.search.sample import Domain

from rllib_evo import nested
from rllib_evo.config.base import Config
from rllib_evo.config.translation import same
from rllib_evo.experiment.distributions import domain_of, draw
from rllib_evo.experiment.reading.spec import Experiment
from rllib_evo.runtime.seeding import stream
from rllib_evo.settings import ConfigError, checked

MOST_TRIALS = 10_000
_SEEDS = 2**31
_LONGEST_LABEL = 100


@dataclass(frozen=True)
class PlannedTrial:
    label: str
    """Such as `3_lr=0.001,seed=1`. It names the trial's folder."""
    own: dict[str, Any]
    """What its config has beyond the experiment's fixed values."""


def plan(experiment: Experiment) -> list[PlannedTrial]:
    """Points of one repeat share a seed, so that they differ only in their settings."""
    if (count := _count(experiment.config, "config") * experiment.num_samples) > MOST_TRIALS:
        raise ConfigError(
            f"`grid_search` and `num_samples` make {count:,} trials. The most is {MOST_TRIALS:,}.", "num_samples"
        )
    points, drawn_seed = list(_points(experiment.config)), secrets.randbelow(_SEEDS - MOST_TRIALS)
    given = [point.get("seed") for point in points if not _is_drawn(("seed",), point.get("seed"))]
    seeds = [_checked_seed(seed, drawn_seed) for seed in given] or [drawn_seed]
    rng, span, configs = stream(seeds[0], "trials"), max(seeds) - min(seeds) + 1, []
    for repeat, point in itertools.product(range(experiment.num_samples), points):
        config = experiment.algorithm.config_class.translate(_sampled(point, (), rng, point))
        configs.append(config | {"seed": (_checked_seed(config.get("seed"), drawn_seed) + repeat * span) % _SEEDS})
    owns = [own_part(experiment, config) | {"seed": config["seed"]} for config in configs]
    shows_seed = len({own["seed"] for own in owns}) > 1
    return [PlannedTrial(_label(index, own, shows_seed=shows_seed), own) for index, own in enumerate(owns)]


def relabelled(trial: PlannedTrial, own: dict[str, Any]) -> PlannedTrial:
    return PlannedTrial(_label(int(trial.label.partition("_")[0]), own, shows_seed=True), own)


def config_of(experiment: Experiment, own: dict[str, Any]) -> dict[str, Any]:
    return nested.merged(nested.tree_of(_fixed_values(experiment)), own)


def own_part(experiment: Experiment, config: dict[str, Any]) -> dict[str, Any]:
    """The inverse of `config_of`."""
    fixed, values = _fixed_values(experiment), nested.leaves(config)
    return nested.tree_of({path: v for path, v in values.items() if path not in fixed or not same(v, fixed[path])})


def varies(path: nested.Path, value: Any) -> bool:
    """Is this value of a config, or a part of it, a grid or a distribution?"""
    if isinstance(value, list):
        return any(varies(path, item) for item in value)
    return nested.is_grid(value) or _is_drawn(path, value)


def _checked_seed(seed: Any, default: int) -> int:
    return default if seed is None else int(checked("seed", seed, Config.declared()["seed"]))


def _fixed_values(experiment: Experiment) -> dict[nested.Path, Any]:
    return {
        path: value
        for path, value in nested.leaves(nested.merged(experiment.earlier_defaults, experiment.config)).items()
        if not varies(path, value)
    }


def _is_drawn(path: nested.Path, value: Any) -> bool:
    """An env may have an option of its own that is called `uniform`."""
    return isinstance(value, Domain) or (nested.is_distribution(value) and not str(path[0]).endswith("env_config"))


def _count(value: Any, name: str) -> int:
    if nested.is_grid(value):
        if len(value) > 1 or not (isinstance(value["grid_search"], list | tuple | range) and value["grid_search"]):
            raise ConfigError(
                f"`{name}` cannot be {value!r}: `grid_search` takes a list of values, and stands alone.", name
            )
        return sum(_count(point, name) for point in value["grid_search"])
    if isinstance(value, dict):
        return math.prod(_count(item, f"{name}.{key}") for key, item in value.items())
    return math.prod(_count(item, name) for item in value) if isinstance(value, list) else 1


def _points(value: Any) -> Iterator[Any]:
    """Tune's own expansion is not used, because it runs the text in `{eval: ...}` as Python."""
    if nested.is_grid(value):
        yield from itertools.chain.from_iterable(map(_points, value["grid_search"]))
    elif isinstance(value, dict):
        for items in itertools.product(*map(_points, value.values())):
            yield dict(zip(value, items, strict=True))
    elif isinstance(value, list):
        yield from map(list, itertools.product(*map(_points, value)))
    else:
        yield value


def _sampled(value: Any, path: nested.Path, rng: np.random.Generator, config: dict[str, Any]) -> Any:
    if path and _is_drawn(path, value):
        return draw(domain_of(nested.dotted(path), value), rng, config)
    if isinstance(value, dict):
        return {key: _sampled(item, (*path, key), rng, config) for key, item in value.items()}
    return [_sampled(item, path, rng, config) for item in value] if isinstance(value, list) else value


def _label(index: int, own: dict[str, Any], *, shows_seed: bool) -> str:
    shown = {path[-1]: value for path, value in nested.leaves(own).items() if shows_seed or path != ("seed",)}
    texts = (f"{key}={f'{v:.4g}' if isinstance(v, float) else getattr(v, '__name__', v)}" for key, v in shown.items())
    return re.sub(r"[^\w=,.+-]+", "_", f"{index}_{','.join(texts)}", flags=re.ASCII)[:_LONGEST_LABEL].rstrip("_.")

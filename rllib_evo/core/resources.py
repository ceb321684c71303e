"""Checking a resource request, since Ray waits for ever on one that cannot fit."""

import time
import warnings
from collections import Counter

import ray

from rllib_evo.core import ray_private
from rllib_evo.settings import ConfigError

_SETTINGS_TO_LOWER = {
    "CPU": "`num_env_runners`, `num_cpus_per_env_runner`, `num_learners` or `evaluation_num_env_runners`",
    "GPU": "`num_gpus_per_learner` or `num_gpus_per_env_runner`",
}
_PATIENCE_S = 5
"""Ray takes a moment to see that a stopped algorithm's actors are gone."""


def total(bundles: list[dict[str, float]]) -> dict[str, float]:
    amounts: Counter[str] = Counter()
    for bundle in bundles:
        amounts.update(bundle)
    return {name: round(amount, 4) for name, amount in amounts.items() if amount}


def check_fits(bundles: list[dict[str, float]]) -> None:
    """Refuse a request beyond a local Ray. A cluster that we joined may still grow, so only warn."""
    available = ray.cluster_resources()
    for name, amount in total(bundles).items():
        if amount > available.get(name, 0):
            message = (
                f"A trial needs {amount:g} {name}, but Ray has {available.get(name, 0):g}. "
                f"Lower {_SETTINGS_TO_LOWER.get(name, 'the `custom_resources_*` settings')}."
            )
            if ray_private.cluster_was_started_here():
                raise ConfigError(message)
            warnings.warn(f"{message} Waiting for the cluster to grow.", stacklevel=1)


def warn_if_taken(bundles: list[dict[str, float]]) -> None:
    """Say why new actors will wait, if others hold what they need."""
    deadline = time.monotonic() + _PATIENCE_S
    while taken := [name for name, amount in total(bundles).items() if amount > ray.available_resources().get(name, 0)]:
        if time.monotonic() > deadline:
            message = f"Waiting for {' and '.join(taken)} in use elsewhere. Call `stop()` on algorithms that are done."
            warnings.warn(message, stacklevel=1)
            return
        time.sleep(0.1)

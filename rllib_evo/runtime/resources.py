"""Checking a resource request, since Ray waits for ever on one that cannot fit."""

import time
import warnings
from collections import Counter
from dataclasses import dataclass

import ray
from ray.tune import PlacementGroupFactory

from rllib_evo import cluster
from rllib_evo.config import gpu_shares
from rllib_evo.settings import ConfigError

Bundle = dict[str, float]
"""What one process needs, all on one node."""

_SETTINGS_TO_LOWER = {
    "CPU": "`num_env_runners`, `num_cpus_per_env_runner`, `num_learners` or `evaluation_num_env_runners`",
    "GPU": "`num_gpus_per_trial`, `num_gpus_per_learner` or `num_gpus_per_env_runner`",
}
_PATIENCE_S = 5
"""Ray takes a moment to see that a stopped algorithm's actors are gone."""


def total(bundles: list[Bundle]) -> Bundle:
    amounts: Counter[str] = Counter()
    for bundle in bundles:
        amounts.update(bundle)
    return {name: round(amount, 4) for name, amount in amounts.items() if amount}


def check_request(request: PlacementGroupFactory) -> PlacementGroupFactory:
    """Return a trial's request, checked against the cluster if there is one yet."""
    if ray.is_initialized():
        check_fits(request.bundles, request.strategy)
    return request


def check_fits(bundles: list[Bundle], strategy: str = "PACK") -> None:
    """Refuse a request beyond the cluster, unless that can grow."""
    if problem := shortage(bundles, strategy, [node["Resources"] for node in cluster.living_nodes()]):
        if not cluster.can_grow():
            raise ConfigError(problem)
        warnings.warn(f"{problem} Waiting for the cluster to grow.", stacklevel=1)


def shortage(bundles: list[Bundle], strategy: str, nodes: list[Bundle]) -> str | None:
    """Say what was asked, what exists and what to change, if the bundles would not fit even on idle nodes."""
    asked, existing = total(bundles), total(nodes)
    for name, amount in asked.items():
        if amount > existing.get(name, 0):
            settings = _SETTINGS_TO_LOWER.get(name, "the `custom_resources_*` settings")
            return f"A trial needs {amount:g} {name}, but Ray has {existing.get(name, 0):g}. Lower {settings}."
    if _can_place([asked] if strategy == "STRICT_PACK" else bundles, nodes, apart=strategy == "STRICT_SPREAD"):
        return None
    if _can_place(bundles, nodes, apart=False):
        advice = f"Change `placement_strategy` from {strategy}."
    elif _can_place([bundle | {"GPU": 0} for bundle in bundles], nodes, apart=False):
        advice = f"A share cannot span two cards. Lower {_SETTINGS_TO_LOWER['GPU']}."
    else:
        advice = "Lower `num_cpus_per_env_runner`, `num_cpus_per_learner` or `num_cpus_for_main_process`."
    relevant = [{name: node.get(name, 0) for name in asked} for node in nodes]
    return f"A trial's workers need {_listed(bundles)}, which does not fit on nodes with {_listed(relevant)}. {advice}"


def warn_if_taken(bundles: list[Bundle]) -> None:
    """Say why new actors will wait, if others hold what they need."""
    deadline = time.monotonic() + _PATIENCE_S
    while taken := [name for name, amount in total(bundles).items() if amount > ray.available_resources().get(name, 0)]:
        if time.monotonic() > deadline:
            message = f"Waiting for {' and '.join(taken)} in use elsewhere. Call `stop()` on algorithms that are done."
            warnings.warn(message, stacklevel=1)
            return
        time.sleep(0.1)


@dataclass
class _Node:
    free: Bundle
    cards: list[list[float]]

    def take(self, bundle: Bundle) -> bool:
        free = self.free | {name: round(self.free.get(name, 0) - amount, 4) for name, amount in bundle.items()}
        cards = gpu_shares.book(self.cards, bundle["GPU"]) if bundle.get("GPU") else self.cards
        if cards is None or min(free.values()) < 0:
            return False
        self.free, self.cards = free, cards
        return True


def _can_place(bundles: list[Bundle], capacities: list[Bundle], *, apart: bool) -> bool:
    """Put the most demanding bundle first, each on the tightest node that takes it."""
    nodes = [_Node(capacity, [[]] * int(capacity.get("GPU", 0))) for capacity in capacities]
    for bundle in sorted(bundles, key=lambda each: (len(total([each])), each.get("GPU", 0), each.get("CPU", 0)))[::-1]:
        nodes.sort(key=lambda node: node.free.get("CPU", 0))
        if not any((host := node).take(bundle) for node in nodes):
            return False
        if apart:
            nodes.remove(host)
    return True


def _listed(bundles: list[Bundle]) -> str:
    texts = Counter(", ".join(f"{amount:g} {name}" for name, amount in total([each]).items()) for each in bundles)
    return " and ".join(f"{count} x ({text or 'nothing'})" for text, count in texts.items())

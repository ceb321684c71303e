"""What the nodes of the Ray cluster have installed, and whether more can come."""

import importlib.util
import os
import runpy
import socket
from collections.abc import Callable
from functools import cache, partial
from typing import Any, TypeVar

import psutil
import ray
from ray import tune
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from rllib_evo.core import ray_private
from rllib_evo.settings import ConfigError
from rllib_evo.version import VERSION

Answer = TypeVar("Answer")

QUEUE_TRIALS = "RLLIB_EVO_QUEUE_TRIALS"
"""Set to 1, this variable says that nodes will be added."""
_DRIVERS_VERSION = "rllib_evo/version"
_HEAD = "node:__internal_head__"


def living_nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]


def ask(nodes: list[dict[str, Any]], question: Callable[[], Answer]) -> dict[str, Answer]:
    """Return each node's answer, by a name for the node. It needs no free CPU.

    `question` should be a nested function: that travels whole, so the node need not import this library.
    """
    task = ray.remote(num_cpus=0)(question)
    places = [NodeAffinitySchedulingStrategy(node["NodeID"], soft=False) for node in nodes]
    calls = [task.options(scheduling_strategy=place).remote() for place in places]
    names = [f"{node['NodeManagerAddress']} ({node['NodeID'][:8]})" for node in nodes]
    return dict(zip(names, ray.get(calls), strict=True))


def can_grow() -> bool:
    if os.environ.get(QUEUE_TRIALS) == "1":
        return True
    return not ray_private.cluster_was_started_here() and _has_autoscaler(ray.get_runtime_context().gcs_address)


@cache
def _has_autoscaler(address: str) -> bool:
    """Ray has no call for this. Its launcher gives the head's monitor a config, and KubeRay sets a variable."""
    port = address.rpartition(":")[2]

    def is_autoscaling() -> bool:
        commands = [" ".join(process.info["cmdline"] or []) for process in psutil.process_iter(["cmdline"])]
        monitors = [command for command in commands if "monitor.py" in command and f":{port}" in command]
        return "RAY_CLOUD_INSTANCE_ID" in os.environ or any("--autoscaling-config" in each for each in monitors)

    return any(ask([node for node in living_nodes() if _HEAD in node["Resources"]], is_autoscaling).values())


# One version everywhere


def check_versions_of_nodes() -> None:
    def installed_version() -> str | None:
        package = importlib.util.find_spec("rllib_evo")
        if package is None or package.origin is None:
            return None
        return str(runpy.run_path(os.path.join(os.path.dirname(package.origin), "version.py"))["VERSION"])

    for node, version in ask(living_nodes(), installed_version).items():
        _compare(node, version, VERSION)


def announce_version() -> None:
    """The driver leaves its version where every worker can read it: in Tune's registry."""
    if not ray_private.in_worker():
        tune.register_env(_DRIVERS_VERSION, partial(str, VERSION))


def check_own_version() -> None:
    """Workers call this, since a node may join at any time."""
    if ray_private.in_worker() and (drivers_version := ray_private.registered_env(_DRIVERS_VERSION)):
        _compare(socket.gethostname(), VERSION, drivers_version())


def _compare(node: str, version: str | None, wanted: str) -> None:
    if version != wanted:
        found = "no rllib_evo" if version is None else f"rllib_evo {version}"
        raise ConfigError(f"The node {node} has {found}, but the run uses {wanted}. Install that on every node.")

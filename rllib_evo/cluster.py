"""What the nodes of the Ray cluster have installed, and whether more can come."""

import importlib.util
import os
import runpy
import socket
from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import Any, TypeVar

import psutil
import ray
from ray import tune
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from rllib_evo import ray_compat
from rllib_evo.envs import variables
from rllib_evo.settings import ConfigError
from rllib_evo.version import VERSION

Answer = TypeVar("Answer")

QUEUE_TRIALS = "RLLIB_EVO_QUEUE_TRIALS"
"""Set to 1, this variable says that nodes will be added."""
_DRIVERS_VERSION = "rllib_evo/version"
_DRIVERS_SURROUNDINGS = "rllib_evo/surroundings"
_HEAD = "node:__internal_head__"
_shared_variables: set[str] = set()


def living_nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]


def living_node_ids() -> set[str]:
    return {node["NodeID"] for node in living_nodes()}


def ask(nodes: list[dict[str, Any]], question: Callable[[], Answer]) -> dict[str, Answer]:
    """Return each node's answer, by a name for the node. It needs no free CPU.

    `question` should be a nested function: that travels whole, so the node need not import this library.
    """
    task = ray.remote(num_cpus=0)(question)
    places = [NodeAffinitySchedulingStrategy(node["NodeID"], soft=False) for node in nodes]
    calls = [task.options(scheduling_strategy=place).remote() for place in places]
    names = [f"{node['NodeManagerAddress']} ({node['NodeID'][:8]})" for node in nodes]
    return dict(zip(names, ray.get(calls), strict=True))


def is_yet_to_be_seen() -> bool:
    """Is a cluster going to be joined, whose nodes may be unlike this machine?"""
    return not ray.is_initialized() and os.environ.get("RAY_ADDRESS", "local") not in ("local", "")


def can_grow() -> bool:
    if os.environ.get(QUEUE_TRIALS) == "1":
        return True
    return not ray_compat.cluster_was_started_here() and _has_autoscaler(ray.get_runtime_context().gcs_address)


@cache
def _has_autoscaler(address: str) -> bool:
    """Ray has no call for this. Its launcher gives the head's monitor a config.

    KubeRay sets a variable on every cluster. To autoscale, it replaces the monitor by a container of its own.
    """
    port = address.rpartition(":")[2]

    def is_autoscaling() -> bool:
        commands = [" ".join(process.info["cmdline"] or []) for process in psutil.process_iter(["cmdline"])]
        monitors = [command for command in commands if "monitor.py" in command and f":{port}" in command]
        has_sidecar = "RAY_CLOUD_INSTANCE_ID" in os.environ and not monitors
        return has_sidecar or any("--autoscaling-config" in each for each in monitors)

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
    if not ray_compat.in_worker():
        tune.register_env(_DRIVERS_VERSION, partial(str, VERSION))


def check_own_version() -> None:
    """Workers call this, since a node may join at any time."""
    if ray_compat.in_worker() and (drivers_version := ray_compat.registered_env(_DRIVERS_VERSION)):
        _compare(socket.gethostname(), VERSION, drivers_version())


def share_surroundings(names: Iterable[str]) -> None:
    """Leave the driver's folder, and its values of these variables, in Tune's registry, which no file holds."""
    if not ray_compat.in_worker():
        _shared_variables.update(names)
        values = {name: os.environ[name] for name in _shared_variables if name in os.environ}
        tune.register_env(_DRIVERS_SURROUNDINGS, partial(tuple, [os.getcwd(), values]))


def adopt_surroundings() -> None:
    """In a worker, let relative paths and `${env:NAME}` mean what they did when the driver checked them."""
    if ray_compat.in_worker() and (surroundings := ray_compat.registered_env(_DRIVERS_SURROUNDINGS)):
        folder, values = surroundings()
        variables.from_driver.update(values)
        if os.path.isdir(folder):
            os.chdir(folder)


def _compare(node: str, version: str | None, wanted: str) -> None:
    if version != wanted:
        found = "no rllib_evo" if version is None else f"rllib_evo {version}"
        raise ConfigError(f"The node {node} has {found}, but the run uses {wanted}. Install that on every node.")

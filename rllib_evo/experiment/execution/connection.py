"""Starting a private Ray, or joining a cluster with the user's code."""

import json
import logging
import os
import re
import socket
import sys
import sysconfig
import uuid
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil
import ray

from rllib_evo import cluster, overriding, ray_compat
from rllib_evo.experiment.storing.storage import Location
from rllib_evo.settings import ConfigError, ConfigNotice, notify

_QUIET_RAY = {
    "RAY_AIR_NEW_OUTPUT": "0",
    "RAY_COLOR_PREFIX": "0",
    "RAY_LOGGER_LEVEL": "error",
}
_CONNECT_TIMEOUT_S = 5
_WARNING = re.compile(r"(?P<file>.+?):\d+: (?P<kind>\w*(?:Warning|Notice)): (?P<message>.*)")


@contextmanager
def quiet_ray(address: str | None = None, module_folders: Iterable[str] = (), **local: Any) -> Iterator[None]:
    """Join `address` or RAY_ADDRESS, or start a private Ray with the options in `local`, unless one is running."""
    if ray.is_initialized():
        if local or address not in (None, "auto", ray.get_runtime_context().gcs_address):
            raise ConfigError("This program is already connected to Ray. Call `ray.shutdown()` first to use another.")
        yield
        return
    address = address or os.environ.get("RAY_ADDRESS") or "local"
    if local and address != "local":
        raise ConfigError(
            f"A cluster that is joined has its own resources: leave out --ray-{next(iter(local)).replace('_', '-')}."
        )
    me, variables = psutil.Process(), {name: os.environ.get(name, value) for name, value in _QUIET_RAY.items()}
    others = set(me.children())
    with overriding.variables(**variables), ray_compat.registry_kept():
        with ray_compat.signals_left_to_us():
            if address == "local":
                ray_compat.init_on_loopback(logging_level=logging.CRITICAL, **local)
            else:
                _join(address, {"env_vars": variables, "py_modules": own_modules(module_folders)})
        rays = set(me.children()) - others
        ray_compat.filter_worker_lines(_WorkerOutput().rest_of)
        try:
            yield
        finally:
            _shut_down(rays)


class _WorkerOutput:
    """Every worker repeats the same warnings. Each is passed on once, as a warning of this process."""

    def __init__(self) -> None:
        self._seen: set[str] = set()

    def rest_of(self, lines: list[str]) -> list[str]:
        rest, follows_warning = [], False
        for line in lines:
            if warning := _WARNING.fullmatch(line):
                self._pass_on(warning["file"], warning["kind"], re.sub(r"\x1b\[\d+m", "", warning["message"]))
            # The first is the warning's line of source. Ray says the other of every RLlib runner, needlessly.
            elif not (follows_warning and line.startswith("  ")) and "constructor arguments in the object" not in line:
                rest.append(line)
            follows_warning = warning is not None
        return rest

    def _pass_on(self, file: str, kind: str, message: str) -> None:
        """A user can do nothing about what one installed library says to another."""
        is_between_libraries = "Overriding environment rllib-" in message or (
            "-packages" in file and kind.endswith(("DeprecationWarning", "FutureWarning"))
        )
        if message not in self._seen and not is_between_libraries:
            self._seen.add(message)
            with suppress(Warning):  # a filter that raises would end Ray's thread
                notify(message) if kind == ConfigNotice.__name__ else warnings.warn(message, stacklevel=1)


def own_modules(folders: Iterable[str]) -> list[str]:
    """Return the files and packages that have been imported from the user's folders."""
    installed = {Path(sysconfig.get_path(kind)).resolve() for kind in ("stdlib", "purelib", "platlib")}
    wanted, found = {Path(folder).resolve() for folder in folders} - installed, set()
    for name, module in list(sys.modules.items()):
        attributes = getattr(module, "__dict__", {})
        location = next(iter(attributes.get("__path__", [])), None) if "." not in name else None
        location = location or attributes.get("__file__")
        is_own = "." not in name and name not in ("__main__", "__mp_main__", "rllib_evo")
        if is_own and isinstance(location, str) and Path(location).resolve().parent in wanted:
            found.add(str(Path(location).resolve()))
    return sorted(path for path in found if path.endswith(".py") or os.path.isdir(path))


def check_nodes(roots: Iterable[Location]) -> None:
    """Every node of a cluster must run this version, and reach the place where results go."""
    if ray_compat.cluster_was_started_here() and len(cluster.living_nodes()) == 1:
        return
    cluster.check_versions_of_nodes()
    for root in roots:
        _check_shared(root)


def _check_shared(root: Location) -> None:
    filesystem, name = root.folder.filesystem, f".probe-{uuid.uuid4().hex}"
    path = (root.folder / name).path

    def can_read() -> bool:
        try:
            return bool(filesystem.get_file_info(path).is_file)
        except OSError:
            return False

    filesystem.create_dir(root.folder.path)
    root.folder.write(name, b"")
    try:
        answers = cluster.ask(cluster.living_nodes(), can_read)
    finally:
        filesystem.delete_file(path)
    if blind := [node for node, answer in answers.items() if not answer]:
        advice = "Use S3, or a folder that all nodes share" if root.is_local else "Give each node its own credentials"
        raise ConfigError(f"The node {blind[0]} cannot reach {root}. {advice}.")


def _join(address: str, runtime_env: dict[str, Any]) -> None:
    if "://" in address:
        raise ConfigError(f"Cannot join {address}: give the head's HOST:PORT, or run this command by `ray job submit`.")
    try:
        if address != "auto":  # Ray itself would keep trying for minutes
            host, _, port = address.rpartition(":")
            socket.create_connection((host.strip("[]"), int(port)), _CONNECT_TIMEOUT_S).close()
    except (OSError, OverflowError, ValueError) as error:
        raise ConfigError(
            f"Cannot join a Ray cluster at {address}, which should be HOST:PORT or auto: {error}"
        ) from None
    # Under `ray job submit`, Ray refuses a key that both give, or when told to lets ours replace the job's.
    of_job = json.loads(os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}")).get("runtime_env") or {}
    merged = {
        "env_vars": runtime_env["env_vars"] | of_job.get("env_vars", {}),
        "py_modules": [*of_job.get("py_modules", ()), *runtime_env["py_modules"]],
    }
    try:
        with overriding.variables(RAY_OVERRIDE_JOB_RUNTIME_ENV="1"):
            ray.init(address, runtime_env={k: v for k, v in merged.items() if v}, logging_level=logging.CRITICAL)
    except (OSError, RuntimeError, ValueError) as error:
        raise ConfigError(f"Cannot join a Ray cluster at {address}: {error}") from None


def _shut_down(rays: set[psutil.Process]) -> None:
    """Ray does not wait for its workers to go, and one that is busy may take long to notice."""
    workers = []
    for process in rays:
        with suppress(psutil.NoSuchProcess):
            workers += process.children(recursive=True)
    ray.shutdown()
    for worker in workers:
        with suppress(psutil.NoSuchProcess):
            worker.kill()

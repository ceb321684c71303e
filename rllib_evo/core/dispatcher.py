"""Handing jobs to whichever runner is free, and losing none of them."""

import logging
import time
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

import ray
from ray.exceptions import RayActorError
from ray.rllib.env.env_runner_group import EnvRunnerGroup

from rllib_evo.core import ray_private
from rllib_evo.core.config import Config

logger = logging.getLogger(__name__)

Result = TypeVar("Result")
Job = Callable[[Any], Result]
"""A function of a runner. It carries all that it needs, so it can be run anywhere, and again."""

_LOCAL = 0
_LONGEST_WAIT_S = 1.0


@dataclass
class _Ticket:
    job: Job[Any]
    tag: Any
    deaths: int = 0
    is_wanted: bool = True


class Dispatcher:
    """Each runner has one job at a time. Without remote runners, jobs run inside `collect`.

    It calls the actors directly, because RLlib's group drops calls to a busy runner, waits for
    the slowest one, and turns an exception into a dead actor.
    """

    def __init__(self, group: EnvRunnerGroup, config: Config, on_restart: Callable[[int], None]) -> None:
        self._local_runner = group.local_env_runner
        self._actors = ray_private.runner_actors(group)
        self._config, self._on_restart = config, on_restart
        self._free = deque(self._actors or [_LOCAL])
        self._queue: deque[_Ticket] = deque()
        self._running: dict[ray.ObjectRef[Any], tuple[int, _Ticket]] = {}
        self._restarting: dict[ray.ObjectRef[Any], tuple[int, float]] = {}  # runner and deadline
        self.num_restarts = 0

    @property
    def has_room(self) -> bool:
        """Would a job submitted now start at once?"""
        return len(self._free) > len(self._queue)

    @property
    def num_healthy_runners(self) -> int:
        return len(self._free) + len(self._running) if self._actors else 0

    @property
    def pending(self) -> list[Any]:
        """The tags of the jobs that have not been collected."""
        tickets = [ticket for _, ticket in self._running.values()] + list(self._queue)
        return [ticket.tag for ticket in tickets if ticket.is_wanted]

    def submit(self, job: Job[Any], tag: Any = None) -> None:
        """Queue a job. `tag` stays here, and comes back with the result."""
        self._queue.append(_Ticket(job, tag))
        self._start_jobs()

    def collect(self, *, wait: bool) -> list[tuple[Any, Any]]:
        """Return the first finished job as [(tag, result)], or [] if there is none yet.

        With `wait`, block until something happens. A job's exception is raised here.
        """
        if not self._actors:
            if not (wait and self._queue):
                return []
            ticket = self._queue.popleft()
            return [(ticket.tag, ticket.job(self._local_runner))]

        # Runners coming back go first, or a stream of quick results could keep them waiting.
        ready, _ = ray.wait([*self._restarting, *self._running], timeout=_LONGEST_WAIT_S if wait else 0)
        finished = []
        for ref in ready:
            if ref in self._restarting:
                self._welcome_back(ref)
            else:
                finished += self._finish(ref)
        for ref, (runner, deadline) in list(self._restarting.items()):
            if time.monotonic() > deadline:
                del self._restarting[ref]
                self._give_up_on(runner, "it did not come back within `env_runner_restore_timeout_s`")
        self._start_jobs()
        return finished

    def map(self, jobs: Iterable[Job[Result]], meanwhile: Callable[[], bool] = lambda: False) -> list[Result]:
        """Run jobs and return their results in order. A job is drawn only when a runner is free.

        `meanwhile` does a little other work between polls, and returns whether it had any.
        """
        self.forget()  # what an earlier call left behind when it raised
        results: dict[int, Result] = {}

        def poll() -> None:
            results.update(self.collect(wait=not meanwhile()))

        for index, job in enumerate(jobs):
            self.submit(job, index)
            while not self.has_room:
                poll()
        while self.pending:
            poll()
        return [results[index] for index in range(len(results))]

    def forget(self) -> None:
        """Drop all pending jobs. The results of those already running will be discarded."""
        self._queue.clear()
        for _, ticket in self._running.values():
            ticket.is_wanted = False

    def _start_jobs(self) -> None:
        while self._actors and self._free and self._queue:
            runner, ticket = self._free.popleft(), self._queue.popleft()
            self._running[self._actors[runner].run.remote(ticket.job)] = (runner, ticket)

    def _finish(self, ref: "ray.ObjectRef[Any]") -> list[tuple[Any, Any]]:
        runner, ticket = self._running.pop(ref)
        try:
            result = ray.get(ref)
        except (RayActorError, ray.exceptions.OutOfMemoryError) as error:
            self._recover(runner, ticket, error)
            return []
        except Exception:
            self._free.append(runner)
            if ticket.is_wanted:
                raise
            return []
        self._free.append(runner)
        return [(ticket.tag, result)] if ticket.is_wanted else []

    def _recover(self, runner: int, ticket: _Ticket, error: Exception) -> None:
        # With retries, this call waits for Ray to restart the actor, and fails if it will not.
        ping = self._actors[runner].ping.options(max_task_retries=-1).remote()
        self._restarting[ping] = (runner, time.monotonic() + self._config.env_runner_restore_timeout_s)
        ticket.deaths += 1
        if ticket.deaths > self._config.num_consecutive_env_runner_failures_tolerance:
            raise RuntimeError(
                f"{ticket.deaths} runners in a row died on one job, so the env probably crashes its process "
                "or runs out of memory. Try it with `num_env_runners` at 0."
            ) from error
        logger.warning("Runner %d died. Its job will be run again.", runner)
        if ticket.is_wanted:
            self._queue.appendleft(ticket)

    def _welcome_back(self, ref: "ray.ObjectRef[Any]") -> None:
        runner, _ = self._restarting.pop(ref)
        try:
            ray.get(ref)
        except RayActorError:
            self._give_up_on(runner, "`restart_failed_env_runners` or `max_num_env_runner_restarts` forbids a restart")
        else:
            self._free.append(runner)
            self.num_restarts += 1
            self._on_restart(runner)

    def _give_up_on(self, runner: int, reason: str) -> None:
        message = f"Runner {runner} died, and {reason}."
        if not (self._config.ignore_env_runner_failures and (self.num_healthy_runners or self._restarting)):
            raise RuntimeError(message)
        logger.warning("%s Training goes on without it.", message)

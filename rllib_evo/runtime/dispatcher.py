"""Handing jobs to whichever runner is free, and losing none of them."""

import logging
import math
import os
import time
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

import ray
from ray.exceptions import RayActorError
from ray.rllib.env.env_runner_group import EnvRunnerGroup

from rllib_evo import ray_compat
from rllib_evo.config.base import Config
from rllib_evo.envs.normaliser import Normaliser, pooled
from rllib_evo.envs.watchdog import EnvStuckError
from rllib_evo.rollout.meter import Reading
from rllib_evo.runtime.env_runner import Done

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
    is_aside: bool = False
    normaliser: Normaliser | None = None
    """The one with which it was started."""


class Dispatcher:
    """Each runner has one job at a time. Without remote runners, jobs run inside `collect`.

    It calls the actors directly, because RLlib's group drops calls to a busy runner, waits for
    the slowest one, and turns an exception into a dead actor.
    """

    def __init__(
        self,
        group: EnvRunnerGroup,
        config: Config,
        on_restart: Callable[[int], None],
        on_metrics: Callable[[Any], None],
    ) -> None:
        self._local_runner = group.local_env_runner
        self._actors = ray_compat.runner_actors(group)
        self._config, self._on_restart, self._on_metrics = config, on_restart, on_metrics
        self._free = deque(self._actors or [_LOCAL])
        self._queue: deque[_Ticket] = deque()
        self._running: dict[ray.ObjectRef[Any], tuple[int, _Ticket]] = {}
        self._restarting: dict[ray.ObjectRef[Any], tuple[int, float]] = {}  # runner and deadline
        self._arrived: list[tuple[_Ticket, Any]] = []
        self.num_restarts = self.num_env_failures = 0
        self.normaliser: Normaliser | None = None
        """The statistics of all the runners' envs, if those keep any."""
        self.deadline = math.inf
        """On the monotonic clock: when the stop rule's time is up."""
        self.start_reading()

    def start_reading(self) -> None:
        self._reading, self._since, self._seconds_away = Reading(), time.perf_counter(), 0.0

    @property
    def reading(self) -> Reading:
        """Of the jobs since `start_reading`. Its other seconds include all that this process did between them."""
        return self._reading + Reading(other_seconds=time.perf_counter() - self._since - self._seconds_away)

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
        tickets = [ticket for ticket, _ in self._arrived] + [ticket for _, ticket in self._running.values()]
        tickets += self._queue
        return [ticket.tag for ticket in tickets if ticket.is_wanted]

    def submit(self, job: Job[Any], tag: Any = None) -> None:
        """Queue a job. `tag` stays here, and comes back with the result."""
        self._queue.append(_Ticket(job, tag))
        self._start_jobs()

    def collect(self, *, wait: bool, most: int | None = None) -> list[tuple[Any, Any]]:
        """Return the jobs that have finished, each as (tag, result).

        With `wait`, block until something happens. A job's exception is raised here. With `most`, any further
        runners that have finished stay taken, so that the caller's next jobs do not run ahead of its learning.
        """
        if not self._actors:
            return [((ticket := self._queue.popleft()).tag, self._do_here(ticket))] if wait and self._queue else []
        if not self._arrived:
            self._poll(wait=wait, most=most)
        arrived, self._arrived = self._arrived, []
        return [(ticket.tag, result) for ticket, result in arrived]

    def aside(self, jobs: Iterable[Job[Result]], meanwhile: Callable[[], object] | None = None) -> list[Result]:
        """Run jobs before those that are queued, and count nothing of them. Other results wait for `collect`.

        `meanwhile` takes the place of waiting, and must call that.
        """
        tickets = [_Ticket(job, index, is_aside=True) for index, job in enumerate(jobs)]
        if not self._actors:
            return list(map(self._do_here, tickets))
        self._queue.extendleft(tickets)
        self._start_jobs()
        self._set_aside = results = dict[int, Any]()
        while len(results) < len(tickets):
            meanwhile() if meanwhile else self._poll(wait=True)
        return [results[ticket.tag] for ticket in tickets]

    def _poll(self, *, wait: bool, most: int | None = None) -> None:
        """Take all that is ready. One result for each turn of a learner would keep many runners waiting."""
        # Runners coming back go first, or a stream of quick results could keep them waiting.
        start, calls = time.perf_counter(), [*self._restarting, *self._running]
        ready, _ = ray.wait(calls, num_returns=most or max(1, len(calls)), timeout=0)
        if wait and not ready:
            ready, _ = ray.wait(calls, timeout=_LONGEST_WAIT_S)
        self._seconds_away += time.perf_counter() - start
        for ref in ready:
            if ref in self._restarting:
                self._welcome_back(ref)
            else:
                self._finish(ref)
        for ref, (runner, deadline) in list(self._restarting.items()):
            if time.monotonic() > deadline:
                del self._restarting[ref]
                self._give_up_on(runner, "it did not come back within `env_runner_restore_timeout_s`")
        self._start_jobs()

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
        self._arrived.clear()
        for _, ticket in self._running.values():
            ticket.is_wanted = False

    def _start_jobs(self) -> None:
        while self._actors and self._free and self._queue:
            runner, ticket = self._free.popleft(), self._queue.popleft()
            self._running[self._actors[runner].run.remote(*self._arguments(ticket))] = (runner, ticket)

    def _do_here(self, ticket: _Ticket) -> Any:
        start, done = time.perf_counter(), self._local_runner.do(*self._arguments(ticket))
        self._seconds_away += time.perf_counter() - start
        return self._take_in(ticket, done)

    def _arguments(self, ticket: _Ticket) -> tuple[Any, ...]:
        ticket.normaliser = self.normaliser
        return ticket.job, self.normaliser, self.deadline - time.monotonic()

    def _take_in(self, ticket: _Ticket, done: Done) -> Any:
        self.num_env_failures += done.num_env_failures
        if not ticket.is_aside:
            self._reading += done.reading
            self.normaliser = pooled(self.normaliser, ticket.normaliser, done.normaliser)
            if done.metrics:
                self._on_metrics(done.metrics)
        return done.result

    def _finish(self, ref: "ray.ObjectRef[Any]") -> None:
        runner, ticket = self._running.pop(ref)
        try:
            done = ray.get(ref)
        except EnvStuckError as error:
            self._actors[runner].run.remote(_exit, None, 0)  # in order with the next call, as `ray.kill` is not
            self._recover(runner, ticket, error)
        except (RayActorError, ray.exceptions.OutOfMemoryError) as error:
            self._recover(runner, ticket, error)
        except Exception:
            self._free.append(runner)
            if ticket.is_wanted:
                raise
        else:
            self._free.append(runner)
            if ticket.is_wanted and ticket.is_aside:
                self._set_aside[ticket.tag] = self._take_in(ticket, done)
            elif ticket.is_wanted:
                self._arrived.append((ticket, self._take_in(ticket, done)))

    def _recover(self, runner: int, ticket: _Ticket, error: Exception) -> None:
        # With retries, this call waits for Ray to restart the actor, and fails if it will not.
        ping = self._actors[runner].ping.options(max_task_retries=-1).remote()
        self._restarting[ping] = (runner, time.monotonic() + self._config.env_runner_restore_timeout_s)
        ticket.deaths += 1
        is_hopeless = ticket.deaths > self._config.num_consecutive_env_runner_failures_tolerance
        if isinstance(error, EnvStuckError) and (is_hopeless or time.monotonic() > self.deadline):
            raise error
        if is_hopeless:
            raise RuntimeError(
                f"{ticket.deaths} runners in a row died on one job, so the env probably crashes its process "
                "or runs out of memory. Try it with `num_env_runners` at 0."
            ) from error
        fate = "is replaced" if isinstance(error, EnvStuckError) else "died"
        logger.warning("Runner %d %s. Its job will be run again.", runner, fate)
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


def _exit(runner: Any) -> None:
    os._exit(1)

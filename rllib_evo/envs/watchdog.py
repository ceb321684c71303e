"""Noticing that a call to an env does not return, saying so, and ending it."""

import faulthandler
import logging
import math
import signal
import sys
import threading
import time
import traceback
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

logger = logging.getLogger(__name__)

SECONDS_BEFORE_WARNING = 10
SECONDS_BEFORE_EXIT = 30
"""After the timeout, for a call that no signal reaches."""
_SECONDS_BETWEEN_LOOKS = 0.5
_SIGNAL = getattr(signal, "SIGURG", None)  # Ray and debuggers leave it alone, and a stray one is ignored
_DEBUGGERS = ("bdb.py", "pydevd.py")


class EnvStuckError(RuntimeError):
    """An env's `step` or `reset` has not returned in time."""


class _Interrupted(BaseException):
    """It passes an env's own `except Exception`."""


@dataclass
class Patience:
    """Shared by the envs of one runner."""

    timeout: float = math.inf
    deadline: float = math.inf
    """On the monotonic clock: when the run's time is up. From then on, an env that seems stuck is given up."""
    may_exit: bool = False
    """Whether this is a worker's process, which Ray would replace."""


class Watch:
    """Times the calls to one env."""

    def __init__(self, label: str, patience: Patience) -> None:
        self._label, self.patience = label, patience
        self._usual = min(SECONDS_BEFORE_WARNING, patience.timeout / 2)
        self._call: tuple[float, str, int] | None = None  # since when, which method, and in which thread
        self._warned_at = 0.0
        self.verdict: str | None = None
        if _SIGNAL and threading.current_thread() is threading.main_thread():
            signal.signal(_SIGNAL, _interrupt)
        _watches[id(self)] = self
        _set_fuse()
        _start_thread()

    def call(self, name: str, method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        self._call = call = time.monotonic(), name, threading.get_ident()
        try:
            return method(*args, **kwargs)
        except _Interrupted:
            raise EnvStuckError(self.verdict) from None
        finally:
            self._call = self.verdict = None
            if self._warned_at:  # this env is slow at times, so the same again is no news
                self._usual, self._warned_at = 3 * (time.monotonic() - call[0]), 0

    def look(self) -> None:
        if (call := self._call) is None or self.verdict:
            return
        since, name, thread = call
        seconds, patience = time.monotonic() - since, self.patience
        if seconds < min(self._usual, patience.timeout) or _is_at_a_breakpoint(thread):
            return
        stuck = f"The env {self._label} has been stuck in `{name}` for {seconds:.0f} seconds"
        if seconds > patience.timeout or time.monotonic() > patience.deadline:
            advice = ". If it needs that long, raise `sample_timeout_s`."
            self.verdict = stuck + (advice if seconds > patience.timeout else ", and the run's time is up.")
            logger.warning(self.verdict)
            if _SIGNAL and thread == threading.main_thread().ident:
                signal.pthread_kill(thread, _SIGNAL)
            if patience.may_exit:
                faulthandler.dump_traceback_later(SECONDS_BEFORE_EXIT, file=2, exit=True)
        elif seconds > 2 * self._warned_at:
            self._warned_at = seconds
            logger.warning("%s.", stuck)


def patiently(build: Callable[[], Any], label: str) -> Any:
    """Build an env for the first time. That may take any time, but it is said when it takes long."""
    return Watch(label, Patience()).call("__init__", build)


_watches: "weakref.WeakValueDictionary[int, Watch]" = weakref.WeakValueDictionary()


def _living() -> list[Watch]:
    return [watch for reference in _watches.valuerefs() if (watch := reference())]


def _interrupt(number: int, frame: Any) -> None:
    if any(watch.verdict for watch in _living()):
        raise _Interrupted


def _is_at_a_breakpoint(thread: int) -> bool:
    frames = traceback.walk_stack(sys._current_frames().get(thread))
    return any(frame.f_code.co_filename.endswith(_DEBUGGERS) for frame, _ in frames)


@cache
def _start_thread() -> None:
    threading.Thread(target=_keep_looking, name="env watchdog", daemon=True).start()


def _keep_looking() -> None:
    has_fuse = False
    while True:
        has_fuse = _set_fuse(has_fuse)
        time.sleep(_SECONDS_BETWEEN_LOOKS)
        _look_at_all()


def _look_at_all() -> None:
    for watch in _living():
        watch.look()


def _set_fuse(has_fuse: bool = False) -> bool:
    """End a worker unless this is called again in time. Return whether it is one that has envs.

    Native code that keeps the interpreter's lock stops the watching thread too. faulthandler's timer needs no lock.
    """
    watches = [watch for watch in _living() if watch.patience.may_exit]
    if not any(watch.verdict for watch in watches):
        if math.isfinite(longest := max((watch.patience.timeout for watch in watches), default=math.inf)):
            faulthandler.dump_traceback_later(longest + SECONDS_BEFORE_EXIT, file=2, exit=True)
        elif has_fuse or watches:
            faulthandler.cancel_dump_traceback_later()
    return bool(watches)

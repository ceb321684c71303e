"""SIGINT, SIGTERM and SIGHUP as a request to stop, so that a run can save first."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

_SAME_REQUEST_S = 1.0
"""`timeout` and shells send a signal to the process and again to its group."""


class Interruption:
    def __init__(self) -> None:
        self.number: int | None = None
        self.since = 0.0

    def raise_if_requested(self) -> None:
        """End the program as the signal would have, with the status 128 + its number."""
        if self.number == signal.SIGINT:
            raise KeyboardInterrupt
        if self.number is not None:
            raise SystemExit(128 + self.number)

    def handle(self, number: int, frame: Any) -> None:
        if self.number is None:
            self.number, self.since = number, time.monotonic()
        elif time.monotonic() - self.since > _SAME_REQUEST_S:
            self.raise_if_requested()


@contextmanager
def deferred() -> Iterator[Interruption]:
    """Hold the first signal back until the block ends. A second one acts at once."""
    interruption = Interruption()

    def hang_up(number: int, frame: Any) -> None:
        _silence_dead_terminal()
        interruption.handle(number, frame)

    handlers = {"SIGINT": interruption.handle, "SIGTERM": interruption.handle, "SIGHUP": hang_up}
    with ExitStack() as restore:
        for name, handler in handlers.items():
            number = getattr(signal, name, None)
            is_ignored = name == "SIGHUP" and (number is None or signal.getsignal(number) is signal.SIG_IGN)  # nohup
            if number is not None and not is_ignored and threading.current_thread() is threading.main_thread():
                restore.callback(signal.signal, number, signal.signal(number, handler) or signal.SIG_DFL)
        yield interruption
    interruption.raise_if_requested()


def _silence_dead_terminal() -> None:
    """Printing to it would raise, in the middle of saving."""
    for descriptor in (1, 2):
        try:
            os.write(descriptor, b"")
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)

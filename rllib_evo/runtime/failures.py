"""Getting an exception out of a call that RLlib makes on one of our actors."""

from collections.abc import Callable
from typing import Any


class KeepsFailures:
    """Replaces RLlib's `apply`, which answers an exception by sleeping a minute and exiting.

    RLlib's callers drop remote errors too, so the exception is also kept for `raise_failure`.
    """

    _failure: Exception | None = None

    def apply(self, func: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        try:
            return func(self, *args, **kwargs)
        except Exception as error:
            self._failure = error
            raise

    def raise_failure(self) -> None:
        failure, self._failure = self._failure, None
        if failure is not None:
            raise failure

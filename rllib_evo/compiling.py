"""numba's compiler, for the library's kernels."""

from collections.abc import Callable
from typing import Any

from numba import njit


def kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """`njit`, with its cache wherever numba finds a folder that it can write."""

    def compiled(function: Callable[..., Any]) -> Any:
        try:
            return njit(cache=True, **options)(function)
        except RuntimeError:  # the package and the home folder are read-only
            return njit(**options)(function)

    return compiled

"""Warnings as the command shows them."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import typer


@contextmanager
def warnings_as_notes() -> Iterator[None]:
    """Show each warning once, as one line."""
    shown: set[str] = set()

    def show(message: Warning | str, category: type[Warning], filename: str, *details: Any, **more: Any) -> None:
        is_between_libraries = "-packages" in filename and issubclass(category, (DeprecationWarning, FutureWarning))
        if str(message) not in shown and not is_between_libraries:
            shown.add(str(message))
            typer.secho(f"Note: {message}", fg="yellow", err=True)

    with warnings.catch_warnings():
        warnings.showwarning = show
        yield

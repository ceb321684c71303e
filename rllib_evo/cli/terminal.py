"""Printing. Users' names and values are never read as markup."""

import io
from collections.abc import Sequence

from rich.console import Console
from rich.table import Column, Table

from rllib_evo.checkpoint.files import CheckpointError
from rllib_evo.redaction import redact
from rllib_evo.settings import ConfigError

out = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
err = Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=True)


def print_table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    if out.is_terminal:
        out.print(_table(headings, rows))
    else:
        print(table_text(headings, rows), end="")


def table_text(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """A file or a pipe has no width, and a folded path cannot be copied."""
    text = io.StringIO()
    Console(file=text, markup=False, emoji=False, highlight=False, width=10_000).print(_table(headings, rows))
    return text.getvalue()


def _table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> Table:
    table = Table(*(Column(heading, overflow="fold") for heading in headings), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*row)
    return table


def number(value: float) -> str:
    """Show a return of any size with three or more digits."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def note(message: str) -> None:
    err.print(f"Note: {message}", style="yellow")


def explain(error: ValueError) -> bool:
    """Print it if it is about the user's input, and say whether it was."""
    if is_ours := isinstance(error, ConfigError | CheckpointError):
        err.print(f"Error: {redact(str(error))}", style="red")
    return is_ours

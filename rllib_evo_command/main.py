"""The entry point. Exit status: 0 on success, 1 for a failed run, 2 for bad input, 128 + n on signal n."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument

from rllib_evo_command.after_training import evaluate, export, report
from rllib_evo_command.algorithms import OURS, RLLIBS
from rllib_evo_command.notes import warnings_as_notes
from rllib_evo_command.train import train

BAD_INPUT = 2

app = typer.Typer(
    help="Train, evaluate, export and compare the algorithms of rllib_evo.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(train)
app.command()(evaluate)
app.command()(export)
app.command()(report)


@app.command()
def experiments(
    folder: Annotated[Path, Argument(metavar="[FOLDER]", help="It is made if need be.")] = Path("experiments"),
) -> None:
    """Copy the shipped experiment files into a folder. A file that is there already is left as it is."""
    from rllib_evo.cli.experiments import copy_shipped

    copy_shipped(folder)


@app.command("list")
def list_algorithms() -> None:
    """List the algorithms that can be trained."""
    rows = {"algorithm": "idea", **OURS, **dict.fromkeys(RLLIBS, "RLlib's own.")}
    for name, idea in rows.items():
        print(f"{name:{max(map(len, rows))}}  {idea}")


def main(arguments: Sequence[str] | None = None) -> None:
    sys.path.append(os.getcwd())  # as `python -m` does, so that an env in the user's own file is found
    try:
        with warnings_as_notes():
            app(arguments, prog_name="rllib")
    except ValueError as error:
        from rllib_evo.cli.terminal import explain

        shows_cause = "--debug" in (sys.argv if arguments is None else arguments) and error.__cause__ is not None
        if shows_cause or not explain(error):
            raise
        sys.exit(BAD_INPUT)

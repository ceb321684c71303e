"""The entry point. Exit status: 0 on success, 1 for a failed run, 2 for bad input, 128 + n on signal n."""

import inspect
import os
import sys
from collections.abc import Sequence

import typer

from rllib_evo.algorithms.stock.trainable import STOCK
from rllib_evo.checkpoint.files import CheckpointError
from rllib_evo.cli.evaluate import evaluate
from rllib_evo.cli.experiments import experiments
from rllib_evo.cli.export import export
from rllib_evo.cli.report import report
from rllib_evo.cli.terminal import err, print_table, warnings_as_notes
from rllib_evo.cli.train import train
from rllib_evo.redaction import redact
from rllib_evo.registry import ALGORITHMS
from rllib_evo.settings import ConfigError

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
app.command()(experiments)


@app.command("list")
def list_algorithms() -> None:
    """List the algorithms that can be trained."""
    ours = [[name, inspect.getdoc(cls) or ""] for name, cls in ALGORITHMS.items()]
    print_table(["algorithm", "idea"], [*ours, *([name, "RLlib's own."] for name in STOCK)])


def main(arguments: Sequence[str] | None = None) -> None:
    sys.path.append(os.getcwd())  # as `python -m` does, so that an env in the user's own file is found
    try:
        with warnings_as_notes():
            app(arguments, prog_name="rllib")
    except (ConfigError, CheckpointError) as error:
        if "--debug" in (sys.argv if arguments is None else arguments) and error.__cause__ is not None:
            raise
        err.print(f"Error: {redact(str(error))}", style="red")
        sys.exit(BAD_INPUT)

"""Flags that several commands have."""

from typing import Annotated

from typer import Option

Latest = Annotated[bool, Option("--latest", help="Take a trial's latest checkpoint, not its best.")]

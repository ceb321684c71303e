"""Flags that several commands have."""

from enum import StrEnum
from typing import Annotated

from typer import Option


class Direction(StrEnum):
    MIN = "min"
    MAX = "max"


Latest = Annotated[bool, Option("--latest", help="Take a trial's latest checkpoint, not its best.")]
Metric = Annotated[
    str | None, Option(metavar="KEY", help="What is best: a name in the env's `info`, a result key, or `return`.")
]
Mode = Annotated[Direction | None, Option(help="Whether the metric should be low or high.")]
AdaptSteps = Annotated[int | None, Option(min=0, help="A meta-learner's steps on each task.")]

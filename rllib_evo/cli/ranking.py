"""Settings ranked over their seeds, at the end of a sweep and by `rllib report`."""

import warnings
from contextlib import suppress

from rllib_evo.checkpoint.files import CheckpointError
from rllib_evo.cli.terminal import number, out, print_table
from rllib_evo.experiment.reading.spec import Experiment
from rllib_evo.experiment.storing.storage import Location
from rllib_evo.report.groups import Group, grouped
from rllib_evo.report.logs import trials_in
from rllib_evo.report.summary import other_scores, summary

MOST_RANKED = 10


def sweep_groups(experiment: Experiment, location: Location) -> list[Group]:
    """They come from the stored logs, as the report's and the export's do, so that all three agree."""
    with suppress(CheckpointError, OSError), warnings.catch_warnings(action="ignore"):
        trials = trials_in(map(location.folder.__truediv__, location.folder.subfolders()), experiment.goal())
        return [group for groups in grouped(trials).values() for group in groups]
    return []


def print_ranking(groups: list[Group], most: int | None = None) -> None:
    others, name = other_scores(groups), groups[0].goal.name
    rows = [
        [
            *(row["env"], row["group"], f"{row['trials']}" + f" ({group.num_failed} failed)" * bool(group.num_failed)),
            number(row["iqm"]),
            row["no_interval"] or f"{number(row['low'])} to {number(row['high'])}",
            *("" if row[key] is None else number(row[key]) for key in others),
        ]
        for group, row in zip(groups, map(summary, groups[:most]), strict=False)
    ]
    print_table(["env", "run", "trials", f"final {name} (IQM)", "95% interval", *others.values()], rows)
    if len(rows) < len(groups):
        out.print(f"The report has the other {len(groups) - len(rows)}.")

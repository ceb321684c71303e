"""The report: one HTML page, and the same charts and tables as files."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from importlib.resources import files
from typing import Any

import jinja2
import numpy as np
from markupsafe import Markup

from rllib_evo.report.charts import MOST_COLOURED, Chart, charts_of, family_charts, learning_curves
from rllib_evo.report.drawing import colour_of, picture
from rllib_evo.report.groups import Group, differing, grouped, text_of
from rllib_evo.report.logs import read_trials
from rllib_evo.report.statistics import AS_GOOD_AS_ALL, FEWEST_SEEDS, RESAMPLES
from rllib_evo.report.summary import findings, other_scores, summary
from rllib_evo.runtime import diagnosis
from rllib_evo.runtime.episode_metrics import STEPS
from rllib_evo.version import VERSION

_LONGEST_NAME = 200
"""In bytes. File systems allow 255."""


@dataclass(frozen=True)
class Section:
    """The groups of one env."""

    env: str
    groups: list[Group]
    charts: list[Chart]
    diagnosis: list[Chart]

    @property
    def differing(self) -> list[str]:
        return differing(self.groups)


def sections_of(runs: Sequence[str], metric: str | None = None, mode: str | None = None) -> list[Section]:
    return [
        Section(env, groups, [*learning_curves(groups), *family_charts(groups)], charts_of(diagnosis.CHARTS, groups))
        for env, groups in grouped(read_trials(runs, metric, mode)).items()
    ]


def page(sections: Sequence[Section], title: str) -> str:
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"text": text_of, "figure": figure_text, "svg": _inline_svg, "summary": summary}
    environment.filters |= {"steps": steps_text, "clock": lambda seconds: timedelta(seconds=round(seconds))}
    environment.filters |= {"findings": findings, "other_scores": other_scores}
    return environment.from_string(files(__package__).joinpath("page.html").read_text("utf-8")).render(
        title=title,
        sections=sections,
        colour=lambda place: colour_of(place if place < MOST_COLOURED else None),
        trials=sum(len(group.trials) for section in sections for group in section.groups),
        made=datetime.now(UTC),
        version=VERSION,
        fewest_seeds=FEWEST_SEEDS,
        resamples=RESAMPLES,
        most_coloured=MOST_COLOURED,
    )


def steps_text(group: Group) -> str:
    """A range, if some trials have come much further than others: their final returns are then not alike."""
    steps = [np.nanmax(each) for each in group.column(STEPS)]
    shown = [min(steps), max(steps)] if min(steps) < AS_GOOD_AS_ALL * max(steps) else [np.median(steps)]
    return " to ".join(map(figure_text, shown))


def figure_text(value: float) -> str:
    return (f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}").replace("-", "\N{MINUS SIGN}")


def figure_files(sections: Sequence[Section]) -> Iterator[tuple[str, bytes]]:
    """Yield each file's name and content."""
    groups, used = [group for section in sections for group in section.groups], set[str]()
    keys = dict.fromkeys(key for section in sections for key in section.differing)
    rows = [[*summary(group).values(), *(group.settings.get(key) for key in keys)] for group in groups]
    yield "summary.csv", _csv([*summary(groups[0]), *keys], rows)
    for section in sections:
        for chart in (*section.charts, *section.diagnosis):
            name = re.sub(r"\W+", "-", f"{section.env[:60]} {chart.title[:60]} {chart.subject}".lower()).strip("-")
            name = name.encode()[:_LONGEST_NAME].decode(errors="ignore")
            while name in used:
                name += "_"
            used.add(name)
            yield from ((f"{name}.svg", picture(chart, "svg")), (f"{name}.png", picture(chart, "png")))
            yield f"{name}.csv", _csv(["line", chart.x_label, "iqm", "low", "high", "trials"], _points(chart))


def _points(chart: Chart) -> Iterator[list[Any]]:
    for line in chart.lines:
        ends = np.full((2, len(line.x)), np.nan) if line.y.interval is None else line.y.interval
        columns = line.y.centre.tolist(), *np.where(np.isnan(ends), np.array(None), ends).tolist(), line.trials.tolist()
        for point in zip(chart.ticks or line.x.tolist(), *columns, strict=True):
            yield [line.label, *point]


def _csv(heading: Sequence[str], rows: Iterable[Sequence[Any]]) -> bytes:
    def cell(value: Any) -> Any:
        if value is None or isinstance(value, (int, float)):
            return value
        text = text_of(value)
        return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text  # a spreadsheet would run it

    csv.writer(stream := io.StringIO()).writerows(map(cell, row) for row in (heading, *rows))
    return stream.getvalue().encode()


def _inline_svg(chart: Chart) -> Markup:
    """Matplotlib has escaped its text."""
    text = picture(chart, "svg").decode()
    return Markup(re.sub(r"<metadata>.*?</metadata>", "", text[text.index("<svg") :], count=1, flags=re.DOTALL))

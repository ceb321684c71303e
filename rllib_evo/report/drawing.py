"""A chart as a picture."""

import io
import warnings
from typing import Any, Literal

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogFormatter

from rllib_evo.report.charts import Chart, Line

PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#332288", "#8c613c")
"""Mostly Okabe and Ito's, which colour-blind readers can tell apart."""
GREY = "#b8bec6"
_STYLE: Any = {
    "text.parse_math": False,  # a `$` in a name is a `$`
    "svg.fonttype": "none",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#6b7280",
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8eaed",
    "legend.frameon": False,
    "legend.fontsize": 8,
}
_MOST_LEVEL_TICKS = 6
_TICK = {"arrowstyle": "-", "color": "#6b7280", "linewidth": 0.6}


def colour_of(place: int | None) -> str:
    return GREY if place is None else PALETTE[place]


def picture(chart: Chart, kind: Literal["svg", "png"]) -> bytes:
    named = [line for line in chart.lines if line.colour is not None and chart.style != "stairs"]
    columns = 1 if any(len(line.label) > 30 for line in named) else 2 if len(named) > 3 else 3
    style = _STYLE | {"svg.hashsalt": f"{chart.title} {chart.subject}"}
    with mpl.rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # a browser has its own fonts
        figure = Figure((5.2, 3.1 + 0.18 * -(-len(named) // columns)), layout="constrained")
        axes = figure.add_subplot(xlabel=chart.x_label, ylabel=chart.y_label)
        handles = {id(line): _draw(axes, line, chart.style) for line in reversed(chart.lines)}  # the best on top
        if chart.style == "logarithmic":
            axes.set_yscale("log")
            axes.yaxis.set_major_formatter("{x:g}")  # its own labels are mathematics, which is switched off here
            axes.yaxis.set_minor_formatter(LogFormatter(minor_thresholds=(1.5, 0.6)))
        if chart.ticks:
            slant: Any = {"rotation": 40, "ha": "right"} if len(chart.ticks) > _MOST_LEVEL_TICKS else {}
            axes.set_xticks(range(len(chart.ticks)), chart.ticks, **slant)
        elif chart.x_label == "env steps":
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        if named:
            labels = [line.label for line in named]
            figure.legend([handles[id(line)] for line in named], labels, loc="outside lower center", ncols=columns)
        figure.savefig(stream := io.BytesIO(), format=kind, dpi=200, metadata={"Date": None} if kind == "svg" else {})
    return stream.getvalue()


def _draw(axes: Axes, line: Line, style: str) -> Any:
    colour, is_grey = colour_of(line.colour), line.colour is None
    if line.y.interval is not None and not is_grey:
        axes.fill_between(line.x, *line.y.interval, color=colour, alpha=0.16, linewidth=0)
    if line.seeds is not None and not is_grey:
        axes.plot(line.x, line.seeds.T, color=colour, alpha=0.3, linewidth=0.6)
    for place in () if is_grey else np.flatnonzero(np.diff(line.trials) < 0) + 1:
        point, text = (line.x[place], line.y.centre[place]), f"{line.trials[place]} left"
        axes.annotate(text, point, (0, 12), textcoords="offset points", color=colour, fontsize=7, arrowprops=_TICK)
    (handle,) = axes.plot(
        line.x,
        line.y.centre,
        color=colour,
        linewidth=0.7 if is_grey else 1.6,
        marker="o" if style == "points" or len(line.x) == 1 else "",
        markersize=4,
        drawstyle="steps-post" if style == "stairs" else "default",
    )
    return handle

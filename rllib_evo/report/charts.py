"""What each chart shows, as numbers."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count, takewhile
from typing import Any, Literal

import numpy as np

from rllib_evo import nested
from rllib_evo.report.groups import Group
from rllib_evo.report.logs import CHARTS, SCORE, SECONDS
from rllib_evo.report.statistics import Estimate, on_one_grid
from rllib_evo.runtime.charts import AcrossGroups, ByAgent, ByGradientStep, ByStage, ChartSpec, Magnitudes, WithinGroup
from rllib_evo.runtime.episode_metrics import FLAT_RETURN, STEPS
from rllib_evo.runtime.goal import EVALUATION_RETURN

MOST_COLOURED = 8
"""The other groups are grey, and have no charts of their own."""
_POINTS, _GREY_POINTS = 200, 40
_STEPS_LABEL = "env steps"


@dataclass(frozen=True)
class Line:
    label: str
    x: np.ndarray
    y: Estimate
    colour: int | None
    """A place in the palette, or None for grey."""
    trials: np.ndarray
    """How many there are at each x."""
    seeds: np.ndarray | None = None
    """Each trial's values, where there is no interval."""


@dataclass(frozen=True)
class Chart:
    title: str
    subject: str
    """The group that it is about, if only one."""
    x_label: str
    y_label: str
    lines: list[Line]
    style: Literal["curve", "points", "stairs", "logarithmic"] = "curve"
    ticks: Sequence[str] = ()
    """Names for x = 0, 1, ..."""


def learning_curves(groups: Sequence[Group]) -> list[Chart]:
    longest = max(seconds[-1] for group in groups for seconds in group.column(SECONDS))
    unit, size = ("hours", 3600) if longest > 3 * 3600 else ("minutes", 60) if longest > 180 else ("seconds", 1)
    name = groups[0].goal.name
    title, clock = name.capitalize() if name == "return" else name, f"{unit} of training"
    charts = [
        Chart(f"{title} against steps", "", _STEPS_LABEL, name, _by_group(groups, STEPS, SCORE)),
        Chart(f"{title} against wall time", "", clock, name, _by_group(groups, SECONDS, SCORE, unit=size)),
    ]
    for key, own in ((FLAT_RETURN, "Return"), (EVALUATION_RETURN, "Return in evaluation")):
        if key != groups[0].goal.key and (lines := _by_group(groups, STEPS, key)):
            charts.append(Chart(f"{own} against steps", "", _STEPS_LABEL, "return", lines))
    return charts


def family_charts(groups: Sequence[Group]) -> list[Chart]:
    schedules = [chart for group in groups[:MOST_COLOURED] for chart in _schedule(group)]
    return [*charts_of(CHARTS, groups), *schedules]


def charts_of(specs: Sequence[ChartSpec], groups: Sequence[Group]) -> list[Chart]:
    best = groups[:MOST_COLOURED]
    charts = [_across(best, spec) for spec in specs if isinstance(spec, AcrossGroups)]
    charts += [
        _OF_ONE_GROUP[type(spec)](group, spec) for group in best for spec in specs if type(spec) in _OF_ONE_GROUP
    ]
    return [chart for chart in charts if chart.lines]


def _across(groups: Sequence[Group], spec: ChartSpec) -> Chart:
    chart = Chart(spec.title, "", _STEPS_LABEL, spec.y_label, lines := _by_group(groups, STEPS, *spec.labels))
    is_logarithmic = isinstance(spec, Magnitudes) and any((line.y.centre > 0).any() for line in lines)
    return replace(chart, style="logarithmic") if is_logarithmic else chart


def _by_group(groups: Sequence[Group], x: str, y: str, *, unit: float = 1) -> list[Line]:
    colours = [*range(MOST_COLOURED), *[None] * len(groups)]
    lines = (_curve(group, group.label, x, y, colour, unit) for group, colour in zip(groups, colours, strict=False))
    return list(filter(None, lines))


def _within(group: Group, spec: ChartSpec) -> Chart:
    lines = (_curve(group, label, STEPS, key, colour) for colour, (key, label) in enumerate(spec.labels.items()))
    return Chart(spec.title, group.label, _STEPS_LABEL, spec.y_label, list(filter(None, lines)))


def _by_agent(group: Group, spec: ChartSpec) -> Chart:
    """Of one trial, as an agent that cleans under one seed may eat under another, and a mean would hide both."""
    trial = group.trials[int(np.argsort(group.finals())[len(group.trials) // 2])]
    alone = replace(group, trials=[trial])
    subject = f"{group.label}, its median trial" if group.trials[1:] else group.label
    (prefix,) = spec.labels
    keys = [key for key in trial.columns if key.startswith(prefix)]
    colours = range(len(keys)) if len(keys) <= MOST_COLOURED else [None] * len(keys)
    lines = (_curve(alone, key.removeprefix(prefix), STEPS, key, at) for key, at in zip(keys, colours, strict=True))
    return Chart(spec.title, subject, _STEPS_LABEL, spec.y_label, list(filter(None, lines)) if keys[1:] else [])


def _curve(group: Group, label: str, x: str, y: str, colour: int | None, unit: float = 1) -> Line | None:
    trials = [trial.columns for trial in group.trials if y in trial.columns]
    points = _GREY_POINTS if colour is None else _POINTS
    grid, values = on_one_grid([each[x] for each in trials], [each[y] for each in trials], points)
    return _line(group, label, grid / unit, values, colour) if len(grid) else None


def _line(group: Group, label: str, x: np.ndarray, values: np.ndarray, colour: int | None) -> Line:
    y = group.estimate(values)
    return Line(
        label, x, y, colour, np.isfinite(values).sum(0), values if y.interval is None and len(values) > 1 else None
    )


def _by_gradient_step(group: Group, spec: ChartSpec) -> Chart:
    lines, ticks = [], list[str]()
    for colour, (template, label) in enumerate(spec.labels.items()):
        if keys := list(takewhile(group.trials[0].columns.__contains__, (template.format(step=k) for k in count()))):
            values = np.array([[each[-1] for each in group.column(key)] for key in keys]).T
            lines.append(_line(group, label, np.arange(len(keys)), values, colour))
            ticks = [*map(str, range(len(keys)))]
    return Chart(spec.title, group.label, "gradient steps", spec.y_label, lines, "points", ticks)


def _by_stage(group: Group, spec: ByStage) -> Chart:
    ends = [_stage_ends(trial.columns, spec) for trial in group.trials if spec.stage_key in trial.columns]
    stages = [stage for stage in (ends[0] if ends else ()) if all(stage in each for each in ends)]
    lines = []
    for colour, (key, label) in enumerate(spec.labels.items()):
        pairs = zip(group.column(key), ends, strict=True)
        values = np.array([each[[rows[stage] for stage in stages]] for each, rows in pairs])
        if np.isfinite(values).any():
            lines.append(_line(group, label, np.arange(len(stages)), values, colour))
    ticks = [f"{round_:.0f} {name}" for round_, name in stages]
    return Chart(spec.title, group.label, "round and stage", spec.y_label, lines, "points", ticks)


def _stage_ends(columns: Mapping[str, np.ndarray], spec: ByStage) -> dict[tuple[float, str], int]:
    """Return the last row of each stage."""
    stages = enumerate(zip(columns[spec.round_key], columns[spec.stage_key], strict=True))
    return {stage: row for row, stage in stages if stage[1] not in spec.skipped}


_OF_ONE_GROUP: dict[type, Callable[[Group, Any], Chart]] = {
    WithinGroup: _within,
    ByAgent: _by_agent,
    ByGradientStep: _by_gradient_step,
    ByStage: _by_stage,
}


def _schedule(group: Group) -> Iterator[Chart]:
    schedule = (group.trials[0].population or {}).get("schedule", [])
    steps = [nested.leaves(step["values"]) for step in schedule]
    x = np.array([*(step["timesteps_total"] for step in schedule), max(each[-1] for each in group.column(STEPS))])
    for path in steps[0] if steps else ():
        if all(isinstance(step.get(path), (int, float)) for step in steps):
            y = Estimate(np.array([step[path] for step in (*steps, steps[-1])], float), None)
            name = nested.dotted(path)
            line = Line("winner", x, y, 0, np.ones(len(x), int))
            yield Chart(f"PBT's schedule of {name}", group.label, _STEPS_LABEL, name, [line], "stairs")

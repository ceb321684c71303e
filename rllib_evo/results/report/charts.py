"""What each chart shows, as numbers."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from rllib_evo.core import nested
from rllib_evo.core.episode_metrics import FLAT_RETURN, STEPS
from rllib_evo.envs.social.outcomes import OUTCOMES
from rllib_evo.results.report.groups import Group
from rllib_evo.results.report.logs import AGENT_CLEANING, AGENT_RETURN, SECONDS, STAGE
from rllib_evo.results.report.statistics import Estimate, on_one_grid

MOST_COLOURED = 8
"""The other groups are grey, and have no charts of their own."""
_POINTS, _GREY_POINTS = 200, 40
_STEPS_LABEL = "env steps"
_HALVES = {
    "Gradient against plain individuals": {"search/gradient_fitness": "gradient", "search/plain_fitness": "plain"},
    "Evolution against the learners": {
        "merl/champion_team_reward": "champion",
        "merl/learner_team_reward": "learners",
        "merl/population_team_reward_mean": "population",
    },
}


_BY_AGENT = {
    "Each agent's return": (AGENT_RETURN, "return"),
    "Each agent's cleaning": (AGENT_CLEANING, "cells cleaned"),
}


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
    style: Literal["curve", "points", "stairs"] = "curve"
    ticks: Sequence[str] = ()
    """Names for x = 0, 1, ..."""


def learning_curves(groups: Sequence[Group]) -> list[Chart]:
    longest = max(seconds[-1] for group in groups for seconds in group.column(SECONDS))
    unit, size = ("hours", 3600) if longest > 3 * 3600 else ("minutes", 60) if longest > 180 else ("seconds", 1)
    return [
        Chart("Return against steps", "", _STEPS_LABEL, "return", _by_group(groups, STEPS, FLAT_RETURN)),
        Chart(
            "Return against wall time",
            "",
            f"{unit} of training",
            "return",
            _by_group(groups, SECONDS, FLAT_RETURN, size),
        ),
    ]


def family_charts(groups: Sequence[Group]) -> list[Chart]:
    best = groups[:MOST_COLOURED]
    charts = [
        Chart(name.capitalize(), "", _STEPS_LABEL, meaning, _by_group(best, STEPS, f"social/{name}"))
        for name, meaning in OUTCOMES.items()
    ]
    for group in best:
        for title, keys in _HALVES.items():
            lines = [_curve(group, name, STEPS, key, index) for index, (key, name) in enumerate(keys.items())]
            charts.append(Chart(title, group.label, _STEPS_LABEL, "return", list(filter(None, lines))))
        charts += [*_by_agent(group), _adaptation(group), _transfer(group), *_schedule(group)]
    return [chart for chart in charts if chart.lines]


def _by_group(groups: Sequence[Group], x: str, y: str, unit: float = 1) -> list[Line]:
    colours = [*range(MOST_COLOURED), *[None] * len(groups)]
    lines = (_curve(group, group.label, x, y, colour, unit) for group, colour in zip(groups, colours, strict=False))
    return list(filter(None, lines))


def _by_agent(group: Group) -> Iterator[Chart]:
    """Of one trial, as an agent that cleans under one seed may eat under another, and a mean would hide both."""
    trial = group.trials[int(np.argsort(group.final_returns)[len(group.trials) // 2])]
    alone = replace(group, trials=[trial])
    subject = f"{group.label}, its median trial" if group.trials[1:] else group.label
    for title, (prefix, meaning) in _BY_AGENT.items():
        keys = [key for key in trial.columns if key.startswith(prefix)]
        colours = range(len(keys)) if len(keys) <= MOST_COLOURED else [None] * len(keys)
        lines = (_curve(alone, key.removeprefix(prefix), STEPS, key, at) for key, at in zip(keys, colours, strict=True))
        if keys[1:]:
            yield Chart(title, subject, _STEPS_LABEL, meaning, list(filter(None, lines)))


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


def _adaptation(group: Group) -> Chart:
    lines, ticks = [], list[str]()
    for colour, tasks in enumerate(("held_out", "training")):
        steps = sum(bool(re.match(f"maml/{tasks}/", key)) for key in group.trials[0].columns)
        keys = [f"maml/{tasks}/step_{step}/episode_return_mean" for step in range(steps)]
        if keys:
            values, ticks = (
                np.array([[each[-1] for each in group.column(key)] for key in keys]).T,
                [*map(str, range(steps))],
            )
            lines.append(_line(group, f"{tasks.replace('_', '-')} tasks", np.arange(steps), values, colour))
    return Chart("Return by adaptation step", group.label, "gradient steps", "return", lines, "points", ticks)


def _transfer(group: Group) -> Chart:
    ends = [_stage_ends(trial.columns) for trial in group.trials if STAGE in trial.columns]
    stages = [stage for stage in (ends[0] if ends else ()) if all(stage in each for each in ends)]
    lines = []
    for colour, (domain, label) in enumerate({"target": "target", "source": "grounded source"}.items()):
        returns = group.column(f"transfer/{domain}_return")
        values = np.array([each[[rows[stage] for stage in stages]] for each, rows in zip(returns, ends, strict=True)])
        if np.isfinite(values).any():
            lines.append(_line(group, label, np.arange(len(stages)), values, colour))
    ticks = [f"{round_:.0f} {name}" for round_, name in stages]
    return Chart("Transfer by stage", group.label, "round and stage", "return at its end", lines, "points", ticks)


def _stage_ends(columns: Mapping[str, np.ndarray]) -> dict[tuple[float, str], int]:
    """Return the last row of each stage that changes the grounded source or the policy."""
    stages = enumerate(zip(columns["transfer/round"], columns[STAGE], strict=True))
    return {stage: row for row, stage in stages if stage[1] not in ("collect", "estimator")}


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

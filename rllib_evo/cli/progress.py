"""Progress towards the stop rule: a live bar for each trial, or plain lines when piped."""

import math
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from rich.progress import BarColumn, Progress, TaskID, TextColumn

from rllib_evo.cli.terminal import number, out
from rllib_evo.experiment.execution.supervisor import OnResult
from rllib_evo.experiment.reading.spec import Experiment
from rllib_evo.experiment.storing.resuming import Standing
from rllib_evo.registry import ALGORITHMS
from rllib_evo.runtime.episode_metrics import FLAT_RETURN
from rllib_evo.runtime.goal import EVALUATION_RETURN, Goal

_COUNTER_ENDINGS = ("_steps", "_lifetime", "_total", "_total_s", "_iteration", "_updates", "individuals")
SECONDS_BETWEEN_LINES = 5
Result = Mapping[str, Any]


def fraction_done(result: Result, stop: dict[str, float]) -> float | None:
    """Only counters tell how far a run has come. A return may get there at any time, or never."""
    fractions = [
        result[key] / limit
        for key, limit in stop.items()
        if key.endswith(_COUNTER_ENDINGS) and key in result and limit > 0
    ]
    return min(1.0, max(fractions)) if fractions else None


def status_line(result: Result, stop: dict[str, float], goal: Goal, start: Mapping[str, Any] = {}) -> str:
    """Rates are since the result at the `start`, since a restored trial's counters do not begin at 0."""
    steps, seconds, goal = result["timesteps_total"], result["time_total_s"], goal.among(result)
    names = {goal.key: goal.name, FLAT_RETURN: "return"} | {EVALUATION_RETURN: "evaluation"}
    scores = {**result, FLAT_RETURN: result["episode_reward_mean"]}
    shown = [key for key in names if key == FLAT_RETURN or not math.isnan(scores.get(key, math.nan))]
    parts = [*(f"{names[key]} {number(scores[key]):>6}" for key in shown), f"{steps:>9,} steps"]
    elapsed = seconds - start.get("time_total_s", 0)
    rate = [f"{(steps - start.get('timesteps_total', 0)) / elapsed:>6,.0f} steps/s"] if elapsed > 0 else []
    for algorithm in ALGORITHMS.values():
        if (stage := algorithm.describe_stage(dict(result))) and (target := algorithm.target_return_key):
            own = [] if math.isnan(result[target]) or target == goal.key else [f"target {number(result[target]):>6}"]
            parts, rate = [stage, *parts[:-1], *own, parts[-1]], []
    parts += [*rate, f"{_clock(seconds)} in"]
    if fraction := fraction_done(result, stop):
        gain = fraction - (fraction_done(start, stop) or 0)
        parts = [
            f"{fraction:>4.0%}",
            *parts,
            *([f"{_clock(elapsed * (1 - fraction) / gain)} left"] if gain > 0 else []),
        ]
    return "  ".join(parts)


class Sweep:
    """How far all the trials have come."""

    def __init__(self, standings: list[Standing], stop: dict[str, float]) -> None:
        self._stop, self._since = stop, 0.0
        self._fractions = [
            1.0 if each.is_finished else (fraction_done(each.record.result, stop) or 0) if each.record else 0.0
            for each in standings
        ]
        self._at_first = sum(self._fractions)

    def describe(self, label: str, result: Result) -> str:
        """Take in a trial's result, and say which it is, and how long they all will take yet."""
        index, _, settings = label.partition("_")
        self._since = self._since or time.monotonic() - result["time_this_iter_s"]
        self._fractions[int(index)] = 1.0 if result.get("done") else fraction_done(result, self._stop) or 0.0
        done, count = sum(self._fractions), len(self._fractions)
        text = f"trial {int(index) + 1} of {count} {settings}".rstrip()
        if done <= self._at_first:
            return text
        return (
            f"{text}  {_clock((time.monotonic() - self._since) * (count - done) / (done - self._at_first))} left in all"
        )


@contextmanager
def show_progress(experiment: Experiment, standings: list[Standing], *, live: bool) -> Iterator[OnResult]:
    """Yield the function that takes each result. Lines stay on screen, so the return can be seen to rise."""
    bars = Progress(
        TextColumn("{task.description}", markup=False), BarColumn(None), console=out, transient=True, disable=not live
    )
    waiting, stop, goal = bars.add_task("Starting", total=None), experiment.stop, experiment.goal()
    tasks: dict[str, TaskID] = {}
    starts: dict[str, Result] = {each.planned.label: each.record.result for each in standings if each.record}
    last_line_at, sweep = dict[str, float](), Sweep(standings, stop)

    def on_result(label: str, result: dict[str, Any]) -> None:
        if not tasks:
            bars.remove_task(waiting)
        if label not in tasks:
            tasks[label] = bars.add_task("", total=None)
        line = status_line(result, stop, goal, starts.setdefault(label, result if experiment.restore else {}))
        line += f"  {sweep.describe(label, result)}" if standings[1:] else ""
        fraction, is_done = fraction_done(result, stop), result.get("done", False)
        bars.update(tasks[label], description=line, completed=fraction, total=fraction and 1, visible=not is_done)
        if is_done or result["time_total_s"] >= last_line_at.get(label, -SECONDS_BETWEEN_LINES) + SECONDS_BETWEEN_LINES:
            last_line_at[label] = result["time_total_s"]
            out.print(line)

    with bars:
        yield on_result


def _clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds))).removeprefix("0:")

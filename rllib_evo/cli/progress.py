"""Progress towards the stop rule: a live bar for each trial, or plain lines when piped."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from rich.progress import BarColumn, Progress, TaskID, TextColumn

from rllib_evo.cli.terminal import number, out
from rllib_evo.experiment.execution.supervisor import OnResult
from rllib_evo.registry import ALGORITHMS

_COUNTER_ENDINGS = ("_steps", "_lifetime", "_total", "_total_s", "_iteration", "_updates", "individuals")
SECONDS_BETWEEN_LINES = 5


def fraction_done(result: dict[str, Any], stop: dict[str, float]) -> float | None:
    """Only counters tell how far a run has come. A return may get there at any time, or never."""
    fractions = [
        result[key] / limit
        for key, limit in stop.items()
        if key.endswith(_COUNTER_ENDINGS) and key in result and limit > 0
    ]
    return min(1.0, max(fractions)) if fractions else None


def status_line(result: dict[str, Any], stop: dict[str, float]) -> str:
    steps, seconds = result["timesteps_total"], result["time_total_s"]
    parts = [
        f"return {number(result['episode_reward_mean']):>6}",
        f"{steps:>9,} steps",
        f"{steps / seconds:>6,.0f} steps/s",
        f"{_clock(seconds)} in",
    ]
    for algorithm in ALGORITHMS.values():
        if (stage := algorithm.describe_stage(result)) and (target := algorithm.target_return_key):
            parts = [stage, parts[0], f"target {number(result[target]):>6}", parts[1], parts[3]]
    if fraction := fraction_done(result, stop):
        parts = [f"{fraction:>4.0%}", *parts, f"{_clock(seconds * (1 - fraction) / fraction)} left"]
    return "  ".join(parts)


@contextmanager
def show_progress(stop: dict[str, float], *, num_trials: int, live: bool) -> Iterator[OnResult]:
    """Yield the function that takes each result. Lines stay on screen, so the return can be seen to rise."""
    bars = Progress(
        TextColumn("{task.description}", markup=False), BarColumn(None), console=out, transient=True, disable=not live
    )
    waiting = bars.add_task("Starting", total=None)
    tasks: dict[str, TaskID] = {}
    last_line_at: dict[str, float] = {}

    def on_result(label: str, result: dict[str, Any]) -> None:
        if not tasks:
            bars.remove_task(waiting)
        if label not in tasks:
            tasks[label] = bars.add_task("", total=None)
        line = status_line(result, stop) + (f"  trial {label}" if num_trials > 1 else "")
        fraction, is_done = fraction_done(result, stop), result.get("done", False)
        bars.update(tasks[label], description=line, completed=fraction, total=fraction and 1, visible=not is_done)
        if is_done or result["time_total_s"] >= last_line_at.get(label, -SECONDS_BETWEEN_LINES) + SECONDS_BETWEEN_LINES:
            last_line_at[label] = result["time_total_s"]
            out.print(line)

    with bars:
        yield on_result


def _clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds))).removeprefix("0:")

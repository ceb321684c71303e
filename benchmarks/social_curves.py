"""Compare finished social runs at equal steps: their learning curves, or their returns against `own_reward_share`."""

import argparse
import json
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from rllib_evo.cli.terminal import number, print_table

METRICS = {
    "Collective reward": lambda result: result["episode_reward_mean"],
    "Waste cleaned": lambda result: result["social"]["waste_cleaned"],
    "Equality": lambda result: result["social"]["equality"],
    "Influence, nats a step": lambda result: result["social"].get("influence", np.nan),
}
LAST_SHARE = 0.1
"""A trial's value is the mean of its results over this last share of the steps."""
Trials = dict[Any, list[list[dict[str, Any]]]]


def read(runs: list[Path], steps: float | None, by_share: bool) -> tuple[Trials, float]:
    """Return each trial's results up to `steps`, in order of seed, by its experiment or by its share, and `steps`."""
    trials: Trials = defaultdict(list)
    logs = [
        (run, json.loads(log.with_name("params.json").read_text()), log)
        for run in runs
        for log in run.rglob("result.json")
    ]
    steps = steps or min(json.loads(log.read_text().splitlines()[-1])["timesteps_total"] for *_, log in logs)
    for run, settings, log in sorted(logs, key=lambda each: each[1]["seed"]):
        results = [json.loads(line) for line in log.read_text().splitlines()]
        if results[-1]["timesteps_total"] < steps:
            raise SystemExit(f"{log.parent} has only {results[-1]['timesteps_total']:,} steps.")
        name = settings["env_config"].get("own_reward_share", 1.0) if by_share else run.name
        trials[name].append([each for each in results if each["timesteps_total"] <= steps])
    return dict(sorted(trials.items())), steps


def final(results: list[dict[str, Any]], metric: str, steps: float) -> float:
    return float(
        np.mean([METRICS[metric](each) for each in results if each["timesteps_total"] > (1 - LAST_SHARE) * steps])
    )


def curves(trials: Trials) -> Figure:
    figure = Figure(figsize=(12, 3), layout="constrained")
    for panel, (title, value) in zip(figure.subplots(1, len(METRICS)), METRICS.items(), strict=True):
        for colour, (name, own) in enumerate(trials.items()):
            for index, results in enumerate(own):
                millions, values = [each["timesteps_total"] / 1e6 for each in results], list(map(value, results))
                panel.plot(millions, values, f"C{colour}", linewidth=0.9, label=None if index else name)
        panel.set(title=title, xlabel="million env steps")
    figure.axes[0].set_ylim(bottom=-50)  # untrained agents fine each other thousands
    figure.axes[-1].legend()
    return figure


def against_share(trials: Trials, steps: float) -> Figure:
    figure = Figure(figsize=(8, 3), layout="constrained")
    for panel, title in zip(figure.subplots(1, 2), ("Collective reward", "Equality"), strict=True):
        finals = [[final(results, title, steps) for results in own] for own in trials.values()]
        panel.plot(list(trials), [np.median(own) for own in finals], "C0")
        for share, own in zip(trials, finals, strict=True):
            panel.plot([share] * len(own), own, "C0.")
        panel.set(title=title, xlabel="own_reward_share", ylim=(0, None))
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path, nargs="+", help="Experiment folders.")
    parser.add_argument("--steps", type=float, help="By default, those of the shortest trial.")
    parser.add_argument("--by-share", action="store_true")
    parser.add_argument("--out", required=True, help="An image file.")
    arguments = parser.parse_args()
    trials, steps = read(arguments.runs, arguments.steps, arguments.by_share)
    (against_share(trials, steps) if arguments.by_share else curves(trials)).savefig(arguments.out, dpi=90)
    rows = [
        [str(name), *(", ".join(number(final(results, title, steps)) for results in own) for title in METRICS)]
        for name, own in trials.items()
    ]
    print_table(["by seed", *METRICS], rows)


if __name__ == "__main__":
    main()

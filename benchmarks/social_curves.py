"""Draw the learning curves of finished social runs, and score their final checkpoints."""

import argparse
import json
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from rllib_evo.cli.terminal import number, print_table
from rllib_evo.results.evaluation import evaluate

PANELS = {
    "Collective reward": lambda result: result["episode_reward_mean"],
    "Waste cleaned": lambda result: result["social"]["waste_cleaned"],
    "Equality": lambda result: result["social"]["equality"],
    "Influence, nats a step": lambda result: result["social"].get("influence", np.nan),
}
WINDOW = 5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path, nargs="+", help="Experiment folders, with one trial each.")
    parser.add_argument("--out", required=True, help="An image file.")
    arguments = parser.parse_args()
    figure, rows = Figure(figsize=(12, 3), layout="constrained"), []
    panels = figure.subplots(1, len(PANELS))
    for run in arguments.runs:
        (log,) = run.rglob("result.json")
        results = [json.loads(line) for line in log.read_text().splitlines()]
        steps = np.array([result["timesteps_total"] for result in results])
        for panel, (title, read) in zip(panels, PANELS.items(), strict=True):
            means = np.convolve([read(result) for result in results], np.ones(WINDOW) / WINDOW, "valid")
            panel.plot(steps[WINDOW - 1 :] / 1e6, means, label=run.name)
            panel.set(title=title, xlabel="million env steps")
        score = evaluate(run, episodes=20, seed=0, latest=True)
        spread = f"{number(score['return_mean'])} +/- {number(score['return_std'])}"
        rows.append([run.name, f"{results[-1]['time_total_s'] / 60:.0f}", f"{steps[-1]:,}", spread])
    panels[0].set_ylim(bottom=-100)  # untrained agents fine each other thousands
    panels[0].autoscale(axis="x")
    panels[0].legend()
    figure.savefig(arguments.out, dpi=90)
    print_table(["run", "minutes", "steps", "collective reward over 20 new episodes"], rows)


if __name__ == "__main__":
    main()

"""Train a MAML file through the real command, and show the return after each adaptation step on held-out tasks.

Each run is kept in `maml_adaptation.jsonl`. With no file, it only shows those. Other flags go to `rllib train`.
"""

import argparse
import json
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from measuring import machine, trained

from rllib_evo.checkpoint import files as checkpoint
from rllib_evo.cli.terminal import print_table
from rllib_evo.envs.meta.tasks import draw_held_out
from rllib_evo.envs.pool import EnvPool
from rllib_evo.envs.summaries import mean_return, success_rate
from rllib_evo.report.drawing import PALETTE
from rllib_evo.results.policies import announced_checkpoint, policy_in
from rllib_evo.rollout.adaptation import Adapter

RESULTS = Path(__file__).with_suffix(".jsonl")
STEPS = 3
JOINT_TRAINING = ("inner_adaptation_steps=0", "context_size=0", "inner_grad_clip=null", "inner_lr=1")
FINE_TUNING_RATES = (0.01, 0.03, 0.1, 0.3, 1.0)
"""For all the baseline's weights. It gets whichever does best on the test tasks themselves."""


def adapted(run: str, count: int, factor: float | None) -> dict[str, list[float]]:
    """As `rllib evaluate` does it, with the same policy and tasks, but in many envs at once."""
    folder = announced_checkpoint(run, [checkpoint.POLICY, checkpoint.ENV]).folder
    learned, build = policy_in(folder).meta_learned, checkpoint.load(folder, checkpoint.ENV)
    rule = learned.rule if factor is None else replace(learned.rule, later_inner_lr_factor=factor)
    tasks = [draw_held_out(env, seed, learned.training_tasks) for env in [build()] for seed in range(count)]
    adapter, pool = Adapter(learned.architecture, rule, scaling=learned.scaling), EnvPool(build(), build, form="flat")
    by_task = adapter.adapt(pool, learned.parameters, learned.rate_offsets, tasks, range(count), steps=STEPS)
    stages = [[each for task in by_task for each in task.episodes[step]] for step in range(STEPS + 1)]
    figures = {"returns": [*map(mean_return, stages)], "successes": [*map(success_rate, stages)]}
    return {name: np.round(own, 3).tolist() for name, own in figures.items() if np.isfinite(own).all()}


def run(file: str, seed: int, tasks: int, flags: list[str], *, fine_tuned: bool) -> dict[str, Any]:
    training = [*flags, *(word for each in JOINT_TRAINING if fine_tuned for word in ("--set", each))]
    with trained(file, seed, training) as (folder, _, seconds, results):
        rates = FINE_TUNING_RATES if fine_tuned else [None]
        tried = [{"fine_tuning_rate": rate} | adapted(folder, tasks, rate) for rate in rates]
    about = {"machine": machine(), "file": file, "flags": flags, "method": "fine-tuned" if fine_tuned else "MAML"}
    sizes = {"seed": seed, "seconds": round(seconds), "steps": results[-1]["timesteps_total"], "tasks": tasks}
    return about | sizes | max(tried, key=lambda each: each.get("returns", [-np.inf])[-1])


def show(runs: list[dict[str, Any]]) -> None:
    rows = [
        [*(str(each[key]) for key in ("file", "method", "seed", "seconds", "steps")), name, *map(str, each[name])]
        for each in runs
        for name in ("returns", "successes")
        if name in each
    ]
    print_table(["file", "", "seed", "seconds", "steps", "", *(f"step {step}" for step in range(STEPS + 1))], rows)


def draw(runs: list[dict[str, Any]], path: Path) -> None:
    curves: dict[str, dict[str, list[list[float]]]] = defaultdict(lambda: defaultdict(list))
    for each in runs:
        curves[each["file"].removeprefix("experiments/")][each["method"]].append(each["returns"])
    figure = Figure((3.4 * len(curves), 3), layout="constrained")
    for axes, (file, methods) in zip(figure.subplots(1, len(curves), squeeze=False)[0], curves.items(), strict=True):
        for colour, (method, returns) in zip(PALETTE, sorted(methods.items()), strict=False):
            axes.plot(np.median(returns, axis=0), color=colour, marker="o", label=method)
        axes.set(xlabel="adaptation steps", xticks=range(STEPS + 1))
        axes.set_title(file, size="medium")
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False)
    figure.supylabel("return on held-out tasks", size="medium")
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--file")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--tasks", type=int, default=20)
    parser.add_argument("--fine-tuned", action="store_true", help="The baseline: train on all tasks without adapting.")
    parser.add_argument("--plot", type=Path, help="Draw all kept runs into this file.")
    arguments, flags = parser.parse_known_args()
    for seed in arguments.seeds if arguments.file else ():
        result = run(arguments.file, seed, arguments.tasks, flags, fine_tuned=arguments.fine_tuned)
        with RESULTS.open("a") as file:
            file.write(json.dumps(result) + "\n")
    show(runs := [*map(json.loads, RESULTS.read_text().splitlines())])
    if arguments.plot:
        draw(runs, arguments.plot)


if __name__ == "__main__":
    main()

"""`rllib evaluate`."""

import json
import sys
from contextlib import redirect_stdout
from functools import partial
from typing import Annotated

from typer import Argument, Option

from rllib_evo.cli.terminal import number, print_table
from rllib_evo.results import policies


def evaluate(
    runs: Annotated[list[str], Argument(metavar="RUN...", help="Checkpoint, trial or experiment folders.")],
    envs: Annotated[list[str] | None, Option("--env", help="Score here instead of in the training env.")] = None,
    episodes: Annotated[int, Option(min=1, help="Episodes for each run and env.")] = 10,
    seed: Annotated[int, Option(min=0, help="Seed of the first episode. The others count up from it.")] = 0,
    adapt_steps: Annotated[int | None, Option(min=0, help="For MAML: gradient steps on each held-out task.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print only a JSON list.")] = False,
) -> None:
    """Score trained policies on fresh episodes. Needs no Ray cluster."""
    env_names: list[str | None] = [*envs] if envs else [None]
    with redirect_stdout(sys.stderr):  # an env may print
        evaluate_one = partial(policies.evaluate, episodes=episodes, seed=seed, adapt_steps=adapt_steps)
        scores = [evaluate_one(run, env=env) for run in runs for env in env_names]
    if as_json:
        # JSON has no NaN, so it becomes null.
        print(json.dumps(json.loads(json.dumps(scores), parse_constant=lambda _: None), indent=2))
        return
    rows = [
        [
            score["run"],
            score["env"],
            str(episodes),
            f"{number(score['return_mean'])} +/- {number(score['return_std'])}",
            f"{score['success_rate']:.0%}" if "success_rate" in score else "",
            "  ".join(map(number, score.get("return_mean_by_step", []))),
        ]
        for score in scores
    ]
    headings = ["run", "env", "episodes", "return", "success", "by adaptation step, from 0"]
    shown = [index for index in range(len(headings)) if any(row[index] for row in rows)]
    print_table([headings[index] for index in shown], [[row[index] for index in shown] for row in rows])

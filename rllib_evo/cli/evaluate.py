"""`rllib evaluate`."""

import json
import os
import sys
from contextlib import redirect_stdout
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from rllib_evo.acting.video import FORMATS
from rllib_evo.cli.options import Latest
from rllib_evo.cli.outputs import check_output
from rllib_evo.cli.terminal import note, number, print_table, table_text
from rllib_evo.core.folders import Folder
from rllib_evo.envs.social.outcomes import OUTCOMES
from rllib_evo.experiment.yaml_text import mapping
from rllib_evo.results.evaluation import Terms, evaluate_all


def evaluate(
    runs: Annotated[list[str], Argument(metavar="RUN...", help="Checkpoint, trial or experiment folders.")],
    envs: Annotated[list[str] | None, Option("--env", help="Score here instead of in the run's own env.")] = None,
    env_config: Annotated[str, Option(metavar="JSON", help="Options for each env.")] = "{}",
    episodes: Annotated[int | None, Option(min=1, help="Episodes for each run and env. By default, 10.")] = None,
    steps: Annotated[int | None, Option(min=1, help="Start no episode after this many steps.")] = None,
    greedy: Annotated[bool, Option("--greedy", help="Take the likeliest actions, instead of drawing them.")] = False,
    video: Annotated[Path | None, Option(metavar="FILE", help="Film the first episode, as .mp4 or .gif.")] = None,
    run: Annotated[
        str | None, Option("--run", "--algo", help="Only checked: a checkpoint knows its algorithm.")
    ] = None,
    seed: Annotated[int, Option(min=0, help="Seed of the first episode. The others count up from it.")] = 0,
    adapt_steps: Annotated[int | None, Option(min=0, help="For MAML: gradient steps on each held-out task.")] = None,
    latest: Latest = False,
    as_json: Annotated[bool, Option("--json", help="Print only a JSON list.")] = False,
    save: Annotated[bool, Option(help="Keep the table and every episode's figures in RUN/evaluation.")] = True,
) -> None:
    """Score trained policies on fresh episodes. Needs no Ray cluster."""
    env_names: list[str | None] = [*dict.fromkeys(envs)] if envs else [None]
    video = video and check_output(video, "--video", FORMATS)
    if video:  # or pygame looks for a display, and prints an error where there is none
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    episodes = episodes or (None if steps else 10)
    terms = Terms(episodes, steps, seed, greedy, adapt_steps, mapping(env_config, "--env-config"), run, video, latest)
    with redirect_stdout(sys.stderr):  # an env may print
        scores = evaluate_all(runs, env_names, terms)
    # JSON has no NaN, so it becomes null.
    listing, table = json.dumps(json.loads(json.dumps(scores), parse_constant=lambda _: None), indent=2), _table(scores)
    if as_json:
        print(listing)
    else:
        print_table(*table)
    name = datetime.now(UTC).strftime("%Y-%m-%d_%H-%M-%S.%f")
    for run in runs if save else ():
        _save(Folder.at(run) / "evaluation", {f"{name}.json": listing, f"{name}.txt": table_text(*table)})


def _table(scores: list[dict[str, Any]]) -> tuple[list[str], list[list[str]]]:
    def spread(score: dict[str, Any]) -> str:
        return f"{number(score['return_mean'])} +/- {number(score['return_std'])}"

    headings = [
        "run",
        "env",
        "episodes",
        "return",
        "invalid episodes",
        "success",
        "by adaptation step, from 0",
        *OUTCOMES,
        "video",
    ]
    rows = [
        [
            score["run"],
            score["env"],
            str(len(score["returns"])),
            spread(score),
            str(score["invalid_episodes"] or ""),
            f"{score['success_rate']:.0%}" if "success_rate" in score else "",
            "  ".join(map(number, score.get("return_mean_by_step", []))),
            *(number(score["social"][key]) if key in score.get("social", {}) else "" for key in OUTCOMES),
            score.get("video", ""),
        ]
        for score in scores
    ]
    firsts = {id(score["across_runs"]): score for score in scores[::-1] if "across_runs" in score}
    for first in reversed(firsts.values()):
        each, env = first["across_runs"], first["env"]
        like = "" if each["runs"] == len({score["run"] for score in scores}) else f" like {first['run']}"
        rows.append([f"means of {each['runs']} runs{like}", env, "", spread(each), *[""] * (len(headings) - 4)])
    shown = [index for index in range(len(headings)) if any(row[index] for row in rows)]
    return [headings[index] for index in shown], [[row[index] for index in shown] for row in rows]


def _save(folder: Folder, files: dict[str, str]) -> None:
    try:
        folder.filesystem.create_dir(folder.path)
        for name, text in files.items():
            folder.write(name, text.encode())
    except OSError as error:  # somebody else's run may be read-only
        note(f"The scores were not saved in {folder.path}: {error}")

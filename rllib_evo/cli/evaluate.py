"""`rllib evaluate`."""

import json
import math
import os
import sys
from contextlib import redirect_stdout
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from rllib_evo.checkpoint.folders import Folder
from rllib_evo.cli.options import Latest
from rllib_evo.cli.outputs import check_output, write_output
from rllib_evo.cli.terminal import note, number, print_table, table_text
from rllib_evo.envs.social.outcomes import CLEANED_BY, OUTCOMES
from rllib_evo.experiment.reading.yaml_text import mapping
from rllib_evo.policy.video import FORMATS
from rllib_evo.results.evaluation import Terms, evaluate_all
from rllib_evo.results.schelling import KINDS, Row, diagram, schelling
from rllib_evo.settings import ConfigError

Table = tuple[list[str], list[list[str]]]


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
    adapt_steps: Annotated[int | None, Option(min=0, help="A meta-learner's steps on each held-out task.")] = None,
    seats: Annotated[
        list[str] | None, Option("--seat", metavar="AGENT=RUN", help="Let another run's agent take this seat.")
    ] = None,
    diagram_file: Annotated[
        Path | None,
        Option("--schelling", metavar="FILE", help="Mix a cooperative and a selfish run, and draw a .png or .svg."),
    ] = None,
    latest: Latest = False,
    as_json: Annotated[bool, Option("--json", help="Print only a JSON list.")] = False,
    save: Annotated[bool, Option(help="Keep the table and every episode's scores in RUN/evaluation.")] = True,
) -> None:
    """Score trained policies on fresh episodes. Needs no Ray cluster."""
    env_names: list[str | None] = [*dict.fromkeys(envs)] if envs else [None]
    video = video and check_output(video, "--video", FORMATS)
    if video:  # or pygame looks for a display, and prints an error where there is none
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    episodes = episodes or (None if steps else 10)
    terms = Terms(episodes, steps, seed, greedy, adapt_steps, mapping(env_config, "--env-config"), run, video, latest)
    terms = replace(terms, seats=_seats(seats or []))
    with redirect_stdout(sys.stderr):  # an env may print
        if diagram_file:
            scores = _draw_schelling(runs, env_names, terms, diagram_file)
            tables = [_schelling_table(scores)]
        else:
            scores = evaluate_all(runs, env_names, terms)
            tables = [_table(scores), *_agent_tables(scores)]
    # JSON has no NaN, so it becomes null.
    listing = json.dumps(json.loads(json.dumps(scores), parse_constant=lambda _: None), indent=2)
    if as_json:
        print(listing)
    else:
        for index, table in enumerate(tables):
            print(end="\n" * bool(index))
            print_table(*table)
    text = "\n".join(table_text(*table) for table in tables)
    name = datetime.now(UTC).strftime("%Y-%m-%d_%H-%M-%S.%f")
    for run in runs if save else ():
        _save(Folder.at(run) / "evaluation", {f"{name}.json": listing, f"{name}.txt": text})


def _seats(given: list[str]) -> dict[str, str]:
    seats: dict[str, str] = {}
    for text in given:
        agent, _, run = text.partition("=")
        if not (agent and run):
            raise ConfigError(f"--seat cannot be `{text}`: it should be AGENT=RUN, such as `agent-0=results/selfish`.")
        if seats.setdefault(agent, run := os.path.expanduser(run)) != run:  # a shell leaves a `~` after `=` as it is
            raise ConfigError(f"--seat gives `{agent}` to two runs.")
    return seats


def _draw_schelling(runs: list[str], envs: list[str | None], terms: Terms, file: Path) -> list[Row]:
    from rllib_evo.report.drawing import picture  # matplotlib is slow to import

    if len(runs) != 2 or len(envs) != 1:
        raise ConfigError("--schelling takes two runs, the cooperative one and then the selfish one, and one env.")
    others = {"--seat": terms.seats, "--video": terms.video, "--steps": terms.steps}
    if flags := [flag for flag, value in others.items() if value]:
        raise ConfigError(f"--schelling cannot go with {' or '.join(flags)}.")
    file = check_output(file, "--schelling", (".png", ".svg"))
    rows = schelling(runs[0], runs[1], envs[0], terms)
    write_output(file, picture(diagram(rows), "png" if file.suffix.lower() == ".png" else "svg"))
    return rows


def _schelling_table(rows: list[Row]) -> Table:
    def cells(row: Row) -> list[str]:
        means = [row[f"{kind}_payoff_mean"] for kind in KINDS] + [row["return_mean"]]
        return [str(row["cooperators"]), str(row["episodes"]), *("" if math.isnan(x) else number(x) for x in means)]

    return ["cooperators", "episodes", *(f"a {kind}'s payoff" for kind in KINDS), "return"], [*map(cells, rows)]


def _agent_tables(scores: list[dict[str, Any]]) -> list[Table]:
    """Who earns and who works, where there are several agents."""
    rows = [
        [
            score.get("seats", {}).get(agent, score["run"]),
            score["env"],
            agent,
            number(own),
            number(cells) if (cells := score.get("social", {}).get(CLEANED_BY + agent)) is not None else "",
        ]
        for score in scores
        for agent, own in score.get("agent_returns", {}).items()
    ]
    return [_without_empty_columns(["run", "env", "agent", "return", "waste cleaned"], rows)] if rows else []


def _table(scores: list[dict[str, Any]]) -> Table:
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
    return _without_empty_columns(headings, rows)


def _without_empty_columns(headings: list[str], rows: list[list[str]]) -> Table:
    shown = [index for index in range(len(headings)) if any(row[index] for row in rows)]
    return [headings[index] for index in shown], [[row[index] for index in shown] for row in rows]


def _save(folder: Folder, files: dict[str, str]) -> None:
    try:
        folder.filesystem.create_dir(folder.path)
        for name, text in files.items():
            folder.write(name, text.encode())
    except OSError as error:  # somebody else's run may be read-only
        note(f"The scores were not saved in {folder.path}: {error}")

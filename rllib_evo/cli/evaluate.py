"""`rllib evaluate`."""

import json
import math
import os
import sys
from contextlib import redirect_stdout
from dataclasses import replace
from datetime import UTC, datetime
from itertools import product
from pathlib import Path
from typing import Any

from rllib_evo import nested
from rllib_evo.checkpoint.folders import Folder
from rllib_evo.cli.outputs import check_output, write_output
from rllib_evo.cli.terminal import note, number, print_table, table_text
from rllib_evo.envs.social.outcomes import CLEANED_BY, OUTCOMES
from rllib_evo.experiment.reading.yaml_text import mapping, parse
from rllib_evo.policy.video import FORMATS
from rllib_evo.results.evaluation import Terms, Venue, evaluate_all
from rllib_evo.results.schelling import KINDS, Row, diagram, schelling
from rllib_evo.settings import ConfigError

Table = tuple[list[str], list[list[str]]]


def evaluate(
    runs: list[str], venues: list[Venue], terms: Terms, diagram_file: Path | None, *, as_json: bool, save: bool
) -> None:
    if terms.video:
        terms = replace(terms, video=check_output(terms.video, "--video", FORMATS))
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")  # or pygame looks for a display, and prints an error
    with redirect_stdout(sys.stderr):  # an env may print
        if diagram_file:
            scores = _draw_schelling(runs, venues, terms, diagram_file)
            tables = [_schelling_table(scores)]
        else:
            scores = evaluate_all(runs, venues, terms)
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


def venues_in(envs: list[str], configs: list[str]) -> list[Venue]:
    """As many of each go in pairs. A single one goes with all of the other kind."""
    names: list[str | None] = [*envs] or [None]
    options = [mapping(text, "--env-config") for text in configs] or [{}]
    if len(names) > 1 and len(options) not in (1, len(names)):
        raise ConfigError(f"There are {len(names)} --env, and {len(options)} --env-config. Give one, or one for each.")
    pairs = zip(names, options, strict=True) if len(names) == len(options) else product(names, options)
    return list({repr(pair): Venue(*pair) for pair in pairs}.values())


def tasks_in(texts: list[str]) -> list[Any]:
    return [parse(text, "--task") for text in texts]


def seats_in(given: list[str]) -> dict[str, str]:
    seats: dict[str, str] = {}
    for text in given:
        agent, _, run = text.partition("=")
        if not (agent and run):
            raise ConfigError(f"--seat cannot be `{text}`: it should be AGENT=RUN, such as `agent-0=results/selfish`.")
        if seats.setdefault(agent, run := os.path.expanduser(run)) != run:  # a shell leaves a `~` after `=` as it is
            raise ConfigError(f"--seat gives `{agent}` to two runs.")
    return seats


def _draw_schelling(runs: list[str], envs: list[Venue], terms: Terms, file: Path) -> list[Row]:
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
            _place(score),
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

    metrics = list(dict.fromkeys(score["metric"]["name"] for score in scores if "metric" in score))

    def of_metrics(score: dict[str, Any], value: float | None) -> list[str]:
        own = score.get("metric", {}).get("name")
        return [number(value) if name == own and value is not None else "" for name in metrics]

    headings = [
        "run",
        "env",
        "episodes",
        "return",
        *metrics,
        "invalid episodes",
        "success",
        "by adaptation step, from 0",
        *OUTCOMES,
        "video",
    ]
    rows = [
        [
            score["run"],
            _place(score),
            str(len(score["returns"])),
            spread(score),
            *of_metrics(score, score.get("metric", {}).get("mean")),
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
        each, env = first["across_runs"], _place(first)
        like = "" if each["runs"] == len({score["run"] for score in scores}) else f" like {first['run']}"
        row = [
            f"means of {each['runs']} runs{like}",
            env,
            "",
            spread(each),
            *of_metrics(first, each.get("metric_mean")),
        ]
        rows.append(row + [""] * (len(headings) - len(row)))
    return _without_empty_columns(headings, rows)


def _place(score: dict[str, Any]) -> str:
    options = [f"{key}={json.dumps(value)}" for key, value in nested.by_name(score.get("env_config", {})).items()]
    return " ".join([score["env"], *options, *([f"task={json.dumps(score['task'])}"] if "task" in score else [])])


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

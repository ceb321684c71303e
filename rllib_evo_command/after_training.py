"""The flags of the commands that take finished runs."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from rllib_evo_command.options import AdaptSteps, Latest, Metric, Mode


def evaluate(
    runs: Annotated[list[str], Argument(metavar="RUN...", help="Checkpoint, trial or experiment folders.")],
    envs: Annotated[list[str] | None, Option("--env", help="Score here instead of in the run's own env.")] = None,
    env_configs: Annotated[
        list[str] | None, Option("--env-config", metavar="JSON", help="Options for all envs, or one for each.")
    ] = None,
    episodes: Annotated[int | None, Option(min=1, help="Episodes for each run and env. By default, 10.")] = None,
    steps: Annotated[int | None, Option(min=1, help="Start no episode after this many steps.")] = None,
    greedy: Annotated[bool, Option("--greedy", help="Take the likeliest actions, instead of drawing them.")] = False,
    video: Annotated[Path | None, Option(metavar="FILE", help="Film the first episode, as .mp4 or .gif.")] = None,
    run: Annotated[
        str | None, Option("--run", "--algo", help="Only checked: a checkpoint knows its algorithm.")
    ] = None,
    seed: Annotated[int, Option(min=0, help="Seed of the first episode. The others count up from it.")] = 0,
    adapt_steps: AdaptSteps = None,
    tasks: Annotated[list[str] | None, Option("--task", metavar="JSON", help="A task to adapt to. Repeatable.")] = None,
    seats: Annotated[
        list[str] | None, Option("--seat", metavar="AGENT=RUN", help="Let another run's agent take this seat.")
    ] = None,
    diagram_file: Annotated[
        Path | None,
        Option("--schelling", metavar="FILE", help="Mix a cooperative and a selfish run, and draw a .png or .svg."),
    ] = None,
    latest: Latest = False,
    metric: Metric = None,
    mode: Mode = None,
    as_json: Annotated[bool, Option("--json", help="Print only a JSON list.")] = False,
    save: Annotated[bool, Option(help="Keep the table and every episode's scores in RUN/evaluation.")] = True,
) -> None:
    """Score trained policies on fresh episodes. Needs no Ray cluster."""
    from rllib_evo.cli import evaluate as work
    from rllib_evo.results.evaluation import Terms

    choice = {"latest": latest, "metric": metric, "mode": mode and mode.value}
    tried = episodes or (None if steps else 10), steps, seed, greedy, adapt_steps, work.tasks_in(tasks or [])
    terms = Terms(*tried, run, video, choice, work.seats_in(seats or []))
    work.evaluate(runs, work.venues_in(envs or [], env_configs or []), terms, diagram_file, as_json=as_json, save=save)


def export(
    run: Annotated[str, Argument(metavar="RUN", help="A checkpoint, trial or experiment folder.")],
    out: Annotated[Path, Option(metavar="FILE", help="Ends in .onnx or .pt2.")],
    latest: Latest = False,
    metric: Metric = None,
    mode: Mode = None,
    task: Annotated[str | None, Option(metavar="JSON", help="Adapt a meta-learner to this task first.")] = None,
    adapt_steps: AdaptSteps = None,
) -> None:
    """Write a policy to a file that runs without Ray or this library."""
    from rllib_evo.cli.export import export

    export(run, out, {"latest": latest, "metric": metric, "mode": mode and mode.value}, task, adapt_steps)


def report(
    runs: Annotated[list[str], Argument(metavar="RUN...", help="Trials, experiments, or folders that hold them.")],
    out: Annotated[Path, Option(metavar="FILE", help="The page.")] = Path("report.html"),
    figures: Annotated[Path | None, Option(metavar="FOLDER", help="Also write each chart as PNG, SVG and CSV.")] = None,
    title: Annotated[str, Option(help="The page's heading.")] = "Training report",
    metric: Metric = None,
    mode: Mode = None,
) -> None:
    """Compare runs, finished or running, on one self-contained page."""
    from rllib_evo.cli.report import report

    report(runs, out, figures, title, metric, mode and mode.value)

"""`rllib train`."""

import shlex
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer
import yaml
from typer import Option

from rllib_evo.cli.progress import show_progress
from rllib_evo.cli.terminal import err, number, out
from rllib_evo.core import resources
from rllib_evo.experiment import running, spec, storage, yaml_text
from rllib_evo.experiment.checks import Variant, check
from rllib_evo.experiment.spec import Experiment
from rllib_evo.settings import ConfigError

FAILED, INTERRUPTED = 1, 130


def train(
    words: Annotated[list[str] | None, typer.Argument(metavar="[file FILE]", help="The same as -f FILE.")] = None,
    file: Annotated[Path | None, Option("--config-file", "-f", help="An experiment file, in YAML.")] = None,
    run: Annotated[str | None, Option(help="The algorithm, instead of a file. See `rllib list`.")] = None,
    env: Annotated[str | None, Option(help="A Gymnasium id, or the import path of an env.")] = None,
    config: Annotated[str | None, Option(metavar="JSON", help="Settings to merge into the config.")] = None,
    stop: Annotated[str | None, Option(metavar="JSON", help="A stop rule that replaces the file's.")] = None,
    assignments: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="One setting. Dots go into dicts.")
    ] = None,
    storage_path: Annotated[str | None, Option(help="Where results go. By default, ~/ray_results.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Check and print the experiment, without training.")] = False,
    debug: Annotated[bool, Option("--debug", help="Run one trial in this process, for breakpoints.")] = False,
) -> None:
    """Train an algorithm, from an experiment file or from flags."""
    experiments = []
    for experiment in _experiments(words, file, run):
        if env is not None:
            experiment = experiment.with_config({"env": env})
        if config is not None:
            experiment = experiment.with_config(yaml_text.parse(config, "--config"), "--config")
        for assignment in assignments or []:
            experiment = experiment.with_config(_setting(assignment))
        if stop is not None:
            experiment = experiment.with_stop(yaml_text.parse(stop, "--stop"), "--stop")
        if storage_path is not None:
            experiment = replace(experiment, storage_path=storage_path)
        experiments.append(running.without_workers(experiment) if debug else experiment)
    plans = [(experiment, check(experiment)) for experiment in experiments]

    if dry_run:
        described = {experiment.name: _describe(experiment, variants) for experiment, variants in plans}
        out.print(yaml.safe_dump(described, sort_keys=False, default_flow_style=None, allow_unicode=True), end="")
        return
    with running.quiet_ray():
        for _, variants in plans:
            for variant in variants:
                resources.check_fits(variant.bundles)
        succeeded = [_run(*plan, debug=debug) for plan in (plans[:1] if debug else plans)]
    if not all(succeeded):
        raise typer.Exit(FAILED)


def _experiments(words: list[str] | None, file: Path | None, run: str | None) -> list[Experiment]:
    if words and (len(words) != 2 or words[0] != "file" or file is not None):
        raise ConfigError(f"Unexpected `{shlex.join(words)}`. Give an experiment file as -f FILE.")
    file = Path(words[1]) if words else file
    if file is not None and run is None:
        running.look_for_modules_in(file.resolve().parent)  # the user's env may lie beside the file
        return spec.from_file(file)
    if file is None and run is not None:
        return [spec.from_dict(run, {"run": run})]
    raise ConfigError("Give either an experiment file (-f FILE), or --run NAME with --env ENV.")


def _setting(assignment: str) -> dict[str, Any]:
    """Turn `a.b=1` into {"a": {"b": 1}}."""
    path, equals, text = assignment.partition("=")
    if not (equals and text.strip()):
        raise ConfigError(f"--set takes KEY=VALUE, got `{assignment}`.")
    *outer_keys, key = path.strip().split(".")
    setting = {key: yaml_text.parse(text, f"--set {path}")}
    for outer in reversed(outer_keys):
        setting = {outer: setting}
    return setting


def _describe(experiment: Experiment, variants: list[Variant]) -> dict[str, Any]:
    """Every setting's value. One that differs between trials shows as a grid."""

    def across_variants(values: list[Any]) -> Any:
        distinct = [value for index, value in enumerate(values) if value not in values[:index]]
        return distinct[0] if len(distinct) == 1 else {"grid_search": distinct}

    settings = [variant.config.settings() for variant in variants]
    return {
        "run": experiment.run,
        "stop": {key: int(limit) if limit.is_integer() else limit for key, limit in experiment.stop.items()},
        "trials": len(variants) * experiment.num_samples,
        "resources_per_trial": across_variants([resources.total(variant.bundles) for variant in variants]),
        "bundles": across_variants([variant.bundles for variant in variants]),
        "storage_path": experiment.storage_path,
        "checkpoint_config": experiment.checkpoint_config,
        "config": experiment.config | {key: across_variants([each[key] for each in settings]) for key in settings[0]},
    }


def _run(experiment: Experiment, variants: list[Variant], *, debug: bool) -> bool:
    """Train, report how it went, and return whether every trial succeeded."""
    location = storage.reserve(experiment)
    num_trials = 1 if debug else len(variants) * experiment.num_samples
    envs = ", ".join(dict.fromkeys(str(variant.config.env) for variant in variants))
    rule = " or ".join(f"{key} reaches {limit:,.10g}" for key, limit in experiment.stop.items()) or "interrupted"
    out.print(f"Training {experiment.run} on {envs} until {rule}.", style="bold")
    if debug:
        out.print("One trial runs in this process, with no remote workers.")

    with show_progress(experiment.stop, num_trials=num_trials, live=out.is_terminal and not debug) as on_result:
        if debug:
            outcomes = running.run_in_process(experiment, variants[0].config, location, on_result)
        else:
            outcomes = running.run_with_tune(experiment, location, on_result)

    for outcome in outcomes:
        subject = f"Trial {outcome.label}" if num_trials > 1 else "Training"
        if outcome.error is not None:
            err.print(f"{subject} failed:", style="red")
            err.print(outcome.error)
        elif outcome.is_finished:
            result = outcome.result
            out.print(
                f"{subject} ended with a return of {number(result['episode_reward_mean'])} "
                f"after {result['timesteps_total']:,} steps.",
                style="bold",
            )
    out.print(f"Results are in {location}")
    if any(outcome.is_finished for outcome in outcomes) and experiment.checkpoint_config["checkpoint_at_end"]:
        out.print(f"Score the policy with: rllib evaluate {shlex.quote(str(location))}")
    if not outcomes or any(not outcome.is_finished and outcome.error is None for outcome in outcomes):
        err.print("Interrupted.")
        raise typer.Exit(INTERRUPTED)
    return all(outcome.is_finished for outcome in outcomes)

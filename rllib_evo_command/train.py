"""The flags of `rllib train`, with those that Ray's own command had."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from rllib_evo_command.options import Metric, Mode

OldText = Annotated[str | None, Option(hidden=True)]
OldSwitch = Annotated[bool | None, Option(hidden=True)]


def train(
    context: typer.Context,
    words: Annotated[list[str] | None, typer.Argument(metavar="[file FILE]", help="The same as -f FILE.")] = None,
    file: Annotated[Path | None, Option("--config-file", "-f", help="An experiment: YAML, JSON or Python.")] = None,
    run: Annotated[str | None, Option("--run", "--algo", "-r", "-a", help="The algorithm, instead of a file.")] = None,
    env: Annotated[str | None, Option("--env", "-e", help="A Gymnasium id, or the import path of an env.")] = None,
    config: Annotated[str | None, Option("--config", "-c", metavar="JSON", help="Merged into the config.")] = None,
    stop: Annotated[str | None, Option("--stop", "-s", metavar="JSON", help="Replaces the stop rule.")] = None,
    assignments: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="One setting. Dots go into dicts.")
    ] = None,
    name: Annotated[str | None, Option("--experiment-name", "-n", help="Names the results' folder.")] = None,
    metric: Metric = None,
    mode: Mode = None,
    search_alg: Annotated[str | None, Option(help="optuna, to draw each trial's settings from the results.")] = None,
    num_samples: Annotated[int | None, Option(help="Repeats of each trial, each with its own seed.")] = None,
    scheduler: Annotated[str | None, Option(help="pbt, asha, hyperband or median_stopping_rule.")] = None,
    scheduler_config: Annotated[str | None, Option(metavar="JSON", help="The scheduler's options.")] = None,
    storage_path: Annotated[str | None, Option(help="A folder or an S3 URI. By default, ~/ray_results.")] = None,
    resume: Annotated[bool, Option("--resume", help="Continue the latest run, or the one in a folder or URI.")] = False,
    restore: Annotated[str | None, Option(metavar="RUN", help="Start a new run from this checkpoint.")] = None,
    checkpoint_freq: Annotated[int | None, Option(help="Iterations between checkpoints.")] = None,
    keep_checkpoints_num: Annotated[int | None, Option(help="How many to keep beside the best. By default, 3.")] = None,
    max_failures: Annotated[int | None, Option(help="Retries of a trial that fails. By default, 2.")] = None,
    store_diff: Annotated[bool | None, Option("--store-diff", help="Keep uncommitted changes in git.txt.")] = None,
    ray_address: Annotated[str | None, Option(help="Join a running cluster: HOST:PORT, or auto.")] = None,
    queue_trials: Annotated[bool, Option("--queue-trials", help="Wait for nodes that are yet to come.")] = False,
    ray_num_cpus: Annotated[int | None, Option(min=1, help="CPUs of the command's own Ray.")] = None,
    ray_num_gpus: Annotated[int | None, Option(min=0, help="GPUs of the command's own Ray.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Check and print the experiment, without training.")] = False,
    debug: Annotated[bool, Option("--debug", "--local-mode", help="Run one trial here, for breakpoints.")] = False,
    verbosity: Annotated[int, Option("-v", "--v", count=True, hidden=True)] = 0,
    ray_object_store_memory: Annotated[int | None, Option(min=80 * 2**20, hidden=True)] = None,
    vv: OldSwitch = None,
    checkpoint_at_end: OldSwitch = None,
    checkpoint_score_attr: OldText = None,
    local_dir: OldText = None,
    upload_dir: OldText = None,
    resources_per_trial: OldText = None,
    export_formats: OldText = None,
    framework: OldText = None,
    torch: OldSwitch = None,
    eager: OldSwitch = None,
    trace: OldSwitch = None,
    ray_ui: OldSwitch = None,
    ray_num_nodes: OldText = None,
    sync_on_checkpoint: OldSwitch = None,
    wandb: Annotated[str | None, Option("--wandb-key", "--wandb-project", "--wandb-run-name", hidden=True)] = None,
) -> None:
    """Train an algorithm, from an experiment file or from flags."""
    if not (words or file or run or resume):
        context.fail("Give either an experiment file (-f FILE), or --run NAME with --env ENV.")
    from rllib_evo.cli.train import train_by_flags

    train_by_flags(context.params | {"file": file, "words": words, "mode": mode and mode.value})

"""`rllib train`, with the flags that Ray's own command had."""

import shlex
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from rllib_evo import nested
from rllib_evo.cli.launch import Options, TrainingError, launch
from rllib_evo.experiment.reading import files, spec, yaml_text
from rllib_evo.experiment.reading.spec import Experiment
from rllib_evo.experiment.storing import resuming
from rllib_evo.experiment.storing.storage import Location
from rllib_evo.settings import ConfigError, notify

FAILED = 1

OldText = Annotated[str | None, Option(hidden=True)]
OldSwitch = Annotated[bool | None, Option(hidden=True)]
_TORCH = "everything runs on torch"
_WITHOUT_EFFECT = {
    **dict.fromkeys(("framework", "torch", "eager", "trace"), _TORCH),
    "ray_ui": "the command starts no dashboard. Start a cluster with one, and give --ray-address",
    "ray_num_nodes": "the command starts one node. Start a cluster, and give --ray-address",
    "sync_on_checkpoint": "logs are stored with each checkpoint",
}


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
    if wandb is not None:
        raise ConfigError("There are no --wandb flags. Name `WandbLoggerCallback` under the file's `callbacks`.")
    for flag, reason in _WITHOUT_EFFECT.items():
        if context.params[flag] is not None:
            notify(f"--{flag.replace('_', '-')} has no effect: {reason}.")

    resumed: bool | Location = resume
    if resume and file is None and run is None and len(words or []) < 2:
        if not (words or storage_path):
            raise ConfigError("Say what to resume: its experiment file (-f FILE), or its folder or URI.")
        resumed = resuming.find_only_run(words[0] if words else str(storage_path))
        experiments = [resuming.stored_at(resumed)[0]]
    else:
        experiments = _experiments(words, file, run)
    if name is not None and len(experiments) > 1:
        raise ConfigError("--experiment-name cannot name several experiments.")

    saving = {
        "checkpoint_frequency": checkpoint_freq,
        "num_to_keep": keep_checkpoints_num,
        "checkpoint_at_end": checkpoint_at_end,
        "checkpoint_score_attribute": checkpoint_score_attr,
    }
    as_in_a_file = ("name", "env", "num_samples", "restore", "max_failures", "resources_per_trial", "export_formats")
    entries = {
        key: context.params[key] for key in (*as_in_a_file, "store_diff", "storage_path", "local_dir", "upload_dir")
    }
    entries["checkpoint_config"] = _given(saving)
    settings = [_setting(assignment) for assignment in assignments or []]
    settings += [{"log_level": "DEBUG" if vv or verbosity > 1 else "INFO"}] if vv or verbosity else []

    def with_flags(experiment: Experiment) -> Experiment:
        section = dict(experiment.scheduler) if scheduler is None else {"type": scheduler}
        if scheduler_config is not None:
            section |= yaml_text.mapping(scheduler_config, "--scheduler-config")
        experiment = experiment.with_entries(entries | {"scheduler": section})
        for changes in settings if config is None else [yaml_text.mapping(config, "--config"), *settings]:
            experiment = experiment.with_config(changes)
        return experiment if stop is None else experiment.with_stop(yaml_text.mapping(stop, "--stop"), "--stop")

    local = _given({"num_cpus": ray_num_cpus, "num_gpus": ray_num_gpus, "object_store_memory": ray_object_store_memory})
    try:
        launch(list(map(with_flags, experiments)), Options(resumed, dry_run, debug, ray_address, queue_trials, local))
    except TrainingError:
        raise typer.Exit(FAILED) from None


def _experiments(words: list[str] | None, file: Path | None, run: str | None) -> list[Experiment]:
    if words and (len(words) != 2 or words[0] != "file" or file is not None):
        raise ConfigError(f"Unexpected `{shlex.join(words)}`. Give an experiment file as -f FILE.")
    file = Path(words[1]) if words else file
    if file is not None and run is None:
        return files.from_file(file)
    if file is None and run is not None:
        return [spec.from_dict(run, {"run": run})]
    raise ConfigError("Give either an experiment file (-f FILE), or --run NAME with --env ENV.")


def _given(values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}


def _setting(assignment: str) -> dict[str, Any]:
    """Turn `a.b=1` into {"a": {"b": 1}}."""
    path, equals, text = assignment.partition("=")
    if not (equals and text.strip()):
        raise ConfigError(f"--set takes KEY=VALUE, got `{assignment}`.")
    return nested.tree_of({tuple(path.strip().split(".")): yaml_text.parse(text, f"--set {path}")})

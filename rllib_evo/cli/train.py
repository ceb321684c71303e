"""`rllib train`: from its flags to the experiments that they describe."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import typer

from rllib_evo import nested
from rllib_evo.cli.launch import Options, TrainingError, launch
from rllib_evo.experiment.reading import files, spec, yaml_text
from rllib_evo.experiment.reading.spec import Experiment
from rllib_evo.experiment.storing import resuming
from rllib_evo.settings import ConfigError, notify

FAILED = 1

_AS_IN_A_FILE = (
    *("name", "env", "metric", "mode", "num_samples", "search_alg", "restore", "max_failures", "store_diff"),
    *("storage_path", "local_dir", "upload_dir", "resources_per_trial", "export_formats"),
)
_OF_CHECKPOINTS = {
    "checkpoint_freq": "checkpoint_frequency",
    "keep_checkpoints_num": "num_to_keep",
    "checkpoint_at_end": "checkpoint_at_end",
    "checkpoint_score_attr": "checkpoint_score_attribute",
}
_TORCH = "everything runs on torch"
_WITHOUT_EFFECT = {
    **dict.fromkeys(("framework", "torch", "eager", "trace"), _TORCH),
    "ray_ui": "the command starts no dashboard. Start a cluster with one, and give --ray-address",
    "ray_num_nodes": "the command starts one node. Start a cluster, and give --ray-address",
    "sync_on_checkpoint": "logs are stored with each checkpoint",
}


def train_by_flags(flags: Mapping[str, Any]) -> None:
    """`flags` are the arguments of `rllib_evo_command.train.train`."""
    if flags["wandb"] is not None:
        raise ConfigError("There are no --wandb flags. Name `WandbLoggerCallback` under the file's `callbacks`.")
    for flag, reason in _WITHOUT_EFFECT.items():
        if flags[flag] is not None:
            notify(f"--{flag.replace('_', '-')} has no effect: {reason}.")

    words, file, run, resumed = (flags[name] for name in ("words", "file", "run", "resume"))
    if resumed and file is None and run is None and len(words or []) < 2:
        if not (words or flags["storage_path"]):
            raise ConfigError("Say what to resume: its experiment file (-f FILE), or its folder or URI.")
        resumed = resuming.find_only_run(words[0] if words else flags["storage_path"])
        experiments = [resuming.stored_at(resumed)[0]]
    else:
        experiments = _experiments(words, file, run)
    if flags["name"] is not None and len(experiments) > 1:
        raise ConfigError("--experiment-name cannot name several experiments.")

    local = _given({key: flags[f"ray_{key}"] for key in ("num_cpus", "num_gpus", "object_store_memory")})
    options = Options(resumed, flags["dry_run"], flags["debug"], flags["ray_address"], flags["queue_trials"], local)
    try:
        launch([_with_flags(experiment, flags) for experiment in experiments], options)
    except TrainingError:
        raise typer.Exit(FAILED) from None


def _with_flags(experiment: Experiment, flags: Mapping[str, Any]) -> Experiment:
    scheduler = dict(experiment.scheduler) if flags["scheduler"] is None else {"type": flags["scheduler"]}
    if flags["scheduler_config"] is not None:
        scheduler |= yaml_text.mapping(flags["scheduler_config"], "--scheduler-config")
    saving = _given({key: flags[flag] for flag, key in _OF_CHECKPOINTS.items()})
    entries = {key: flags[key] for key in _AS_IN_A_FILE} | {"checkpoint_config": saving, "scheduler": scheduler}
    experiment = experiment.with_entries(entries)

    settings = [] if flags["config"] is None else [yaml_text.mapping(flags["config"], "--config")]
    settings += map(_setting, flags["assignments"] or [])
    if verbosity := flags["verbosity"] + 2 * bool(flags["vv"]):
        settings.append({"log_level": "DEBUG" if verbosity > 1 else "INFO"})
    for changes in settings:
        experiment = experiment.with_config(changes)
    return (
        experiment
        if flags["stop"] is None
        else experiment.with_stop(yaml_text.mapping(flags["stop"], "--stop"), "--stop")
    )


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

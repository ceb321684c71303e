"""What becomes of the keys that older experiment files have outside `config`."""

import re
from collections.abc import Mapping
from typing import Any

from rllib_evo.config.translation import Vocabulary, record_rename
from rllib_evo.settings import notify

_CHECKPOINT_KEYS = {
    "checkpoint_at_end": "checkpoint_at_end",
    "checkpoint_freq": "checkpoint_frequency",
    "checkpoint_frequency": "checkpoint_frequency",
    "checkpoint_score_attr": "checkpoint_score_attribute",
    "keep_checkpoints_num": "num_to_keep",
}
_ALIASES = {
    **{old: f"checkpoint_config.{current}" for old, current in _CHECKPOINT_KEYS.items()},
    **dict.fromkeys(("local_dir", "upload_dir", "sync_config.upload_dir"), "storage_path"),
    "failure_config.max_failures": "max_failures",
    "repeat": "num_samples",
}
_SYNC_KEYS = ("sync_on_checkpoint", "sync_period", "sync_timeout", "sync_to_driver", "syncer")
_WITHOUT_EFFECT = {
    **{
        f"{section}{key}": "logs are stored with each checkpoint"
        for section in ("", "sync_config.")
        for key in _SYNC_KEYS
    },
    **dict.fromkeys(("pass_criteria", "frameworks"), "it was for Ray's own regression tests"),
    **dict.fromkeys(("log_to_file", "verbose"), "progress goes to the terminal, and errors to error.txt"),
}
_ADVICE = {
    **dict.fromkeys(
        ("resources_per_trial", "trial_resources"),
        "The request follows from the config: set `num_env_runners`, `num_gpus_per_trial` and the like.",
    ),
    **dict.fromkeys(
        ("trial_dirname_creator", "trial_name_creator"),
        "Call `tune.run` from Python for that.",
    ),
    "export_formats": "Use `rllib export` on the finished run.",
    "loggers": "Name Tune's logger callbacks under `callbacks`.",
    "time_budget_s": "Give `time_total_s` under `stop`, which counts for each trial.",
}
_STEPS = (
    r"((info|counters)/)?(num_steps_sampled|num_env_steps_sampled|num_agent_steps_sampled)"
    r"|agent_timesteps_total|counters/num_env_steps_sampled_lifetime"
)
_EPISODES = r"(evaluation/)?(sampler_results/|env_runner_results/|env_runners/)?episode_(reward|return|len)_(\w+)"


def vocabulary(keys: list[str]) -> Vocabulary:
    return Vocabulary("An experiment", dict.fromkeys(keys), _ALIASES, _WITHOUT_EFFECT, _ADVICE)


def prepared(given: Mapping[str, Any]) -> dict[str, Any]:
    """Drop empty entries, and the local folder of a file that also uploads."""
    entries = {key: value for key, value in given.items() if value is not None and value != ""}
    syncing = entries.get("sync_config")
    if "local_dir" in entries and (
        entries.get("upload_dir") or (isinstance(syncing, dict) and syncing.get("upload_dir"))
    ):
        notify("`local_dir` has no effect: results go straight to `upload_dir`.")
        del entries["local_dir"]
    return entries


def without_fake_gpus(config: dict[str, Any]) -> dict[str, Any]:
    """Under `_fake_gpus`, `num_gpus` counted copies of the model on the CPU, and reserved nothing."""
    if not (config.get("_fake_gpus") is True and "num_gpus" in config):
        return config
    notify("`num_gpus` has no effect: `_fake_gpus` keeps training on the CPU.")
    return {key: value for key, value in config.items() if key not in ("_fake_gpus", "num_gpus")}


def result_key(key: str) -> str:
    """Return today's name for a key of older results."""
    name = "timesteps_total" if re.fullmatch(_STEPS, key) else key
    if (match := re.fullmatch(_EPISODES, key)) and "/" in key:
        evaluation, _, figure, statistic = match.groups(default="")
        name = f"{evaluation}env_runners/episode_{figure.replace('reward', 'return')}_{statistic}"
    record_rename(key, name)
    return name

"""Loading a run's policy, without a Ray cluster."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rllib_evo.algorithms.stock.policy import RLlibPolicy
from rllib_evo.checkpoint import files as checkpoint
from rllib_evo.checkpoint.files import CheckpointError
from rllib_evo.checkpoint.folders import Folder
from rllib_evo.policy.export import FORMATS, exported
from rllib_evo.policy.graph import PolicyGraph
from rllib_evo.policy.policy import Policy
from rllib_evo.results.runs import Choice, Run, find_checkpoint, reading
from rllib_evo.settings import ConfigError, notify

SAVED_POLICY = "a saved policy"
"""In the place of a checkpoint's algorithm."""


def load_policy(run: Run, *, latest: bool = False, metric: str | None = None, mode: str | None = None) -> Policy:
    """Return the policy of a checkpoint, of a trial's best or `latest` one, or of an experiment's best trial.

    That trial is the best seed of the best settings. `metric` and `mode` replace the experiment's own.

    That runs no code from the checkpoint, unless it first says on the standard error stream what it must import or
    unpickle: a user's own encoder, a policy of RLlib's own algorithms, or one of release 0.1.0.
    """
    policy = policy_in(announced_checkpoint(run, [checkpoint.POLICY], latest=latest, metric=metric, mode=mode).folder)
    if policy.normaliser:
        notify("This policy does the work of the env's `NormalizeObservation`. Give it observations without that.")
    return policy


def save_policy(policy: Policy, folder: str | os.PathLike[str]) -> None:
    """Write a policy, such as an adapted one, to a new folder or S3 URI that `load_policy` opens."""
    with reading(folder):
        place = Folder.at(folder)
        if set(place.file_sizes()) and not _holds_only_a_policy(place):
            raise CheckpointError(f"{place.path} is not empty. Give a new folder for the policy.")
        place.filesystem.create_dir(place.path)
        checkpoint.begin(place)
        checkpoint.finish(place, {"algorithm": SAVED_POLICY}, {checkpoint.POLICY: policy.stored()})


def export_policy(policy: Policy, file: str | os.PathLike[str]) -> None:
    """Do what `rllib export` does. The file ends in .pt2 or .onnx."""
    if (suffix := Path(file).suffix.lower()) not in FORMATS:
        raise ConfigError(f"`file` cannot be {file}: it should end in {' or '.join(FORMATS)}.")
    Path(file).expanduser().write_bytes(exported(PolicyGraph(policy), suffix))


def _holds_only_a_policy(folder: Folder) -> bool:
    return folder.has(checkpoint.MANIFEST) and checkpoint.read_manifest(folder)["algorithm"] == SAVED_POLICY


def announced_checkpoint(run: Run, needed: Sequence[str], **wishes: Any) -> Choice:
    """Say which one it is, and why, on the standard error stream. `wishes` are `find_checkpoint`'s."""
    choice = find_checkpoint(run, needed, **wishes)
    if choice.reason:
        print(choice.reason, file=sys.stderr)
    return choice


def policy_in(folder: Folder) -> Policy:
    try:
        with reading(folder.path):
            stored = checkpoint.load(folder, checkpoint.POLICY)
            return (RLlibPolicy if "connectors" in stored else Policy).from_stored(stored)
    except ImportError as error:
        raise CheckpointError(
            f"The model of {folder.path} cannot be imported: {error}. Run from the folder of its file."
        ) from error

"""Loading a run's policy, without a Ray cluster."""

import sys
from collections.abc import Sequence

from rllib_evo.algorithms.stock.policy import RLlibPolicy
from rllib_evo.checkpoint import files as checkpoint
from rllib_evo.checkpoint.files import CheckpointError
from rllib_evo.checkpoint.folders import Folder
from rllib_evo.policy.policy import Policy
from rllib_evo.results.runs import Run, find_checkpoint, reading
from rllib_evo.settings import notify


def load_policy(run: Run, *, latest: bool = False) -> Policy:
    """Return the policy of a checkpoint, of a trial's best or `latest` one, or of an experiment's best trial.

    That runs no code from the checkpoint, unless it first says on the standard error stream what it must import or
    unpickle: a user's own encoder, a policy of RLlib's own algorithms, or one of release 0.1.0.
    """
    policy = policy_in(announced_checkpoint(run, [checkpoint.POLICY], latest=latest))
    if policy.normaliser:
        notify("This policy does the work of the env's `NormalizeObservation`. Give it observations without that.")
    return policy


def announced_checkpoint(run: Run, needed: Sequence[str], *, latest: bool) -> Folder:
    """Say which one it is, and why, on the standard error stream."""
    folder, reason = find_checkpoint(run, needed, latest=latest)
    if reason:
        print(reason, file=sys.stderr)
    return folder


def policy_in(folder: Folder) -> Policy:
    try:
        with reading(folder.path):
            stored = checkpoint.load(folder, checkpoint.POLICY)
            return (RLlibPolicy if "connectors" in stored else Policy).from_stored(stored)
    except ImportError as error:
        raise CheckpointError(
            f"The model of {folder.path} cannot be imported: {error}. Run from the folder of its file."
        ) from error

"""Loading a run's policy, without a Ray cluster."""

import sys
from collections.abc import Callable, Sequence

from rllib_evo.acting.meta_policy import MetaPolicy
from rllib_evo.acting.mlp_policy import MLPPolicy
from rllib_evo.acting.pixel_policy import PixelPolicy
from rllib_evo.acting.team_policy import TeamPolicy
from rllib_evo.algorithms.stock.policy import RLlibPolicy
from rllib_evo.core import checkpoint
from rllib_evo.core.checkpoint import CheckpointError
from rllib_evo.core.folders import Folder
from rllib_evo.envs.normaliser import Normaliser
from rllib_evo.policy.policy import Policy
from rllib_evo.results.runs import Run, find_checkpoint, reading
from rllib_evo.settings import notify

_KINDS: dict[str, Callable[..., Policy]] = {
    "mlp": MLPPolicy,
    "pixels": PixelPolicy,
    "rllib": RLlibPolicy,
    "agents": Policy,
    "meta": MetaPolicy,
    "team": TeamPolicy,
}


def load_policy(run: Run, *, latest: bool = False) -> Policy:
    """Return the policy of a checkpoint, of a trial's best or `latest` one, or of an experiment's best trial.

    Checkpoints are pickles, which can run code: load only those of people you trust.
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
            state = checkpoint.load(folder, checkpoint.POLICY)
        normaliser = state.pop("normaliser", None)
        return _KINDS[state.pop("kind")](**state).with_normaliser(normaliser and Normaliser(**normaliser))
    except ImportError as error:
        raise CheckpointError(
            f"The model of {folder.path} cannot be imported: {error}. Run from the folder of its file."
        ) from error

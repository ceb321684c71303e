"""Loading a run's policy, without a Ray cluster."""

from collections.abc import Callable

from rllib_evo.acting.agents_policy import AgentsPolicy
from rllib_evo.acting.meta_policy import MetaPolicy
from rllib_evo.acting.pixel_policy import PixelPolicy
from rllib_evo.acting.policy import MLPPolicy, Policy
from rllib_evo.acting.team_policy import TeamPolicy
from rllib_evo.algorithms.stock.policy import RLlibPolicy
from rllib_evo.core import checkpoint
from rllib_evo.core.checkpoint import CheckpointError, Folder
from rllib_evo.results.runs import Run, find_checkpoint, reading

_KINDS: dict[str, Callable[..., Policy]] = {
    "mlp": MLPPolicy,
    "pixels": PixelPolicy,
    "rllib": RLlibPolicy,
    "agents": AgentsPolicy,
    "meta": MetaPolicy,
    "team": TeamPolicy,
}


def load_policy(run: Run) -> Policy:
    """Return the policy of a checkpoint, of a trial's latest one, or of an experiment's best trial.

    Checkpoints are pickles, which can run code: load only those of people you trust.
    """
    return policy_in(find_checkpoint(run, [checkpoint.POLICY]))


def policy_in(folder: Folder) -> Policy:
    try:
        with reading(folder.path):
            state = checkpoint.load(folder, checkpoint.POLICY)
        return _KINDS[state.pop("kind")](**state)
    except ImportError as error:
        raise CheckpointError(
            f"The model of {folder.path} cannot be imported: {error}. Run from the folder of its file."
        ) from error

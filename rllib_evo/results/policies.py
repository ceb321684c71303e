"""Loading a run's policy and scoring it, without a Ray cluster."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from rllib_evo.acting.meta_policy import MetaPolicy
from rllib_evo.acting.pixel_policy import PixelPolicy
from rllib_evo.acting.policy import MLPPolicy, Policy
from rllib_evo.acting.scoring import score
from rllib_evo.acting.squad_policy import SquadPolicy
from rllib_evo.acting.team_policy import TeamPolicy
from rllib_evo.core import checkpoint
from rllib_evo.core.checkpoint import CheckpointError, Folder
from rllib_evo.envs.agent_spaces import by_agent
from rllib_evo.envs.multi_agent import AgentsEnv, as_agents
from rllib_evo.envs.social.options import WORLDS
from rllib_evo.envs.sources import EnvFactory, find_source
from rllib_evo.envs.spaces import check_same_spaces
from rllib_evo.registry import ENVIRONMENTS
from rllib_evo.results.runs import Run, find_checkpoint
from rllib_evo.settings import ConfigError

_KINDS: dict[str, Callable[..., Policy]] = {
    "mlp": MLPPolicy,
    "pixels": PixelPolicy,
    "team": TeamPolicy,
    "meta": MetaPolicy,
    "squad": SquadPolicy,
}


def load_policy(run: Run) -> Policy:
    """Return the policy of a checkpoint, of a trial's latest one, or of an experiment's best trial.

    Checkpoints are pickles, which can run code: load only those of people you trust.
    """
    return _policy_in(find_checkpoint(run))


def evaluate(
    run: Run, *, episodes: int, seed: int, env: str | None = None, adapt_steps: int | None = None
) -> dict[str, Any]:
    """Score a run's policy in the env that it trained in, or in `env`."""
    folder = find_checkpoint(run)
    policy = _policy_in(folder)
    if adapt_steps is not None and not isinstance(policy, MetaPolicy):
        raise ConfigError(f"--adapt-steps needs a run of MAML, which {run} is not.")
    name, environment = _build_env(folder, env, policy)
    with environment:
        try:
            check_same_spaces(policy, environment, name)
        except ValueError as error:
            raise ConfigError(str(error)) from None
        scores = [score(environment, policy, seed + index, adapt_steps) for index in range(episodes)]
    returns = [each.total_reward for each in scores]
    successes = [each.success for each in scores if each.success is not None]
    by_step = [each.returns_by_step for each in scores if each.returns_by_step]
    return {
        "run": str(run),
        "checkpoint": folder.path,
        "env": name,
        "returns": returns,
        "lengths": [each.length for each in scores],
        "return_mean": float(np.mean(returns)),
        "return_std": float(np.std(returns)),
        **({"success_rate": sum(successes) / episodes} if successes else {}),
        **({"return_mean_by_step": np.mean(by_step, axis=0).tolist()} if by_step else {}),
    }


def _policy_in(folder: Folder) -> Policy:
    try:
        state = checkpoint.load(folder, checkpoint.POLICY)
        return _KINDS[state.pop("kind")](**state)
    except ImportError as error:
        raise CheckpointError(
            f"The model of {folder.path} cannot be imported: {error}. Run from the folder of its file."
        ) from error


def _build_env(folder: Folder, name: str | None, policy: Policy) -> tuple[str, AgentsEnv]:
    if name is not None:
        try:
            options = {"num_agents": len(by_agent(policy.action_space))} if name.removesuffix("_env") in WORLDS else {}
            return name, as_agents(EnvFactory(name, ENVIRONMENTS.get(name) or find_source(name), options)())
        except (ValueError, gym.error.Error) as error:
            raise ConfigError(str(error)) from error
    try:
        factory = checkpoint.load(folder, checkpoint.ENV)
        return factory.name, as_agents(factory())
    except ImportError as error:
        raise CheckpointError(
            f"The env of {folder.path} cannot be imported: {error}. Run from the folder of its file, or name an env."
        ) from error

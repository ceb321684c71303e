"""Scoring runs' policies on envs, without a Ray cluster."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import gymnasium as gym
import numpy as np

from rllib_evo.acting.meta_policy import MetaPolicy
from rllib_evo.acting.pixel_policy import PixelPolicy
from rllib_evo.acting.policy import Policy
from rllib_evo.acting.scoring import score
from rllib_evo.core import checkpoint
from rllib_evo.core.checkpoint import CheckpointError, Folder
from rllib_evo.envs.agent_spaces import by_agent
from rllib_evo.envs.catalogue import PAIRED
from rllib_evo.envs.multi_agent import AgentsEnv, as_agents
from rllib_evo.envs.social.options import WORLDS
from rllib_evo.envs.sources import EnvFactory, find_source
from rllib_evo.envs.spaces import check_same_spaces
from rllib_evo.registry import ENVIRONMENTS
from rllib_evo.results.policies import policy_in
from rllib_evo.results.runs import Run, find_checkpoint
from rllib_evo.settings import ConfigError


@dataclass(frozen=True)
class _Match:
    run: Run
    folder: Folder
    policy: Policy
    env_name: str
    env: AgentsEnv


def evaluate(run: Run, *, env: str | None = None, **options: Any) -> dict[str, Any]:
    """`evaluate_all` for one run and one env."""
    return evaluate_all([run], [env], **options)[0]


def evaluate_all(
    runs: Sequence[Run],
    envs: Sequence[str | None],
    *,
    episodes: int,
    seed: int,
    env_config: dict[str, Any] | None = None,
    adapt_steps: int | None = None,
) -> list[dict[str, Any]]:
    """Score each run on each env, where None is the run's own. Every pair is checked before any episode is played."""
    with ExitStack() as open_envs:
        matches = []
        for run in runs:
            policy = policy_in(folder := find_checkpoint(run))
            if adapt_steps is not None and not isinstance(policy, MetaPolicy):
                raise ConfigError(f"--adapt-steps needs a run of MAML, which {run} is not.")
            for name in envs:
                factory = _own_factory(folder) if name is None else _named_factory(name, policy)
                env = open_envs.enter_context(
                    _built(replace(factory, env_config=factory.env_config | (env_config or {})))
                )
                try:
                    check_same_spaces(policy, env, factory.name)
                except ValueError as error:
                    raise ConfigError(str(error)) from None
                matches.append(_Match(run, folder, policy, factory.name, env))
        scores = [_scored(match, range(seed, seed + episodes), adapt_steps) for match in matches]
    for each in scores:
        means = [other["return_mean"] for other in scores if other["env"] == each["env"]]
        if len(runs) > 1 and len(means) > 1:  # of the runs' means, since episodes of one policy are not independent
            each["across_runs"] = {"runs": len(means), **_spread(means)}
    return scores


def _scored(match: _Match, seeds: range, adapt_steps: int | None) -> dict[str, Any]:
    scores = [score(match.env, match.policy, seed, adapt_steps) for seed in seeds]
    returns, successes = [each.total_reward for each in scores], [each.success for each in scores]
    by_step = [each.returns_by_step for each in scores if each.returns_by_step]
    outcome = {"successes": successes, "success_rate": sum(filter(None, successes)) / len(seeds)}
    return {
        "run": str(match.run),
        "checkpoint": match.folder.path,
        "env": match.env_name,
        "returns": returns,
        "lengths": [each.length for each in scores],
        **_spread(returns),
        **(outcome if any(each is not None for each in successes) else {}),
        **({"return_mean_by_step": np.mean(by_step, axis=0).tolist()} if by_step else {}),
    }


def _spread(returns: list[float]) -> dict[str, float]:
    return {"return_mean": float(np.mean(returns)), "return_std": float(np.std(returns))}


def _own_factory(folder: Folder) -> EnvFactory:
    try:
        factory: EnvFactory = checkpoint.load(folder, checkpoint.ENV)
    except ImportError as error:
        raise _cannot_import(folder.path, error) from error
    return factory


def _named_factory(name: str, policy: Policy) -> EnvFactory:
    """Our own envs get the option that makes their spaces the policy's."""
    options: dict[str, Any] = {}
    if name.removesuffix("_env") in WORLDS:
        options["num_agents"] = len(by_agent(policy.action_space))
    elif name in PAIRED and isinstance(policy, PixelPolicy):
        options["pixels"] = policy.sight.frame[0]
    try:
        return EnvFactory(name, ENVIRONMENTS.get(name) or find_source(name), options)
    except ValueError as error:
        raise ConfigError(str(error)) from error


def _built(factory: EnvFactory) -> AgentsEnv:
    try:
        return as_agents(factory())
    except ImportError as error:
        raise _cannot_import(f"`{factory.name}`", error) from error
    except (ValueError, TypeError, gym.error.Error) as error:
        raise ConfigError(f"The env `{factory.name}` could not be built. {error}") from error


def _cannot_import(what: str, error: ImportError) -> CheckpointError:
    return CheckpointError(
        f"The env of {what} cannot be imported: {error}. Run from the folder of its file, or name an env."
    )

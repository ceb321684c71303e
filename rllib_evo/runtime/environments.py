"""From a config's `env` to a checked factory that works in every process of the cluster."""

import json
import re
import warnings
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

import gymnasium as gym
from pettingzoo import ParallelEnv
from ray import cloudpickle, tune
from ray.rllib.env.env_context import EnvContext

from rllib_evo import cluster, nested, ray_compat
from rllib_evo.checkpoint import files as checkpoint
from rllib_evo.checkpoint.folders import Folder
from rllib_evo.config import credentials, memory
from rllib_evo.config.base import Config, algorithm_configs
from rllib_evo.envs import variables
from rllib_evo.envs.agent_spaces import ACTION_MASK, by_agent
from rllib_evo.envs.catalogue import SPECS, OwnEnv
from rllib_evo.envs.guard import Care, guarded
from rllib_evo.envs.multi_agent import AgentsEnv
from rllib_evo.envs.normaliser import normaliser_of
from rllib_evo.envs.pool import vector_size
from rllib_evo.envs.sources import (
    Code,
    Constructor,
    EnvFactory,
    EnvSource,
    GymnasiumEntry,
    ImportPath,
    find_source,
    source_of,
)
from rllib_evo.envs.spaces import check_same_spaces, layout_of
from rllib_evo.envs.tuples import has_an_entry_for_each_agent
from rllib_evo.envs.watchdog import Patience, Watch, patiently
from rllib_evo.redaction import plain
from rllib_evo.settings import ConfigError, blaming, keys_at_fault

_RESET_PATIENCE_S = 20


@dataclass(frozen=True)
class CheckedEnv:
    """Runners get the spaces with the factory, so that they build no env until they need one."""

    factory: EnvFactory
    observation_space: gym.Space[Any]
    action_space: gym.Space[Any]
    vector_size: int = field(default=0, kw_only=True)
    """The copies of a vector env."""

    def build(self, worker_index: int, num_workers: int, vector_index: int, care: Care) -> Any:
        context = EnvContext(self.factory.env_config, worker_index, vector_index, num_workers=num_workers)
        return guarded(partial(self.factory, context), label_of(self.factory.name, context), care)

    def with_options(self, env_config: dict[str, Any]) -> "CheckedEnv":
        return replace(self, factory=replace(self.factory, env_config=EnvContext(env_config, worker_index=0)))


class Inspection(NamedTuple):
    """What a built env shows."""

    spaces: tuple[gym.Space[Any], gym.Space[Any]]
    lack: str | None = None
    """Why it cannot be trained on, if it cannot."""
    normalises: bool = False
    has_mask: bool = False
    has_agents_in_tuples: bool = False
    vector_size: int = 0
    is_pettingzoo: bool = False


def label_of(name: str, context: EnvContext) -> str:
    return f"`{name}` (worker {context.worker_index}, copy {context.vector_index})"


def identity(factory: EnvFactory) -> str:
    """Return the same text for the same env with the same options, however it was named. Secrets are left out."""
    source, name = factory.source, factory.name
    if isinstance(source, (ImportPath, GymnasiumEntry)):
        name = f"{source.module}.{source.attribute}" if isinstance(source, ImportPath) else source.spec.id
    elif isinstance(source, OwnEnv) and source.name in SPECS:
        name = source.name
    wrappers = {f"wrapper {place} {_name_of(code)}": own for place, (code, own) in enumerate(factory.wrappers)}
    options = nested.leaves({**factory.env_config, **wrappers}).items()
    shown = {nested.dotted(path): plain(v) for path, v in options if not credentials.is_secret_or_reference(path, v)}
    return f"{name} {json.dumps(shown, sort_keys=True)}" if shown else name


def _name_of(code: Code) -> str:
    return code.attribute if isinstance(code, ImportPath) else getattr(code.load(), "__name__", "")


def other_env(folder: Folder, manifest: dict[str, Any], identities: list[str]) -> str | None:
    """Return the env that a checkpoint was trained on, if it is not the one with these identities."""
    if (saved := manifest.get("envs")) is None:  # release 0.1.0 has only the file
        try:
            saved = [identity(checkpoint.load(folder, checkpoint.ENV))]
        except (ImportError, AttributeError):
            return "an env that cannot be imported here"
    return next((old for old, new in zip(saved, identities, strict=False) if old != new), None)


def check_env(config: Config, other: str | None = None) -> CheckedEnv:
    """Find the env that the config trains in, or the one in an `other` setting, whose options are in `OTHER_config`.

    Refuse it if the algorithm cannot work with its spaces.
    """
    env, options = (getattr(config, other), getattr(config, f"{other}_config")) if other else config.training_env()
    with blaming(other or "env"):
        return _checked(config, env, options, None if other else config.env_check())


def _checked(config: Config, env: Any, options: dict[str, Any], check: Callable[[Any], None] | None) -> CheckedEnv:
    name = getattr(env, "__name__", str(env))
    env_config = EnvContext(options, worker_index=0, num_workers=config.num_env_runners)
    try:
        factory = EnvFactory(name, shared_source(env), env_config, config.max_episode_steps, wrappers_in(config))
    except ValueError as error:
        raise ConfigError(str(error), *keys_at_fault(error)) from error
    spaces = (config.observation_space, config.action_space)
    if (spaces[0] is None) != (spaces[1] is None):
        raise ConfigError(
            "Give both `observation_space` and `action_space`, or neither.", "observation_space", "action_space"
        )
    found = inspect(factory, check, spaces if spaces[0] is not None else None)
    if found.has_agents_in_tuples:
        found = inspect(factory := replace(factory, agents_in_tuples=True), check)
    if found.has_mask:
        found = inspect(factory := replace(factory, masks_in_info=True), check)
    spaces = found.spaces
    memory.check(config.settings(), spaces[0], {})  # the networks come first, since the next check may build them
    try:
        config.check_spaces(*spaces)
        if found.lack:
            raise ValueError(found.lack)
    except ValueError as error:
        others = "" if found.lack else others_that_take(*spaces, config.algorithm_name)
        message = f"{config.algorithm_name} cannot train on `{name}`. {error}{others}"
        raise ConfigError(message, *keys_at_fault(error)) from None
    return CheckedEnv(factory, *spaces, vector_size=found.vector_size)


def others_that_take(observation_space: gym.Space[Any], action_space: gym.Space[Any], refusing: str) -> str:
    """Return a sentence that names them, or nothing if there are none or if only a setting is at fault."""
    names = []
    for kind in (kind for kind in algorithm_configs() if kind.takes_any_task):
        with suppress(ValueError), warnings.catch_warnings(action="ignore"):
            kind().check_spaces(observation_space, action_space)
            names.append(kind.algorithm_name)
    return f" These algorithms take its spaces: {', '.join(sorted(names))}." if names and refusing not in names else ""


def check_training_and_evaluation_envs(config: Config) -> None:
    training, evaluation = check_env(config), check_env(config.get_evaluation_config_object())
    try:
        check_same_spaces(training, evaluation, evaluation.factory.name)
    except ValueError as error:
        raise ConfigError(f"`evaluation_config` does not fit. {error}", "evaluation_config") from None
    if len({repr(layout_of(each.observation_space)) for each in (training, evaluation)}) > 1:
        raise ConfigError(
            "`evaluation_config` does not fit. Its env's observations have their keys in another order.",
            "evaluation_config",
        )
    settings, each = config.settings(), config.bytes_each(training.observation_space, training.action_space)
    if memory.CAPACITY in each:
        settings["replay_buffer_config"] = {"capacity": config.replay_capacity(int(each[memory.CAPACITY]))}
    memory.check(settings, training.observation_space, each)


def wrappers_in(config: Config) -> tuple[tuple[Code, dict[str, Any]], ...]:
    wrappers = []
    for entry in config.env_wrappers:
        for wrapper, options in entry.items() if isinstance(entry, Mapping) else [(entry, None)]:
            try:
                source = shared_source(wrapper) if callable(wrapper) or re.search("[.:]", wrapper) else None
            except ValueError as error:
                raise ConfigError(f"In `env_wrappers`: {error}", "env_wrappers") from None
            if not isinstance(source, Constructor | ImportPath):
                raise ConfigError(
                    f"`env_wrappers` cannot have `{wrapper}`: give an import path, such as "
                    "`gymnasium.wrappers.TimeAwareObservation`.",
                    "env_wrappers",
                )
            wrappers.append((source, options or {}))
    return tuple(wrappers)


def shared_source(env: Any) -> EnvSource:
    """Resolve a name or a class, in a way that lets the cluster's other processes resolve it too."""
    if callable(env):
        return source_of(env)
    if not isinstance(env, str):
        raise ValueError(f"`env` cannot be {env!r}: give a Gymnasium id, a registered name, an import path or a class.")
    # A trial's process has neither the driver's Gymnasium registry nor its import path, but it
    # does see Tune's registry.
    shared_name = f"rllib_evo/{env}"
    source = ray_compat.registered_env(env)
    if source is None and ray_compat.in_worker():
        source = ray_compat.registered_env(shared_name)
    if source is None and env not in gym.registry and ray_compat.registered_env(f"{env}_env"):
        raise ValueError(f"Cannot find the env `{env}`. Did you mean `{env}_env`?")
    if source is None:
        source = find_source(env)
        tune.register_env(shared_name, source)
    return source


def inspect(factory: EnvFactory, check: Callable[[Any], None] | None = None, spaces: Any = None) -> Inspection:
    """Get ready to build the env in any process. Unless its `spaces` are given, build it once here and look at it."""
    credentials.refuse_captured(pickled := cloudpickle.dumps(factory), f"The env `{factory.name}`")
    cluster.share_surroundings(variables.names_in({"env": factory.env_config, "wrappers": factory.wrappers}))
    cluster.adopt_surroundings()
    return _inspected(pickled, check) if spaces is None else Inspection(spaces)


@lru_cache(maxsize=16)
def _inspected(pickled_factory: bytes, check: Callable[[Any], None] | None) -> Inspection:
    """Tune checks a config several times for each trial, and some envs are slow to build."""
    factory = cloudpickle.loads(pickled_factory)
    try:
        env = patiently(factory, f"`{factory.name}`")
    except Exception as error:
        cause = error if isinstance(error, ConfigError) else f"{type(error).__name__}: {error}"
        raise ConfigError(f"The env `{factory.name}` could not be built. {cause}", *keys_at_fault(error)) from error
    with closing(env):
        spaces = env.observation_space, env.action_space
        try:
            if check is not None:
                variables.discreetly(check, env)
            if factory.masks_in_info:
                _patiently(env.reset, seed=0)  # which checks the mask
            has_agents = isinstance(env, gym.Env) and _patiently(has_an_entry_for_each_agent, env)
            # Ours have none, and their first reset would take seconds to compile.
            has_mask = bool(factory.wrappers or not isinstance(factory.source, OwnEnv)) and _has_mask(env)
            kind = has_agents, vector_size(env), isinstance(env, AgentsEnv) and isinstance(env.env, ParallelEnv)
            return Inspection(spaces, None, normaliser_of(env) is not None, has_mask, *kind)
        except ValueError as error:
            return Inspection(spaces, str(error))


def _has_mask(env: Any) -> bool:
    """Only a reset shows a mask in `info`. One that fails may need a task first, and else fails again in training."""
    if not all(isinstance(space, gym.spaces.Box) for space in by_agent(env.action_space).values()):
        with suppress(Exception):
            inner = env.env if isinstance(env, AgentsEnv) else env
            _, info = _patiently(inner.reset, seed=0)
            return any(isinstance(each, Mapping) and ACTION_MASK in each for each in (info, *info.values()))
    return False


def _patiently(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    return Watch("that is being checked", Patience(_RESET_PATIENCE_S)).call("reset", function, *args, **kwargs)

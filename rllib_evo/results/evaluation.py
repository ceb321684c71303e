"""Scoring runs' policies on envs, without a Ray cluster."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from ray.rllib.env.env_context import EnvContext

from rllib_evo.checkpoint import files as checkpoint
from rllib_evo.checkpoint.files import CheckpointError
from rllib_evo.checkpoint.folders import Folder
from rllib_evo.envs.agent_spaces import by_agent
from rllib_evo.envs.catalogue import MULTI_AGENT, PAIRED
from rllib_evo.envs.filming import filming
from rllib_evo.envs.guard import Care, guarded
from rllib_evo.envs.info import mean_by_key
from rllib_evo.envs.masks import MaskedByInfo
from rllib_evo.envs.meta.tasks import AS_IT_IS, Task, check_takes_tasks, has_tasks
from rllib_evo.envs.multi_agent import AgentsEnv, as_agents
from rllib_evo.envs.sources import EnvFactory, announce_unpickling, find_source
from rllib_evo.envs.spaces import check_same_spaces
from rllib_evo.envs.time_limits import EndlessEpisodeError
from rllib_evo.envs.transfer.wrappers import Unpaid, is_pixels
from rllib_evo.policy.policy import Adaptation, Policy
from rllib_evo.policy.scoring import Score, score
from rllib_evo.policy.seating import Seating
from rllib_evo.policy.video import enlarged, recording
from rllib_evo.redaction import redacted
from rllib_evo.registry import ENVIRONMENTS
from rllib_evo.results.policies import announced_checkpoint, policy_in
from rllib_evo.results.runs import Run, reading
from rllib_evo.runtime.environments import identity
from rllib_evo.runtime.episode_metrics import FLAT_RETURN, episode_metrics
from rllib_evo.runtime.goal import EVALUATION, Goal
from rllib_evo.runtime.ranking import metric_of, numbers_in
from rllib_evo.settings import ConfigError, notify, suggestion

_USUAL_FPS = 15


@dataclass(frozen=True)
class Match:
    run: Run
    folder: Folder
    policy: Policy
    env_name: str
    env: AgentsEnv
    likeness: str
    """The same for runs that differ only in their seed, on the same env."""
    goal: Goal
    about: dict[str, Any]
    """What tells it apart from the run's other matches on that env."""


class Venue(NamedTuple):
    """An env to score in."""

    name: str | None = None
    """None is the run's own."""
    env_config: Mapping[str, Any] = {}


@dataclass(frozen=True)
class Terms:
    """How each policy is tried on each env."""

    episodes: int | None = 10
    steps: int | None = None
    """No episode starts after this many steps."""
    seed: int = 0
    greedy: bool = False
    adapt_steps: int | None = None
    tasks: Sequence[Task] = ()
    """For a meta-learned policy, in the place of its own test tasks."""
    algorithm: str | None = None
    """What the runs must be of."""
    video: Path | None = None
    """Of the first episode. With several pairs, each file gets a number."""
    choice: Mapping[str, Any] = field(default_factory=dict)
    """Of each run's checkpoint: keywords of `find_checkpoint`."""
    seats: Mapping[str, Run] = field(default_factory=dict)
    """Agents that are played by their namesakes from other runs."""


def evaluate(run: Run, *, env: str | None = None, env_config: Mapping[str, Any] = {}, **options: Any) -> dict[str, Any]:
    """`evaluate_all` for one run and one env."""
    return evaluate_all([run], [Venue(env, env_config)], Terms(**options))[0]


def evaluate_all(runs: Sequence[Run], envs: Sequence[Venue], terms: Terms) -> list[dict[str, Any]]:
    """Score each run on each env. Every pair is checked before any episode is played."""
    with ExitStack() as open_envs:
        matches = [_seated(match, terms) for match in matches_of(runs, envs, terms, open_envs)]
        scores = [_scored(match, terms, number if matches[1:] else None) for number, match in enumerate(matches, 1)]
    for likeness in {match.likeness for match in matches}:
        alike = [each for match, each in zip(matches, scores, strict=True) if match.likeness == likeness]
        if len(means := {each["checkpoint"]: each["return_mean"] for each in alike}) > 1:
            across = {"runs": len(means), **_spread(list(means.values()))}  # one policy's episodes are not independent
            if len({each.get("metric", {}).get("name") for each in alike}) == 1 and "metric" in alike[0]:
                across["metric_mean"] = float(np.mean([each["metric"]["mean"] for each in alike]))
            for each in alike:
                each["across_runs"] = across
    return scores


def matches_of(runs: Sequence[Run], envs: Sequence[Venue], terms: Terms, open_envs: ExitStack) -> list[Match]:
    matches: list[Match] = []
    for run in runs:
        folder, goal, _ = announced_checkpoint(run, [checkpoint.POLICY, checkpoint.ENV], **terms.choice)
        _check_terms(run, folder, policy := policy_in(folder), terms)
        for name, options in envs:
            factory = _own_factory(folder) if name is None else _named_factory(name, policy, folder)
            has_masks = any(isinstance(each, MaskedByInfo) for each in by_agent(policy.observation_space).values())
            factory = replace(factory, env_config=factory.env_config | dict(options), masks_in_info=has_masks)
            is_transfer = checkpoint.has_part(folder, checkpoint.SOURCE_ENV)
            env = open_envs.enter_context(_built(factory, len(matches), needs_reward=not is_transfer))
            try:
                check_same_spaces(policy, env, factory.name)
            except ValueError as error:
                raise ConfigError(str(error)) from None
            if terms.video and matches:  # the first pair is filmed before any other episode anyway
                with filming(env.env):
                    pass
            for own, about in _by_task(policy, env, factory.name, terms):
                about |= {"env_config": redacted(dict(options))} if options else {}
                likeness = json.dumps([_settings_in(folder), identity(factory), about], sort_keys=True)
                matches.append(Match(run, folder, own, factory.name, env, likeness, goal, about))
    return matches


def _by_task(policy: Policy, env: AgentsEnv, name: str, terms: Terms) -> list[tuple[Policy, dict[str, Any]]]:
    """Each task that was named gets a match of its own."""
    own = policy.meta_learned.test_tasks if policy.meta_learned and has_tasks(env.env) else None
    if not (tasks := terms.tasks or own):
        return [(policy, {})]
    try:
        check_takes_tasks(env.env, tasks)
    except ValueError as error:
        raise ConfigError(f"The policy cannot adapt in `{name}`. {error}") from None
    return [(policy.with_learned(test_tasks=[task]), {"task": redacted(task)}) for task in tasks]


def adapted(run: Run, venue: Venue, terms: Terms) -> Adaptation:
    """Return the run's policy once it has adapted to the only one of `terms.tasks`, or to the env as it is."""
    with ExitStack() as open_envs:
        match = matches_of([run], [venue], terms, open_envs)[0]
        return match.policy.adapt(match.env.env, terms.adapt_steps, task=[*terms.tasks, AS_IT_IS][0], seed=terms.seed)


def guest_of(match: Match, run: Run, terms: Terms) -> Policy:
    """Return another run's policy, if its agents can sit in the match's env."""
    if len(match.env.possible_agents) < 2:
        raise ConfigError(f"`{match.env_name}` has one agent, so runs cannot play in it together.")
    policy = policy_in(announced_checkpoint(run, [checkpoint.POLICY], **terms.choice).folder)
    try:
        check_same_spaces(policy, match.env, match.env_name)
    except ValueError as error:
        raise ConfigError(f"The agents of {run} cannot join those of {match.run}. {error}") from None
    return policy


def _seated(match: Match, terms: Terms) -> Match:
    if not terms.seats:
        return match
    policies = {run: guest_of(match, run, terms) for run in dict.fromkeys(terms.seats.values())}
    agents = {str(agent): agent for agent in match.env.possible_agents}
    for name in terms.seats.keys() - agents.keys():
        hint = suggestion(name, agents) or f" The agents are {', '.join(agents)}."
        raise ConfigError(f"--seat names `{name}`, which is no agent of `{match.env_name}`.{hint}")
    guests = {agent: policies[terms.seats[name]] for name, agent in agents.items() if name in terms.seats}
    return replace(match, policy=Seating(match.policy, guests))


def valid_scores(scores: list[Score], run: Run) -> list[Score]:
    valid = [each for each in scores if math.isfinite(each.total_reward)]
    if invalid := len(scores) - len(valid):
        notify(f"{invalid} of {len(scores)} episodes of {run} met a NaN or a failure of the env, and are left out.")
    return valid


def _settings_in(folder: Folder) -> list[Any]:
    """Release 0.1.0 has them only in a pickle. Where they cannot be read, the run is like no other."""
    manifest, settings = checkpoint.read_manifest(folder), {"path": folder.path}
    if "settings" not in manifest and manifest["format"] == 1:
        announce_unpickling(f"{folder.path}/{checkpoint.CONSTRUCTOR}")
        with suppress(OSError, ImportError, AttributeError, CheckpointError):
            settings = redacted(checkpoint.load_constructor(folder)["ctor_args_and_kwargs"][0][0])
    kept = {key: value for key, value in manifest.get("settings", settings).items() if key != "seed" and key[0] != "_"}
    return [manifest["algorithm"], manifest.get("envs"), kept]


def _check_terms(run: Run, folder: Folder, policy: Policy, terms: Terms) -> None:
    if (terms.adapt_steps is not None or terms.tasks) and not policy.meta_learned:
        raise ConfigError(
            f"{'--task' if terms.tasks else '--adapt-steps'} needs a meta-learned policy, which {run} does not hold."
        )
    if terms.greedy and policy.meta_learned:
        raise ConfigError("--greedy cannot score a meta-learned policy, which adapts from the actions that it draws.")
    if terms.algorithm and (saved := checkpoint.read_manifest(folder)["algorithm"]) != terms.algorithm:
        raise ConfigError(f"--run is {terms.algorithm}, but {run} is a run of {saved}. Leave --run out.")


def _episodes(match: Match, terms: Terms, video: Path | None) -> list[Score]:
    scores, steps = list[Score](), 0
    while len(scores) < (terms.episodes or math.inf) and steps < (terms.steps or math.inf):
        play = partial(score, match.env, match.policy, terms.seed + len(scores), terms.adapt_steps, greedy=terms.greedy)
        if video and not scores:
            env = match.env.env
            with filming(env) as draw, recording(video, env.metadata.get("render_fps") or _USUAL_FPS) as add:
                scores.append(play(watch=lambda: add(enlarged(_frame(draw)))))
        else:
            scores.append(play())
        steps += max(1, scores[-1].length)
    return scores


def _frame(draw: Callable[[], np.ndarray]) -> np.ndarray:
    try:
        frame = draw()
    except gym.error.DependencyNotInstalled as error:
        raise ConfigError(f"--video cannot draw this env: {error}") from None
    if frame is None:
        raise ConfigError("--video got no frame from this env. Give it `render_mode: rgb_array` with --env-config.")
    return frame


def _scored(match: Match, terms: Terms, number: int | None) -> dict[str, Any]:
    video = terms.video and (terms.video.with_stem(f"{terms.video.stem}-{number}") if number else terms.video)
    try:
        scores = _episodes(match, terms, video)
    except EndlessEpisodeError:
        raise ConfigError(f"An episode of `{match.env_name}` does not end. Wrap the env in a `TimeLimit`.") from None
    played, scores = len(scores), valid_scores(scores, match.run)
    social, of_agents = (mean_by_key([getattr(each, name) for each in scores]) for name in ("social", "agent_returns"))
    returns = [each.total_reward if each.is_paid else math.nan for each in scores]
    successes = [each.success for each in scores]
    by_step = [each.returns_by_step for each in scores if each.returns_by_step]
    outcome = {"successes": successes, "success_rate": sum(filter(None, successes)) / max(1, len(scores))}
    return {
        **_addresses(match),
        "env": match.env_name,
        **match.about,
        "returns": returns,
        "lengths": [each.length for each in scores],
        "invalid_episodes": played - len(scores),
        **_spread(returns or [math.nan]),
        **_metric(match.goal, scores),
        **(outcome if any(each is not None for each in successes) else {}),
        **({"return_mean_by_step": np.mean(by_step, axis=0).tolist()} if by_step else {}),
        **({"social": social} if social else {}),
        **({"agent_returns": of_agents} if len(of_agents) > 1 else {}),
        **({"seats": {agent: str(run) for agent, run in terms.seats.items()}} if terms.seats else {}),
        **({"video": str(video)} if video else {}),
    }


def _metric(goal: Goal, scores: list[Score]) -> dict[str, Any]:
    """Nothing, if it is the return or does not come from episodes."""
    known = numbers_in({"env_runners": episode_metrics([episode for each in scores for episode in each.episodes])})
    goal = replace(goal, metric=goal.metric and goal.metric.removeprefix(EVALUATION)).among(known)
    if goal.key == FLAT_RETURN or goal.key not in known:
        return {}
    values = [metric_of(goal.key, each.episodes) for each in scores]
    return {"metric": {"name": goal.name, "mean": known[goal.key], "values": values}}


def _addresses(match: Match) -> dict[str, str]:
    if not (isinstance(match.run, str) and "://" in match.run):
        return {"run": str(match.run), "checkpoint": match.folder.path}
    address, mark, query = match.run.partition("?")
    inside = match.folder.path.removeprefix(Folder.at(match.run).path.rstrip("/"))
    return {"run": match.run, "checkpoint": f"{address.rstrip('/')}{inside}{mark}{query}"}


def _spread(returns: list[float]) -> dict[str, float]:
    return {"return_mean": float(np.mean(returns)), "return_std": float(np.std(returns))}


def _own_factory(folder: Folder, part: str = checkpoint.ENV) -> EnvFactory:
    try:
        with reading(folder.path):
            if not checkpoint.has_part(folder, part):
                raise CheckpointError(f"{folder.path} holds only a policy. Name its env with --env.")
            factory: EnvFactory = checkpoint.load(folder, part)
    except ImportError as error:
        raise _cannot_import(folder.path, error) from error
    return factory


def _named_factory(name: str, policy: Policy, folder: Folder) -> EnvFactory:
    """The run's own env keeps its options. Others of ours get the one that makes their spaces the policy's."""
    own = []
    with suppress(CheckpointError):  # another env is named precisely when the run's own cannot be imported
        parts = (checkpoint.ENV, checkpoint.SOURCE_ENV)
        own = [_own_factory(folder, part) for part in parts if checkpoint.has_part(folder, part)]
    if same := [factory for factory in own if factory.name == name]:
        return same[0]
    options: dict[str, Any] = {}
    if name.removesuffix("_env") in MULTI_AGENT:
        options["num_agents"] = len(by_agent(policy.action_space))
    elif name in PAIRED and is_pixels(space := policy.observation_space) and space.shape:
        options["pixels"] = space.shape[0]
    try:
        named = EnvFactory(name, ENVIRONMENTS.get(name) or find_source(name), options)
        named = replace(named, wrappers=own[0].wrappers, agents_in_tuples=own[0].agents_in_tuples) if own else named
    except ValueError as error:
        raise ConfigError(str(error)) from error
    bare = replace(named, env_config={})
    if same := [factory for factory in own if identity(replace(factory, env_config={})) == identity(bare)]:
        return same[0]
    for factory in own[:1]:
        dropped = [f"`env_config.{key}`" for key in factory.env_config if key not in options]
        if dropped := dropped + ["`max_episode_steps`"] * (factory.max_episode_steps is not None):
            notify(f"`{name}` is not the run's own env, so it does not get the run's {', '.join(dropped)}.")
    return named


def _built(factory: EnvFactory, index: int, *, needs_reward: bool) -> AgentsEnv:
    """All the envs are open together, so each has its own `vector_index`."""
    context = EnvContext(factory.env_config, worker_index=0, vector_index=index)
    try:
        env = guarded(partial(factory, context), f"`{factory.name}`", Care())
        return as_agents(env if needs_reward or isinstance(env, AgentsEnv) else Unpaid(env))
    except ImportError as error:
        raise _cannot_import(f"`{factory.name}`", error) from error
    except (ValueError, TypeError, gym.error.Error) as error:
        raise ConfigError(f"The env `{factory.name}` could not be built. {error}") from error


def _cannot_import(what: str, error: ImportError) -> CheckpointError:
    return CheckpointError(
        f"The env of {what} cannot be imported: {error}. Run from the folder of its file, or name an env."
    )

"""Training experiments and reporting on them: what `rllib train` and `rllib_evo.run` share."""

import math
import os
import shlex
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig

from rllib_evo import cluster, overriding, registry
from rllib_evo.checkpoint.files import POLICY, CheckpointError
from rllib_evo.cli.progress import show_progress
from rllib_evo.cli.ranking import MOST_RANKED, print_ranking, sweep_groups
from rllib_evo.cli.terminal import err, note, number, out
from rllib_evo.experiment.execution import connection, debugging, preparation, running, signals
from rllib_evo.experiment.execution.preparation import Prepared
from rllib_evo.experiment.execution.running import Outcome
from rllib_evo.experiment.execution.signals import Interruption
from rllib_evo.experiment.execution.supervisor import Supervisor
from rllib_evo.experiment.reading import files
from rllib_evo.experiment.reading.spec import Experiment
from rllib_evo.experiment.storing import resuming, storage
from rllib_evo.experiment.storing.storage import Location
from rllib_evo.report.groups import Group
from rllib_evo.results.runs import choices_by_env
from rllib_evo.runtime import diagnosis, resources
from rllib_evo.runtime.episode_metrics import FLAT_RETURN
from rllib_evo.settings import ConfigError, notify


class TrainingError(RuntimeError):
    """A trial failed for good, or the run had to be given up. `outcomes` says how every trial ended."""

    def __init__(self, message: str, outcomes: Sequence[Outcome] = ()) -> None:
        super().__init__(message)
        self.outcomes = list(outcomes)


@dataclass(frozen=True)
class Options:
    resume: bool | Location = False
    dry_run: bool = False
    debug: bool = False
    ray_address: str | None = None
    queue_trials: bool = False
    local_ray: dict[str, Any] = field(default_factory=dict)
    """Arguments of `ray.init` for a private Ray."""


def run(
    experiment: str | os.PathLike[str] | Mapping[str, Any],
    *,
    config: Mapping[str, Any] | None = None,
    stop: Mapping[str, Any] | None = None,
    metric: str | None = None,
    mode: str | None = None,
    storage_path: str | os.PathLike[str] | None = None,
    resume: bool = False,
    dry_run: bool = False,
    debug: bool = False,
    ray_address: str | None = None,
    queue_trials: bool = False,
) -> list[Outcome]:
    """Do what `rllib train` does, and return how each trial ended.

    `experiment` is a file, a dict with the same content, or with `resume` an experiment's folder or URI. The other
    arguments are the command's flags. Bad input raises ValueError, and a failed run `TrainingError`.
    """
    registry.register()  # the program may have shut down a Ray
    resumed: bool | Location = resume
    if isinstance(experiment, Mapping):
        experiments = files.from_document(_with_config_dicts(experiment))
    elif resume and not os.path.isfile(experiment):
        resumed = resuming.find_only_run(os.fspath(experiment))
        experiments = [resuming.stored_at(resumed)[0]]
    else:
        experiments = files.from_file(Path(experiment).expanduser())
    changes = {
        "config": config and dict(config),
        "stop": stop,
        "metric": metric,
        "mode": mode,
        "storage_path": storage_path and os.fspath(storage_path),
    }
    options = Options(resumed, dry_run, debug, ray_address, queue_trials)
    return launch([each.with_entries(changes) for each in experiments], options)


def launch(experiments: list[Experiment], options: Options) -> list[Outcome]:
    if options.debug and options.resume:
        raise ConfigError("--debug cannot resume a run. Start from its checkpoint with --restore.")
    if renamed := {old: new for experiment in experiments for old, new in experiment.renamed.items()}:
        listed = ", ".join(f"{old} -> {new}" for old, new in renamed.items())
        notify(f"Translated: {listed}.")
    experiments = [debugging.without_workers(experiments[0])] if options.debug else experiments
    # With an address, a need for memory is held against the cluster's nodes, not against this machine.
    with overriding.variables(RAY_ADDRESS=options.ray_address) if options.ray_address else ExitStack():
        plans = [preparation.prepare(experiment, resume=options.resume) for experiment in experiments]
    if options.dry_run:
        described = {plan.experiment.name: plan.describe() for plan in plans}
        out.print(yaml.safe_dump(described, sort_keys=False, default_flow_style=None, allow_unicode=True), end="")
        return []

    outcomes, failures = list[Outcome](), list[str]()
    with signals.deferred() as interruption, ExitStack() as stack:
        for plan in plans:
            if plan.resumed:
                stack.enter_context(preparation.exclusive(plan.resumed))
        stack.enter_context(overriding.variables(**{cluster.QUEUE_TRIALS: "1"} if options.queue_trials else {}))
        folders = [folder for plan in plans for folder in plan.experiment.module_folders]
        stack.enter_context(connection.quiet_ray(options.ray_address, folders, **options.local_ray))
        for request in {variant.request for plan in plans for variant in plan.variants}:
            resources.check_fits(request.bundles, request.strategy)
        connection.check_nodes({plan.root for plan in plans})
        interruption.raise_if_requested()
        # All at once, so that a resume finds even the experiments whose turn never came.
        locations = [plan.open_folder() for plan in plans]
        for plan, location in zip(plans, locations, strict=True):
            if not plan.resumed:
                stack.enter_context(preparation.exclusive(location))
        for plan, location in zip(plans, locations, strict=True):
            ended, failure = _train(plan, location, interruption, debug=options.debug)
            outcomes += ended
            failures += [failure] if failure else [outcome.error for outcome in ended if outcome.error]
            if interruption.number is not None and plan is not plans[-1]:
                out.print("Other experiments are yet to run. To continue them all, add --resume to the same command.")
            interruption.raise_if_requested()
    if failures:
        raise TrainingError(failures[0], outcomes)
    return outcomes


def _with_config_dicts(document: Mapping[str, Any]) -> dict[str, Any]:
    """From Python, `config` may be a config object."""
    if isinstance(config := document.get("config"), AlgorithmConfig):
        return {**document, "config": files.changed_attributes(config)}
    return (
        dict(document)
        if "run" in document
        else {k: _with_config_dicts(v) if isinstance(v, Mapping) else v for k, v in document.items()}
    )


def _train(
    plan: Prepared, location: Location, interruption: Interruption, *, debug: bool
) -> tuple[list[Outcome], str | None]:
    """Return how the trials ended, and why the run was given up if it was."""
    experiment, standings, failure = plan.experiment, plan.standings[:1] if debug else plan.standings, None
    _announce(plan, location, debug=debug)
    with show_progress(experiment, standings, live=out.is_terminal and not debug) as on_result:
        if debug:
            outcomes = debugging.run_in_process(experiment, standings[0], location, interruption, on_result)
        else:
            supervisor = Supervisor(experiment, location, interruption, on_result, note)
            outcomes = running.run_with_tune(experiment, standings, location, supervisor)
            failure = supervisor.failure
    if failure is None and outcomes and all(map(_has_no_valid_episode, outcomes)):
        failure = "The run ended without a valid episode: each met a NaN or an infinity, or lost its env."

    groups = sweep_groups(experiment, location) if len(standings) > 1 else []
    for outcome in outcomes:
        subject, result = f"Trial {outcome.label}" if len(standings) > 1 else "Training", outcome.result
        if outcome.is_finished:
            if not groups:
                out.print(f"{subject} ended with {_ending(experiment, result)}.", style="bold")
        elif outcome.error is not None and failure is None:
            err.print(f"{subject} failed:", style="red")
            err.print(outcome.error)
        else:
            err.print(
                f"{subject} stopped. "
                + (f"Its last checkpoint is {outcome.checkpoint}" if outcome.checkpoint else "It has no checkpoint.")
            )
    _tell_findings(outcomes)
    if groups:
        print_ranking(groups, most=MOST_RANKED)
    if failure is not None:
        err.print(f"Error: {failure}", style="red")
    out.print(f"Results are in {location}")
    if sum(outcome.is_finished for outcome in outcomes) < len(standings) and not debug:
        out.print(f"Continue with: rllib train --resume {shlex.quote(str(location))}")
    if failure is None and any(outcome.is_finished for outcome in outcomes):
        have_ended = sum(outcome.is_finished or outcome.error is not None for outcome in outcomes) == len(standings)
        _suggest_commands(experiment, location, groups, is_final=have_ended)
    return outcomes, failure


def _ending(experiment: Experiment, result: dict[str, Any]) -> str:
    goal = experiment.goal().among(result)
    own = f"{goal.name} {number(result[goal.key])} and " if goal.key != FLAT_RETURN and goal.key in result else ""
    return f"{own}a return of {number(result['episode_reward_mean'])} after {result['timesteps_total']:,} steps"


def _tell_findings(outcomes: list[Outcome]) -> None:
    labels = defaultdict(list)
    for outcome in outcomes:
        for sentence in diagnosis.findings(outcome.result) if outcome.is_finished else ():
            labels[sentence].append(outcome.label)
    for sentence, own in labels.items():
        whose = "The run" if len(outcomes) == 1 else "Every trial" if len(own) == len(outcomes) else f"Trial {own[0]}"
        others = f", like {len(own) - 1} more," if 1 < len(own) < len(outcomes) else ""
        note(f"{whose}{others} needs a look. {sentence}")


def _suggest_commands(experiment: Experiment, location: Location, groups: list[Group], *, is_final: bool) -> None:
    envs = {group.env: [peer for peer in groups if peer.env == group.env] for group in groups}
    for env, peers in envs.items():  # scores in different envs cannot be compared
        if peers[1:]:
            scope = f" on {env}" * (len(envs) > 1) + " so far" * (not is_final)
            out.print(f"The best settings{scope} are those of {peers[0].label}.", style="bold")
    # Loading never goes by a target's reward unless it is told to, but the table does.
    target, metric = getattr(experiment.algorithm, "target_return_key", None), None
    if groups[1:] and target and not experiment.goal().metric and math.isfinite(groups[0].trials[0].last(target)):
        metric = target
    runs = {"the winner" if len(envs) == 1 and is_final else "the policy": location}
    if len(envs) > 1:
        with suppress(CheckpointError):  # no checkpoint may have been kept
            winners = choices_by_env(str(location), [POLICY], metric=metric).items()
            runs = {f"the best on {env}": location / choice.folder.parent.name for env, choice in winners}
    for count, (subject, place) in enumerate(runs.items(), 1):
        run = shlex.quote(str(place)) + f" --metric {metric}" * bool(metric)
        out.print(f"Score {subject} with: rllib evaluate {run}")
        if experiment.run in registry.ALGORITHMS:
            file = f"policy-{count}.pt2" if len(runs) > 1 else "policy.pt2"
            out.print(f"Export it with: rllib export {run} --out {file}")
    out.print(f"See the curves with: rllib report {shlex.quote(str(location))}")


def _has_no_valid_episode(outcome: Outcome) -> bool:
    """One of RLlib's own algorithms may just have been stopped before its first episode ended."""
    result = outcome.result
    return outcome.is_finished and math.isnan(result["episode_reward_mean"]) and result.get("episodes_total") != 0


def _announce(plan: Prepared, location: Location, *, debug: bool) -> None:
    experiment = plan.experiment
    envs = ", ".join(
        dict.fromkeys(getattr(each.config.env, "__name__", str(each.config.env)) for each in plan.variants)
    )
    rule = " or ".join(f"{key} reaches {limit:,.10g}" for key, limit in experiment.stop.items())
    rule = rule or experiment.own_end or "interrupted"
    out.print(f"{'Resuming' if plan.resumed else 'Training'} {experiment.run} on {envs} until {rule}.", style="bold")
    if debug:
        out.print("One trial runs in this process, with no remote workers.")
    if not plan.resumed and not location.address.endswith(f"/{storage.folder_name(experiment)}"):
        note(f"An earlier run is left as it is; --resume would continue it. This one goes to {location}.")
    if (goal := experiment.goal()).metric:
        out.print(f"The best policy is the one with the {goal.extreme} {goal.name}.")
    for standing in plan.standings[: plan.num_settled] if plan.resumed else ():
        if standing.is_finished:
            state = "has finished"
        elif standing.record is None:
            state = "has no checkpoint, and starts from the beginning"
        else:
            state = f"goes on after iteration {standing.record.result['training_iteration']}"
        out.print(f"Trial {standing.planned.label} {state}.")

"""Everything about an experiment that can be checked without a cluster."""

from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

from ray.tune import PlacementGroupFactory

from rllib_evo.algorithms.stock.config import StockConfig
from rllib_evo.algorithms.stock.trainable import STOCK
from rllib_evo.config.base import Config
from rllib_evo.experiment.pbt import Population
from rllib_evo.experiment.reading import loggers, schedulers, trials
from rllib_evo.experiment.reading.spec import Experiment
from rllib_evo.experiment.reading.trials import PlannedTrial
from rllib_evo.runtime import diagnosis
from rllib_evo.runtime.env_runner import EVALUATION_KEYS
from rllib_evo.runtime.goal import EVALUATION, RUNNERS, Goal
from rllib_evo.settings import ConfigError, notify, suggestion

_KEYS_FROM_TUNE = ("training_iteration", "time_total_s", "time_this_iter_s", "time_since_restore")
_NEARLY_THE_SAME = 0.8
_KEYS_FROM_RLLIB = ("env_runners/", "learners/", "timers/", "num_")


@dataclass(frozen=True)
class Variant:
    """The trials that differ only in their seed."""

    config: Config | StockConfig
    request: PlacementGroupFactory


def check(experiment: Experiment, planned: list[PlannedTrial]) -> list[Variant]:
    """Return the experiment's variants, or raise ConfigError."""
    algorithm, variants = experiment.algorithm, list[Variant]()
    with experiment.origin.blamed():
        loggers.build(experiment.callbacks)
        scheduler = schedulers.build(experiment.scheduling, experiment.run, seed=0)
        for own in {repr(trial.own | {"seed": 0}): trial.own for trial in planned[::-1]}.values():
            point = trials.config_of(experiment, own)
            config = algorithm.config_class.resolved(point)
            _check_result_keys(experiment, config)
            if isinstance(scheduler, Population):
                scheduler.first_values(point, keep=set())
            variants.insert(0, Variant(config, algorithm.unchecked_resource_request(point)))
    _give_notices(experiment, len(planned))
    return variants


def check_first_result(experiment: Experiment, result: dict[str, Any]) -> None:
    """Keys from an env's `info` or from a callback cannot be checked before the run, and some come only later."""
    can_end = experiment.own_end or any(key in result for key in experiment.stop)
    if (goal := experiment.goal()).is_column:
        _check_first_metric(goal, result)
    purposes = {goal.among(result).key: "choose the best policy"} | dict.fromkeys(experiment.stop, "stop the run")
    for key in (key for key in purposes if key not in result and not key.startswith("evaluation/")):
        section, _, name = key.rpartition("/")
        beside = [other.rpartition("/")[2] for other in result if other.rpartition("/")[0] == section]
        meant = [f"{section}/{each}".lstrip("/") for each in get_close_matches(name, beside, 1, _NEARLY_THE_SAME)]
        absent, hint = f"`{key}` is not in the first result", f" Did you mean `{meant[0]}`?" if meant else ""
        if key in experiment.stop and not can_end and (meant or not key.startswith("env_runners/")):
            advice = " If it comes only later, add a second stop key, such as `time_total_s`."
            raise ConfigError(f"The stop key {absent}, so the run might never end.{hint}{advice}")
        notify(f"The {'stop ' * (key in experiment.stop)}key {absent}, and may never {purposes[key]}.{hint}")


def _check_first_metric(goal: Goal, result: dict[str, Any]) -> None:
    """Its own column is always there. A number that an env gives only on success may come later."""
    keys = [key for key, value in result.items() if key != goal.metric or value == value]
    if goal.among(keys).key not in keys and not goal.key.startswith(EVALUATION + RUNNERS):
        absent, hint = f"The metric `{goal.metric}` is not in the first result", goal.hint(keys)
        if "Did you mean" in hint and not goal.key.startswith(RUNNERS):
            raise ConfigError(f"{absent}.{hint} If it comes only later, name it `{goal.keys[0]}`.")
        notify(f"{absent}, and may never choose the best policy.{hint}")


def _metric_to_check(experiment: Experiment, reported: list[str]) -> str | None:
    """A name in the env's `info` cannot be checked before the run."""
    goal = experiment.goal().among(reported)
    name, sections = goal.key.removeprefix(EVALUATION), {key.partition("/")[0] for key in reported if "/" in key}
    is_key = goal.key in reported or ("/" in name and name.partition("/")[0] in (*sections, "learners"))
    if experiment.metric and experiment.run in STOCK and (not is_key or "/info_" in name):
        raise ConfigError(
            f"RLlib's {experiment.run} reports nothing of the env's `info`, so `{experiment.metric}` cannot be its "
            "metric. Use BaselinePPO or BaselineSAC.",
            "metric",
        )
    return experiment.metric and (goal.key if is_key else goal.keys[0])


def _check_result_keys(experiment: Experiment, config: Config | StockConfig) -> None:
    if config.has_result_callbacks:  # they may add any key, so `check_first_result` has to do
        return
    reported = [*experiment.algorithm.result_keys(), *_KEYS_FROM_TUNE]
    reported += [f"{diagnosis.SECTION}/{name}" for name in diagnosis.NAMES if experiment.run not in STOCK]
    reported += [f"evaluation/env_runners/{key}" for key in EVALUATION_KEYS]
    open_ended = getattr(experiment.algorithm, "open_ended_keys", _KEYS_FROM_RLLIB)
    purposes: dict[Any, str] = {
        _metric_to_check(experiment, reported): "be the metric",
        experiment.checkpoint_config.get("checkpoint_score_attribute"): "rank checkpoints",
        **{experiment.scheduler.get(option): "guide the `scheduler`" for option in ("metric", "time_attr")},
        **dict.fromkeys(experiment.stop, "stop the run"),
    }
    for key in filter(None, purposes):
        if notice := getattr(experiment.algorithm, "key_notices", {}).get(key):
            notify(f"`{key}` will {purposes[key]}. {notice}")
        if key.startswith("evaluation/") and not config.evaluation_interval:
            raise ConfigError(f"The key `{key}` needs `evaluation_interval` in the config.", key)
        if key not in reported and not key.removeprefix("evaluation/").startswith(open_ended):
            hint = suggestion(key, reported) or " It reports `timesteps_total`, `episode_reward_mean` and others."
            raise ConfigError(f"{experiment.run} never reports `{key}`, so it could not {purposes[key]}.{hint}", key)


def _give_notices(experiment: Experiment, num_trials: int) -> None:
    notices = []
    if not (experiment.stop or experiment.own_end):
        notices.append("There is no stop rule, so the run goes on until it is interrupted.")
    if experiment.scheduler["type"] != "fifo" and num_trials < 2:
        notices.append("The `scheduler` has no effect on a single trial. Raise `num_samples`.")
    if experiment.metric and experiment.scheduler.get("metric", experiment.metric) != experiment.metric:
        notices.append("The `scheduler` goes by its own `metric`, not by the experiment's.")
    for notice in notices:
        notify(notice)

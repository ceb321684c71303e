"""Population-based training (Jaderberg et al. 2017, arXiv 1711.09846) whose mutations take effect."""

import json
import math
import warnings
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from ray.tune import Checkpoint, Trainable
from ray.tune.experiment import Trial
from ray.tune.schedulers import PopulationBasedTraining
from ray.tune.search.sample import Domain
from ray.tune.utils import flatten_dict

from rllib_evo import nested, tune_compat
from rllib_evo.checkpoint import files as checkpoint
from rllib_evo.checkpoint.folders import Folder
from rllib_evo.config import rllib_keys
from rllib_evo.experiment.distributions import draw, perturb
from rllib_evo.experiment.search_space import SearchSpace
from rllib_evo.nested import Path
from rllib_evo.registry import tune_name
from rllib_evo.runtime.episode_metrics import FLAT_RETURN
from rllib_evo.runtime.goal import GOAL, Goal
from rllib_evo.settings import ConfigError

SCHEDULE_FILE = "pbt_schedule.json"
SCHEDULE = "pbt_schedule"
"""An attribute of a trial: the values with which its weights were trained, by whom, and from when."""


def pbt(
    name: str, hyperparam_mutations: Mapping[str, Any] | None = None, *, seed: int | None = None, **options: Any
) -> PopulationBasedTraining:
    """Return a PBT scheduler for the algorithm `name`, to give to `tune.run` or a `Tuner`.

    `hyperparam_mutations` replaces the algorithm's default search space, and `seed` fixes the draws. `options` are
    those of Tune's `PopulationBasedTraining`. By default it acts every 10 iterations and maximises the mean return.
    """
    warnings.filterwarnings("ignore", "Consider boosting PBT performance")  # this scheduler switches reuse on itself
    warnings.filterwarnings("ignore", "Using `CheckpointConfig.num_to_keep <= 2`")  # an exploit takes a copy
    return Population(SearchSpace(name, hyperparam_mutations), seed, options)


class Population(tune_compat.PopulationHooks):
    def __init__(self, space: SearchSpace, seed: int | None, options: Mapping[str, Any]) -> None:
        defaults = {"time_attr": "training_iteration", "perturbation_interval": 10}
        super().__init__(hyperparam_mutations=nested.tree_of(space.domains), **defaults | dict(options))
        self.space, self._rng = space, np.random.default_rng(seed)
        self._trials: list[Trial] = []

    def set_search_properties(self, metric: str | None, mode: str | None, **spec: Any) -> bool:
        """What the scheduler or `tune.run` was given goes before our defaults."""
        metric, mode = metric or self._metric or FLAT_RETURN, mode or self._mode or "max"
        if self._metric not in (None, metric) or self._mode not in (None, mode):
            return False
        return bool(super().set_search_properties(None if self._metric else metric, None if self._mode else mode))

    # Values

    def first_values(self, config: Mapping[str, Any], keep: set[Path]) -> dict[Path, Any]:
        """Draw a value for each setting but those in `keep`."""
        given, values = nested.leaves(config), dict[Path, Any]()
        for path, domain in self.space.usable(config).items():
            propose = partial(given.get, path) if path in keep else partial(draw, domain, self._rng)
            values[path] = self.space.valid_value(nested.merged(config, nested.tree_of(values)), path, propose)
        return values

    def mutated(self, config: Mapping[str, Any]) -> dict[str, Any]:
        """Return a config dict in which each setting of the space is perturbed or drawn anew."""
        config = self.space.config_class.translate(config)
        current = nested.leaves(self.space.config_class.resolved(config).settings())

        def propose(domain: Domain, value: Any) -> Any:
            if self._rng.random() < self._resample_probability:
                return draw(domain, self._rng)
            return perturb(domain, value, self._perturbation_factors, self._rng)

        for path, domain in self.space.usable(config).items():
            value = self.space.valid_value(config, path, partial(propose, domain, current.get(path)))
            config = nested.merged(config, nested.tree_of({path: value}))
        return self._custom_explore_fn(config) if self._custom_explore_fn else config

    def explore(self, trial: Trial, donor: Trial) -> dict[str, Any]:
        def is_own(key: str) -> bool:
            return key == "seed" or key.startswith(rllib_keys.RESOURCE_PREFIXES)

        inherited = {key: value for key, value in donor.config.items() if not is_own(key)}
        return self.mutated(inherited | {key: value for key, value in trial.config.items() if is_own(key)})

    # Trials

    def on_trial_add(self, tune_controller: Any, trial: Trial) -> None:
        """Also called for a trial that is retried or resumed, which has its schedule already."""
        if self._metric is None or self._mode is None:
            self.set_search_properties(None, None)
        trial.trainable_name = tune_name(trial.trainable_name)  # RLlib's own need their wrappers
        if trial.get_trainable_cls().reset_config is Trainable.reset_config:  # Tune would wait for ever
            raise ConfigError(
                f"PBT reuses actors, but {trial.trainable_name} has no `reset_config`. Run it by its name."
            )
        super().on_trial_add(tune_controller, trial)
        config = self.space.config_class.translate(trial.config)
        if schedule := getattr(trial, SCHEDULE, None):
            trial.set_config(nested.merged(config, schedule[-1]["values"]))
        else:
            varied = {tuple(key.split("/")) for key in trial.evaluated_params}
            keep = {path for path in nested.leaves(config) if path in varied or not self._trials}
            trial.set_config(nested.merged(config, nested.tree_of(self.first_values(config, keep))))
            self._extend_schedule(trial, [], {})
        if not self._trials and (self._metric, self._mode) != (FLAT_RETURN, "max"):
            experiment = Folder(trial.storage.storage_filesystem, trial.storage.experiment_fs_path)
            if not experiment.has(GOAL):  # under plain Tune
                Goal(self._metric, self._mode).write(experiment)
        if trial not in self._trials:
            self._trials.append(trial)

    def choose_donor(self, donors: list[Trial]) -> Trial:
        return donors[self._rng.integers(len(donors))]

    def copy_checkpoint(self, source: Checkpoint, destination: Checkpoint) -> None:
        checkpoint.copy(Folder(source.filesystem, source.path), Folder(destination.filesystem, destination.path))

    def on_exploit(self, trial: Trial, donor: Trial, result: dict[str, Any]) -> None:
        self._extend_schedule(trial, getattr(donor, SCHEDULE), result)

    def _extend_schedule(self, trial: Trial, earlier: list[dict[str, Any]], result: Mapping[str, Any]) -> None:
        values = {path: value for path, value in nested.leaves(trial.config).items() if path in self.space.domains}
        trial.evaluated_params |= flatten_dict(nested.tree_of(values))
        since = {key: result.get(key, 0) for key in ("training_iteration", "timesteps_total")}
        # Values that were replaced before a single iteration trained nothing.
        earlier = [step for step in earlier if step["training_iteration"] < since["training_iteration"]]
        setattr(trial, SCHEDULE, [*earlier, since | {"trial": trial.experiment_tag, "values": nested.tree_of(values)}])

    # The winner

    def on_trial_complete(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> None:
        self._announce_if_last(trial, self._trials)

    def on_trial_error(self, tune_controller: Any, trial: Trial) -> None:
        if not trial.should_recover():
            self._announce_if_last(trial, [each for each in self._trials if each is not trial])

    def _announce_if_last(self, ending: Trial, candidates: list[Trial]) -> None:
        scores = {each: self.score(flatten_dict(each.last_result)) for each in candidates if each.status != Trial.ERROR}
        scores = {each: score for each, score in scores.items() if not math.isnan(score)}
        if not scores or not all(each.is_finished() or each is ending for each in self._trials):
            return
        winner = max(scores, key=scores.__getitem__)
        value, schedule = flatten_dict(winner.last_result)[self.metric], getattr(winner, SCHEDULE)
        lines = [f"PBT's winner is trial {winner.experiment_tag}, with {self.metric} {value:.4g}. Its schedule:"]
        for step in schedule:
            values = nested.leaves(step["values"]).items()
            listed = ", ".join(f"{nested.dotted(p)} {f'{v:.3g}' if isinstance(v, float) else v}" for p, v in values)
            lines.append(f"  from iteration {step['training_iteration']}, in trial {step['trial']}: {listed}")
        print("\n".join(lines))
        record = {"trial": winner.relative_logdir, "metric": self.metric, "value": float(value), "schedule": schedule}
        try:
            folder = Folder(winner.storage.storage_filesystem, winner.storage.experiment_fs_path)
            folder.write(SCHEDULE_FILE, json.dumps(record, indent=1, default=str).encode())
        except OSError as error:
            warnings.warn(f"{SCHEDULE_FILE} could not be written: {error}", stacklevel=1)

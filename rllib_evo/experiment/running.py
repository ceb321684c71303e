"""Running a checked experiment: through Tune, or in this process for a debugger."""

import json
import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.tune.experiment import Trial
from ray.tune.utils import flatten_dict
from ray.tune.utils.util import SafeFallbackEncoder

from rllib_evo.core import ray_private
from rllib_evo.core.checkpoint import Folder
from rllib_evo.core.config import Config
from rllib_evo.experiment.spec import Experiment
from rllib_evo.experiment.storage import Location

OnResult = Callable[[str, dict[str, Any]], None]
"""Gets a trial's label and its result, with slashes in the keys."""

_QUIET_RAY = {
    "PYTHONWARNINGS": "ignore",  # workers would repeat the notices that this process has shown
    "RAY_AIR_NEW_OUTPUT": "0",
    "RAY_COLOR_PREFIX": "0",
    "RAY_LOGGER_LEVEL": "error",
}


@dataclass(frozen=True)
class Outcome:
    """How one trial ended."""

    label: str
    result: dict[str, Any]
    is_finished: bool
    error: str | None = None


def look_for_modules_in(folder: Path) -> None:
    """Extend the import path here, and in the workers of a Ray that is started afterwards."""
    sys.path.append(str(folder))
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(folder)]))


@contextmanager
def quiet_ray() -> Iterator[None]:
    """Join the cluster in RAY_ADDRESS, or start a private one. A Ray that is running is left as it is."""
    if ray.is_initialized():
        yield
        return
    for name, value in _QUIET_RAY.items():
        os.environ.setdefault(name, value)
    start = ray.init if os.environ.get("RAY_ADDRESS") else ray_private.init_on_loopback
    start(logging_level=logging.CRITICAL)
    # Ray says this of every RLlib runner. The runner group keeps those arguments alive.
    ray_private.hide_worker_lines("has constructor arguments in the object store")
    try:
        yield
    finally:
        ray.shutdown()


def run_with_tune(experiment: Experiment, location: Location, on_result: OnResult) -> list[Outcome]:
    class Forward(tune.Callback):
        def on_trial_result(self, *, trial: Trial, result: dict[str, Any], **info: Any) -> None:
            on_result(_label(trial), flatten_dict(result))

    analysis = tune.run(
        experiment.run,
        name=location.name,
        storage_path=location.root,
        config=experiment.config,
        stop=experiment.stop,
        num_samples=experiment.num_samples,
        checkpoint_config=tune.CheckpointConfig(**experiment.checkpoint_config),
        callbacks=[Forward()],
        raise_on_failed_trial=False,
        verbose=0,
    )
    return [
        Outcome(
            _label(trial),
            flatten_dict(trial.last_result),
            # An interrupt leaves trials TERMINATED too, but not "done".
            is_finished=trial.status == Trial.TERMINATED and bool(trial.last_result.get("done")),
            error=str(trial.get_error()) if trial.status == Trial.ERROR else None,
        )
        for trial in analysis.trials
    ]


def without_workers(experiment: Experiment) -> Experiment:
    """Move runners and Learner into the trial's own process, where a breakpoint can reach them."""
    workers = dict.fromkeys(("num_env_runners", "num_learners", "evaluation_num_env_runners"), 0)
    return experiment.with_config(workers | {"evaluation_parallel_to_training": False})


def run_in_process(experiment: Experiment, config: Config, location: Location, on_result: OnResult) -> list[Outcome]:
    """Run one trial without Tune. Exceptions pass through, for a debugger to catch."""
    folder, lines, saving = Folder.at(str(location)) / "debug", [], experiment.checkpoint_config
    folder.filesystem.create_dir(folder.path)
    algorithm = config.build_algo()
    try:
        is_finished = False
        while not is_finished:
            result = algorithm.train()
            lines.append(json.dumps(result, cls=SafeFallbackEncoder) + "\n")
            flat = flatten_dict(result)
            on_result("debug", flat)
            is_finished = any(key in flat and flat[key] >= limit for key, limit in experiment.stop.items())
            frequency = saving.get("checkpoint_frequency")
            if (is_finished and saving["checkpoint_at_end"]) or (frequency and len(lines) % frequency == 0):
                algorithm.save_to_path((folder / "checkpoint_000000").path, filesystem=folder.filesystem)
    finally:
        folder.write("result.json", "".join(lines).encode())
        algorithm.stop()
    return [Outcome("debug", flat, is_finished=True)]


def _label(trial: Trial) -> str:
    """Tune's tag, such as `0_lr=0.0010`."""
    return str(trial.experiment_tag)

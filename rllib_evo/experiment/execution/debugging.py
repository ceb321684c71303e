"""Running one trial in this process, without Tune, where a debugger can reach it."""

import json
import tempfile
import time
from pathlib import Path
from typing import Any

from ray import tune
from ray.tune.utils import flatten_dict
from ray.tune.utils.util import SafeFallbackEncoder

from rllib_evo.checkpoint import files as checkpoint
from rllib_evo.checkpoint import logs
from rllib_evo.checkpoint.folders import Folder
from rllib_evo.experiment.execution.running import Outcome
from rllib_evo.experiment.execution.signals import Interruption
from rllib_evo.experiment.execution.supervisor import OnResult
from rllib_evo.experiment.reading import checks, trials
from rllib_evo.experiment.reading.spec import Experiment
from rllib_evo.experiment.storing.resuming import Standing, meets
from rllib_evo.experiment.storing.saving import SaveTimer
from rllib_evo.experiment.storing.storage import Location
from rllib_evo.redaction import redacted
from rllib_evo.results.runs import find_checkpoint


def without_workers(experiment: Experiment) -> Experiment:
    """Move runners and Learner into the trial's own process, where a breakpoint can reach them."""
    workers = dict.fromkeys(("num_env_runners", "num_learners", "evaluation_num_env_runners"), 0)
    return experiment.with_config(workers | {"evaluation_parallel_to_training": False})


def run_in_process(
    experiment: Experiment, standing: Standing, location: Location, interruption: Interruption, on_result: OnResult
) -> list[Outcome]:
    """Exceptions pass through, for a debugger to catch."""
    config, trial = trials.config_of(experiment, standing.planned.own), location / "debug"
    folder, saved, is_first, is_finished = trial.folder, None, True, False
    folder.filesystem.create_dir(folder.path)
    folder.write("params.json", json.dumps(redacted(config), indent=1).encode())
    algorithm, timer = experiment.algorithm(config=dict(config)), SaveTimer(experiment.saving)
    algorithm.keep_best_in(folder)
    stream = (log := Path((scratch := tempfile.TemporaryDirectory()).name, "result.json")).open("w")
    try:
        if experiment.restore is not None:
            start = find_checkpoint(experiment.restore, latest=True).folder
            algorithm.restore(tune.Checkpoint(start.path, start.filesystem))
        is_last = False
        while not is_last:
            result = algorithm.train()
            row = {key: value for key, value in result.items() if key != "config" or is_first}
            print(json.dumps(row, cls=SafeFallbackEncoder), file=stream, flush=True)
            flat, is_finished = flatten_dict(result), result["done"] or meets(experiment.stop, result)
            on_result("debug", flat)
            if is_first:
                checks.check_first_result(experiment, flat)
            is_first = False
            is_interrupted, since = interruption.number is not None, time.monotonic()
            is_last = is_finished or is_interrupted
            if is_interrupted or timer.is_due(result | {"done": is_finished}):
                saved = trial / _save(algorithm, folder, experiment.saving["num_to_keep"])
                logs.store(log, folder)
                timer.note_save(time.monotonic() - since)
    finally:
        stream.close()
        logs.store(log, folder, whole=True)
        scratch.cleanup()
        algorithm.stop()
    return [Outcome("debug", str(trial), config, flat, str(saved) if saved else None, is_finished)]


def _save(algorithm: Any, trial: Folder, num_to_keep: int | None) -> str:
    """Return the new checkpoint's name."""
    name = f"{checkpoint.PREFIX}{max(trial.numbered(checkpoint.PREFIX), default=-1) + 1:06d}"
    with tempfile.TemporaryDirectory() as scratch:
        algorithm.save(scratch)
        checkpoint.copy(Folder.at(scratch), trial / name)
    for old in list(trial.numbered(checkpoint.PREFIX).values())[: -num_to_keep if num_to_keep else 0]:
        trial.filesystem.delete_dir(old.path)
    return name

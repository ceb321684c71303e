"""Watching over a Tune run: when to save, what to record, and when to give up."""

import errno
import math
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from ray import tune
from ray.tune.experiment import Trial
from ray.tune.utils import flatten_dict

from rllib_evo import cluster, tune_compat
from rllib_evo.checkpoint.files import TRIAL_RECORD, checkpoint_number
from rllib_evo.checkpoint.folders import Folder
from rllib_evo.experiment.execution.signals import Interruption
from rllib_evo.experiment.pbt import SCHEDULE
from rllib_evo.experiment.reading import checks, trials
from rllib_evo.experiment.reading.spec import Experiment
from rllib_evo.experiment.storing import journal
from rllib_evo.experiment.storing.journal import Record
from rllib_evo.experiment.storing.resuming import meets
from rllib_evo.experiment.storing.saving import SaveTimer
from rllib_evo.experiment.storing.storage import Location
from rllib_evo.redaction import redact
from rllib_evo.runtime import resources
from rllib_evo.settings import ConfigError

OnResult = Callable[[str, dict[str, Any]], None]
"""Gets a trial's label and its result, with slashes in the keys."""

SIGNAL_PATIENCE_S = 20
"""Job schedulers commonly kill 30 seconds after they ask."""
STORE_PATIENCE_S = 60
NODE_PATIENCE_S = 120
_SECONDS_BETWEEN_LOOKS = 2
_PROBE_BYTES = 2**20
_FULL = "the disk is full."


class Brake(tune.Stopper):
    """Tune pickles its stopper, so this holds only the flag."""

    is_pulled = False

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self.is_pulled


class Supervisor(tune.Callback):
    def __init__(
        self,
        experiment: Experiment,
        location: Location,
        interruption: Interruption,
        on_result: OnResult,
        tell: Callable[[str], None],
    ) -> None:
        self._experiment, self._location, self._interruption = experiment, location, interruption
        self._on_result, self._tell = on_result, tell
        self.brake, self._start = Brake(), journal.latest_start(location.folder)
        self.failure: str | None = None
        """Why the whole run was given up."""
        self.finished: set[Trial] = set()
        self._timers: dict[Trial, SaveTimer] = {}
        self._saved_logs: dict[Trial, dict[str, int]] = {}  # their sizes at the checkpoint from which a retry goes on
        self._has_checked_keys = False
        self._last_result_at: dict[Trial, float] = {}
        self._unsaved: set[Trial] = set()
        self._awaited: set[Trial] | None = None  # after a signal: those that are yet to save
        self._next_look = 0.0
        self._short_since: float | None = None

    # Checkpoints and records

    def on_trial_start(self, *, trial: Trial, **info: Any) -> None:
        self._timers.setdefault(trial, SaveTimer(self._experiment.saving))
        self._saved_logs.setdefault(trial, journal.log_sizes(Path(trial.local_path)))
        self._last_result_at[trial], trial.nodes_at_time_limit = time.monotonic(), None

    def on_trial_result(self, *, trial: Trial, result: dict[str, Any], **info: Any) -> None:
        is_wanted = self._timers[trial].is_due(result) or trial in (self._awaited or ())
        result["should_checkpoint"] = is_wanted and not trial.is_saving and not self._gives_way()
        self._last_result_at[trial] = time.monotonic()
        self._unsaved.add(trial)
        self._on_result(trial.experiment_tag, flat := flatten_dict(result))
        if not (self._has_checked_keys or result["done"]):
            self._has_checked_keys = True
            try:
                checks.check_first_result(self._experiment, flat)
            except ConfigError as error:
                self.give_up(str(error))

    def on_checkpoint(self, *, trial: Trial, checkpoint: tune.Checkpoint, **info: Any) -> None:
        """Tune deletes an older checkpoint only after this has returned."""
        folder = Folder(checkpoint.filesystem, checkpoint.path)
        tune_compat.set_last_checkpoint_number(trial, checkpoint_number(folder.path) - 1)  # Tune adds the 1
        self._store(partial(self._seal, trial, folder))
        if self.failure:
            raise OSError(self.failure)
        if trial.status == Trial.RUNNING:  # else PBT has copied it from another
            self._timers[trial].note_save(time.monotonic() - self._last_result_at[trial])
            tune_compat.forgive_failures(trial, trial.num_failures)  # it has got somewhere since
        self._unsaved.discard(trial)
        (self._awaited or set()).discard(trial)

    def on_trial_complete(self, *, trial: Trial, **info: Any) -> None:
        folder = self._location.folder / trial.experiment_tag
        self._store(lambda: journal.write_record(folder, journal.FINISHED, self._record(trial, {}, is_end=True)))
        if not self.failure:
            self.finished.add(trial)

    def _seal(self, trial: Trial, folder: Folder) -> None:
        folder.flush(*(sizes := folder.file_sizes()))
        journal.write_record(folder, TRIAL_RECORD, record := self._record(trial, sizes))
        self._saved_logs[trial] = record.log_sizes

    def _record(self, trial: Trial, file_sizes: dict[str, int], *, is_end: bool = False) -> Record:
        result = {key: value for key, value in trial.last_result.items() if key != "config"}
        result["stopped_early"] = (is_end or bool(result.get("done"))) and not meets(self._experiment.stop, result)
        file_sizes.pop(TRIAL_RECORD, None)
        log_sizes = journal.upload_logs(Path(trial.local_path), self._location.folder / trial.experiment_tag)
        own = trials.own_part(self._experiment, trial.config)
        return Record(own, result, getattr(trial, SCHEDULE, None), log_sizes, file_sizes)

    # Failures

    def on_trial_recover(self, *, trial: Trial, **info: Any) -> None:
        self.on_trial_start(trial=trial)  # Tune has not called it if the trial failed as it was built
        journal.cut_logs(Path(trial.local_path), self._saved_logs[trial])
        start = "its last checkpoint" if trial.has_checkpoint() else "the start"
        if self._await_store():
            tune_compat.forgive_failures(trial, 1)
            self._tell(f"Trial {trial.experiment_tag} goes back to {start}.")
        elif not self.failure:
            self._timers[trial].hurry()
            cause = error_of(trial).strip().rpartition("\n")[2]
            count = f"{trial.num_failures} of {trial.max_failures}"
            self._tell(f"Trial {trial.experiment_tag} failed, and is retried from {start} ({count}): {cause}")

    def on_trial_error(self, *, trial: Trial, **info: Any) -> None:
        self._await_store()
        folder = self._location.folder / trial.experiment_tag
        self._store(lambda: journal.note_failure(folder, error_of(trial)))

    def _store(self, write: Callable[[], None]) -> None:
        while not (self.failure or self._gives_way()):
            try:
                return write()
            except Exception as error:  # Tune would only log it
                if not self._await_store():
                    self.give_up(f"A record could not be written to {self._location}: {redact(str(error))}")

    def _gives_way(self) -> bool:
        with suppress(OSError):  # the write that follows finds that the store is away
            if journal.is_taken_over(self._location.folder, self._start):
                self.give_up(f"Another command has resumed {self._location}, so this one stops and leaves it alone.")
                return True
        return False

    def _await_store(self) -> bool:
        """Return whether the store was away and has come back."""
        if self.failure or (problem := self._store_problem()) is None:
            return False
        self._tell(f"{self._location} cannot be written: {problem} Trying again for {STORE_PATIENCE_S} seconds.")
        deadline = time.monotonic() + STORE_PATIENCE_S
        while time.monotonic() < deadline and self._interruption.number is None:
            time.sleep(_SECONDS_BETWEEN_LOOKS)
            if self._store_problem() is None:
                self._tell(f"{self._location} is back.")
                return True
        fate = "is on a full disk" if problem == _FULL else "has gone away"
        self.give_up(f"{self._location} {fate}. The checkpoints that had arrived there are whole.")
        return False

    def _store_problem(self) -> str | None:
        folder = self._location.folder
        try:
            if not folder.has(journal.EXPERIMENT):
                return "its files are gone."
            folder.write(".probe", bytes(_PROBE_BYTES))
            folder.filesystem.delete_file((folder / ".probe").path)
        except OSError as error:
            return _FULL if error.errno in (errno.ENOSPC, errno.EDQUOT) else f"{redact(str(error)).rstrip('.')}."
        return None

    def give_up(self, reason: str) -> None:
        self.failure, self.brake.is_pulled = self.failure or reason, True

    # Signals and lost nodes

    def on_step_begin(self, *, trials: list[Trial], **info: Any) -> None:
        if self._interruption.number is not None:
            self._wind_down([trial for trial in trials if trial.status == Trial.RUNNING])
        elif time.monotonic() > self._next_look:
            self._next_look = time.monotonic() + _SECONDS_BETWEEN_LOOKS
            self._gives_way()
            self._watch_clock([trial for trial in trials if trial.status == Trial.RUNNING])
            self._watch_cluster({trial.placement_group_factory for trial in trials if not trial.is_finished()})

    def _wind_down(self, running: list[Trial]) -> None:
        if self._awaited is None:
            self._awaited = self._unsaved.intersection(running)
            if self._awaited:
                self._tell("Stopping once this iteration is saved. Send the signal again to stop now.")
        is_busy = any(trial in self._awaited or trial.is_saving for trial in running)
        if not is_busy or time.monotonic() > self._interruption.since + SIGNAL_PATIENCE_S:
            self.brake.is_pulled = True

    def _watch_clock(self, running: list[Trial]) -> None:
        for trial in running if (limit := self._experiment.stop.get("time_total_s")) else ():
            since_result = time.monotonic() - self._last_result_at.get(trial, math.inf)
            if trial.last_result.get("time_total_s", 0) + since_result > limit:
                trial.nodes_at_time_limit = trial.nodes_at_time_limit or cluster.living_node_ids()

    def _watch_cluster(self, requests: set[tune.PlacementGroupFactory]) -> None:
        nodes = [node["Resources"] for node in cluster.living_nodes()]
        problem = next(
            filter(None, (resources.shortage(each.bundles, each.strategy, nodes) for each in requests)), None
        )
        if problem is None or cluster.can_grow():
            self._short_since = None
        elif self._short_since is None:
            self._short_since = time.monotonic()
            self._tell(f"The cluster has lost a node. {problem} Waiting {NODE_PATIENCE_S} seconds for another.")
        elif time.monotonic() > self._short_since + NODE_PATIENCE_S:
            self.give_up(f"The cluster has lost a node, and no other has come. {problem}")


def error_of(trial: Trial) -> str:
    """Return the latest failure, from the local copy: the store may be what failed."""
    latest = Path(trial.error_file).read_text(errors="replace").rpartition("Failure # ")[2]
    return redact(latest.partition("\n")[2].replace("\x1b[36m", "").replace("\x1b[39m", ""))

"""When a trial's next checkpoint is due."""

import time
from collections.abc import Mapping
from typing import Any

from rllib_evo.experiment.reading.spec import CheckpointSettings

SECONDS_BETWEEN_CHECKPOINTS = 60
MOST_TIME_SAVING = 0.05
"""Slow checkpoints come less often, so that they take no more than this share of the time."""


class SaveTimer:
    def __init__(self, settings: CheckpointSettings) -> None:
        self._settings, self._interval = settings, SECONDS_BETWEEN_CHECKPOINTS
        self._next = time.monotonic() + self._interval

    def is_due(self, result: Mapping[str, Any]) -> bool:
        if result.get("should_checkpoint") or (result["done"] and self._settings["checkpoint_at_end"]):
            return True
        frequency = self._settings["checkpoint_frequency"]
        return bool(result["training_iteration"] % frequency == 0 if frequency else time.monotonic() >= self._next)

    def note_save(self, seconds_taken: float) -> None:
        self._next = time.monotonic() + max(self._interval, seconds_taken / MOST_TIME_SAVING)

    def hurry(self) -> None:
        """Save as often as is cheap from now on. A trial that fails more often than it saves would get nowhere."""
        self._interval, self._next = 0, 0

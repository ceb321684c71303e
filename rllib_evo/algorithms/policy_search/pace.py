"""Choosing the number of updates for each env step from what the two cost."""

from collections import deque
from statistics import median

UPDATE_TIME = 2
"""Updates get this many times the time that the env takes."""
FEWEST_UPDATES, MOST_UPDATES = 0.25, 4
"""For each step."""
TIMINGS_KEPT = 15
"""Their median is not moved by one that includes compiling or a pause."""


class Pace:
    """It belongs to the machine, so no checkpoint holds it."""

    def __init__(self) -> None:
        self.step_seconds, self.update_seconds = (deque[float](maxlen=TIMINGS_KEPT) for _ in range(2))

    @property
    def ratio(self) -> float | None:
        """None until both have been timed."""
        if not (self.step_seconds and self.update_seconds):
            return None
        ratio = UPDATE_TIME * median(self.step_seconds) / median(self.update_seconds)
        return min(max(ratio, FEWEST_UPDATES), MOST_UPDATES)

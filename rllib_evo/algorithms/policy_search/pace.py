"""Choosing the number of updates for each env step, and of episodes for each job, from what they cost."""

import math
from collections import deque
from statistics import median

UPDATE_TIME = 1.5
"""Updates get this many times the time that the env takes."""
MOST_UPDATES = 4
"""For each step."""
MOST_OWED = 40_000
"""Updates that a learner which cannot keep up with its runners may still make up for."""
TIMINGS_KEPT = 15
"""Their median is not moved by one that includes compiling or a pause."""
MANY_RUNNERS, JOBS_A_SECOND, MOST_EPISODES = 16, 40, 8
"""With more runners and more jobs than these, runners queue for the driver. So each job gets more episodes."""
ARRIVALS_KEPT = 256


class Pace:
    """It belongs to the machine, so no checkpoint holds it."""

    def __init__(self) -> None:
        self.step_seconds, self.update_seconds = (deque[float](maxlen=TIMINGS_KEPT) for _ in range(2))
        self.arrivals = deque[float](maxlen=ARRIVALS_KEPT)
        """When each of the latest episodes came back."""

    def episodes_per_job(self, runners: int) -> int:
        if runners <= MANY_RUNNERS or len(self.arrivals) < ARRIVALS_KEPT:
            return 1
        seconds = max(self.arrivals[-1] - self.arrivals[0], 1e-3)
        return min(math.ceil(ARRIVALS_KEPT / seconds / JOBS_A_SECOND), MOST_EPISODES)

    def ratio(self, least: float) -> float:
        if not (self.step_seconds and self.update_seconds):
            return least
        return min(max(UPDATE_TIME * median(self.step_seconds) / median(self.update_seconds), least), MOST_UPDATES)

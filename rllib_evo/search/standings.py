"""How a gradient learner and a population have fared, and how the next episodes are shared between them."""

import math
from dataclasses import dataclass, field

import numpy as np

RECORD_MARGIN, FAR_AHEAD = 0.05, 0.25
"""As shares of the range of all returns: by how much a record beats the last, and a clear lead."""
LEARNERS_START, POPULATIONS_START = 10_000, 40_000
"""About the steps that each half needs before a lack of progress means anything."""
BLIND_BELOW = 0.05
"""If the reward changes at fewer of the steps than this, a critic has little to go by, until it shows otherwise."""
USUAL_ODDS, BLIND_ODDS = 1 / 8, 16
"""The population's episodes for each of the learner's, while both are setting records."""


@dataclass
class Half:
    steps: int
    steps_at_record: int
    record: float = -math.inf
    score: float = math.nan
    """In its latest contest."""
    wins: int = 0
    new_episodes: int = 0
    """Since that contest."""
    new_fitness: float = 0
    """Their sum."""
    staleness: float = 1
    """At that contest. It is 1 at a record, and 2 once the half has played as long again without one."""


@dataclass
class Standings:
    learner: Half = field(default_factory=lambda: Half(LEARNERS_START, LEARNERS_START))
    population: Half = field(default_factory=lambda: Half(POPULATIONS_START, POPULATIONS_START))
    lowest: float = math.inf
    highest: float = -math.inf
    steps: int = 0
    reward_changes: int = 0

    def note_episode(self, half: Half, fitness: float, rewards: np.ndarray) -> None:
        half.steps += len(rewards)
        half.new_episodes, half.new_fitness = half.new_episodes + 1, half.new_fitness + fitness
        self.lowest, self.highest = min(self.lowest, fitness), max(self.highest, fitness)
        self.steps += len(rewards) - 1
        self.reward_changes += int(np.count_nonzero(rewards[1:] != rewards[:-1]))

    def note_contest(self, half: Half, score: float) -> bool:
        """Say whether the half has set a record. The learner's goes by its training episodes, which are many more."""
        level = half.new_fitness / half.new_episodes if half is self.learner else score
        if is_record := self.leads(level, half.record, RECORD_MARGIN):
            half.record, half.steps_at_record = level, half.steps
        half.staleness = half.steps / half.steps_at_record
        half.score, half.new_episodes, half.new_fitness = score, 0, 0
        return is_record

    def leads(self, score: float, other: float, margin: float = FAR_AHEAD) -> bool:
        return score > other + margin * (self.highest - self.lowest)

    @property
    def learners_share(self) -> float:
        """Of the episodes. The population's are several times cheaper, so it is given up on more slowly."""
        is_blind = self.reward_changes < BLIND_BELOW * self.steps and not self.learner.score > self.population.score
        odds = BLIND_ODDS if is_blind else USUAL_ODDS
        return 1 / (1 + odds * self.learner.staleness**4 / self.population.staleness)

"""The loop of the hybrids: runners play broods of individuals, and a persistent learner trains in between."""

import time
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, Literal

import numpy as np

from rllib_evo.algorithms.policy_search.config import HybridConfig
from rllib_evo.algorithms.policy_search.pace import MOST_OWED, MOST_UPDATES
from rllib_evo.algorithms.policy_search.population import UPDATES_BETWEEN_POLLS, Individuals
from rllib_evo.algorithms.policy_search.runner import Acting, Played, PolicySearchRunner


@dataclass(eq=False)
class Brood:
    """Individuals that are drawn together, and told together once each has played an episode."""

    kind: Literal["warm-up", "learner", "population", "disowned", "scouts"]
    genomes: np.ndarray  # [K, D]
    seeds: list[int]
    fitness: list[float | None]
    """None until the episode is back, and NaN if it was not valid."""
    acting: Acting = "plain"


class BroodLoop(Individuals):
    """A free runner gets its next job at once, so a slow one holds up no other."""

    saved: ClassVar[tuple[str, ...]] = ("broods", "_updates_owed")

    config: HybridConfig
    broods: list[Brood] = []
    """Those not yet told."""
    _updates_owed = 0.0

    def next_brood(self) -> Brood | None:
        """Return None if nothing can be drawn before an open one is told."""
        raise NotImplementedError

    def note_episode(self, brood: Brood, genome: np.ndarray, played: Played) -> None:
        raise NotImplementedError

    def conclude(self, brood: Brood) -> None:
        raise NotImplementedError

    def advance_broods(self) -> bool:
        """Give the runners and the learner work, and say whether a job came back."""
        self._send_broods()
        is_learning = self._learn(min(UPDATES_BETWEEN_POLLS, self._updates_owed))
        start, results = time.perf_counter(), self.dispatcher.collect(wait=not is_learning)
        if len(results) > 1:  # they should not all wait until the last one's result has been taken in
            self._send_broods()
        for tag, result in results:
            if isinstance(tag, int):
                self.first_results[tag] = result
            else:
                self._receive(tag[0], tag[1], result, time.perf_counter() - start)
        return bool(results)

    @property
    def episodes_per_job(self) -> int:
        return self.pace.episodes_per_job(self.config.num_env_runners)

    def _send_broods(self) -> None:
        while self.dispatcher.has_room and (self._unsent or self._draw()):
            self._send_slots(*self._unsent.pop(0))

    def _draw(self) -> bool:
        if brood := self.next_brood():
            self.broods.append(brood)
            self._queue(brood)
        return brood is not None

    def _queue(self, brood: Brood) -> None:
        slots = [slot for slot, fitness in enumerate(brood.fitness) if fitness is None]
        self._unsent += [(brood, part) for part in self.in_jobs(slots, least=self.episodes_per_job)]

    def _send_slots(self, brood: Brood, slots: list[int]) -> None:
        layout = self.layout.with_spreads() if brood.acting == "drawn" else self.layout
        genomes = [self.scaling.fold(layout, brood.genomes[slot]) for slot in slots]
        seeds = [brood.seeds[slot] for slot in slots]
        job = partial(PolicySearchRunner.record, genomes=genomes, seeds=seeds, acting=brood.acting)
        self.dispatcher.submit(job, (brood, slots))

    def _receive(self, brood: Brood, slots: list[int], played: list[Played], seconds: float) -> None:
        for slot, (episode, rows) in zip(slots, played, strict=True):
            brood.fitness[slot] = episode.fitness
            self.take_in(episode, rows)
            self.count_individual(episode.fitness, is_gradient=brood.kind == "learner")
            self.note_episode(brood, brood.genomes[slot], (episode, rows))
        self.pace.arrivals.extend([time.perf_counter()] * len(played))
        if steps := sum(episode.length for episode, _ in played):
            self.pace.step_seconds.append(seconds / steps)
        self._earn_updates(brood, steps)
        if None not in brood.fitness:
            self.broods.remove(brood)
            self.conclude(brood)

    def _earn_updates(self, brood: Brood, steps: int) -> None:
        """On `auto`, the population's steps earn none, so that it is cheap where the critics are of no use."""
        config, is_auto = self.config, self.config.critic_update_ratio == "auto"
        if config.gradient_share == 0 or not self.is_warm or (is_auto and brood.kind != "learner"):
            return
        if is_auto and config.num_env_runners:  # the learner does what it can, and no runner waits for it
            self._updates_owed = min(self._updates_owed + MOST_UPDATES * steps, MOST_OWED)
        else:
            self._updates_owed += self.update_ratio * steps
            self._learn(self._updates_owed - bool(config.num_env_runners) * self.update_ratio * config.max_critic_lag)

    def _learn(self, updates: float) -> bool:
        if updates >= 1:
            self.train_learner(int(updates), self.config.policy_delay)
            self._updates_owed -= int(updates)
        return updates >= 1

    def drop_broods(self) -> None:
        self.dispatcher.forget()
        self.broods, self._unsent = [], list[tuple[Brood, list[int]]]()

    def forget_replay(self) -> None:
        super().forget_replay()
        self.drop_broods()
        self._updates_owed = 0.0

    def after_restore(self) -> None:
        super().after_restore()
        self._unsent = []
        for brood in self.broods:
            self._queue(brood)

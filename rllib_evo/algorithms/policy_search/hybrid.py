"""Evolution beside a persistent gradient learner, on one replay (after ERL, Khadka & Tumer 2018).

At the end of an iteration, each half that has moved challenges the published policy on new episodes. The winner is
published, the halves learn from each other, and the one that is improving gets more of the next episodes.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from rllib_evo.algorithms.policy_search.broods import Brood, BroodLoop
from rllib_evo.algorithms.policy_search.learners import TwinCriticLearner
from rllib_evo.algorithms.policy_search.persistent_learner import PersistentLearner
from rllib_evo.algorithms.policy_search.runner import Played, PolicySearchRunner
from rllib_evo.envs.summaries import mean_fitness
from rllib_evo.networks.moments import Moments
from rllib_evo.networks.numpy_mlp import last_features
from rllib_evo.runtime.charts import WithinGroup
from rllib_evo.runtime.seeding import draw_seeds
from rllib_evo.search.linear_directions import linear_offsets
from rllib_evo.search.standings import RECORD_MARGIN, Standings
from rllib_evo.updates.decomposition import GOOD_FIT

NUM_SCOUTS, SCOUT_SCALES = 16, (0.5, 4)
"""A scout's outputs have a standard deviation between these two, before their tanh."""
SAMPLED_OBSERVATIONS = 512
HEAD_START = 12.0
"""The episodes that the population earns before its first turn. Its data would swamp the learner's first updates."""
STEPS_FOR_AN_ENV = 50_000
"""The learner plays one more episode side by side for each so many steps of its own. That halves a step's cost, and by
then the delay to its updates is a small part of the run.
"""


class Hybrid(BroodLoop):
    """A subclass supplies the population. Without `persistent_learner`, the class after this one does everything."""

    persistent_learner_class = PersistentLearner
    own_metric_names = (
        *(f"{half}_{name}" for half in ("learner", "population") for name in ("score", "wins")),
        "gradient_share",
        "explained_return",
    )
    charts = (
        WithinGroup(
            "The learner against the population",
            "return in their contests",
            {"search/learner_score": "learner", "search/population_score": "population"},
        ),
        *BroodLoop.charts,
    )
    saved: ClassVar[tuple[str, ...]] = (
        "standings",
        "_turns_owed",
        "_has_evolved",
        "_title",
        "_prospect",
        "_prospects_fitness",
    )

    standings = Standings()
    _turns_owed = 0.0
    """The episodes that the population may play before it is the learner's turn again."""
    _has_evolved = False
    """Since the last contest."""
    _title: float | None = None
    """The published policy's latest score. None while it is the untrained one."""
    _prospect: np.ndarray | None = None
    """The fittest individual since the last contest, if it beat that score. It is for raw observations."""
    _prospects_fitness = -math.inf

    # The population. Its own policy is `genome`.

    def ask(self) -> tuple[np.ndarray, list[int]] | None:
        """Return genomes [K, D] and their episodes' seeds, or None if the last ones must be told first."""
        raise NotImplementedError

    def tell_brood(self, genomes: np.ndarray, fitness: np.ndarray) -> None:
        """Some of `fitness` may be NaN."""
        raise NotImplementedError

    def admit(self, genome: np.ndarray, *, replaces: bool) -> None:
        """Offer the population a policy that a contest has just scored, which may be one that `replaces` its own."""
        raise NotImplementedError

    @property
    def awaits_a_brood(self) -> bool:
        return any(brood.kind == "population" for brood in self.broods)

    def linear_steps(self, genome: np.ndarray, count: int) -> np.ndarray:
        """Draw [count, D] offsets to `genome`, each of which adds a random linear policy of unit size."""
        layout = self.layout
        if self.counts.replay_size:
            seen = self.learner.call(TwinCriticLearner.observations, SAMPLED_OBSERVATIONS)
        elif layout.encoder:  # which may take nothing but real observations, or blank ones
            seen = np.zeros((2, layout.num_inputs), np.float32)
        else:
            seen = self.rng.standard_normal((SAMPLED_OBSERVATIONS, layout.num_inputs), np.float32)
        features = last_features(layout, genome, seen)
        basis = features if self.rows.inputs.images else seen  # little can be done that is linear in pixels
        coefficients = self.rng.standard_normal((count, layout.sizes[-1], basis.shape[1] + 1))
        offsets = linear_offsets(features, Moments.of(basis).scaling().apply(basis), coefficients)
        return np.pad(offsets, ((0, 0), (len(genome) - offsets.shape[1], 0)))

    # Taking turns

    def training_step(self) -> None:
        if self.config.has_learner:
            while not self.advance_broods():
                pass
        else:
            super().training_step()

    @property
    def advance(self) -> Callable[[], object] | None:
        return self.advance_broods if self.config.has_learner else super().advance

    @property
    def gradient_share(self) -> float:
        return self.standings.learners_share if self.config.gradient_share == "auto" else self.config.gradient_share

    def next_brood(self) -> Brood | None:
        if (share := self.gradient_share) == 0:
            return self._plain_brood()
        if not self.is_warm and not self.replay_began:
            return Brood("warm-up", self.genome[None], draw_seeds(self.rng, 1), [None], "random")
        wanted = max(1, self.standings.learner.steps // STEPS_FOR_AN_ENV, self.env_creator.vector_size)
        count = max(min(wanted, self.config.envs_at_once(self.env_creator)), self.episodes_per_job)
        turns = count * (1 - share) / share
        self._turns_owed = min(self._turns_owed, turns)  # the share may have risen since
        if self._turns_owed > 0 and (brood := self._plain_brood()):
            self._turns_owed -= len(brood.seeds)
            return brood
        if self._turns_owed <= 0:
            self._turns_owed += turns
        genomes = np.tile(self.learner.call(PersistentLearner.acting_genome), (count, 1))
        return Brood("learner", genomes, draw_seeds(self.rng, count), [None] * count, "drawn")

    def _plain_brood(self) -> Brood | None:
        if self.standings.wants_scouts and self.rng.random() < self.config.scout_share:
            return Brood("scouts", self._scouts(), draw_seeds(self.rng, NUM_SCOUTS), [None] * NUM_SCOUTS)
        asked = self.ask()
        return asked and Brood("population", *asked, [None] * len(asked[1]))

    def _scouts(self) -> np.ndarray:
        """They keep the population's features and nothing of its behaviour, so they may find another optimum."""
        silent = self.layout.silenced(self.genome)
        scales = np.exp(self.rng.uniform(math.log(SCOUT_SCALES[0]), math.log(SCOUT_SCALES[1]), size=(NUM_SCOUTS, 1)))
        return (silent + scales * self.linear_steps(silent, NUM_SCOUTS)).astype(np.float32)

    def note_episode(self, brood: Brood, genome: np.ndarray, played: Played) -> None:
        (episode, rows), standings = played, self.standings
        if not episode.is_valid:
            return
        standings.note_episode(episode.fitness, self.rows.outcomes(rows)[0])
        if brood.kind == "learner":
            standings.learner.note_episode(episode.fitness, episode.length)
        elif brood.kind != "warm-up":
            standings.population.note_episode(episode.fitness, episode.length)
            if episode.fitness > self._prospects_fitness:
                self._prospect, self._prospects_fitness = self.scaling.fold(self.layout, genome), episode.fitness

    def conclude(self, brood: Brood) -> None:
        if not np.isfinite(fitness := np.array(brood.fitness, float)).any():
            return
        if brood.kind == "scouts":
            self.standings.best_scout = float(np.nanmax(fitness))
        elif brood.kind == "population":
            self.tell_brood(brood.genomes, fitness)
            self._has_evolved = True

    # Contests

    def publish_latest(self) -> None:
        if not self.config.has_learner:
            super().publish_latest()
            return
        explained = self.learner.call(PersistentLearner.decompose_returns)
        self.standings.has_fitted_rewards = explained >= GOOD_FIT
        self.record(explained_return=explained)
        if challengers := self._challengers():
            self._challenge(challengers)
        elif self._title is None:
            super().publish_latest()

    def _challenge(self, challengers: dict[str, np.ndarray]) -> None:
        self._has_evolved = False
        contenders = challengers | {"published": self.published_genome}
        if not (scores := self._contest(contenders)):
            return
        winner = max(scores, key=scores.__getitem__)  # of equals, the first: a challenger
        self.publish_genome(contenders[winner])
        self._title = self._prospects_fitness = scores[winner]
        self._prospect = None
        self.standings.learner.wins += winner == "learner"
        self.standings.population.wins += winner in ("population", "prospect")
        genomes = {name: self.scaling.unfold(self.layout, genome) for name, genome in challengers.items()}
        if own := [name for name in ("population", "prospect") if name in scores]:
            self._settle_population(genomes, scores, max(own, key=scores.__getitem__))
        if "learner" in scores:
            self._settle_learner(genomes["learner"], scores["learner"])

    def _challengers(self) -> dict[str, np.ndarray]:
        """They are for raw observations. The learner waits until it has played more than its contest costs."""
        challengers = {}
        if self.counts.critic_updates and self.standings.learner.new_episodes >= 2 * self.config.num_contest_episodes:
            challengers["learner"] = self.scaling.fold(
                self.layout, self.learner.call(PersistentLearner.averaged_genome)
            )
        if self._has_evolved:
            challengers["population"] = self.folded_genome
        is_promising = self._title is None or self.standings.leads(self._prospects_fitness, self._title, RECORD_MARGIN)
        is_due = challengers or self.gradient_share == 0
        if is_due and self._prospect is not None and is_promising:
            challengers["prospect"] = self._prospect
        return challengers

    def _contest(self, contenders: dict[str, np.ndarray]) -> dict[str, float]:
        """All play from the same starts, without noise. One with no valid episode has no score."""
        count = self.config.num_contest_episodes
        seeds, genomes = draw_seeds(self.rng, count), list(contenders.values())
        job = partial(PolicySearchRunner.record, acting="plain")
        jobs = [
            partial(
                job, genomes=[genomes[slot // count] for slot in part], seeds=[seeds[slot % count] for slot in part]
            )
            for part in self.in_jobs(list(range(count * len(genomes))))
        ]
        played = [each for part in self.run_report(jobs) for each in part]
        self.take_in_comparison(played, keep=True)
        episodes = [episode for episode, _ in played]
        scores = {name: mean_fitness(episodes[count * place :][:count]) for place, name in enumerate(contenders)}
        return {name: score for name, score in scores.items() if math.isfinite(score)}

    def _settle_population(self, genomes: dict[str, np.ndarray], scores: dict[str, float], best: str) -> None:
        """With a record, the `best` of its contenders may pull the learner, and a prospect joins."""
        standings, score = self.standings, scores[best]
        if not standings.note_contest(standings.population, score):
            return
        if standings.leads(score, scores.get("learner", standings.learner.score)):
            self.learner.call(PersistentLearner.pull_actor, genomes[best], self.config.learner_pull)
        if best == "prospect":
            replaces = standings.leads(score, scores.get("population", -math.inf))
            standings.is_polishing &= not replaces
            self.admit(genomes[best], replaces=replaces)

    def _settle_learner(self, genome: np.ndarray, score: float) -> None:
        standings = self.standings
        is_record = standings.note_contest(standings.learner, score)
        is_far_ahead = is_record and standings.leads(score, standings.population.record)
        needs_polish = standings.outclasses_scouts(score) and not standings.population.score > score
        if replaces := is_far_ahead or needs_polish:
            standings.is_polishing = needs_polish
            standings.population.record = max(standings.population.record, score)  # it must beat what it is given
        self.admit(genome, replaces=replaces)

    # What the base asks of a family

    def start(self) -> None:
        self.standings, self._updates_owed, self._title, self._has_evolved = Standings(), 0.0, None, False
        self._turns_owed = -HEAD_START if self.config.gradient_share == "auto" else 0.0
        self._drop_individuals()
        super().start()

    def start_from(self, genome: np.ndarray) -> None:
        super().start_from(genome)
        if self.config.has_learner:
            self.learner.call(PersistentLearner.pull_actor, genome, 1)

    def adopt_weights(self) -> None:
        """The given policy defends its place like any other."""
        self._start_afresh()
        super().adopt_weights()

    def forget_env(self) -> None:
        self._start_afresh()
        if self.config.has_learner:
            self.learner.call(PersistentLearner.forget_returns)
        super().forget_env()

    def _start_afresh(self) -> None:
        self.standings, self._title = Standings(), -math.inf
        self._drop_individuals()

    def _drop_individuals(self) -> None:
        self.drop_broods()
        self._prospect, self._prospects_fitness = None, -math.inf

    def own_metrics(self, result: dict[str, Any]) -> dict[str, float]:
        if not self.config.has_learner:
            return super().own_metrics(result)
        halves = {"learner": self.standings.learner, "population": self.standings.population}
        own = {f"{name}_{key}": getattr(half, key) for name, half in halves.items() for key in ("score", "wins")}
        return super().own_metrics(result) | own | {"gradient_share": self.gradient_share}


class GaussianHybrid(Hybrid):
    """Its population is drawn about a mean."""

    search: Any

    def admit(self, genome: np.ndarray, *, replaces: bool) -> None:
        if replaces:
            self.search = replace(self.search, mean=genome.astype(np.float64))
            for brood in self.broods:  # those in flight play on, but are not told to a mean that has moved elsewhere
                brood.kind = "disowned" if brood.kind == "population" else brood.kind

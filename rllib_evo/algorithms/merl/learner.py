"""MERL's Learner: the agents' replay, and the updates that each is owed."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from ray.rllib.core import DEFAULT_MODULE_ID
from torch import Tensor

from rllib_evo.algorithms.merl.config import WARM_UP_BATCHES, MERLConfig
from rllib_evo.algorithms.merl.replay import JointReplay
from rllib_evo.algorithms.merl.rules import RULES
from rllib_evo.algorithms.merl.teams import Role, TeamLayout
from rllib_evo.envs.info import mean_by_key
from rllib_evo.networks.hardware import assign, to_numpy
from rllib_evo.networks.moments import Moments, Scaling
from rllib_evo.runtime.learner import Learner
from rllib_evo.updates.actor_critic import TYPICAL_NORMALIZED_REWARD

MOST_OBSERVATIONS = 1000
"""On which individuals' actions are compared."""
SAMPLED_OBSERVATIONS = 256
"""Of each agent in each generation, for their scaling."""


class MERLLearner(Learner):
    saved = ("rule", "_owed", "_updates", "_loss", "_moments", "_averages", "_scaling_is_fixed", "_rewards")

    config: MERLConfig
    replay: JointReplay
    _moments: list[Moments] | None = None
    """For each role, with `normalize_observations`."""
    _rewards: list[Moments] = []
    """For each role."""
    _scaling_is_fixed = False
    _averages: list[Tensor] | None = None
    """Of each role's actor, with `mirrored_search`."""

    def build(self) -> None:
        super().build()
        self.team_layout: TeamLayout = self.module[DEFAULT_MODULE_ID].team_layout
        self._capacity = self.config.replay_capacity(self.team_layout.row_bytes)
        self.replay = self.team_layout.replay(self._capacity)
        self.rule = RULES[self.config.rl_algorithm](self.team_layout, self.config, self.rng, self.hardware)
        self._owed = np.zeros(len(self.team_layout.seats))
        self._updates = np.zeros(len(self._owed), int)
        self._loss = math.nan
        self._rewards = [Moments.of(np.empty((0, 1))) for _ in self.team_layout.roles]
        self._inputs = [self.team_layout.inputs[role.agents[0]] for role in self.team_layout.roles]
        if self.config.normalize_observations:
            self._moments = [*map(Moments.of_nothing, self._inputs)]
        if self.config.is_mirrored:
            self._averages = [actor.parameters.clone() for actor in self.rule.actors]
        self.after_restore()

    def after_restore(self) -> None:
        self.rule.scalings = self.scalings() if self._moments else []

    def scalings(self) -> list[Scaling]:
        moments = self._moments or map(Moments.of_nothing, self._inputs)
        parts = zip(moments, self._inputs, self.team_layout.roles, strict=True)
        return [own.input_scaling(inputs, role.layout) for own, inputs, role in parts]

    def _observe(self) -> None:
        for agent, (role, _) in enumerate(self.team_layout.seats):
            if self._moments and not self._scaling_is_fixed and self.replay.size_of(agent):
                ages, inputs = self.replay.draw_ages(agent, SAMPLED_OBSERVATIONS, self.rng), self._inputs[role]
                rows = self.replay.transitions(agent, ages)
                self._moments[role] += Moments.of(inputs.sampled_frames(rows[:, : inputs.size]))
        self.after_restore()

    def _note_rewards(self, tables: Sequence[np.ndarray]) -> None:
        row, is_auto = self.replay.row, self.config.reward_scaling == "auto"
        # Critics that have met no reward hold only noise, which is not worth keeping in a smaller unit.
        have_values = [bool(self._updates.any() and _root_mean_square(own)) for own in self._rewards]
        for rows in map(self.replay.floats, tables):
            for agent, (role, _) in enumerate(self.team_layout.seats):
                self._rewards[role] += Moments.of(rows[rows[:, row.acted][:, agent] > 0, row.rewards[agent], None])
        for role, critics in self.rule.critics_by_role():
            size = _root_mean_square(self._rewards[role]) if is_auto else TYPICAL_NORMALIZED_REWARD
            critics.expect_rewards_of(size, keep_values=have_values[role])

    def remember(self, evolved: Sequence[np.ndarray], explored: Sequence[np.ndarray]) -> None:
        """Store the population's steps and the learners' own."""
        config, replay, stored = self.config, self.replay, np.zeros(len(self._owed))
        if config.experience_filter is not None and evolved:
            evolved = [replay.filtered(np.concatenate(evolved), config.experience_filter, self.rng)]
        tables, capacity = [*evolved, *explored], self._capacity
        total = sum(map(len, tables))
        for rows in tables:
            # Episodes are played side by side, so the latest steps of too large a generation are only their ends.
            is_thinned = total > capacity and not self.team_layout.has_frames  # whose episodes stay in one piece
            replay.add(rows[self.rng.random(len(rows)) < capacity / total] if is_thinned else rows)
            stored += replay.floats(rows)[:, replay.row.acted].sum(0)
        self._note_rewards(tables)
        self._observe()
        # An agent that acts in few steps may never have more than it has in a full replay.
        enough = 0 if max(len(replay), total) >= capacity else WARM_UP_BATCHES * config.train_batch_size
        is_warm = [replay.size_of(agent) >= enough for agent in range(len(stored))]
        # Fractions are carried over, or a small ratio would never come to an update.
        self._owed += config.critic_update_ratio * stored * is_warm * bool(config.num_learner_episodes)

    @torch.inference_mode()
    def train(self, most_rounds: float = math.inf) -> bool:
        """In a round, each agent that is owed an update makes one. Return whether there was any."""
        config, rounds = self.config, 0
        while rounds < most_rounds and (agents := np.flatnonzero(self._owed >= 1).tolist()):
            for agent in agents:
                self._owed[agent] -= 1
                if self.replay.size_of(agent):  # the others' steps may have pushed all of its own out
                    self._updates[agent] += 1
                    ages = self.replay.draw_ages(agent, config.train_batch_size, self.rng, config.prioritization)
                    self._loss = float(self.rule.update(agent, self.replay, ages, self._updates[agent]).square().mean())
                    if not math.isfinite(self._loss):
                        raise FloatingPointError("A critic diverged. Lower `lr` or `reward_scaling`.")
            rounds += 1
            # An average spans at most a tenth of the run, or early on it would still be the untrained actor.
            for average, actor in zip(self._averages or (), self.rule.actors, strict=False):
                average.lerp_(actor.parameters, min(1, config.tau / 2 + 10 / max(1, int(self._updates.max()))))
        return rounds > 0

    def explorers(self) -> list[np.ndarray]:
        """Return each role's actor as it is trained, for raw observations."""
        return self._folded([actor.parameters for actor in self.rule.actors])

    def team(self) -> list[np.ndarray]:
        """Return each role's actor, or any average of it, as a genome without SAC's deviations."""
        actors = self._folded(self._averages) if self._averages else self.explorers()
        return [actor[self._means(role)] for role, actor in zip(self.team_layout.roles, actors, strict=True)]

    def set_team(self, team: Sequence[np.ndarray]) -> None:
        """The scaling is fixed from here on, or its next change would spoil the given team."""
        self._scaling_is_fixed = True
        for index, (role, actor) in enumerate(zip(self.team_layout.roles, self.explorers(), strict=True)):
            actor[self._means(role)] = team[index]
            if self._moments:
                actor = self.rule.scalings[index].unfold(self.rule.actor_layout(role), actor)
            for own in (self.rule.actors[index].parameters, self.rule.targets[index]):
                assign(own, actor)
            if self._averages:
                assign(self._averages[index], actor)

    def _folded(self, actors: Sequence[Tensor]) -> list[np.ndarray]:
        parts = zip(self.rule.scalings, self.team_layout.roles, map(to_numpy, actors), strict=False)
        folded = [scaling.fold(self.rule.actor_layout(role), actor) for scaling, role, actor in parts]
        return folded or [*map(to_numpy, actors)]

    def _means(self, role: Role) -> np.ndarray:
        return self.rule.actor_layout(role).with_outputs(slice(role.layout.sizes[-1]))

    def observations(self) -> list[np.ndarray]:
        """Return some of each agent's, the same number for all. One that has never acted gets zeros."""
        ages = self.rng.integers(max(1, len(self.replay)), size=min(len(self.replay), MOST_OBSERVATIONS))
        return [
            self.replay.transitions(agent, ages)[:, : own.size] for agent, own in enumerate(self.team_layout.inputs)
        ]

    def diagnosis(self) -> dict[str, float]:
        """As means over the roles."""
        if not self.config.num_learner_episodes:
            return {"updates": math.nan}
        critics = dict(self.rule.critics_by_role("own" if "own" in self.rule.critics else "joint"))
        return mean_by_key([actor.figures(critics[role]) for role, actor in enumerate(self.rule.actors)])

    def own_metrics(self) -> dict[str, float]:
        return {"critic_loss": self._loss, "critic_updates": int(self._updates.sum()), "replay_size": len(self.replay)}


def _root_mean_square(moments: Moments) -> float:
    return math.sqrt((moments.mean**2 + moments.variance).item())

"""The jobs that the family's runners do: play episodes, train an individual, explore."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from rllib_evo.algorithms.policy_search.config import PolicySearchConfig
from rllib_evo.envs.batches import Envs
from rllib_evo.envs.pool import EnvPool
from rllib_evo.envs.summaries import EpisodeSummary
from rllib_evo.networks.distributions import squashed_log_std
from rllib_evo.networks.hardware import to_numpy
from rllib_evo.networks.mlp import Layout
from rllib_evo.networks.moments import Moments, Scaling
from rllib_evo.networks.numpy_mlp import StackedMLP
from rllib_evo.networks.passes import fastest_mlp
from rllib_evo.rollout.action_noise import (
    Explore,
    gaussian_noise,
    lasting_noise,
    noise_with_choices,
    random_actions,
    squashed_sample,
)
from rllib_evo.rollout.loop import Actor, Decisions, Trajectories, play, rollout
from rllib_evo.rollout.replay import decided
from rllib_evo.runtime.env_runner import EnvRunner
from rllib_evo.runtime.seeding import draw_seeds, stream
from rllib_evo.search.finite_differences import direction
from rllib_evo.updates.actor_critic import ActorTrainer

Played = tuple[EpisodeSummary, np.ndarray]
"""An episode, and a row for each step. One that met a NaN has none."""
Acting = Literal["plain", "noisy", "drawn", "random"]
"""As the genome says; with `exploration_noise`; from a genome that has log deviations too; or uniformly."""
Kept = Callable[[Trajectories, int, int], np.ndarray]
"""Picks what is kept of an env's first steps."""


@dataclass(frozen=True)
class GradientJob:
    """All that is needed to train one gradient individual."""

    critic: np.ndarray  # [P]
    observations: np.ndarray  # [N, O], from the replay, scaled
    updates: int
    seed: int


@dataclass(frozen=True)
class Rollout:
    """An episode, with the very genome that played it."""

    genome: np.ndarray  # [D]
    episode: EpisodeSummary
    transitions: np.ndarray


@dataclass(frozen=True)
class Segment:
    """Some steps of an exploring episode."""

    steps: int
    transitions: np.ndarray
    ended: EpisodeSummary | None


class PolicySearchRunner(EnvRunner):
    """A genome that comes with a `scaling` or a gradient job is for scaled observations. Any other is for raw ones."""

    config: PolicySearchConfig
    _exploration_noise: Explore | None = None
    _draws: Iterator[np.ndarray]

    def train(self, genome: np.ndarray, training: GradientJob) -> np.ndarray:
        """Return `genome` after the job's actor updates, with a new Adam and a frozen critic."""
        config, hardware, layout = self.config, self.hardware, self._layout
        critic = fastest_mlp(config.critic_layout(layout), hardware.tensor(training.critic), hardware=hardware)
        actor = ActorTrainer(layout, genome, hardware)
        rng, td3 = np.random.default_rng(training.seed), config.td3()
        for _ in range(training.updates):
            rows = rng.integers(len(training.observations), size=config.train_batch_size)
            observations = hardware.tensor(training.observations.take(rows, axis=0))
            actor.update(observations, critic, lr=td3.actor_lr, saturation_penalty=td3.saturation_penalty)
        return to_numpy(actor.parameters)

    def roll_out(self, genome: np.ndarray, scaling: Scaling, seed: int, training: GradientJob | None = None) -> Rollout:
        """Play an individual's episode, after its training if it has any."""
        if training is not None:
            genome = self.train(genome, training)
        return Rollout(genome, *self.record([scaling.fold(self._layout, genome)], [seed])[0])

    def roll_out_mean(self, genome: np.ndarray, seeds: list[int], *, with_rows: bool) -> list[Played]:
        """It gets the action noise of an individual with the same seed, so that the two can be compared."""
        played = self.record([genome] * len(seeds), seeds)
        return [(episode, rows if with_rows else rows[:0]) for episode, rows in played]

    def play_pairs(
        self, genome: np.ndarray, scaling: Scaling, seeds: list[int]
    ) -> list[tuple[list[EpisodeSummary], Moments]]:
        """Play the two individuals along each seed's direction from the same start, so that their luck cancels."""
        offsets = (self.config.weight_noise * self._direction(seed) for seed in seeds)
        genomes = [scaling.fold(self._layout, genome + sign * offset) for offset in offsets for sign in (1, -1)]
        # An env would make the direction's generator of the seed itself.
        starts = [start for seed in seeds for start in 2 * draw_seeds(stream(seed, "start"), 1)]
        played = self.record(genomes, starts, self._sampled_frames)
        pairs = zip(played[::2], played[1::2], strict=True)
        return [([episode for episode, _ in pair], _moments(pair)) for pair in pairs]

    def survey(self, genome: np.ndarray, seeds: list[int]) -> Moments:
        """Return the statistics of what a policy sees."""
        return _moments(self.record([genome] * len(seeds), seeds, self._sampled_frames, acting="plain"))

    def score(self, genome: np.ndarray, seeds: list[int]) -> list[EpisodeSummary]:
        """Play episodes whose transitions are not kept."""
        return play(
            self._pool.batch(min(len(seeds), self.config.envs_at_once(self.env_creator))), self._actor([genome]), seeds
        )

    def explore(self, genome: np.ndarray, steps: int, seed: int, *, acting: Acting) -> Segment:
        """Continue this runner's episode, and its noise."""
        envs = self._exploration_envs
        if seeds := [] if envs.present.any() else [seed]:
            envs.rest()
            self._exploration_noise, self._draws = self._noise(seeds), self._lasting_draws(seeds)
        if acting == "drawn":
            actor = self._drawing_actor([genome], self._draws)
        else:
            noise = random_actions(stream(seed, "actions")) if acting == "random" else self._exploration_noise
            actor = self._actor([genome], noise)
        before, trajectories = envs.lengths[0], rollout(envs, actor, seeds, steps)
        ended, length = next(iter(trajectories.episodes), None), int(envs.lengths[0] - before)
        rows = self.module.rows.of(trajectories, 0, length if ended is None or ended.is_valid else 0)
        return Segment(length, rows, ended)

    def play_module(self, seeds: list[int]) -> list[EpisodeSummary]:
        return self.score(to_numpy(self.module.actor.genome), seeds)

    def record(
        self,
        genomes: list[np.ndarray],
        seeds: list[int],
        kept: Kept | None = None,
        *,
        acting: Acting = "noisy",
    ) -> list[Played]:
        """Play an episode with each genome."""
        played, size, rows = list[Played](), self.config.envs_at_once(self.env_creator), kept or self.module.rows.of
        for batch in (slice(first, first + size) for first in range(0, len(seeds), size)):
            actor = self._actor_for(acting, genomes[batch], seeds[batch])
            trajectories = rollout(self._pool.batch(len(seeds[batch])), actor, seeds[batch])
            for env, episode in enumerate(trajectories.episodes):
                played.append((episode, rows(trajectories, env, episode.length * episode.is_valid)))
        return played

    def _actor_for(self, acting: Acting, genomes: list[np.ndarray], seeds: list[int]) -> Actor:
        if acting == "drawn":
            return self._drawing_actor(genomes, self._lasting_draws(seeds))
        if acting == "random":
            return self._actor(genomes, random_actions(stream(seeds[0], "actions")))
        return self._actor(genomes, self._noise(seeds) if acting == "noisy" else None)

    def _actor(self, genomes: list[np.ndarray], noise: Explore | None = None) -> Actor:
        """Each env has its own genome, or all have the only one."""
        network, actions = StackedMLP(self._layout, np.array(genomes, np.float32)), self._layout.chooses
        squash = actions.squashed if actions else np.tanh

        def act(envs: Envs) -> Decisions:
            outputs = squash(network(envs.inputs[0]))
            return [decided(actions, outputs if noise is None else noise(outputs), envs.inputs[0])]

        return act

    def _drawing_actor(self, genomes: list[np.ndarray], noises: Iterator[np.ndarray]) -> Actor:
        """SAC's squashed Gaussian and softmax, with noise that may last from step to step."""
        network, size = StackedMLP(self._layout.with_spreads(), np.array(genomes, np.float32)), self._layout.sizes[-1]
        actions = self._layout.chooses

        def act(envs: Envs) -> Decisions:
            outputs = network(envs.inputs[0])
            drawn = squashed_sample(actions, outputs[..., :size], squashed_log_std(outputs[..., size:]), next(noises))
            return [decided(actions, drawn, envs.inputs[0])]

        return act

    def _lasting_draws(self, seeds: list[int]) -> Iterator[np.ndarray]:
        rngs = [stream(seed, "noise") for seed in seeds]
        return lasting_noise(rngs, self._layout.sizes[-1], 1, self.config.exploration_correlation)

    def _noise(self, seeds: list[int]) -> Explore | None:
        if not (std := self.config.exploration_noise):
            return None
        rngs, correlation = [stream(seed, "noise") for seed in seeds], self.config.exploration_correlation
        if actions := self._layout.chooses:
            return noise_with_choices(rngs, actions, std, correlation, by_chance=self.config.has_critics)
        return gaussian_noise(rngs, self._layout.sizes[-1], std, correlation)

    def _direction(self, seed: int) -> np.ndarray:
        first = self._layout.first_searched
        return np.pad(direction(seed, self._layout.num_parameters - first), (first, 0))

    def _sampled_frames(self, trajectories: Trajectories, env: int, length: int) -> np.ndarray:
        return self.module.rows.inputs.sampled_frames(trajectories.observations[0][:length, env, 0])

    @cached_property
    def _pool(self) -> EnvPool:
        return self.pool_for(self.module.settings)

    @cached_property
    def _exploration_envs(self) -> Envs:
        """Apart from the pool, where scoring would cut an open episode short."""
        return self.pool_for(self.module.settings, apart=True).batch(1)

    @property
    def _layout(self) -> Layout:
        return self.module.actor.layout


def _moments(played: Sequence[Played]) -> Moments:
    return Moments.of(np.concatenate([observations for _, observations in played]))

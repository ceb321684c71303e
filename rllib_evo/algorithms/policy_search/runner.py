"""The jobs that the family's runners do: play episodes, train an individual, explore."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import gymnasium as gym
import numpy as np

from rllib_evo.acting.action_noise import Explore, gaussian_noise, random_actions
from rllib_evo.acting.episodes import Episode, Played, play
from rllib_evo.acting.mlp_policy import MLPPolicy
from rllib_evo.algorithms.policy_search.config import PolicySearchConfig
from rllib_evo.core.env_runner import EnvRunner
from rllib_evo.core.seeding import draw_seeds, stream
from rllib_evo.envs.summaries import EpisodeSummary
from rllib_evo.learning.compiled_mlp import fastest_mlp
from rllib_evo.learning.mlp import Layout
from rllib_evo.learning.moments import Moments, Scaling
from rllib_evo.learning.replay import columns
from rllib_evo.learning.td3 import ActorTrainer
from rllib_evo.networks.hardware import to_numpy
from rllib_evo.search.finite_differences import direction


@dataclass(frozen=True)
class Lesson:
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
class Stretch:
    """Some steps of an exploring episode."""

    steps: int
    transitions: np.ndarray
    ended: EpisodeSummary | None


class PolicySearchRunner(EnvRunner):
    """A genome that comes with a `scaling` or a lesson is for scaled observations. Any other is for raw ones."""

    config: PolicySearchConfig
    _open_episode: tuple[Episode, Explore | None] | None = None

    def train(self, genome: np.ndarray, lesson: Lesson) -> np.ndarray:
        """Return `genome` after the lesson's actor updates, with a new Adam and a frozen critic."""
        config, hardware, layout = self.config, self.hardware, self._layout
        critic = fastest_mlp(config.critic_layout(layout), hardware.tensor(lesson.critic), hardware=hardware)
        actor = ActorTrainer(layout, genome, hardware)
        rng = np.random.default_rng(lesson.seed)
        lr, penalty = config.actor_learning_rate, config.saturation_penalty
        for _ in range(lesson.updates):
            rows = rng.integers(len(lesson.observations), size=config.train_batch_size)
            observations = hardware.tensor(lesson.observations.take(rows, axis=0))
            actor.update(observations, critic, lr=lr, saturation_penalty=penalty)
        return to_numpy(actor.parameters)

    def roll_out(self, genome: np.ndarray, scaling: Scaling, seed: int, lesson: Lesson | None = None) -> Rollout:
        """Play an individual's episode, after its lesson if it has one."""
        if lesson is not None:
            genome = self.train(genome, lesson)
        return Rollout(genome, *self._play_with_noise(scaling.fold(self._layout, genome), seed))

    def roll_out_mean(self, genome: np.ndarray, seeds: list[int], *, with_rows: bool) -> list[Played]:
        """It gets the action noise of an individual with the same seed, so that the two can be compared."""
        played = [self._play_with_noise(genome, seed) for seed in seeds]
        return [(episode, rows if with_rows else rows[:0]) for episode, rows in played]

    def play_pair(self, genome: np.ndarray, scaling: Scaling, seed: int) -> tuple[list[EpisodeSummary], Moments]:
        """Play the two individuals along the seed's direction from the same start, so that their luck cancels."""
        offset = self.config.weight_noise * direction(seed, len(genome))
        (start,) = draw_seeds(stream(seed, "start"), 1)  # an env would make the direction's generator of `seed`
        pair = [self.roll_out(individual, scaling, start) for individual in (genome + offset, genome - offset)]
        return [each.episode for each in pair], self._moments([each.transitions for each in pair])

    def survey(self, genome: np.ndarray, seeds: list[int]) -> Moments:
        """Return the statistics of what a policy sees."""
        return self._moments([play(self.env, self._policy(genome), seed)[1] for seed in seeds])

    def score(self, genome: np.ndarray, seeds: list[int]) -> list[EpisodeSummary]:
        """Play episodes whose transitions are not kept."""
        policy = self._policy(genome)
        return [play(self.env, policy, seed)[0] for seed in seeds]

    def explore(self, genome: np.ndarray, steps: int, seed: int, *, at_random: bool) -> Stretch:
        """Continue this runner's episode."""
        episode, noise = self._open_episode or (Episode(self._exploration_env, seed), self._noise(seed))
        self._open_episode, length_before = None, episode.length
        explore = random_actions(stream(seed, "actions")) if at_random else noise
        transitions = episode.advance(self._policy(genome), steps, explore)
        if not episode.is_over:
            self._open_episode = episode, noise
        return Stretch(episode.length - length_before, transitions, episode.summary() if episode.is_over else None)

    def play_module(self, seeds: list[int]) -> list[EpisodeSummary]:
        return self.score(to_numpy(self.module.actor.genome), seeds)

    def forget_envs(self) -> None:
        super().forget_envs()
        self._open_episode = None

    @cached_property
    def _exploration_env(self) -> gym.Env[Any, Any]:
        """Apart from `self.env`, where scoring would cut an open episode short."""
        return self.build_env()

    def _play_with_noise(self, genome: np.ndarray, seed: int) -> Played:
        return play(self.env, self._policy(genome), seed, self._noise(seed))

    def _noise(self, seed: int) -> Explore | None:
        std, correlation = self.config.exploration_noise, self.config.exploration_correlation
        bound = np.inf if isinstance(self.action_space, gym.spaces.Discrete) else 1  # clipped scores would tie
        return gaussian_noise(stream(seed, "noise"), self._layout.sizes[-1], std, correlation, bound) if std else None

    def _policy(self, genome: np.ndarray) -> MLPPolicy:
        return self.config.make_policy(self.observation_space, self.action_space, genome)

    @property
    def _layout(self) -> Layout:
        return self.module.actor.layout

    def _moments(self, rows: list[np.ndarray]) -> Moments:
        return Moments.of(columns(np.concatenate(rows), self._layout.sizes[0]).observation)

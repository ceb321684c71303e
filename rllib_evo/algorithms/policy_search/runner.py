"""The jobs that the family's runners do: play episodes, train an individual, explore."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np

from rllib_evo.acting.episodes import Episode, EpisodeSummary, play
from rllib_evo.acting.policy import MLPPolicy
from rllib_evo.core.env_runner import EnvRunner
from rllib_evo.core.seeding import draw_seeds
from rllib_evo.learning.hardware import to_numpy
from rllib_evo.learning.mlp import MLP
from rllib_evo.learning.td3 import ActorTrainer

if TYPE_CHECKING:
    from rllib_evo.algorithms.policy_search.config import PolicySearchConfig


@dataclass(frozen=True)
class Lesson:
    """All that is needed to train one gradient individual."""

    critic: np.ndarray  # [P]
    observations: np.ndarray  # [N, O], from the replay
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
    config: "PolicySearchConfig"
    _open_episode: Episode | None = None

    def train(self, genome: np.ndarray, lesson: Lesson) -> np.ndarray:
        """Return `genome` after the lesson's actor updates, with a new Adam and a frozen critic."""
        config, hardware, layout = self.config, self.hardware, self.module.actor.layout
        critic = MLP(config.critic_layout(layout), hardware.tensor(lesson.critic), dtype=hardware.dtype)
        actor = ActorTrainer(layout, genome, hardware)
        rng = np.random.default_rng(lesson.seed)
        lr, penalty = config.actor_learning_rate, config.saturation_penalty
        for _ in range(lesson.updates):
            rows = rng.integers(len(lesson.observations), size=config.train_batch_size)
            observations = hardware.tensor(lesson.observations.take(rows, axis=0))
            actor.update(observations, critic, lr=lr, saturation_penalty=penalty)
        return to_numpy(actor.parameters)

    def roll_out(self, genome: np.ndarray, seed: int, lesson: Lesson | None = None) -> Rollout:
        """Play an individual's episode, after its lesson if it has one."""
        if lesson is not None:
            genome = self.train(genome, lesson)
        return Rollout(genome, *play(self.env, self._policy(genome), seed))

    def score(self, genome: np.ndarray, seeds: list[int]) -> list[EpisodeSummary]:
        """Play episodes whose transitions are not kept."""
        policy = self._policy(genome)
        return [play(self.env, policy, seed)[0] for seed in seeds]

    def explore(self, genome: np.ndarray, steps: int, seed: int, noise: float | None) -> Stretch:
        """Continue this runner's episode with Gaussian action noise, or at random if `noise` is None."""
        rng = np.random.default_rng(seed)

        def perturb(action: np.ndarray) -> np.ndarray:
            if noise is None:
                return rng.uniform(-1, 1, len(action))
            return (action + noise * rng.standard_normal(len(action))).clip(-1, 1)

        episode = self._open_episode or Episode(self._exploration_env, *draw_seeds(rng, 1))
        self._open_episode, length_before = None, episode.length
        transitions = episode.advance(self._policy(genome), steps, perturb)
        if not episode.is_over:
            self._open_episode = episode
        return Stretch(episode.length - length_before, transitions, episode.summary() if episode.is_over else None)

    def play_module(self, seeds: list[int]) -> list[EpisodeSummary]:
        return self.score(to_numpy(self.module.actor.genome), seeds)

    @cached_property
    def _exploration_env(self) -> gym.Env[Any, Any]:
        """Apart from `self.env`, where scoring would cut an open episode short."""
        return self.build_env()

    def _policy(self, genome: np.ndarray) -> MLPPolicy:
        return self.config.make_policy(self.observation_space, self.action_space, genome)

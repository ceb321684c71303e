"""Playing episodes of a deterministic actor straight into arrays."""

import math
from typing import Any

import gymnasium as gym
import numpy as np

from rllib_evo.acting.action_noise import Explore
from rllib_evo.acting.mlp_policy import MLPPolicy
from rllib_evo.envs.info import UNTRANSFORMED_REWARD, InfoLog
from rllib_evo.envs.summaries import EpisodeSummary
from rllib_evo.envs.time_limits import EndlessEpisodeError, longest_episode
from rllib_evo.learning.replay import pack

Played = tuple[EpisodeSummary, np.ndarray]


class Episode:
    """One episode, played all at once or a stretch at a time."""

    def __init__(self, env: gym.Env[Any, Any], seed: int) -> None:
        self._env, self._longest = env, longest_episode(env)
        self._observation, _ = env.reset(seed=seed)
        self._total_reward = self._transformed_return = 0.0
        self._info = InfoLog()
        self.length = 0
        self.is_over = False

    def advance(self, policy: MLPPolicy, max_steps: float = math.inf, explore: Explore | None = None) -> np.ndarray:
        """Play until the episode ends or `max_steps` have passed, and return their replay rows.

        A stretch that holds anything not finite ends the episode and gives no rows.
        """
        step, flatten, log_info = self._env.step, policy.flatten, self._info.add
        observation = self._observation
        observations = [np.array(flatten(observation), np.float32)]  # copies: envs may reuse their arrays
        policy.check_size(observations[0])
        actions: list[np.ndarray] = []
        rewards: list[float] = []
        terminated = truncated = broken = False
        total_reward = self._total_reward
        limit = min(max_steps, self._longest - self.length)
        with np.errstate(over="ignore", invalid="ignore"):
            while len(rewards) < limit and not (terminated or truncated):
                action = policy.unit_action(observations[-1])
                if broken := math.isnan(action.dot(action)):  # the quickest look at every entry
                    break
                if explore is not None:
                    action = explore(action)
                observation, reward, terminated, truncated, info = step(policy.to_action(action))
                observations.append(np.array(flatten(observation), np.float32))
                actions.append(action)
                rewards.append(float(reward))
                total_reward += float(info.get(UNTRANSFORMED_REWARD, reward))
                log_info(info)
            action_table = np.array(actions).reshape(len(actions), policy.num_outputs)
            rows = pack(np.array(observations), action_table, np.array(rewards), terminated=bool(terminated))

        self._observation = observation
        self.length += len(rewards)
        if broken or not np.isfinite(rows).all():
            self._total_reward, self.is_over = math.nan, True
            return rows[:0]
        self._total_reward, self._transformed_return = total_reward, self._transformed_return + sum(rewards)
        self.is_over = bool(terminated or truncated)
        if not self.is_over and self.length >= self._longest:
            raise EndlessEpisodeError
        return rows

    def summary(self) -> EpisodeSummary:
        info = self._info.means(), self._info.finals()
        return EpisodeSummary(self._total_reward, self.length, *info, transformed_return=self._transformed_return)


def play(env: gym.Env[Any, Any], policy: MLPPolicy, seed: int, explore: Explore | None = None) -> Played:
    """Play one episode. Return its summary and its replay rows."""
    episode = Episode(env, seed)
    rows = episode.advance(policy, explore=explore)
    return episode.summary(), rows

"""Scoring any policy through its public `act`."""

from dataclasses import dataclass
from typing import Any

import gymnasium as gym

from rllib_evo.acting.policy import Policy
from rllib_evo.envs.time_limits import EndlessEpisodeError, longest_episode


@dataclass(frozen=True)
class Score:
    total_reward: float
    length: int
    success: bool | None
    """What the last step's `info` says under `is_success` or `success`, if anything."""


def score(env: gym.Env[Any, Any], policy: Policy, seed: int) -> Score:
    observation, _ = env.reset(seed=seed)
    policy.reset()
    total_reward, length, is_over = 0.0, 0, False
    longest = longest_episode(env)
    while not is_over:
        if length >= longest:
            raise EndlessEpisodeError
        observation, reward, terminated, truncated, info = env.step(policy.act(observation))
        total_reward, length, is_over = total_reward + float(reward), length + 1, terminated or truncated
    success = info.get("is_success", info.get("success"))
    return Score(total_reward, length, None if success is None else bool(success))

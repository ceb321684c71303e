"""The result keys that every algorithm has, and their metrics for a set of episodes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from rllib_evo.envs.info import mean_by_key, with_failures
from rllib_evo.envs.summaries import EpisodeSummary, mean_return

STEPS = "num_env_steps_sampled_lifetime"
RETURN = "episode_return_mean"
FLAT_RETURN = f"env_runners/{RETURN}"
INVALID_EPISODES = "num_invalid_episodes_lifetime"
ENV_FAILURES = "num_env_failures_lifetime"
AGENT_RETURNS = "agent_episode_returns_mean"
OLD_RESULT_KEYS = {
    "episode_reward_mean": RETURN,
    "episode_reward_min": "episode_return_min",
    "episode_reward_max": "episode_return_max",
    "episode_len_mean": "episode_len_mean",
    "timesteps_total": STEPS,
}
"""Top-level keys that repeat one under `env_runners`."""


def return_metrics(episodes: Sequence[EpisodeSummary]) -> dict[str, Any]:
    """Return RLlib's usual keys, over the valid episodes."""
    valid = [episode for episode in episodes if episode.is_valid]
    returns = [episode.total_reward for episode in valid]
    return {
        "episode_return_mean": mean_return(valid),
        "episode_return_min": min(returns, default=math.nan),
        "episode_return_max": max(returns, default=math.nan),
        "episode_len_mean": float(np.mean([float(episode.length) for episode in valid] or [math.nan])),
        "num_episodes": len(valid),
    }


def episode_metrics(episodes: Sequence[EpisodeSummary]) -> dict[str, Any]:
    """Add the agents' returns, and the means of the env's `info`."""
    valid = [episode for episode in episodes if episode.is_valid]
    return return_metrics(valid) | {
        AGENT_RETURNS: mean_by_key([episode.agent_returns for episode in valid]),
        "info_mean": mean_by_key(with_failures([episode.info_mean for episode in valid])),
        "info_final": mean_by_key(with_failures([episode.info_final for episode in valid])),
    }

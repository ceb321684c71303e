"""Seeing through Gymnasium's `NormalizeReward`, whose scale drifts so that a better policy's return need not rise."""

from typing import Any

import gymnasium as gym

from rllib_evo.envs.info import UNTRANSFORMED_REWARD
from rllib_evo.envs.time_limits import layers


class _NotingReward(gym.Wrapper[Any, Any, Any, Any]):
    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observation, reward, terminated, truncated, {UNTRANSFORMED_REWARD: reward} | info


def note_unscaled_rewards(env: Any) -> None:
    """Put the reward from before that wrapper in `info`, from which returns are reported."""
    for layer in list(layers(env)):
        if isinstance(layer, gym.wrappers.NormalizeReward):
            layer.env = _NotingReward(layer.env)

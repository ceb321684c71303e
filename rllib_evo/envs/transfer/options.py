"""The options that every env of a pair takes."""

from collections.abc import Callable
from typing import Any, Literal

import gymnasium as gym

from rllib_evo.envs.filming import VIDEO_SIZE
from rllib_evo.envs.options import Section
from rllib_evo.envs.transfer.wrappers import Disturbed, Filmed
from rllib_evo.settings import ConfigError, NonNegative, Number, PositiveCount


class Options(Section):
    pixels: PositiveCount | None = None
    """Observe square frames of this size instead of the state."""
    randomise: Literal["narrow", "wide"] | None = None
    action_noise: NonNegative = 0
    action_bias: Number | list[Number] = 0
    observation_noise: NonNegative = 0
    render_mode: Literal["rgb_array"] | None = None

    def dressed(self, build: Callable[[int], gym.Env[Any, Any]]) -> gym.Env[Any, Any]:
        """`build` takes the size of the env's pictures."""
        env = build(self.pixels or VIDEO_SIZE)
        if isinstance(self.action_bias, list) and env.action_space.shape != (len(self.action_bias),):
            raise ConfigError(
                f"`action_bias` should be one number, or one for each of {env.action_space}.", "action_bias"
            )
        env = Filmed(env, self.pixels) if self.pixels else env
        disturbances = {name: getattr(self, name) for name in ("action_noise", "action_bias", "observation_noise")}
        return Disturbed(env, **disturbances) if any(disturbances.values()) else env

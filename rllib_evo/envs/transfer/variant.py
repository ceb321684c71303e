"""Any of Gymnasium's MuJoCo envs, with other physics or another look."""

import copy
from typing import Any, Literal, cast

import gymnasium as gym
import mujoco
import numpy as np
from gymnasium.envs.mujoco import MujocoEnv

from rllib_evo.envs.sources import find_source
from rllib_evo.envs.transfer.looks import Look, Studio
from rllib_evo.envs.transfer.options import Options
from rllib_evo.envs.transfer.overrides import extremes, read, varies
from rllib_evo.envs.transfer.physics import Physics, apply_physics
from rllib_evo.envs.transfer.wrappers import Step
from rllib_evo.settings import ConfigError, PositiveCount


class VariantOptions(Options):
    base: str
    base_config: dict[str, Any] = {}
    physics: dict[str, Any] = {}
    look: dict[str, Any] = {}
    ranges: dict[Literal["narrow", "wide"], dict[Literal["physics", "look"], dict[str, Any]]] = {}
    """What `randomise` puts in the place of `physics` and `look`."""
    action_repeat: PositiveCount = 1
    quality: Literal["cheap", "full"] = "cheap"


def variant(**given: Any) -> gym.Env[Any, Any]:
    options = VariantOptions.given(given)
    if options.randomise:
        if options.randomise not in options.ranges:
            raise ConfigError(
                f"To be randomised, the env needs the option `ranges.{options.randomise}`.",
                f"ranges.{options.randomise}",
            )
        options = options.model_copy(update={str(k): v for k, v in options.ranges[options.randomise].items()})
    base = find_source(options.base)(options.base_config)
    if not isinstance(base.unwrapped, MujocoEnv):
        raise ConfigError(f"`base` cannot be {options.base!r}: it should be one of Gymnasium's MuJoCo envs.", "base")
    return options.dressed(lambda size: Variant(base, options, size))


class Variant(gym.Wrapper[Any, Any, Any, Any]):
    render_mode = "rgb_array"

    def __init__(self, base: gym.Env[Any, Any], options: VariantOptions, size: int) -> None:
        super().__init__(base)
        self._inner = cast(MujocoEnv, base.unwrapped)
        self._options, self._rng = options, np.random.default_rng()
        self._nominal, self._scratch = copy.copy(self._inner.model), mujoco.MjData(self._inner.model)
        self.metadata = base.metadata | {"render_fps": round(1 / (self._inner.dt * options.action_repeat))}
        physics, looks = extremes(Physics, "physics", options.physics), extremes(Look, "look", options.look)
        for each in physics:
            apply_physics(each, self._inner.model, self._nominal, self._scratch)
        self.studio = Studio(self._inner, looks, size, cheap=options.quality == "cheap")
        self._physics_varies, self._look_varies = varies(options.physics), varies(options.look)
        self._look_seed: int | None = None

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            self._rng = np.random.default_rng([seed, 2])  # apart from the env's own stream
        if self._look_varies:
            self._look_seed = int(self._rng.integers(2**31))  # painting waits until somebody looks
        if self._physics_varies:
            physics = read(Physics, "physics", self._options.physics, self._rng)
            apply_physics(physics, self._inner.model, self._nominal, self._scratch)
        return self.env.reset(seed=seed, options=options)

    def step(self, action: np.ndarray) -> Step:
        total = 0.0
        for _ in range(self._options.action_repeat):
            observation, reward, terminated, truncated, info = self.env.step(action)
            total += float(reward)
            if terminated or truncated:
                break
        return observation, total, terminated, truncated, info

    def render(self) -> Any:
        if self._look_seed is not None:
            rng, self._look_seed = np.random.default_rng(self._look_seed), None
            self.studio.show(read(Look, "look", self._options.look, rng), rng)
        return self.studio.picture(self._inner.data.qpos)

    def close(self) -> None:
        self.studio.close()
        super().close()

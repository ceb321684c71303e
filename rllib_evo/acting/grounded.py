"""Playing episodes of a source or a target. In a grounded source, frames are redrawn and actions are replaced."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import gymnasium as gym
import numpy as np

from rllib_evo.acting.pixel_policy import Eyes
from rllib_evo.envs.info import UNTRANSFORMED_REWARD, InfoLog
from rllib_evo.envs.spaces import UnitBox, flattener
from rllib_evo.envs.summaries import EpisodeSummary
from rllib_evo.envs.time_limits import EndlessEpisodeError, longest_episode
from rllib_evo.envs.transfer.wrappers import is_pixels, state_in
from rllib_evo.learning.episode_rows import row_type
from rllib_evo.learning.gaussian import GaussianLayout
from rllib_evo.learning.mlp import Vector
from rllib_evo.learning.numpy_mlp import NumpyMLP
from rllib_evo.models.pixels import Encoder

Manner = Literal["greedy", "sampling", "random"]
INPUT_CLIP = 5


class GaussianActor:
    """For one input at a time."""

    def __init__(self, layout: GaussianLayout, parameters: np.ndarray) -> None:
        self._layout, self._parameters = layout, parameters
        self._network = NumpyMLP(layout.mlp, layout.of_mlp(parameters))

    def draw(self, x: np.ndarray, rng: np.random.Generator | None) -> np.ndarray:
        """Without `rng`, return the mean."""
        mean, log_std = self._layout.mean_and_log_std(self._network.forward(x), self._parameters)
        return mean if rng is None else mean + np.exp(log_std) * rng.standard_normal(len(mean), np.float32)


def scaled_inputs(x: Vector, centre: Vector, scale: Vector) -> Vector:
    return ((x - centre) / scale).clip(-INPUT_CLIP, INPUT_CLIP)


@dataclass(frozen=True)
class ActionTransform:
    """T: the action that makes the source move as the target would."""

    gaussian: GaussianActor
    centre: np.ndarray
    scale: np.ndarray
    form: Literal["residual", "direct"]
    strength: float
    reach: float
    samples: bool

    def __call__(
        self, features: np.ndarray, action: np.ndarray, rng: np.random.Generator | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the action to apply, and the Gaussian's draw."""
        inputs = scaled_inputs(np.concatenate([features, action]), self.centre, self.scale)
        draw = self.gaussian.draw(inputs, rng if self.samples else None)
        if self.form == "residual":
            applied = action + self.strength * self.reach * np.tanh(draw)
        else:
            applied = self.strength * np.tanh(draw) + (1 - self.strength) * action
        return applied.clip(-1, 1), draw


Transform = Callable[[np.ndarray, np.ndarray, np.random.Generator | None], tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class GroundedEpisode:
    """An episode. Each array has an entry for each row, and none if the episode met a NaN."""

    summary: EpisodeSummary
    rows: np.ndarray
    """They hold what the policy saw and chose: a redrawn frame, and the action before the transform."""
    features: np.ndarray
    policy_draws: np.ndarray
    transform_draws: np.ndarray


@dataclass(frozen=True)
class GroundedPlayer:
    """A policy, bare or with the two maps that ground the source."""

    actor: GaussianActor
    encoder: Encoder | None = None
    device: str = "cpu"
    redraw: Callable[[np.ndarray], np.ndarray] | None = None
    transform: Transform | None = None
    reads_state: bool = False
    """From `info`, as a source of pixels gives it."""

    def play(
        self,
        env: gym.Env[Any, Any],
        seed: int,
        manner: Manner,
        max_steps: float = math.inf,
        watch: Callable[[Any, float, dict[str, Any]], None] | None = None,
    ) -> GroundedEpisode:
        """`watch` gets the env's own observation, the return so far and `info`, after the reset and each step."""
        box: Any = env.action_space
        rng = np.random.default_rng([seed, 3])  # apart from the streams of the env and its wrappers
        to_box, longest = UnitBox(box).to_box, longest_episode(env)
        read = self._reader(env.observation_space)
        see = Eyes(self.encoder, self.device) if self.encoder else np.asarray
        noise, log, table = None if manner == "greedy" else rng, InfoLog(), []
        (observation, info), reward, terminated, truncated = env.reset(seed=seed), 0.0, False, False
        total_reward = 0.0
        with np.errstate(over="ignore", invalid="ignore"):
            while True:
                if watch:
                    watch(observation, total_reward, info)
                seen = read(observation)
                features = see(seen)
                draw = self.actor.draw(features, noise)
                action = rng.uniform(-1, 1, len(draw)).astype(np.float32) if manner == "random" else np.tanh(draw)
                applied, correction = self.transform(features, action, noise) if self.transform else (action, ())
                state = np.array(state_in(info) if self.reads_state else (), np.float32).ravel()
                table.append((seen, state, action, reward, features, draw, correction))
                if terminated or truncated or len(table) > max_steps or math.isnan(applied[0]):
                    break
                if len(table) > longest:
                    raise EndlessEpisodeError
                observation, paid, terminated, truncated, info = env.step(to_box(applied))
                reward = float(paid)
                total_reward += float(info.get(UNTRANSFORMED_REWARD, reward))
                log.add(info)
        return _episode(table, total_reward, log, terminated=bool(terminated))

    def _reader(self, space: gym.Space[Any]) -> Callable[[Any], np.ndarray]:
        """Its results are copies, since envs may reuse their arrays."""
        flatten = flattener(space)
        return (self.redraw or np.array) if is_pixels(space) else lambda x: np.array(flatten(x), np.float32)


def _episode(table: list[tuple[Any, ...]], total_reward: float, log: InfoLog, *, terminated: bool) -> GroundedEpisode:
    seen, states, actions, rewards, *arrays = map(np.array, zip(*table, strict=True))
    rows = np.zeros(len(table), row_type(seen.shape[1:], seen.dtype, states.shape[1], actions.shape[1]))
    rows["observation"], rows["state"], rows["action"], rows["step"] = seen, states, actions, range(len(rows))
    rows["reward"][:-1], rows["is_last"][-1], rows["terminated"][-1] = rewards[1:], True, terminated
    is_valid = all(np.isfinite(each).all() for each in (states, rewards, *arrays))
    summary = EpisodeSummary(total_reward if is_valid else math.nan, len(rows) - 1, log.means(), log.finals())
    return GroundedEpisode(summary, *(each[: None if is_valid else 0] for each in (rows, *arrays)))

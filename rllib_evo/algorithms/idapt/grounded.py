"""Playing episodes of a source or a target. In a grounded source, frames are redrawn and actions are replaced."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import gymnasium as gym
import numpy as np
import torch

from rllib_evo.algorithms.idapt.episode_rows import row_type
from rllib_evo.algorithms.idapt.gaussian import GaussianLayout
from rllib_evo.envs.batches import Envs
from rllib_evo.envs.looped import GymnasiumEnvs
from rllib_evo.envs.summaries import EpisodeSummary
from rllib_evo.envs.transfer.wrappers import is_pixels, state_in
from rllib_evo.networks.mlp import Vector
from rllib_evo.networks.numpy_mlp import StackedMLP
from rllib_evo.networks.pixels import Encoder
from rllib_evo.rollout.loop import Decisions, play

Manner = Literal["greedy", "sampling", "random"]
INPUT_CLIP = 5


class GaussianActor:
    """For one input at a time."""

    def __init__(self, layout: GaussianLayout, parameters: np.ndarray) -> None:
        self._layout, self._parameters = layout, parameters
        self._network = StackedMLP(layout.mlp, layout.of_mlp(parameters)[None])

    def draw(self, x: np.ndarray, rng: np.random.Generator | None) -> np.ndarray:
        """Without `rng`, return the mean."""
        mean, log_std = self._layout.mean_and_log_std(self._network(x[None, None])[0, 0], self._parameters)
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
        envs: GymnasiumEnvs,
        seed: int,
        manner: Manner,
        max_steps: int | None = None,
        watch: Callable[[Any, float, dict[str, Any]], None] | None = None,
    ) -> GroundedEpisode:
        """`watch` gets the env's own observation, the return so far and `info`, after the reset and each step."""
        rng = np.random.default_rng([seed, 3])  # apart from the streams of the env and its wrappers
        noise, table, see = None if manner == "greedy" else rng, list[tuple[Any, ...]](), self._features()

        def act(_: Envs) -> Decisions:
            observation, info = envs.observations[0][0, 0], envs.infos[0]
            if watch:
                watch(observation, envs.returns[0, 0], info)
            features = see(seen := (self.redraw or np.array)(observation))
            draw = self.actor.draw(features, noise)
            action = rng.uniform(-1, 1, len(draw)).astype(np.float32) if manner == "random" else np.tanh(draw)
            applied, correction = self.transform(features, action, noise) if self.transform else (action, ())
            state = np.array(state_in(info), np.float32).ravel() if self.reads_state else ()
            reward = envs.last_step.rewards.item() if table else 0
            table.append((seen, state, action, reward, features, draw, correction))
            return [{"actions": applied[None, None]}]

        (summary,) = play(envs, act, [seed], max_steps) or [envs.summary(0)]
        act(envs)  # the last row
        seen, states, actions, rewards, *arrays = map(np.array, zip(*table, strict=True))
        rows = np.zeros(len(table), row_type(seen.shape[1:], seen.dtype, states.shape[1], actions.shape[1]))
        rows["observation"], rows["state"], rows["action"], rows["step"] = seen, states, actions, range(len(rows))
        rows["reward"][:-1], rows["is_last"][-1] = rewards[1:], True
        rows["terminated"][-1] = envs.last_step.terminated.item()
        if not all(np.isfinite(each).all() for each in (states, *arrays)):
            summary = replace(summary, total_reward=math.nan)
        return GroundedEpisode(summary, *(each[: None if summary.is_valid else 0] for each in (rows, *arrays)))

    def _features(self) -> Callable[[np.ndarray], np.ndarray]:
        """Return a function of one episode's observations, as they come."""
        if (encoder := self.encoder) is None:
            return np.asarray
        memory = torch.zeros(1, *encoder.memory_shape, device=self.device)

        @torch.inference_mode()
        def see(frame: np.ndarray) -> np.ndarray:
            nonlocal memory
            features, memory = encoder.step(torch.from_numpy(frame).to(self.device)[None, None], memory)
            return features[0, 0].numpy(force=True)

        return see


def alone(env: gym.Env[Any, Any]) -> GymnasiumEnvs:
    """A batch of one: a target may be a robot, of which there are no copies."""
    return GymnasiumEnvs([env], "images" if is_pixels(env.observation_space) else "flat")

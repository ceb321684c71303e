"""A policy that acts on the last few frames."""

from collections import deque
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from rllib_evo.acting.mlp_policy import MLPPolicy
from rllib_evo.models.pixels import Encoder, Sight, pictures
from rllib_evo.networks.hardware import load_weights, threads_for
from rllib_evo.networks.layers import ActivationName
from rllib_evo.policy.policy import Policy


class Eyes:
    """Gives the features of one episode's frames, as they come."""

    def __init__(self, encoder: Encoder, device: str = "cpu") -> None:
        self._encoder, self._device = encoder, device
        self._stack: deque[np.ndarray] = deque(maxlen=encoder.sight.depth)

    @torch.inference_mode()
    def __call__(self, frame: np.ndarray) -> np.ndarray:
        self._stack.extend([np.array(frame)] * (1 if self._stack else self._encoder.sight.depth))
        return self._encoder(pictures(np.array([self._stack]), self._device))[0].cpu().numpy()


class PixelPolicy(Policy):
    """A deterministic actor on an encoder's features."""

    def __init__(
        self,
        observation_space: gym.Space[Any],
        action_space: gym.spaces.Box,
        sight: dict[str, Any],
        encoder: dict[str, np.ndarray],
        hiddens: list[int],
        activation: ActivationName,
        genome: np.ndarray,
    ) -> None:
        self.observation_space, self.action_space = observation_space, action_space
        self._state = {"kind": "pixels", "observation_space": observation_space, "sight": sight, "encoder": encoder}
        self.sight = Sight(**sight)
        with torch.random.fork_rng(devices=[]):
            self._encoder = Encoder(self.sight)
        load_weights(self._encoder, encoder)
        self._head = MLPPolicy(gym.spaces.Box(-1, 1, (sight["features"],)), action_space, hiddens, activation, genome)
        self.has_memory = sight["depth"] > 1
        self.reset()

    def reset(self, seed: int | None = None) -> None:
        self._eyes = Eyes(self._encoder)

    def _choose(self, observation: Any, greedy: bool) -> np.ndarray:
        frame = np.asarray(observation)
        if frame.shape != self.observation_space.shape or not np.issubdtype(frame.dtype, np.integer):
            raise ValueError(f"Expected one frame from {self.observation_space}, got {frame.dtype} {frame.shape}.")
        with threads_for(1):
            return self._head.act(self._eyes(frame))

    def get_state(self) -> dict[str, Any]:
        return self._head.get_state() | self._state

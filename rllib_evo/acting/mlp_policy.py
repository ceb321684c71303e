"""The policy of a deterministic actor whose weights are one flat vector."""

from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from rllib_evo.envs.spaces import UnitBox, flattener
from rllib_evo.learning.mlp import Layout
from rllib_evo.learning.numpy_mlp import NumpyMLP
from rllib_evo.networks.layers import ActivationName
from rllib_evo.policy.policy import Policy


def actor_layout(
    observation_space: gym.Space[Any], action_space: gym.Space[Any], hiddens: list[int], activation: ActivationName
) -> Layout:
    return Layout((gym.spaces.flatdim(observation_space), *hiddens, gym.spaces.flatdim(action_space)), activation)


def _highest(first: int, scores: np.ndarray) -> np.integer[Any]:
    return first + scores.argmax()


class MLPPolicy(Policy):
    """A deterministic actor. Of discrete actions, it takes the one with the highest output."""

    def __init__(
        self,
        observation_space: gym.Space[Any],
        action_space: gym.spaces.Box | gym.spaces.Discrete,
        hiddens: list[int],
        activation: ActivationName,
        genome: np.ndarray,
    ) -> None:
        self.observation_space, self.action_space = observation_space, action_space
        self._hiddens, self._activation = hiddens, activation
        self._genome = genome.astype(np.float32, copy=False)
        self.flatten = flattener(observation_space)
        self._layout = actor_layout(observation_space, action_space, hiddens, activation)
        self._network, self.num_outputs = NumpyMLP(self._layout, self._genome), self._layout.sizes[-1]
        self._squash: np.ufunc = np.tanh
        self.to_action: Callable[[np.ndarray], Any]
        if isinstance(action_space, gym.spaces.Discrete):
            self._squash, self.to_action = np.positive, partial(_highest, int(action_space.start))
        else:
            self.to_action = UnitBox(action_space).to_box

    def reset(self, seed: int | None = None) -> None:
        """It neither draws nor remembers."""

    def _choose(self, observation: Any, greedy: bool) -> Any:
        vector = np.asarray(self.flatten(observation), np.float32)
        self.check_size(vector)
        return self.to_action(self.unit_action(vector))

    def check_size(self, vector: np.ndarray) -> None:
        if len(vector) != self._layout.sizes[0]:
            raise ValueError(f"Expected one observation from {self.observation_space}, got {len(vector)} numbers.")

    def unit_action(self, x: np.ndarray) -> np.ndarray:
        """Map a flat float32 observation to a flat action in [-1, 1], or to a score for each discrete one."""
        x = self._network.forward(x)
        return self._squash(x, x)

    def get_state(self) -> dict[str, Any]:
        return {
            "kind": "mlp",
            "observation_space": self.observation_space,
            "action_space": self.action_space,
            "hiddens": self._hiddens,
            "activation": self._activation,
            "genome": self._genome,
        }

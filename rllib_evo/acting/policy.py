"""The trained policy, apart from everything that trained it."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import gymnasium as gym
import numpy as np

from rllib_evo.envs.normaliser import Normaliser
from rllib_evo.envs.spaces import UnitBox, flattener
from rllib_evo.learning.mlp import ActivationName, Layout
from rllib_evo.learning.numpy_mlp import NumpyMLP

if TYPE_CHECKING:
    from rllib_evo.acting.meta_policy import Adaptation


class Policy(ABC):
    """What `load_policy` returns. It takes observations and gives actions in the env's own terms."""

    observation_space: gym.Space[Any]
    action_space: gym.Space[Any]
    has_memory: bool = False
    normaliser: Normaliser | None = None
    """In the place of the training env's `NormalizeObservation`, if it had one."""

    def act(self, observation: Any, *, greedy: bool = False) -> Any:
        """Return the action for one observation. For several agents, both are dicts by agent.

        A stochastic policy draws it, or with `greedy` takes the likeliest.
        """
        return self._choose(observation if self.normaliser is None else self.normaliser(observation), greedy)

    @abstractmethod
    def _choose(self, observation: Any, greedy: bool) -> Any: ...

    def with_normaliser(self, normaliser: Normaliser | None) -> Self:
        (policy := copy.copy(self)).normaliser = normaliser
        return policy

    def stored(self) -> dict[str, Any]:
        """Return the content of `policy.pkl`."""
        return self.get_state() | ({"normaliser": asdict(self.normaliser)} if self.normaliser else {})

    def reset(self, seed: int | None = None) -> None:  # noqa: B027
        """Forget the episode so far. Call it whenever the env is reset. `seed` restarts a stochastic policy's draws."""

    def adapt(self, env: gym.Env[Any, Any], *args: Any, **kwargs: Any) -> "Adaptation":
        """For a policy that MAML trained: return a copy that has taken gradient steps in `env`, and its returns."""
        raise TypeError("Only a policy that MAML trained can adapt.")

    @abstractmethod
    def get_state(self) -> dict[str, Any]:
        """For checkpoints, not for users: return its `kind`, and the arguments that build it again."""


def draws_from(seed: int) -> np.random.Generator:
    """For a stochastic policy. It is not the stream of an env with the same seed."""
    return np.random.default_rng([seed, 1])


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

"""The update rules of TD3 (Fujimoto, van Hoof & Meger 2018, arXiv 1802.09477).

Actions are in [-1, 1] here. Mapping them to an environment's box is the policy's job.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softshrink

from rllib_evo.learning.adam import Adam
from rllib_evo.learning.hardware import Hardware, assign, to_numpy
from rllib_evo.learning.mlp import MLP, Layout
from rllib_evo.learning.replay import Columns

SATURATED = 2.0
"""tanh is at 96% of its bound here, and at 7% of its slope."""


class TwinCritics:
    """Two action-value networks, their targets, and one Adam for both."""

    def __init__(self, layout: Layout, rng: np.random.Generator, hardware: Hardware) -> None:
        self._layout = layout
        self.parameters = hardware.tensor(np.stack([layout.initial_parameters(rng) for _ in range(2)]))  # [2, P]
        self.target_parameters = self.parameters.clone()
        self._adam = Adam(self.parameters)
        self._networks = MLP(layout, self.parameters, self._adam.gradient, dtype=hardware.dtype)
        self._targets = MLP(layout, self.target_parameters, dtype=hardware.dtype)
        self.first = MLP(layout, self.parameters[0], dtype=hardware.dtype)
        """The critic from which actors learn."""
        self.reward_unit = 1.0
        """The networks give values in multiples of this much reward."""

    @torch.inference_mode()
    def update(self, batch: Columns[Tensor], next_action: Tensor, *, gamma: float, lr: float) -> Tensor:
        """Take one step on sum_i mean (Q_i(s, a) - y)^2, and return the errors Q_i(s, a) - y.

        y = r + gamma * (1 - terminated) * min_i Q'_i(s', a').
        """
        next_input = torch.cat([batch.next_observation, next_action], dim=1)
        next_value = self._targets.forward(next_input.expand(2, -1, -1)).amin(0)  # [B, 1]
        y = torch.addcmul(batch.reward / self.reward_unit, 1 - batch.terminated, next_value, value=gamma)
        errors = self._networks.forward(batch.observation_action.expand(2, -1, -1)).sub_(y)  # [2, B, 1]
        self._networks.backward_to_parameters(errors * (2 / y.shape[0]))
        self._adam.step(lr)
        return errors

    def move_targets(self, tau: float) -> None:
        self.target_parameters.lerp_(self.parameters, tau)

    def change_reward_unit(self, unit: float, *, keep_values: bool) -> None:
        """With `keep_values`, rescale the output layers so that the values, in reward, stay as they are.

        That is the output-preserving step of PopArt (van Hasselt et al. 2016, arXiv 1602.07714).
        """
        if keep_values:
            output_layer = self._layout.sizes[-2] + 1
            for parameters in (self.parameters, self.target_parameters):
                parameters[:, -output_layer:] *= self.reward_unit / unit
        self.reward_unit = unit

    def get_state(self) -> dict[str, Any]:
        return {
            "parameters": to_numpy(self.parameters),
            "target_parameters": to_numpy(self.target_parameters),
            "adam": self._adam.get_state(),
            "reward_unit": self.reward_unit,
        }

    def set_state(self, state: dict[str, Any]) -> None:
        assign(self.parameters, state["parameters"])
        assign(self.target_parameters, state["target_parameters"])
        self._adam.set_state(state["adam"])
        self.reward_unit = state["reward_unit"]


class ActorTrainer:
    """An actor, tanh(MLP(s)), and the Adam that trains it."""

    def __init__(self, layout: Layout, genome: np.ndarray, hardware: Hardware) -> None:
        self.parameters = hardware.tensor(genome)
        self._adam = Adam(self.parameters)
        self._network = MLP(layout, self.parameters, self._adam.gradient, dtype=hardware.dtype)

    @torch.inference_mode()
    def update(self, observation: Tensor, critic: MLP, *, lr: float, saturation_penalty: float = 0.0) -> None:
        """Take one step on mean(-Q(s, tanh(u)) + saturation_penalty * sum max(|u| - SATURATED, 0)^2), u = MLP(s).

        The critic does not change. Far out on tanh, only the penalty has a gradient.
        """
        output = self._network.forward(observation)  # [B, A]
        action = output.tanh()
        value = critic.forward(torch.cat([observation, action], dim=1))  # [B, 1]
        action_columns = slice(observation.shape[1], None)
        action_grad = critic.backward_to_input(torch.full_like(value, -1 / value.shape[0]), action_columns)
        output_grad = action_grad * (1 - action * action)
        output_grad.add_(softshrink(output, SATURATED), alpha=2 * saturation_penalty / len(output))
        self._network.backward_to_parameters(output_grad)
        self._adam.step(lr)

    def get_state(self) -> dict[str, Any]:
        return {"parameters": to_numpy(self.parameters), "adam": self._adam.get_state()}

    def set_state(self, state: dict[str, Any]) -> None:
        assign(self.parameters, state["parameters"])
        self._adam.set_state(state["adam"])


@torch.inference_mode()
def smoothed_action(actor: MLP, observation: Tensor, rng: np.random.Generator, *, noise: float, clip: float) -> Tensor:
    """Return clip(pi(s) + clip(N(0, noise^2), -clip, clip), -1, 1), TD3's target action."""
    action = actor.forward(observation).tanh_()
    offset = (noise * rng.standard_normal(action.shape, np.float32)).clip(-clip, clip)
    return action.add_(torch.from_numpy(offset).to(action.device)).clamp_(-1, 1)

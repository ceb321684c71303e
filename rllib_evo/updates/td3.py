"""The update rules of TD3 (Fujimoto, van Hoof & Meger 2018, arXiv 1802.09477).

Actions are in [-1, 1] here. Mapping them to an environment's box is the policy's job.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softshrink

from rllib_evo.networks.compiled_mlp import fastest_mlp
from rllib_evo.networks.hardware import Hardware
from rllib_evo.networks.mlp import MLP, Layout
from rllib_evo.state import Stateful
from rllib_evo.updates.adam import Adam
from rllib_evo.updates.transitions import Columns

SATURATED = 2.0
"""tanh is at 96% of its bound here, and at 7% of its slope."""


class Critics(Stateful):
    """Value networks, usually two, with their targets and one Adam for all."""

    saved = ("parameters", "target_parameters", "_adam", "reward_unit")

    def __init__(self, layout: Layout, parameters: np.ndarray, hardware: Hardware) -> None:
        """`parameters` has a row for each network."""
        self._layout = layout
        self.parameters = hardware.tensor(parameters)
        self.target_parameters = self.parameters.clone()
        self._adam = Adam(self.parameters)
        self.networks = fastest_mlp(layout, self.parameters, self._adam.gradient, hardware=hardware)
        self._targets = fastest_mlp(layout, self.target_parameters, hardware=hardware)
        self.first = fastest_mlp(layout, self.parameters[0], hardware=hardware)
        """The critic from which actors learn."""
        self.reward_unit = 1.0
        """The networks give values in multiples of this much reward."""

    @torch.inference_mode()
    def update(self, batch: Columns[Tensor], next_action: Tensor, *, gamma: float, lr: float) -> Tensor:
        """Take one step on sum_i mean (Q_i(s, a) - y)^2, and return the errors Q_i(s, a) - y.

        y = r + gamma * (1 - terminated) * min_i Q'_i(s', a').
        """
        next_value = self.target_value(torch.cat([batch.next_observation, next_action], dim=1))
        y = torch.addcmul(batch.reward / self.reward_unit, 1 - batch.terminated, next_value, value=gamma)
        return self.regress(batch.observation_action, y, lr=lr)

    def target_value(self, inputs: Tensor) -> Tensor:
        """Return the lowest of the targets' values [B, 1]."""
        return self._targets.forward(inputs.expand(len(self.parameters), -1, -1)).amin(0)

    def regress(self, inputs: Tensor, y: Tensor, *, lr: float) -> Tensor:
        """Take one step on each network's mean squared error, and return the errors [networks, B, 1]."""
        errors = self.networks.forward(inputs.expand(len(self.parameters), -1, -1)).sub_(y)
        self.networks.backward_to_parameters(errors * (2 / y.shape[0]))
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


class ActorTrainer(Stateful):
    """An actor, tanh(MLP(s)), and the Adam that trains it."""

    saved = ("parameters", "_adam")

    def __init__(self, layout: Layout, genome: np.ndarray, hardware: Hardware) -> None:
        self.parameters = hardware.tensor(genome)
        self._adam = Adam(self.parameters)
        self.network = fastest_mlp(layout, self.parameters, self._adam.gradient, hardware=hardware)

    @torch.inference_mode()
    def update(self, observation: Tensor, critic: MLP, *, lr: float, saturation_penalty: float = 0.0) -> None:
        """Take one step on -mean Q(s, pi(s)). The critic does not change."""
        gradient = partial(value_gradient, critic, observation)
        self.descend(observation, gradient, slice(None), lr=lr, saturation_penalty=saturation_penalty)

    def descend(
        self,
        observation: Tensor,
        action_gradient: Callable[[Tensor], Tensor],
        head: slice,
        *,
        lr: float,
        saturation_penalty: float,
    ) -> None:
        """Take one step on L(tanh(u)) + saturation_penalty * mean sum max(|u| - SATURATED, 0)^2, u = MLP(s)[head].

        `action_gradient` gives dL/da. Far out on tanh, only the penalty has a gradient.
        """
        outputs = self.network.forward(observation)
        gradient, action = torch.zeros_like(outputs), outputs[:, head].tanh()
        gradient[:, head] = action_gradient(action) * (1 - action * action)
        gradient[:, head].add_(softshrink(outputs[:, head], SATURATED), alpha=2 * saturation_penalty / len(outputs))
        self.step(gradient, lr=lr)

    def step(self, output_gradient: Tensor, *, lr: float) -> None:
        """Descend, given dL/d(output) of the network's last forward pass."""
        self.network.backward_to_parameters(output_gradient)
        self._adam.step(lr)


def value_gradient(critic: MLP, before: Tensor, action: Tensor, after: Sequence[Tensor] = ()) -> Tensor:
    """Differentiate -mean Q by `action`, which stands between the critic's other inputs."""
    value = critic.forward(torch.cat([before, action, *after], dim=1))  # [B, 1]
    action_columns = slice(before.shape[1], before.shape[1] + action.shape[1])
    return critic.backward_to_input(torch.full_like(value, -1 / value.shape[0]), action_columns)


@torch.inference_mode()
def smoothed_action(actor: MLP, observation: Tensor, rng: np.random.Generator, *, noise: float, clip: float) -> Tensor:
    """Return clip(pi(s) + clip(N(0, noise^2), -clip, clip), -1, 1), TD3's target action."""
    action = actor.forward(observation).tanh_()
    offset = (noise * rng.standard_normal(action.shape, np.float32)).clip(-clip, clip)
    return action.add_(torch.from_numpy(offset).to(action.device)).clamp_(-1, 1)

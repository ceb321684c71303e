"""The actors and critics that TD3 and SAC train.

Actions are in [-1, 1] here. Mapping them to an environment's box is the policy's job.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softshrink

from rllib_evo.networks.hardware import Hardware
from rllib_evo.networks.mlp import MLP, Layout
from rllib_evo.networks.passes import fastest_mlp
from rllib_evo.state import Stateful
from rllib_evo.updates import choices
from rllib_evo.updates.adam import Adam
from rllib_evo.updates.transitions import Columns

SATURATED = 2.0
"""tanh is at 96% of its bound here, and at 7% of its slope."""

TYPICAL_NORMALIZED_REWARD = 0.3
"""The root mean square of the rewards, in the unit in which critics learn best."""


class Others(NamedTuple):
    """For critics that see all agents (Lowe et al. 2017, arXiv 1706.02275): each other one's observation and action."""

    inputs: Sequence[Tensor] = ()
    next_inputs: Sequence[Tensor] = ()
    place: int = 0
    """How many of them come before one's own."""

    def around(self, *own: Tensor) -> Tensor:
        return torch.cat([*self.inputs[: self.place], *own, *self.inputs[self.place :]], dim=1)

    def around_next(self, *own: Tensor) -> Tensor:
        return torch.cat([*self.next_inputs[: self.place], *own, *self.next_inputs[self.place :]], dim=1)


ALONE = Others()


class Critics(Stateful):
    """Value networks, usually two, with their targets and one Adam for all."""

    saved = ("parameters", "target_parameters", "_adam", "reward_unit")

    def __init__(self, layout: Layout, parameters: np.ndarray, hardware: Hardware, *, beta1: float = 0.9) -> None:
        """`parameters` has a row for each network."""
        self._hardware = hardware
        self.parameters = hardware.tensor(parameters)
        self.target_parameters = self.parameters.clone()
        self._adam = Adam(self.parameters, beta1=beta1, slow=layout.num_slow)
        self.reward_unit = 1.0
        """The networks give values in multiples of this much reward."""
        self.use_layout(layout)

    def use_layout(self, layout: Layout) -> None:
        """It may differ from the last in its normalisation, which has no parameters."""
        self._layout, hardware = layout, self._hardware
        self.has_targets = not layout.batch_norm
        statistics = None if self.has_targets else hardware.tensor(np.ones((2, 2, sum(layout.sizes[1:-1]))))
        mlp = partial(fastest_mlp, layout, hardware=hardware)
        self.networks = mlp(self.parameters, self._adam.gradient, statistics=statistics)
        self._targets, self.first = mlp(self.target_parameters), mlp(self.parameters[0])
        """`first` is the critic from which TD3's actors learn."""
        self.frozen = mlp(self.parameters, statistics=statistics)
        """All of them, for SAC's actors. With batch normalisation, they have the last update's statistics."""

    def update(
        self, batch: Columns[Tensor], next_value: Tensor, *, gamma: float, lr: float, others: Others = ALONE
    ) -> Tensor:
        """Regress Q_i(s, a) on r + gamma * (1 - terminated) * next_value."""
        y = torch.addcmul(batch.reward / self.reward_unit, 1 - batch.terminated, next_value, value=gamma)
        inputs = others.around(batch.observation_action) if others.inputs else batch.observation_action
        return self.regress(inputs, y, lr=lr)

    def update_without_targets(self, inputs: Tensor, reward: Tensor, discount: Tensor, *, lr: float) -> Tensor:
        """Do the same with the networks' own lowest value of the next state, and a `reward` in their own unit.

        `inputs` [2 B, in] are the steps and then their successors, so that both are normalised alike.
        """
        outputs = self.networks.forward(inputs)
        values, next_values = outputs.chunk(2, dim=1)
        errors = values.sub_(torch.addcmul(reward, discount, next_values.amin(0)))
        self._descend(errors * (2 / reward.shape[0]), lr)
        return errors

    def target_value(self, inputs: Tensor) -> Tensor:
        """Return the lowest of the targets' values [B, 1]."""
        return self._targets.forward(inputs).amin(0)

    def regress(self, inputs: Tensor, y: Tensor, *, lr: float) -> Tensor:
        """Take one step on each network's mean squared error, and return the errors [networks, B, 1]."""
        errors = self.networks.forward(inputs).sub_(y)
        self._descend(errors * (2 / y.shape[0]), lr)
        return errors

    def _descend(self, output_gradient: Tensor, lr: float) -> None:
        self.networks.backward_to_parameters(output_gradient)
        self._adam.step(lr)

    @property
    def gradient_norm(self) -> float:
        """Of the last update, or NaN."""
        return float(self._adam.gradient.norm()) or math.nan

    def move_targets(self, tau: float) -> None:
        self.target_parameters.lerp_(self.parameters, tau)

    def expect_rewards_of(self, root_mean_square: float, *, keep_values: bool) -> None:
        """Take the unit that suits them: a critic cannot tell small rewards apart, and large ones make it diverge.

        With `keep_values`, rescale the output layers so that the values, in reward, stay as they are.
        That is the output-preserving step of PopArt (van Hasselt et al. 2016, arXiv 1602.07714).
        """
        unit = root_mean_square / TYPICAL_NORMALIZED_REWARD or self.reward_unit
        if keep_values:
            output_layer = (self._layout.sizes[-2] + 1) * self._layout.sizes[-1]
            for parameters in (self.parameters, self.target_parameters):
                parameters[:, -output_layer:] *= self.reward_unit / unit
        self.reward_unit = unit


class Judgement(NamedTuple):
    """Of an actor's actions on a batch. Nothing is worked out from it until somebody asks."""

    values: Tensor
    log_probabilities: Tensor | None = None
    alpha: float = 0.0


class ActorTrainer(Stateful):
    """An actor, tanh(MLP(s)), and the Adam that trains it."""

    saved = ("parameters", "_adam")

    def __init__(self, layout: Layout, genome: np.ndarray, hardware: Hardware, *, beta1: float = 0.9) -> None:
        self.parameters = hardware.tensor(genome)
        self._adam = Adam(self.parameters, beta1=beta1, slow=layout.num_slow)
        self.network = fastest_mlp(layout, self.parameters, self._adam.gradient, hardware=hardware)
        self.latest: Judgement | None = None

    def figures(self, critics: Critics) -> dict[str, float]:
        """Describe the last update, in which it learned from these critics."""
        if (latest := self.latest) is None:
            return {}
        value = float(latest.values.mean())
        entropy = math.nan if latest.log_probabilities is None else -float(latest.log_probabilities.mean())
        return {
            "actor_loss": -value - (latest.alpha and latest.alpha * entropy),
            "q_mean": value * critics.reward_unit,
            "entropy": entropy,
            "actor_grad_norm": float(self._adam.gradient.norm()),
            "critic_grad_norm": critics.gradient_norm,
        }

    @torch.inference_mode()
    def update(
        self,
        observation: Tensor,
        critic: MLP,
        *,
        lr: float,
        saturation_penalty: float = 0.0,
        head: slice = slice(None),
        others: Others = ALONE,
        bonus: tuple[float, MLP] | None = None,
    ) -> None:
        """Take one step on mean(saturation_penalty * sum max(|u| - SATURATED, 0)^2 - Q(s, tanh u)), u = MLP(s)[head].

        Far out on tanh, only the penalty has a gradient. `bonus` is a further critic, with its weight. Choices learn
        to be those that the critic likes best.
        """
        outputs, actions = self.network.forward(observation), self.network.layout.chooses
        gradient, action = torch.zeros_like(outputs), outputs[:, head].tanh()
        if actions:
            action[:, actions.num_numbers :] = choices.log_shares(outputs[:, head], observation, actions).exp()
        values, by_action = _value_and_gradient(critic, observation, action, others)
        self.latest = Judgement(values)
        if bonus:
            by_action = by_action + bonus[0] * _value_and_gradient(bonus[1], observation, action, others)[1]
        gradient[:, head] = by_action * (1 - action * action)
        gradient[:, head].add_(softshrink(outputs[:, head], SATURATED), alpha=2 * saturation_penalty / outputs.shape[0])
        if actions:
            worth, shares = -len(action) * by_action, action[:, actions.num_numbers :]
            gradient[:, head][:, actions.num_numbers :] = choices.gradient(shares, worth, observation, actions, 0)
        self.step(gradient, lr=lr)

    def step(self, output_gradient: Tensor, *, lr: float) -> None:
        """Descend, given dL/d(output) of the network's last forward pass."""
        self.network.backward_to_parameters(output_gradient)
        self._adam.step(lr)


def _value_and_gradient(critic: MLP, observation: Tensor, action: Tensor, others: Others) -> tuple[Tensor, Tensor]:
    """Return Q, and the derivative of -mean Q by `action`."""
    value = critic.forward(others.around(observation, action))  # [B, 1]
    start = sum(each.shape[1] for each in (*others.inputs[: others.place], observation))
    columns = slice(start, start + action.shape[1])
    return value, critic.backward_to_input(torch.full_like(value, -1 / value.shape[0]), columns)

"""A Gaussian given an input, on one flat vector, and PPO for it."""

import math
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from rllib_evo.networks.distributions import Gaussian, squashed_log_std
from rllib_evo.networks.flat_encoder import FlatEncoder
from rllib_evo.networks.hardware import Hardware, to_numpy
from rllib_evo.networks.layers import ActivationName
from rllib_evo.networks.mlp import Layout, Vector
from rllib_evo.networks.passes import plain_pass
from rllib_evo.rollout.episode_rows import starts
from rllib_evo.state import Stateful
from rllib_evo.updates.adam import Adam
from rllib_evo.updates.advantages import explained_variance, generalised_advantages, standardised
from rllib_evo.updates.ppo import PPO, Term

VALUE_WEIGHT = 0.5
MOST_KL = 0.2
"""An update ends once it has moved this far. With a narrow Gaussian, clipping alone can let it run away."""


@dataclass(frozen=True)
class GaussianLayout:
    """The MLP gives the means, and then log standard deviations that are squashed into [-4, 2].

    With `free_log_std`, those are parameters instead, which follow the MLP's and start at this value.
    """

    inputs: int
    hiddens: tuple[int, ...]
    outputs: int
    activation: ActivationName = "relu"
    free_log_std: float | None = None
    encoder: FlatEncoder | None = None

    @cached_property
    def mlp(self) -> Layout:
        return self.with_ends(0, self.outputs * (1 + (self.free_log_std is None)))

    def with_ends(self, more_inputs: int, outputs: int) -> Layout:
        """Return a network of the same kind, as for a value."""
        features = self.encoder.num_features if self.encoder else self.inputs
        return Layout((features + more_inputs, *self.hiddens, outputs), self.activation, encoder=self.encoder)

    def initial_parameters(self, rng: np.random.Generator) -> np.ndarray:
        parameters = self.mlp.initial_parameters(rng)
        if self.free_log_std is None:
            return parameters
        weight, bias = self.mlp.split(parameters)[-1]
        weight *= 0.01  # so that the first means are near 0
        bias[:] = 0
        return np.concatenate([parameters, np.full(self.outputs, self.free_log_std, np.float32)])

    def of_mlp(self, parameters: Vector) -> Vector:
        return parameters[: self.mlp.num_parameters]

    def mean_and_log_std(self, outputs: Vector, parameters: Vector) -> tuple[Vector, Vector]:
        if self.free_log_std is not None:
            return outputs, parameters[-self.outputs :]
        return outputs[..., : self.outputs], squashed_log_std(outputs[..., self.outputs :])


@dataclass(frozen=True)
class PPOSettings:
    lr: float
    gamma: float
    lambda_: float
    clip_param: float
    entropy_coeff: float
    num_epochs: int
    minibatch_size: int


class GaussianPPO(Stateful):
    """A Gaussian, a value network of the same shape, and one Adam for both."""

    saved = ("_parameters", "adam")

    def __init__(self, layout: GaussianLayout, rng: np.random.Generator, device: str, *, beta1: float = 0.9) -> None:
        self._layout, self._hardware = layout, Hardware(device)  # ratios need float32
        self._value_layout = layout.with_ends(0, 1)
        parts = layout.initial_parameters(rng), self._value_layout.initial_parameters(rng)
        self._parameters, self._boundary = self._hardware.tensor(np.concatenate(parts)), len(parts[0])
        self.adam = Adam(self._parameters, beta1=beta1)
        self.parameters = self._parameters[: self._boundary]
        """The Gaussian's."""
        self._figures: dict[str, float] = {}

    def diagnosis(self) -> dict[str, float]:
        return self._figures

    def improve(
        self,
        rows: np.ndarray,
        inputs: np.ndarray,
        draws: np.ndarray,
        rewards: np.ndarray,
        settings: PPOSettings,
        rng: np.random.Generator,
    ) -> float:
        """Improve on episodes that the current Gaussian played, and return the mean loss.

        The three arrays have an entry for each of `rows`, which say where episodes end.
        """
        tensor, steps = self._hardware.tensor, starts(rows)
        values = to_numpy(self._values(self.adam.parameters, tensor(inputs)))
        after = rows[["is_last", "terminated"]][steps + 1]
        advantages, targets = generalised_advantages(
            rewards[steps],
            values[steps],
            values[steps + 1] * ~after["terminated"],
            ~after["is_last"],
            gamma=settings.gamma,
            lambda_=settings.lambda_,
        )
        columns = {"inputs": inputs[steps], "actions": draws[steps], "value_targets": targets}
        table = {name: tensor(each) for name, each in (columns | {"advantages": standardised(advantages)}).items()}
        table["old_log_probs"] = self._policy(self.adam.parameters, table["inputs"]).log_prob(table["actions"])
        ppo, kls, losses = PPO(settings.clip_param, VALUE_WEIGHT, settings.entropy_coeff), list[float](), list[float]()
        latest: dict[str, Term] = {}

        def loss(places: np.ndarray, parameters: Tensor) -> Tensor:
            index = torch.from_numpy(places).to(parameters.device)
            batch = {name: column.index_select(0, index) for name, column in table.items()}
            x = batch["inputs"]
            terms = ppo.terms(batch, self._policy(parameters, x), self._values(parameters, x))
            kls.append(float(terms.pop("kl").value.mean()))
            latest.update(terms)
            return torch.stack([weight * value for weight, value in terms.values()]).sum(0).mean()

        count = math.ceil(len(steps) / settings.minibatch_size)
        epochs = (np.array_split(rng.permutation(len(steps)), count) for _ in range(settings.num_epochs))
        for batch in chain.from_iterable(epochs):
            losses.append(self.adam.descend(partial(loss, batch), settings.lr))
            if kls[-1] > MOST_KL:
                break
        self._figures = {
            "critic_loss": float(latest["vf_loss"].value.detach().mean()),
            "entropy": float(latest["entropy"].value.detach().mean()),
            "kl": kls[-1],
            "explained_variance": explained_variance(values[steps], targets),
            "actor_grad_norm": float(self.adam.gradient.norm()),
        }
        return float(np.mean(losses))

    def _values(self, parameters: Tensor, inputs: Tensor) -> Tensor:
        return plain_pass(self._value_layout, parameters[self._boundary :], inputs)[:, 0]

    def _policy(self, parameters: Tensor, inputs: Tensor) -> Gaussian:
        layout, own = self._layout, parameters[: self._boundary]
        mean, log_std = layout.mean_and_log_std(plain_pass(layout.mlp, layout.of_mlp(own), inputs), own)
        return Gaussian(torch.cat([mean, log_std.expand_as(mean)], dim=-1))

"""Adam (Kingma & Ba 2015) on one flat vector, as a single fused kernel."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn

from rllib_evo.networks.hardware import assign, to_numpy

_STEPS_BETWEEN_FLUSHES, _NEGLIGIBLE = 100, 1e-30


class Adam:
    """Owns the gradient buffer and the moments of `parameters`.

    The learning rate is an argument of each step and no part of the state, so a restored
    checkpoint cannot bring an old rate back.
    """

    def __init__(self, parameters: Tensor, *, beta1: float = 0.9, weight_decay: float = 0.0) -> None:
        self.parameters, self._beta1, self._weight_decay = parameters, beta1, weight_decay
        self.gradient = torch.zeros_like(parameters)
        self._state = {
            "first_moment": torch.zeros_like(parameters),
            "second_moment": torch.zeros_like(parameters),
            "steps": parameters.new_zeros(()),
        }

    def step(self, lr: float) -> None:
        """Descend along `self.gradient`, with torch's default beta2 and epsilon."""
        state = self._state
        state["steps"] += 1
        if self.parameters.is_cpu and int(state["steps"]) % _STEPS_BETWEEN_FLUSHES == 0:
            # A dead unit's moments decay into subnormal numbers and stay there, on which a CPU is ten times slower.
            for name in ("first_moment", "second_moment"):
                state[name].masked_fill_(state[name].abs() < _NEGLIGIBLE, 0)
        # The kernel behind `torch.optim.Adam(fused=True)`, whose Python costs more than a small step.
        torch._fused_adam_(
            [self.parameters],
            [self.gradient],
            [state["first_moment"]],
            [state["second_moment"]],
            [],
            [state["steps"]],
            lr=lr,
            beta1=self._beta1,
            beta2=0.999,
            weight_decay=self._weight_decay,
            eps=1e-8,
            amsgrad=False,
            maximize=False,
        )

    def descend(self, loss: Callable[[Tensor], Tensor], lr: float) -> float:
        """Take a step on a function of the parameters, by autograd. Return its value."""
        parameters = self.parameters.detach().requires_grad_()
        value = loss(parameters)
        self.gradient.copy_(torch.autograd.grad(value, parameters)[0])
        self.step(lr)
        return float(value.detach())

    def get_state(self) -> dict[str, Any]:
        return {name: to_numpy(tensor) for name, tensor in self._state.items()}

    def set_state(self, state: dict[str, Any]) -> None:
        for name, tensor in self._state.items():
            assign(tensor, state[name])


class NetworkAdam(Adam):
    """Adam for a torch module, from a gradient that comes as one vector."""

    def __init__(self, network: nn.Module, *, beta1: float = 0.9) -> None:
        self._tensors = list(network.parameters())
        super().__init__(flat(self._tensors), beta1=beta1)

    @torch.no_grad()
    def apply(self, gradient: Tensor, *, lr: float, max_norm: float | None) -> float:
        """Clip the gradient, and descend along it. Return its norm before the clipping."""
        _check_norm(norm := float(gradient.norm()))
        torch.mul(gradient, 1 if max_norm is None else max_norm / max(norm, max_norm), out=self.gradient)
        self.parameters.copy_(flat(self._tensors))  # they may have been set since the last step
        self.step(lr)
        sizes = [tensor.numel() for tensor in self._tensors]
        for tensor, values in zip(self._tensors, self.parameters.split(sizes), strict=True):
            tensor.copy_(values.view(tensor.shape))
        return norm


class StackAdam:
    """An Adam for each row of a stack's weights [K, P]. Only `check` waits for the device."""

    def __init__(self, weights: Tensor) -> None:
        self.rows = [Adam(row) for row in weights]
        self._norms = weights.new_zeros(len(weights))

    def apply(self, gradient: Tensor, rows: Iterable[int], *, lr: float, max_norm: float | None) -> Tensor:
        """Clip each row of the gradient, and descend along the listed ones. Return the norms before the clipping."""
        norms = gradient.norm(dim=1)
        self._norms += norms
        scales = torch.ones_like(norms) if max_norm is None else max_norm / norms.clamp(min=max_norm)
        scales *= norms.isfinite()  # so that the weights are still of use when `check` raises
        for row in rows:
            torch.mul(gradient[row], scales[row], out=self.rows[row].gradient).nan_to_num_(0, 0, 0)
            self.rows[row].step(lr)
        return norms

    def check(self) -> None:
        """Raise if a gradient since the last call was not finite."""
        total = float(self._norms.sum())
        self._norms.zero_()
        _check_norm(total)


def _check_norm(norm: float) -> None:
    if not math.isfinite(norm):
        raise FloatingPointError(
            "A gradient is not finite. Lower `lr`, or scale the env's observations and rewards to about 1."
        )


def flat(tensors: Iterable[Tensor]) -> Tensor:
    return torch.cat([tensor.detach().reshape(-1) for tensor in tensors])


def take_gradient(network: nn.Module) -> Tensor:
    """Return the gradient that has built up in a module as one vector, and clear it."""
    gradient = flat(torch.zeros_like(each) if each.grad is None else each.grad for each in network.parameters())
    network.zero_grad()
    return gradient

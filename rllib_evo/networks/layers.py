"""Layers that serve one network, or a stack of K copies.

In a stack, each parameter has a leading axis K. The input's first axis is then divided evenly among the copies.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

ActivationName = Literal["relu", "leaky_relu", "elu", "tanh"]
ACTIVATIONS = {"relu": nn.ReLU, "leaky_relu": nn.LeakyReLU, "elu": nn.ELU, "tanh": nn.Tanh}


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """As torch's, but a stacked `weight` [K, out, in] makes it one batched product."""
    if weight.ndim == 2:
        return nn.functional.linear(x, weight, bias)
    rows = x.reshape(len(weight), -1, x.shape[-1])
    if x.is_cpu and torch.get_num_threads() == 1 and not torch.is_autocast_enabled("cpu"):
        y = _Product.apply(rows, weight) if torch.is_grad_enabled() else _product(rows, weight.mT)
    else:
        y = torch.bmm(rows, weight.mT)
    return (y if bias is None else y.add_(bias[:, None])).view(*x.shape[:-1], weight.shape[1])


def _product(first: Tensor, second: Tensor) -> Tensor:
    """On AMD CPUs, numpy's BLAS is four times as fast as torch's. Their pools of threads would fight for the cores."""
    with np.errstate(all="ignore"):
        return torch.from_numpy(first.numpy(force=True) @ second.numpy(force=True))


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(rows, weight)
        return _product(rows, weight.mT)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor]:
        (rows, weight), grad = ctx.saved_tensors, grad.contiguous()
        return _product(grad, weight) if ctx.needs_input_grad[0] else None, _product(grad.mT, rows)


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


class Output(Linear):
    """It stays in float32 under autocast, where 500 would be rounded to the nearest 2."""

    def forward(self, x: Tensor) -> Tensor:
        if not torch.is_autocast_enabled(x.device.type):
            return super().forward(x)
        with torch.autocast(x.device.type, enabled=False):
            return super().forward(x.float())


class Scaler(nn.Module):
    """Maps x to (x - shift) * factor. The two travel with the weights, but statistics set them, and no gradient."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.shift, self.factor = nn.Parameter(torch.zeros(size)), nn.Parameter(torch.ones(size))

    def forward(self, x: Tensor) -> Tensor:
        shift, factor = (each.detach().view(-1, 1, x.shape[-1]) for each in (self.shift, self.factor))
        return ((x.reshape(len(shift), -1, x.shape[-1]) - shift) * factor).view(x.shape)


def unit_norm(layer: Linear, norm: float = 1.0) -> Linear:
    """Give each unit Gaussian weights, scaled to `norm`, as the social-dilemma papers do."""
    with torch.no_grad():
        layer.weight.normal_()
        layer.weight *= norm / layer.weight.norm(dim=1, keepdim=True)
        layer.bias.zero_()
    return layer


def glorot(layer: nn.Linear | nn.Conv2d) -> nn.Module:
    nn.init.xavier_uniform_(layer.weight)
    assert layer.bias is not None
    nn.init.zeros_(layer.bias)
    return layer


def dense(sizes: Sequence[int], activation: ActivationName) -> nn.Sequential:
    """Fully connected layers, each followed by the activation."""
    pairs = [(unit_norm(Linear(*pair)), ACTIVATIONS[activation]()) for pair in pairwise(sizes)]
    return nn.Sequential(*(layer for pair in pairs for layer in pair))

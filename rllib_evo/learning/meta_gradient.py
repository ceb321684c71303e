"""Gradient steps through which a gradient can flow (MAML: Finn, Abbeel & Levine 2017, arXiv 1703.03400).

Parameters are [M, P], a row for each of M tasks. No task's loss depends on another's row.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

Figures = dict[str, Tensor]
Loss = Callable[[Tensor], tuple[Tensor, Figures]]
"""Maps parameters to each task's loss [M], and to other figures [M]."""


class InnerStep(NamedTuple):
    parameters: Tensor
    """After the step."""
    gradient: Tensor
    """Before clipping."""
    figures: Figures


def clipped(gradient: Tensor, max_norm: float | None) -> Tensor:
    """Return g c / max(|g|, c) for each row. The factor is differentiable, also at g = 0."""
    if max_norm is None:
        return gradient
    return gradient * max_norm / gradient.square().sum(-1, keepdim=True).clamp(min=max_norm**2).sqrt()


def inner_steps(
    parameters: Tensor,
    losses: Sequence[Loss],
    *,
    rates: Tensor | float,
    max_norm: float | None,
    second_order: bool,
    frozen: Sequence[Tensor] | None = None,
) -> list[InnerStep]:
    """Take a step of plain SGD on each loss in turn.

    Without `second_order` the gradients count as constants. `frozen` gives them, instead of their being computed.
    """
    steps = []
    for index, loss in enumerate(losses):
        gradient, figures = _gradient(loss, parameters) if frozen is None else (frozen[index], loss(parameters)[1])
        parameters = parameters - rates * clipped(gradient if second_order else gradient.detach(), max_norm)
        steps.append(InnerStep(parameters, gradient.detach(), figures))
    return steps


def _gradient(loss: Loss, parameters: Tensor) -> tuple[Tensor, Figures]:
    def total(parameters: Tensor) -> tuple[Tensor, Figures]:
        by_task, figures = loss(parameters)
        return by_task.sum(), figures

    return torch.func.grad(total, has_aux=True)(parameters)

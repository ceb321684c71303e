"""The actor of SAC (Haarnoja et al. 2018, arXiv 1801.01290): a Gaussian squashed by tanh."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import softplus

from rllib_evo.networks.distributions import LOG_STD_RANGE
from rllib_evo.networks.mlp import MLP


class Draw(NamedTuple):
    action: Tensor  # [B, A]
    log_probability: Tensor  # [B, 1]
    offset: Tensor  # [B, A], from the mean and before the tanh


def squashed_draw(mean: Tensor, log_std: Tensor, noise: Tensor) -> Draw:
    log_std = log_std.clamp(*LOG_STD_RANGE)
    offset = log_std.exp() * noise
    unsquashed = mean + offset
    log_slope = 2 * (math.log(2) - unsquashed - softplus(-2 * unsquashed))  # log(1 - tanh^2), which stays finite
    log_probability = -0.5 * (noise.square() + math.log(2 * math.pi)) - log_std - log_slope
    return Draw(unsquashed.tanh(), log_probability.sum(1, keepdim=True), offset)


def lower_value(critics: MLP, observation: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
    """Return min_i Q_i(s, a) [B, 1], and its derivative by the action [B, A]."""
    values = critics.forward(torch.cat([observation, action], dim=1).expand(2, -1, -1))
    first_is_lower = values[0] <= values[1]
    chosen = torch.stack([first_is_lower, ~first_is_lower]).float()
    return values.amin(0), critics.backward_to_input(chosen, slice(observation.shape[1], None)).sum(0)


def actor_gradients(
    mean: Tensor, log_std: Tensor, draw: Draw, slope: Tensor, *, alpha: float, regularisation: float
) -> tuple[Tensor, Tensor]:
    """Differentiate mean(alpha log pi - Q) + regularisation (mean mu^2 + mean log_std^2) by `mean` and `log_std`.

    `slope` is dQ/da at the draw.
    """
    by_unsquashed, decay = (
        2 * alpha * draw.action - slope * (1 - draw.action.square()),
        2 * regularisation / mean.shape[1],
    )
    is_free = log_std == log_std.clamp(*LOG_STD_RANGE)
    by_log_std = (by_unsquashed * draw.offset - alpha + decay * log_std) * is_free
    return (by_unsquashed + decay * mean) / len(mean), by_log_std / len(mean)

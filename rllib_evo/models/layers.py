"""Layers that are initialised as in the social-dilemma papers."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from rllib_evo.learning.mlp import ActivationName

_ACTIVATIONS = {"relu": nn.ReLU, "leaky_relu": nn.LeakyReLU, "elu": nn.ELU, "tanh": nn.Tanh}


def unit_norm(layer: nn.Linear, norm: float = 1.0) -> nn.Linear:
    """Give each unit Gaussian weights, scaled to `norm`."""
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
    pairs = [(unit_norm(nn.Linear(*pair)), _ACTIVATIONS[activation]()) for pair in pairwise(sizes)]
    return nn.Sequential(*(layer for pair in pairs for layer in pair))


class Head(nn.Linear):
    """An output layer. It stays in float32 under autocast, where 500 would be rounded to the nearest 2."""

    def forward(self, x: Tensor) -> Tensor:
        if not torch.is_autocast_enabled(x.device.type):
            return super().forward(x)
        with torch.autocast(x.device.type, enabled=False):
            return super().forward(x.float())


class Memory(nn.Module):
    """An LSTM whose state is one tensor [B, 2, H]: the hidden vector, and then the cell."""

    def __init__(self, inputs: int, size: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(inputs, size, batch_first=True)
        input_weight, hidden_weight, *biases = self.lstm.parameters()
        nn.init.xavier_uniform_(input_weight)
        nn.init.orthogonal_(hidden_weight)
        for bias in biases:
            nn.init.zeros_(bias)
        nn.init.ones_(biases[0][size : 2 * size])  # the forget gate

    def train(self, mode: bool = True) -> "Memory":
        """It has no dropout to switch off, and in eval mode cuDNN refuses the backward pass."""
        return super().train(True)

    def forward(self, x: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Map [B, L, in] to the hidden vectors [B, L, H] and the last state."""
        if x.shape[1] == 1:  # acting, where the sequence kernel's set-up costs more than the step
            hidden, cell = torch.lstm_cell(x[:, 0], state.unbind(1), *self.lstm.all_weights[0])
            return hidden[:, None], torch.stack([hidden, cell], dim=1)
        # On a CPU, torch picks its kernel by the type from before the cast.
        x = x.to(torch.get_autocast_dtype("cpu")) if torch.is_autocast_enabled("cpu") else x.to(state.dtype)
        with torch.autocast("cuda", enabled=False):  # cuDNN would take float16, in which gradients vanish
            outputs, (hidden, cell) = self.lstm(x, (state[None, :, 0].contiguous(), state[None, :, 1].contiguous()))
        return outputs, torch.stack([hidden[0], cell[0]], dim=1)

    def branch(self, x: Tensor, state: Tensor) -> Tensor:
        """Take one step for each of K inputs [B, K, in], all from the same state. Return [B, K, 2, H]."""
        input_weight, hidden_weight, input_bias, hidden_bias = self.lstm.all_weights[0]
        linear = nn.functional.linear
        gates = linear(x, input_weight, input_bias) + linear(state[:, :1], hidden_weight, hidden_bias)
        write, keep, candidate, show = gates.chunk(4, dim=-1)
        cell = keep.sigmoid() * state[:, 1:] + write.sigmoid() * candidate.tanh()
        return torch.stack([show.sigmoid() * cell.tanh(), cell], dim=2)

"""Copies of a network that act and learn as one."""

import copy
from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor, nn

from rllib_evo.networks.encoders import Convolutions, UsersEncoder
from rllib_evo.networks.network import Network


class Stack:
    """K networks of one shape. Their P parameters become views of `weights` [K, P], so either may be changed.

    `network` runs them all, on inputs whose first axis it divides evenly among them. So K agents can each have their
    own copy, or share the only one.
    """

    def __init__(self, members: Sequence[Network]) -> None:
        rows = [torch.cat([each.detach().flatten().float() for each in member.parameters()]) for member in members]
        self.weights = torch.stack(rows)
        self._places: dict[Tensor, tuple[int | slice, slice]] = {}
        for row, member in enumerate(members):
            end = 0
            for parameter in member.parameters():
                start, end = end, end + parameter.numel()
                self._places[parameter] = row, slice(start, end)
                if parameter.dtype == torch.float32:  # any other is a frozen part of a user's encoder
                    parameter.data = self.weights[row, start:end].view_as(parameter)
        self.is_thread_safe = not isinstance(members[0].encoder, UsersEncoder)  # which may keep its last features
        self.network = cast(Network, self._stacked(members))
        self._trained = [each for each in self.network.parameters() if each.requires_grad]

    def __len__(self) -> int:
        return len(self.weights)

    def gradient(self, loss: Tensor) -> Tensor:
        """Return [K, P]. Nothing builds up in the networks, so several threads may call this at once."""
        gradient, parts = torch.zeros_like(self.weights), torch.autograd.grad(loss, self._trained, allow_unused=True)
        for parameter, part in zip(self._trained, parts, strict=True):
            if part is not None:
                gradient[self._places[parameter]].view_as(part).copy_(part)
        return gradient

    def _stacked(self, modules: Sequence[Any]) -> nn.Module:
        """Return a module like these, whose parameters have a leading axis."""
        if isinstance(modules[0], (Convolutions, UsersEncoder)):
            return _OneByOne(modules)
        stacked = copy.copy(modules[0])
        vars(stacked).update(_modules={}, _parameters={})  # or it would share them with the first
        for name, _ in modules[0].named_children():
            stacked.add_module(name, self._stacked([getattr(each, name) for each in modules]))
        for name, first in modules[0].named_parameters(recurse=False):
            place = slice(None), self._places[first][1]
            stacked.register_parameter(name, parameter := nn.Parameter(self.weights[place].unflatten(1, first.shape)))
            self._places[parameter] = place
        return stacked


class _OneByOne(nn.ModuleList):
    """For encoders that have no batched form."""

    def forward(self, observations: Tensor) -> Tensor:
        return torch.cat([encoder(own) for encoder, own in zip(self, observations.chunk(len(self)), strict=True)])

"""Copies of a network that act and learn as one."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from rllib_evo.networks.encoders import Convolutions, StackEncoder, UsersEncoder
from rllib_evo.networks.network import Network


class Stack:
    """K networks of one shape. Their P parameters become views of `weights` [K, P], so either may be changed.

    `network` runs them all, on inputs whose first axis it divides evenly among them.
    """

    def __init__(self, members: Sequence[Network], owners: Sequence[int] | None = None) -> None:
        """`owners` has each agent's index into `members`. By default each has its own."""
        self.owners = np.array(range(len(members)) if owners is None else owners)
        seats = [np.flatnonzero(self.owners == copy) for copy in range(len(members))]
        order = np.concatenate([np.resize(own, max(map(len, seats))) for own in seats])
        is_even = np.array_equal(order, np.arange(len(self.owners)))
        self._seating = None if is_even else (order.tolist(), np.unique(order, return_index=True)[1].tolist())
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
        self.is_thread_safe = not members[0].settings["encoder"]  # a user's may keep its last features
        self.network = cast(Network, self._stacked(members))
        self._trained = [each for each in self.network.parameters() if each.requires_grad]

    def __len__(self) -> int:
        return len(self.weights)

    def for_agents(self, part: Callable[..., Any], *inputs: Tensor) -> Sequence[Any]:
        """Run a part of `network` on inputs whose first axis is the agents', whichever copies they have."""
        if self._seating is None:
            return part(*inputs)
        by_copy, by_agent = self._seating
        return [each[by_agent] for each in part(*(each[by_copy] for each in inputs))]

    def gradient(self, loss: Tensor) -> Tensor:
        """Return [K, P]. Nothing builds up in the networks, so several threads may call this at once."""
        gradient, parts = torch.zeros_like(self.weights), torch.autograd.grad(loss, self._trained, allow_unused=True)
        for parameter, part in zip(self._trained, parts, strict=True):
            if part is not None:
                gradient[self._places[parameter]].view_as(part).copy_(part)
        return gradient

    def _stacked(self, modules: Sequence[Any]) -> nn.Module:
        """Return a module like these, whose parameters have a leading axis."""
        if isinstance(modules[0], (Convolutions, StackEncoder, UsersEncoder)):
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

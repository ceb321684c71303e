"""Adam (Kingma & Ba 2015) on one flat vector, as a single fused kernel."""

from typing import Any

import torch
from torch import Tensor

from rllib_evo.learning.hardware import assign, to_numpy


class Adam:
    """Owns the gradient buffer and the moments of `parameters`.

    The learning rate is an argument of each step and no part of the state, so a restored
    checkpoint cannot bring an old rate back.
    """

    def __init__(self, parameters: Tensor) -> None:
        self.parameters = parameters
        self.gradient = torch.zeros_like(parameters)
        self._state = {
            "first_moment": torch.zeros_like(parameters),
            "second_moment": torch.zeros_like(parameters),
            "steps": parameters.new_zeros(()),
        }

    def step(self, lr: float) -> None:
        """Descend along `self.gradient`, with torch's default betas and epsilon."""
        state = self._state
        state["steps"] += 1
        # The kernel behind `torch.optim.Adam(fused=True)`, whose Python costs more than a small step.
        torch._fused_adam_(
            [self.parameters],
            [self.gradient],
            [state["first_moment"]],
            [state["second_moment"]],
            [],
            [state["steps"]],
            lr=lr,
            beta1=0.9,
            beta2=0.999,
            weight_decay=0.0,
            eps=1e-8,
            amsgrad=False,
            maximize=False,
        )

    def get_state(self) -> dict[str, Any]:
        return {name: to_numpy(tensor) for name, tensor in self._state.items()}

    def set_state(self, state: dict[str, Any]) -> None:
        for name, tensor in self._state.items():
            assign(tensor, state[name])

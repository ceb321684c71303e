"""The deterministic actor of policy search, as a torch module and as an RLModule."""

from typing import Any

import gymnasium as gym
import numpy as np
import torch
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.torch import TorchRLModule
from torch import Tensor, nn

from rllib_evo.envs.agent_spaces import centre_and_half_width
from rllib_evo.networks.mlp import MLP, Layout


class Actor(nn.Module):
    """centre + half-width * tanh(MLP(s)), with all its parameters in one vector."""

    centre: Tensor
    half_width: Tensor

    def __init__(self, layout: Layout, box: gym.spaces.Box) -> None:
        super().__init__()
        self.layout = layout
        self.genome = nn.Parameter(torch.from_numpy(layout.initial_parameters(np.random.default_rng())))
        for name, array in zip(("centre", "half_width"), centre_and_half_width(box), strict=True):
            self.register_buffer(name, torch.tensor(array, dtype=torch.float32), persistent=False)

    def forward(self, observations: Tensor) -> Tensor:
        """Map [B, ...] observations to [B, *box.shape] actions."""
        unit_actions = MLP(self.layout, self.genome).forward(observations.reshape(len(observations), -1)).tanh()
        return self.centre + self.half_width * unit_actions.reshape(-1, *self.centre.shape)


class Chooser(nn.Module):
    """The discrete action with the highest output of an MLP, with all its parameters in one vector."""

    def __init__(self, layout: Layout, choices: gym.spaces.Discrete) -> None:
        super().__init__()
        self.layout, self._first = layout, int(choices.start)
        self.genome = nn.Parameter(torch.zeros(layout.num_parameters))

    def forward(self, observations: Tensor) -> Tensor:
        scores = MLP(self.layout, self.genome).forward(observations.reshape(len(observations), -1))
        return self._first + scores.argmax(1)


class ActorModule(TorchRLModule):
    """Gives actions in the env's own terms. Observations that are not a Box must come flattened."""

    def setup(self) -> None:
        sizes = (
            gym.spaces.flatdim(self.observation_space),
            *self.model_config["fcnet_hiddens"],
            gym.spaces.flatdim(self.action_space),
        )
        kind = Chooser if isinstance(self.action_space, gym.spaces.Discrete) else Actor
        self.actor = kind(Layout(sizes, self.model_config["fcnet_activation"]), self.action_space)

    def _forward(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        return {Columns.ACTIONS: self.actor(batch[Columns.OBS])}

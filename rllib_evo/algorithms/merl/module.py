"""The champion team as an RLModule."""

from typing import Any

import numpy as np
import torch
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.torch import TorchRLModule
from torch import nn

from rllib_evo.acting.squad import Squad
from rllib_evo.envs.agent_spaces import by_agent
from rllib_evo.learning.hardware import to_numpy
from rllib_evo.learning.mlp import MLP


class SquadModule(TorchRLModule):
    """Maps a dict of flat observations by agent to their actions, in [-1, 1]."""

    def setup(self) -> None:
        self.squad = Squad(**self.model_config["squad"])
        self.genomes = nn.ParameterList(torch.zeros(role.layout.num_parameters) for role in self.squad.roles)

    def get_state(self, *args: Any, **kwargs: Any) -> dict[str, np.ndarray]:
        """RLlib's arrays would share memory with the parameters, and change as those do."""
        return {name: to_numpy(tensor) for name, tensor in self.state_dict().items()}

    def _forward(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        names, seen, actions = list(by_agent(self.action_space)), batch[Columns.OBS], {}
        for role, genome in zip(self.squad.roles, self.genomes, strict=True):
            for agent, head in zip(role.agents, role.heads, strict=True):
                if names[agent] in seen:
                    actions[names[agent]] = MLP(role.layout, genome).forward(seen[names[agent]])[:, head].tanh()
        return {Columns.ACTIONS: actions}

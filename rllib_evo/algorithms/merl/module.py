"""The champion team as an RLModule."""

from typing import Any

import torch
from ray.rllib.core.columns import Columns
from torch import nn

from rllib_evo.algorithms.merl.teams import TeamLayout
from rllib_evo.envs.agent_spaces import by_agent
from rllib_evo.networks.mlp import MLP
from rllib_evo.runtime.module import Module


class TeamModule(Module):
    """Maps a dict of flat observations by agent to their actions, in [-1, 1]."""

    def setup(self) -> None:
        self.team_layout = TeamLayout(**self.model_config["squad"])  # stored modules have this key
        self.genomes = nn.ParameterList(torch.zeros(role.layout.num_parameters) for role in self.team_layout.roles)

    def _forward(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        names, seen, actions = list(by_agent(self.action_space)), batch[Columns.OBS], {}
        for role, genome in zip(self.team_layout.roles, self.genomes, strict=True):
            for agent, head in zip(role.agents, role.heads, strict=True):
                if names[agent] in seen:
                    actions[names[agent]] = MLP(role.layout, genome).forward(seen[names[agent]])[:, head].tanh()
        return {Columns.ACTIONS: actions}

"""The three networks of the social-dilemma agents. Each extends the one before.

Shapes: B sequences of L steps, F features, H memory cells, N agents with at most A actions each. Joint actions are
[..., N], one's own first, with -1 for an agent that is absent.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from gymnasium.spaces import Discrete, Space, flatdim
from torch import Tensor, nn
from torch.nn.functional import linear, mse_loss

from rllib_evo.envs.agent_spaces import input_space
from rllib_evo.models.encoders import Convolutions, build_encoder
from rllib_evo.models.layers import Head, Memory, dense, glorot, unit_norm

PUBLISHED: dict[str, Any] = {
    "conv_filters": [(6, (3, 3), 1)],
    "fcnet_hiddens": [32, 32],
    "fcnet_activation": "tanh",
    "use_lstm": True,
    "lstm_cell_size": 128,
    "vf_share_layers": True,
}
SEQUENCE_LENGTH = 20
CURIOSITY_HIDDEN = 32


class PolicyPass(NamedTuple):
    outputs: Tensor  # [B, L, K], for `action_distribution`
    values: Tensor  # [B, L]
    memory: Tensor  # [B, 2, H], after the last step
    features: Tensor  # [B, L, F]


class BaselineNetwork(nn.Module):
    """Encoder, dense layers, LSTM, and heads for the policy and the value."""

    def __init__(self, observation_space: Space[Any], action_space: Space[Any], settings: Mapping[str, Any]) -> None:
        super().__init__()
        self.input_space, self.action_space = input_space(observation_space), action_space
        self.settings = settings = {**PUBLISHED, "encoder": None, "custom_model_config": {}, **settings}
        self.encoder, self.num_features = build_encoder(self.input_space, action_space, settings)
        sizes, activation = [self.num_features, *settings["fcnet_hiddens"]], settings["fcnet_activation"]
        memory_size = settings["lstm_cell_size"] if settings["use_lstm"] else 0
        self.memory_sizes = {"memory": memory_size}
        self.dense = dense(sizes, activation)
        self.memory = Memory(sizes[-1], memory_size) if memory_size else None
        width = memory_size or sizes[-1]
        self.policy = glorot(Head(width, flatdim(action_space)))
        self.log_std = None if isinstance(action_space, Discrete) else nn.Parameter(torch.zeros(flatdim(action_space)))
        self.value_dense = None if settings["vf_share_layers"] else dense(sizes, activation)
        self.value = unit_norm(Head(width if self.value_dense is None else sizes[-1], 1), norm=0.01)

    def forward(self, observations: Tensor, memory: Tensor) -> PolicyPass:
        """`observations` are [B, L, ...], and `memory` [B, 2, H] is from before the first."""
        features = _over_time(self.encoder, observations)
        x = self.dense(features)
        if self.memory is not None:
            x, memory = self.memory(x, memory)
        outputs = self.policy(x)
        if self.log_std is not None:
            outputs = torch.cat([outputs, self.log_std.expand_as(outputs)], dim=-1)
        values = self.value(x if self.value_dense is None else self.value_dense(features))
        return PolicyPass(outputs, values.squeeze(-1), memory, features)

    def blank_memories(self, size: int) -> dict[str, Tensor]:
        return {name: self.value.weight.new_zeros(size, 2, cells) for name, cells in self.memory_sizes.items()}


class ModelOfOthers(nn.Module):
    """Predicts the other agents' next actions, from the policy's features and everyone's present actions."""

    def __init__(self, num_features: int, settings: Mapping[str, Any]) -> None:
        super().__init__()
        self._logits_shape = others, actions = settings["num_other_agents"], settings["most_actions"]
        sizes = [num_features, *settings["fcnet_hiddens"]]
        self.joint_size = (others + 1) * actions
        self.dense = dense(sizes, settings["fcnet_activation"])
        self.memory = Memory(sizes[-1] + self.joint_size, settings["lstm_cell_size"])
        self.logits = glorot(Head(settings["lstm_cell_size"], others * actions))

    def forward(self, features: Tensor, joint_actions: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """Return the logits [B, L, N - 1, A], and the hidden vector from before each step [B, L, H]."""
        x = self.dense(features)
        hidden, _ = self.memory(torch.cat([x, self.one_hot(joint_actions).to(x.dtype)], dim=-1), memory)
        return self._predict(hidden), torch.cat([memory[:, :1], hidden[:, :-1].detach()], dim=1)

    def counterfactuals(
        self, features: Tensor, joint_actions: Tensor, memory: Tensor, num_actions: int
    ) -> tuple[Tensor, Tensor]:
        """Take one step, [B, ...], with each own action in place of the true one.

        Return the logits [B, own actions, N - 1, A], and the memory after the true action.
        """
        imagined = joint_actions[:, None].repeat(1, num_actions, 1)
        imagined[:, :, 0] = torch.arange(num_actions)
        x = self.dense(features)[:, None].expand(-1, num_actions, -1)
        memories = self.memory.branch(torch.cat([x, self.one_hot(imagined)], dim=-1), memory)
        return self._predict(memories[:, :, 0]), memories[torch.arange(len(memory)), joint_actions[:, 0]]

    def one_hot(self, joint_actions: Tensor) -> Tensor:
        actions = torch.arange(self._logits_shape[1], device=joint_actions.device)
        return (joint_actions[..., None] == actions).flatten(-2).float()

    def _predict(self, hidden: Tensor) -> Tensor:
        return self.logits(hidden).unflatten(-1, self._logits_shape)


class MOANetwork(BaselineNetwork):
    """The policy does not read the model of others. The two meet only in the encoder's gradient."""

    def __init__(self, observation_space: Space[Any], action_space: Space[Any], settings: Mapping[str, Any]) -> None:
        super().__init__(observation_space, action_space, settings)
        self.others = ModelOfOthers(self.num_features, self.settings)
        self.memory_sizes["others_memory"] = self.settings["lstm_cell_size"]


class CuriosityModel(nn.Module):
    """A forward model of the next features, and an inverse model of the step's influence (Heemskerk 2020)."""

    def __init__(self, encoder: nn.Module, num_features: int, context_size: int) -> None:
        super().__init__()
        if not isinstance(encoder, Convolutions):  # the forward model can give only features that are not negative
            encoder = nn.Sequential(encoder, dense([num_features, CURIOSITY_HIDDEN], "relu"))
            num_features = CURIOSITY_HIDDEN
        self.encoder = encoder
        self.forward_model = self._layers(num_features + context_size + 1, num_features)
        self.inverse_model = self._layers(2 * num_features + context_size, 1)

    def forward(self, observations: Tensor, context: Tensor, influence: Tensor) -> tuple[Tensor, Tensor]:
        """Return both models' errors [B, L], from `observations` [B, L + 1, ...] and `influence` [B, L].

        `context` [B, L, C] holds the joint action, and the hidden vector of the model of others before it.
        """
        features = _over_time(self.encoder, observations)
        (f_in, f_out), (g_in, g_out), width = self.forward_model, self.inverse_model, features.shape[-1]
        # F reads [now, context, influence] and G [now, then, context]. Joining those would cost more than the layers.
        on_features = torch.cat([f_in.weight[:, :width], g_in.weight[:, :width], g_in.weight[:, width : 2 * width]])
        f_now, g_now, g_then = linear(features, on_features).chunk(3, dim=-1)
        f_rest = linear(torch.cat([context, influence[..., None]], dim=-1), f_in.weight[:, width:], f_in.bias)
        g_rest = linear(context, g_in.weight[:, 2 * width :], g_in.bias)
        foreseen = f_out((f_now[:, :-1] + f_rest).tanh()).relu()
        inferred = g_out((g_now[:, :-1] + g_then[:, 1:] + g_rest).tanh()).relu().squeeze(-1)
        target = features[:, 1:].detach().float()  # with a gradient, the features would collapse to a constant
        return mse_loss(foreseen, target, reduction="none").mean(-1) / 2, (inferred - influence).square()

    @staticmethod
    def _layers(inputs: int, outputs: int) -> Any:
        return nn.ModuleList(map(unit_norm, [nn.Linear(inputs, CURIOSITY_HIDDEN), Head(CURIOSITY_HIDDEN, outputs)]))


class SCMNetwork(MOANetwork):
    def __init__(self, observation_space: Space[Any], action_space: Space[Any], settings: Mapping[str, Any]) -> None:
        super().__init__(observation_space, action_space, settings)
        context_size = self.others.joint_size + self.settings["lstm_cell_size"]
        self.curiosity = CuriosityModel(*build_encoder(self.input_space, action_space, self.settings), context_size)


def _over_time(encoder: nn.Module, observations: Tensor) -> Tensor:
    return encoder(observations.flatten(0, 1)).unflatten(0, observations.shape[:2])

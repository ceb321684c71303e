"""The intrinsic rewards. Each gives a reward while agents act, and a loss that trains the model behind it."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from rllib_evo.algorithms.social.rules import Columns, Term
from rllib_evo.envs.agent_spaces import Agent
from rllib_evo.learning.influence import influence
from rllib_evo.learning.sequences import continues, padded, step_mask
from rllib_evo.models.social import MOANetwork, SCMNetwork

if TYPE_CHECKING:
    from rllib_evo.algorithms.social.moa import MOAConfig
    from rllib_evo.algorithms.social.scm import SCMConfig

ABSENT = -1


class Incentive(ABC):
    """An incentive can read the `step` and `batch` entries of those listed before it."""

    name: ClassVar[str]
    """Its raw reward is recorded under this name, and its settings begin with it."""
    loss_names: ClassVar[tuple[str, ...]]

    def __init__(self, config: Any) -> None:
        self.config = config

    @classmethod
    def figure_names(cls) -> tuple[str, ...]:
        return (cls.name, f"{cls.name}_reward", f"{cls.name}_reward_weight", *cls.loss_names)

    def weight(self, steps: int) -> float:
        setting = f"{self.name}_reward"
        return float(getattr(self.config, f"{setting}_weight") * self.config.scheduled(setting, steps, default=1))

    def clipped(self, rewards: np.ndarray) -> np.ndarray:
        return np.minimum(rewards, getattr(self.config, f"{self.name}_reward_clip"))  # they are never negative

    def pays(self, agent: Agent) -> bool:
        return True

    @abstractmethod
    def reward(self, network: Any, step: Columns, memories: Columns) -> Tensor:
        """Return the raw reward of one step [E]. `step` has the memories from before it; update `memories`."""

    def labels(self, sequences: np.ndarray) -> dict[str, np.ndarray]:
        """Return the columns that the loss needs from beyond a single sequence."""
        return {}

    @abstractmethod
    def terms(self, network: Any, batch: Columns, whole: Columns) -> dict[str, Term]:
        """Return the share of `batch` in each loss, which is a mean over the `whole` minibatch."""


class Influence(Incentive):
    """Pays an agent for changing what it expects the others to do next."""

    name = "influence"
    loss_names = ("moa_loss", "moa_visible_share")
    config: "MOAConfig"

    def pays(self, agent: Agent) -> bool:
        return self.config.influence_agents is None or str(agent) in map(str, self.config.influence_agents)

    def reward(self, network: MOANetwork, step: Columns, memories: Columns) -> Tensor:
        actions, logits = step["joint_actions"], step["outputs"]
        predictions, memories["others_memory"] = network.others.counterfactuals(
            step["features"], actions, step["others_memory"], num_actions=logits.shape[1]
        )
        counted = step["visible"] if self.config.influence_only_when_visible else actions[:, 1:] != ABSENT
        on_each = influence(predictions, logits, actions[:, 0], self.config.influence_divergence_measure)
        return (on_each * counted).sum(1)

    def labels(self, sequences: np.ndarray) -> dict[str, np.ndarray]:
        """A step's labels are the others' actions in the next one."""
        mask = step_mask(sequences)
        actions, visible = (np.roll(sequences[name][mask], -1, axis=0) for name in ("joint_actions", "visible"))
        labels = np.where(continues(sequences)[:, None], actions[:, 1:], ABSENT)
        if not self.config.train_moa_only_when_visible:
            visible = np.ones_like(visible)
        return {
            "next_actions": padded(labels, mask, ABSENT),
            "next_counted": padded(visible & (labels != ABSENT), mask),
        }

    def terms(self, network: MOANetwork, batch: Columns, whole: Columns) -> dict[str, Term]:
        logits, batch["others_hidden"] = network.others(
            batch["features"], batch["joint_actions"], batch["others_memory"]
        )
        log_probabilities = logits.log_softmax(-1).gather(-1, batch["next_actions"].clamp(min=0)[..., None])
        num_labels = (whole["next_actions"] != ABSENT).sum().clamp(min=1)  # those out of sight count as zeros
        total = -(log_probabilities.squeeze(-1) * batch["next_counted"]).sum()
        return {
            "moa_loss": Term(self.config.moa_loss_weight, total / num_labels),
            "moa_visible_share": Term(0, batch["next_counted"].sum() / num_labels),  # only reported
        }


class Curiosity(Incentive):
    """Pays an agent for a next observation that it did not foresee. It builds on `Influence`."""

    name = "curiosity"
    loss_names = ("scm_forward_loss", "scm_inverse_loss")
    config: "SCMConfig"

    def reward(self, network: SCMNetwork, step: Columns, memories: Columns) -> Tensor:
        observations = torch.stack([step["observations"], step["next_observations"]], dim=1)
        context = torch.cat([network.others.one_hot(step["joint_actions"]), step["others_memory"][:, 0]], dim=-1)
        forward_errors, _ = network.curiosity(observations, context[:, None], step["influence"][:, None])
        return forward_errors[:, 0]

    def terms(self, network: SCMNetwork, batch: Columns, whole: Columns) -> dict[str, Term]:
        context = torch.cat([network.others.one_hot(batch["joint_actions"]), batch["others_hidden"]], dim=-1)
        errors = network.curiosity(batch["observations"], context, batch["influence"])
        forward, inverse = ((each * batch["mask"]).sum() / whole["length"].sum() for each in errors)
        weight, balance = self.config.scm_loss_weight, self.config.scm_forward_vs_inverse_loss_weight
        return {
            "scm_forward_loss": Term(weight * balance, forward),
            "scm_inverse_loss": Term(weight * (1 - balance), inverse),
        }

"""The intrinsic rewards. Each gives a reward for every step of a batch, and a loss that trains the model behind it."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from rllib_evo.algorithms.social.rules import Columns, total
from rllib_evo.envs.agent_spaces import Agent
from rllib_evo.envs.batches import Envs
from rllib_evo.networks.distributions import Categorical
from rllib_evo.networks.social import ABSENT, MOANetwork, SCMNetwork
from rllib_evo.rollout.sampler import Fragment
from rllib_evo.rollout.sequences import Sequences, continues, padded, step_mask
from rllib_evo.updates.influence import influence
from rllib_evo.updates.ppo import Term

if TYPE_CHECKING:
    from rllib_evo.algorithms.social.moa import MOAConfig
    from rllib_evo.algorithms.social.scm import SCMConfig


class Incentive(ABC):
    """An incentive can read the `batch` entries of those listed before it."""

    name: ClassVar[str]
    """Its raw reward is recorded under this name, and its settings begin with it."""
    loss_names: ClassVar[tuple[str, ...]]

    def __init__(self, config: Any) -> None:
        self.config = config

    @classmethod
    def metric_names(cls) -> tuple[str, ...]:
        return (cls.name, f"{cls.name}_reward", f"{cls.name}_reward_weight", *cls.loss_names)

    def weight(self, steps: int) -> float:
        setting = f"{self.name}_reward"
        return float(getattr(self.config, f"{setting}_weight") * self.config.scheduled(setting, steps, default=1))

    def add_weights(self, fragment: Fragment, envs: Envs, steps: int) -> None:
        """Note beside each sequence what its agent is paid for a unit of the raw reward."""
        weights = self.weight(steps) * np.array([self.pays(agent) for agent in envs.agents])
        for group, sequences in zip(envs.groups, fragment.sequences, strict=True):
            sequences[f"{self.name}_weight"] = weights[group][sequences["agent"]].astype(np.float32)

    def clipped(self, rewards: np.ndarray) -> np.ndarray:
        return np.minimum(rewards, getattr(self.config, f"{self.name}_reward_clip"))  # they are never negative

    def pays(self, agent: Agent) -> bool:
        return True

    @abstractmethod
    def reward(self, network: Any, batch: Columns) -> Tensor:
        """Return the raw rewards [K, B, L]. `batch` has the policy's `features`."""

    def labels(self, sequences: Sequences) -> dict[str, np.ndarray]:
        """Return the columns that the loss needs from beyond a single sequence."""
        return {}

    @abstractmethod
    def terms(self, network: Any, batch: Columns, whole: Columns) -> dict[str, Term]:
        """Return the share of `batch` in each loss, which is a mean over the `whole` minibatch."""


class Influence(Incentive):
    """Pays an agent for changing what it expects the others to do next. It adds `others_hidden` to each batch."""

    name = "influence"
    loss_names = ("moa_loss", "moa_visible_share")
    config: "MOAConfig"

    def pays(self, agent: Agent) -> bool:
        return self.config.influence_agents is None or str(agent) in map(str, self.config.influence_agents)

    def reward(self, network: MOANetwork, batch: Columns) -> Tensor:
        actions, logits = batch["joint_actions"], batch["outputs"]
        predictions, batch["others_hidden"] = network.others.counterfactuals(
            batch["features"], actions, batch["others_memory"], num_actions=logits.shape[-1]
        )
        counted = batch["visible"] if self.config.influence_only_when_visible else actions[..., 1:] != ABSENT
        predictions, logits, taken = (each.flatten(0, 2) for each in (predictions, logits, batch["actions"]))
        on_each = influence(predictions, logits, taken, self.config.influence_divergence_measure)
        return (on_each.unflatten(0, counted.shape[:3]) * counted).sum(-1)

    def labels(self, sequences: Sequences) -> dict[str, np.ndarray]:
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
        logits, batch["others_hidden"], _ = network.others(
            batch["features"], batch["joint_actions"], batch["others_memory"]
        )
        surprises = -Categorical(logits).log_prob(batch["next_actions"].clamp(min=0))
        num_labels = total(whole["next_actions"] != ABSENT).clamp(min=1)  # those out of sight count as zeros
        return {
            "moa_loss": Term(self.config.moa_loss_weight, total(surprises * batch["next_counted"]) / num_labels),
            "moa_visible_share": Term(0, total(batch["next_counted"]) / num_labels),  # only reported
        }


class Curiosity(Incentive):
    """Pays an agent for a next observation that it did not foresee. It builds on `Influence`."""

    name = "curiosity"
    loss_names = ("scm_forward_loss", "scm_inverse_loss")
    config: "SCMConfig"

    def reward(self, network: SCMNetwork, batch: Columns) -> Tensor:
        return self._errors(network, batch)[0]

    def terms(self, network: SCMNetwork, batch: Columns, whole: Columns) -> dict[str, Term]:
        num_steps = total(whole["length"]).clamp(min=1)
        forward, inverse = (total(each * batch["mask"]) / num_steps for each in self._errors(network, batch))
        weight, balance = self.config.scm_loss_weight, self.config.scm_forward_vs_inverse_loss_weight
        return {
            "scm_forward_loss": Term(weight * balance, forward),
            "scm_inverse_loss": Term(weight * (1 - balance), inverse),
        }

    def _errors(self, network: SCMNetwork, batch: Columns) -> tuple[Tensor, Tensor]:
        context = torch.cat([network.others.one_hot(batch["joint_actions"]), batch["others_hidden"]], dim=-1)
        return network.curiosity(batch["observations"], context, batch["influence"])

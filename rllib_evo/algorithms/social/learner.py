"""The family's Learner: the passes of PPO and IMPALA over a batch, and A3C's updates."""

from typing import TYPE_CHECKING

import numpy as np
from torch import Tensor

from rllib_evo.algorithms.social.objective import Losses, Metrics, Objective, means_by_copy, reported
from rllib_evo.algorithms.social.rules import A3CRule, IMPALARule, PPORule
from rllib_evo.rollout.sequences import Sequences
from rllib_evo.runtime.learner import Learner
from rllib_evo.runtime.module import stacks_of
from rllib_evo.updates.adam import StackAdam
from rllib_evo.updates.ppo import KL_FACTOR_RANGE, kl_adjustment

if TYPE_CHECKING:
    from rllib_evo.algorithms.social.baseline import SocialBaselineConfig


class PolicyGradientLearner(Learner):
    """Each method takes its data by the index of the group, and returns its metrics' means over the networks."""

    saved = ("_adams", "_kl_factors")

    config: "SocialBaselineConfig"  # or, for `apply_a3c_gradients`, any of the family's

    def build(self) -> None:
        super().build()
        self._module_ids, self._stacks = stacks_of(self.module, self.hardware.device)
        self._optimisers = [StackAdam(stack.weights) for stack in self._stacks]
        pairs = zip(self._module_ids, self._optimisers, strict=True)
        self._adams = {module_id: adam for ids, own in pairs for module_id, adam in zip(ids, own.rows, strict=True)}
        # A factor, so that a new `kl_coeff` takes effect after a restore.
        self._kl_factors = dict.fromkeys(self.module.keys(), 1.0)

    def get_weights(self) -> dict[str, dict[str, np.ndarray]]:
        return {module_id: module.get_state() for module_id, module in self.module.items()}

    def learn_by_ppo(self, batches: dict[int, Sequences], lr: float) -> Metrics:
        """The losses are those of the last epoch."""
        config, losses, rewards = self.config, [], []
        for group, sequences in batches.items():
            module_ids = self._module_ids[group]
            kl_weights = config.kl_coeff * np.array([self._kl_factors[each] for each in module_ids])
            with self._objective(group, sequences, PPORule(config, self.hardware.tensor(kl_weights))) as objective:
                rewards.append(self._prepare_for_ppo(group, objective))
                for _ in range(config.num_epochs):
                    order, count = self.rng.permutation(objective.size), min(config.num_minibatches, objective.size)
                    updates = [
                        self._apply(group, *objective.gradient(rows), lr) for rows in np.array_split(order, count)
                    ]
            for copy, means in self._finish(group, updates).items():
                losses.append(means | {"kl_coeff": kl_weights[copy]})
                if config.kl_coeff:
                    factor = self._kl_factors[module_ids[copy]] * kl_adjustment(means["kl"], target=config.kl_target)
                    self._kl_factors[module_ids[copy]] = float(np.clip(factor, *KL_FACTOR_RANGE))
        return reported(losses, rewards)

    def learn_by_impala(self, batches: dict[int, Sequences], lr: float) -> Metrics:
        losses, rewards = list[Metrics](), []
        for group, sequences in batches.items():
            with self._objective(group, sequences, IMPALARule(self.config)) as objective:
                rewards.append(objective.prepare())
                losses += self._finish(group, [self._apply(group, *objective.gradient(), lr)]).values()
        return reported(losses, rewards)

    def apply_a3c_gradients(self, gradients: dict[int, tuple[np.ndarray, list[int]]], lr: float) -> Metrics:
        norms = list[Metrics]()
        for group, (vectors, copies) in gradients.items():
            update = self._apply(group, self.hardware.tensor(vectors), Losses({}, copies), lr)
            norms += self._finish(group, [update]).values()
        return reported(norms, [])

    def _prepare_for_ppo(self, group: int, objective: Objective) -> Metrics:
        return objective.prepare()

    def _objective(self, group: int, sequences: Sequences, rule: A3CRule) -> Objective:
        return Objective(self._stacks[group], sequences, rule, self.config.incentives(), self.hardware)

    def _apply(self, group: int, gradient: Tensor, losses: Losses, lr: float) -> Losses:
        norms = self._optimisers[group].apply(gradient, losses.copies, lr=lr, max_norm=self.config.grad_clip)
        return losses._replace(terms=losses.terms | {"grad_norm": norms})

    def _finish(self, group: int, updates: list[Losses]) -> dict[int, Metrics]:
        self._optimisers[group].check()
        return means_by_copy(updates)

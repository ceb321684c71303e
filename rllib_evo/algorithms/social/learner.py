"""The family's Learner: an Adam for each network, and the passes of PPO and IMPALA over a batch."""

from concurrent.futures import ThreadPoolExecutor
from itertools import repeat
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from rllib_evo.algorithms.social.objective import Objective
from rllib_evo.algorithms.social.rules import A3CRule, IMPALARule, PPORule
from rllib_evo.core.learner import Learner
from rllib_evo.core.seeding import draw_seeds
from rllib_evo.envs.info import mean_by_key
from rllib_evo.learning.adam import NetworkAdam
from rllib_evo.learning.hardware import threads_for
from rllib_evo.learning.policy_gradient import KL_FACTOR_RANGE, kl_adjustment

if TYPE_CHECKING:
    from rllib_evo.algorithms.social.baseline import SocialBaselineConfig

Figures = dict[str, float]


class PolicyGradientLearner(Learner):
    """Each method takes its data by module id, and returns its figures' means over the networks."""

    config: "SocialBaselineConfig"  # or, for `apply_a3c_gradients`, any of the family's

    def build(self) -> None:
        super().build()
        for module in self.module.values():
            module.eval()  # an encoder's dropout would make each pass another policy
        self._adams = {module_id: NetworkAdam(module.network) for module_id, module in self.module.items()}
        # A factor, so that a new `kl_coeff` takes effect after a restore.
        self._kl_factors = dict.fromkeys(self._adams, 1.0)

    def get_weights(self) -> dict[str, dict[str, np.ndarray]]:
        return {module_id: module.get_state() for module_id, module in self.module.items()}

    def learn_by_ppo(self, batches: dict[str, np.ndarray], lr: float) -> Figures:
        """Networks this small use several CPUs best by learning side by side."""
        cpus, seeds = self.config.learner_cpus, draw_seeds(self.rng, len(batches))
        jobs, at_once = (self._ppo, batches, batches.values(), repeat(lr), seeds), min(int(cpus), len(batches))
        if at_once < 2:
            return mean_by_key(list(map(*jobs)))
        with threads_for(cpus / at_once), ThreadPoolExecutor(at_once) as pool:
            return mean_by_key(list(pool.map(*jobs)))

    def learn_by_impala(self, batches: dict[str, np.ndarray], lr: float) -> Figures:
        rule = IMPALARule(self.config)
        return mean_by_key([self._descend(key, self._objective(key, batches[key], rule), None, lr) for key in batches])

    def apply_a3c_gradients(self, gradients: dict[str, np.ndarray], lr: float) -> Figures:
        return mean_by_key([self._apply(key, self.hardware.tensor(gradients[key]), lr) for key in gradients])

    def _ppo(self, module_id: str, sequences: np.ndarray, lr: float, seed: int) -> Figures:
        """Return the figures of the last epoch."""
        config, rng = self.config, np.random.default_rng(seed)
        kl_weight = config.kl_coeff * self._kl_factors[module_id]
        objective = self._objective(module_id, sequences, PPORule(config, kl_weight))
        for _ in range(config.num_epochs):
            minibatches = np.array_split(rng.permutation(len(sequences)), min(config.num_minibatches, len(sequences)))
            figures = mean_by_key([self._descend(module_id, objective, rows, lr) for rows in minibatches])
        if config.kl_coeff:
            factor = self._kl_factors[module_id] * kl_adjustment(figures["kl"], target=config.kl_target)
            self._kl_factors[module_id] = float(np.clip(factor, *KL_FACTOR_RANGE))
        return figures | {"kl_coeff": kl_weight}

    def _objective(self, module_id: str, sequences: np.ndarray, rule: A3CRule) -> Objective:
        return Objective(self.module[module_id].network, sequences, rule, self.config.incentives(), self.hardware)

    def _descend(self, module_id: str, objective: Objective, rows: np.ndarray | None, lr: float) -> Figures:
        gradient, losses = objective.gradient(rows)
        return losses | self._apply(module_id, gradient, lr)

    def _apply(self, module_id: str, gradient: torch.Tensor, lr: float) -> Figures:
        return {"grad_norm": self._adams[module_id].apply(gradient, lr=lr, max_norm=self.config.grad_clip)}

    def get_own_state(self) -> dict[str, Any]:
        adams = {module_id: adam.get_state() for module_id, adam in self._adams.items()}
        return super().get_own_state() | {"adams": adams, "kl_factors": dict(self._kl_factors)}

    def set_own_state(self, state: dict[str, Any]) -> None:
        super().set_own_state(state)
        for module_id, adam in self._adams.items():
            adam.set_state(state["adams"][module_id])
        self._kl_factors = dict(state["kl_factors"])

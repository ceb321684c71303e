"""One policy's total loss on one batch: the RL algorithm's, plus that of each incentive."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from rllib_evo.algorithms.social.incentives import Incentive
from rllib_evo.algorithms.social.rules import A3CRule, Columns, Steps, Term
from rllib_evo.learning.adam import take_gradient
from rllib_evo.learning.hardware import Hardware
from rllib_evo.learning.policy_gradient import action_distribution
from rllib_evo.learning.sequences import continues, next_values, padded, step_mask
from rllib_evo.models.social import BaselineNetwork

STEPS_AT_ONCE = {"cpu": 1280, "cuda": 65_536}
"""A minibatch goes through the network in parts of this size, which bounds memory and suits a CPU's cache."""


class Objective:
    def __init__(
        self,
        network: BaselineNetwork,
        sequences: np.ndarray,
        rule: A3CRule,
        incentives: Sequence[Incentive],
        hardware: Hardware,
    ) -> None:
        self._network, self._rule, self._incentives, self._hardware = network, rule, incentives, hardware
        self._columns: Columns = {}
        self._add({name: sequences[name] for name in sequences.dtype.names or ()} | {"mask": step_mask(sequences)})
        self._add_targets(sequences)
        for incentive in incentives:
            self._add(incentive.labels(sequences))

    def gradient(self, rows: np.ndarray | None = None) -> tuple[Tensor, dict[str, float]]:
        """Return the gradient on all sequences or some, and the mean of each term."""
        minibatch = self._columns if rows is None else {name: column[rows] for name, column in self._columns.items()}
        num_steps, means = int(minibatch["length"].sum()), defaultdict[str, float](float)
        for part in self._parts(minibatch):
            with self._hardware.autocast():
                outputs, values, _, part["features"] = self._network(part["observations"][:, :-1], part["memory"])
                added = [each.terms(self._network, part, minibatch) for each in self._incentives]
            scale = num_steps if self._rule.sums_over_steps else 1
            terms = {
                name: Term(weight * scale, (by_step * part["mask"]).sum() / num_steps)
                for name, (weight, by_step) in self._rule.terms(
                    part, outputs, values, self._network.action_space
                ).items()
            }
            terms |= {name: term for of_incentive in added for name, term in of_incentive.items()}
            torch.stack([weight * value for weight, value in terms.values()]).sum().backward()
            for name, (_, value) in terms.items():
                means[name] += value.item()
        return take_gradient(self._network), dict(means)

    @torch.no_grad()
    def _add_targets(self, sequences: np.ndarray) -> None:
        """The pass takes in each sequence's closing observation too, whose value a cut-off return starts from."""
        columns, mask, space = self._columns, step_mask(sequences), self._network.action_space
        with self._hardware.autocast():
            passes = [self._network(part["observations"], part["memory"])[:2] for part in self._parts(columns)]
        outputs, values = (torch.cat(parts) for parts in zip(*passes, strict=True))
        columns["old_outputs"], columns["old_values"] = outputs[:, :-1], values[:, :-1]
        now, then = (action_distribution(columns[name], space) for name in ("old_outputs", "outputs"))
        log_ratios = (now.log_prob(columns["actions"]) - then.log_prob(columns["actions"])).cpu().numpy()
        table = values.cpu().numpy()
        steps = Steps(
            sequences["rewards"][mask], table[:, :-1][mask], next_values(sequences, table), continues(sequences)
        )
        targets = zip(("advantages", "value_targets"), self._rule.targets(steps, log_ratios[mask]), strict=True)
        self._add({name: padded(column.astype(np.float32), mask) for name, column in targets})

    def _add(self, arrays: dict[str, np.ndarray]) -> None:
        self._columns |= {
            name: torch.from_numpy(array.copy()).to(self._hardware.device) for name, array in arrays.items()
        }

    def _parts(self, columns: Columns) -> Iterator[Columns]:
        count, steps = len(columns["mask"]), columns["mask"].numel()
        size = -(-count // -(-steps // STEPS_AT_ONCE[self._hardware.device]))  # equal parts
        for start in range(0, count, size):
            yield {name: column[start : start + size] for name, column in columns.items()}

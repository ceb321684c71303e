"""A stack's total loss on one batch: the RL algorithm's, plus that of each incentive.

Columns are [K, S, ...], for K copies with S sequences each. Each copy has its own loss, and they share only the passes.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache, partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from rllib_evo.algorithms.social.incentives import Incentive
from rllib_evo.algorithms.social.rules import A3CRule, Columns, Steps, total
from rllib_evo.envs.info import mean_by_key
from rllib_evo.networks.distributions import action_distribution
from rllib_evo.networks.hardware import Hardware, threads_for
from rllib_evo.networks.stack import Stack
from rllib_evo.rollout.sequences import Sequences, by_copy, continues, next_values, padded, step_mask
from rllib_evo.updates.advantages import explained_variance
from rllib_evo.updates.ppo import Term

STEPS_AT_ONCE = {"cpu": 5760, "cuda": 65_536}
"""Of all copies together. A batch goes through the network in such parts, which bounds memory and suits a cache."""

Result = TypeVar("Result")
Metrics = dict[str, float]


class Losses(NamedTuple):
    """They stay on the device, so that nothing waits for them."""

    terms: dict[str, Tensor]
    """Each one's mean over the steps, [K]."""
    copies: list[int]
    """Those that had any steps."""


class Objective(ExitStack):
    """Within its `with` block, each of torch's CPUs takes whole parts, whose operations are too small to share."""

    def __init__(
        self, stack: Stack, sequences: Sequences, rule: A3CRule, incentives: Sequence[Incentive], hardware: Hardware
    ) -> None:
        super().__init__()
        self._stack, self._rule, self._incentives, self._hardware = stack, rule, incentives, hardware
        self.sequences = by_copy(sequences, stack.owners)
        self.size = self.sequences["length"].shape[1]
        self._threads = torch.get_num_threads() if hardware.device == "cpu" and stack.is_thread_safe else 1
        self._map: Callable[..., Any] = map
        self.columns: Columns = {}
        self._add(self.sequences | {"mask": step_mask(self.sequences)})
        for incentive in incentives:
            self._add(incentive.labels(self.sequences))

    def __enter__(self) -> "Objective":
        if self._threads > 1:
            self.enter_context(threads_for(1))
            self._map = _pool(self._threads).map
        return self

    def prepare(self) -> Metrics:
        """Add the intrinsic rewards and the targets. Return the number of `steps`, and each metric's sum over them."""
        sequences, passes = self.sequences, list(self._over_parts(self._first_pass, self.columns))
        sums = {"steps": float(sequences["length"].sum())}
        self.columns |= {name: torch.cat([each[name] for each in passes], dim=1) for name in passes[0]}
        mask, rewards = step_mask(sequences), sequences["rewards"]
        for incentive in self._incentives:
            raw = self.columns[incentive.name].numpy(force=True)
            paid = sequences[f"{incentive.name}_weight"][..., None] * incentive.clipped(raw)
            sums |= {incentive.name: float(raw[mask].sum()), f"{incentive.name}_reward": float(paid[mask].sum())}
            rewards = rewards + paid
        sequences["rewards"] = rewards
        return sums | {"explained_variance": self._add_targets(mask) * sums["steps"]}

    def gradient(self, rows: np.ndarray | None = None) -> tuple[Tensor, Losses]:
        """Return it as [K, P], on all sequences or on these rows of each copy's."""
        lengths, minibatch = self.sequences["length"], self.columns
        if rows is not None:
            lengths, index = lengths[:, rows], torch.from_numpy(rows).to(self._hardware.device, non_blocking=True)
            minibatch = {name: each.index_select(1, index) for name, each in minibatch.items()}
        shares = self._over_parts(partial(self._share_of_gradient, whole=minibatch), minibatch)
        gradient, terms = next(shares)
        for more, more_terms in shares:
            gradient += more
            terms = {name: value + more_terms[name] for name, value in terms.items()}
        return gradient, Losses(terms, np.flatnonzero(lengths.any(1)).tolist())

    def _add_targets(self, mask: np.ndarray) -> float:
        """Return the share of the targets' variance that the values explain."""
        sequences = self.sequences
        values, log_ratios = (self.columns[name].numpy(force=True) for name in ("values", "log_ratios"))
        after = next_values(sequences, values)
        steps = Steps(sequences["rewards"][mask], values[..., :-1][mask], after, continues(sequences))
        advantages, value_targets = self._rule.targets(steps, log_ratios[mask])
        of_copies = np.split(advantages, sequences["length"].sum(1).cumsum()[:-1])
        advantages = np.concatenate([self._rule.scaled(each) for each in of_copies if len(each)])
        targets = {"advantages": advantages, "value_targets": value_targets}
        self._add({name: padded(column.astype(np.float32), mask) for name, column in targets.items()})
        return explained_variance(steps.values, value_targets)

    @torch.no_grad()
    def _first_pass(self, part: Columns) -> Columns:
        """The pass takes in each sequence's closing observation too, whose value a cut-off return starts from."""
        network = self._stack.network
        with self._hardware.autocast():
            outputs, values, _, features = network(part["observations"], part["memory"], part.get("states"))
            found = {"old_outputs": outputs[:, :, :-1], "old_values": values[:, :, :-1], "values": values}
            part["features"] = features[:, :, :-1]
            for incentive in self._incentives:
                found[incentive.name] = part[incentive.name] = incentive.reward(network, part)
        now, then = (
            action_distribution(each, network.actions).log_prob(part["actions"])
            for each in (found["old_outputs"], part["outputs"])
        )
        return found | {"old_log_probs": now, "log_ratios": now - then}

    def _share_of_gradient(self, part: Columns, whole: Columns) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the part's share of each term too."""
        network, num_steps = self._stack.network, whole["length"].sum(1).clamp(min=1)
        with self._hardware.autocast():
            states = part["states"][:, :, :-1] if "states" in part else None
            outputs, values, _, part["features"] = network(part["observations"][:, :, :-1], part["memory"], states)
            added = [each.terms(network, part, whole) for each in self._incentives]
        scale = num_steps if self._rule.sums_over_steps else 1
        terms = {
            name: Term(weight * scale, total(by_step * part["mask"]) / num_steps)
            for name, (weight, by_step) in self._rule.terms(part, outputs, values, network.actions).items()
        }
        terms |= {name: term for of_incentive in added for name, term in of_incentive.items()}
        loss = torch.stack([weight * value for weight, value in terms.values()]).sum()
        return self._stack.gradient(loss), {name: value.detach() for name, (_, value) in terms.items()}

    def _add(self, arrays: dict[str, np.ndarray]) -> None:
        """Arrays from another process cannot be written to, which torch asks for."""
        device = self._hardware.device
        self.columns |= {
            name: torch.from_numpy(np.require(each, requirements="W")).to(device) for name, each in arrays.items()
        }

    def _over_parts(self, function: Callable[[Columns], Result], columns: Columns) -> Iterator[Result]:
        mask = columns["mask"]
        count = max(self._threads, -(-mask.numel() // STEPS_AT_ONCE[self._hardware.device]))
        pieces = zip(*(each.chunk(count, dim=1) for each in columns.values()), strict=True)
        return self._map(function, (dict(zip(columns, part, strict=True)) for part in pieces))


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    """It is kept, since each new thread would leave memory behind in an arena of its own."""
    return ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,))


def means_by_copy(updates: Sequence[Losses]) -> dict[int, Metrics]:
    """Return the terms' means over the updates in which a copy had steps. It waits for the device once."""
    sums = torch.stack([torch.stack(list(each.terms.values())) for each in updates]).sum(0).T.tolist()
    counts = Counter(copy for each in updates for copy in each.copies)
    return {
        copy: {name: value / count for name, value in zip(updates[0].terms, sums[copy], strict=True)}
        for copy, count in sorted(counts.items())
    }


def reported(losses: Sequence[Metrics], rewards: Sequence[Metrics]) -> Metrics:
    """Return the means of the networks' losses, and those of `prepare`'s metrics over all agents' steps."""
    sums = mean_by_key(rewards)
    steps = sums.pop("steps", 0)
    return mean_by_key(losses) | {name: value / steps for name, value in sums.items()}

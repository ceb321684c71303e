"""Mechanisms that turn what agents earn into what they learn from.

Shapes: E envs of N agents. Only those that are `present` [E, N] in a step take part in it.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, ClassVar, TypeVar

import numpy as np
from pydantic import Field, WrapValidator

from rllib_evo.envs.options import Section
from rllib_evo.settings import ConfigError, Fraction, NonNegative, Number, notify, suggestion


def _each_value(given: Any, check: Callable[[Any], Any]) -> Any:
    return {str(agent): check(value) for agent, value in given.items()} if isinstance(given, Mapping) else check(given)


_T = TypeVar("_T")
ByAgent = Annotated[_T, WrapValidator(_each_value)]
"""One value for all agents, or a dict by agent. Those that it leaves out keep the default."""

_DETAILS = {
    "inequity_averse_reward": ("alpha", "beta", "inequity_trace_decay"),
    "svo_weight": ("svo_angle", "svo_trace_decay"),
}


class Mechanisms(Section):
    """Those that need nothing but the rewards, in the order in which they apply."""

    transfers: ClassVar[tuple[str, ...]] = ("own_reward_share",)
    """The options that move reward between agents, and leave its sum as it is."""

    own_reward_share: ByAgent[Fraction] = 1.0
    """The rest of an agent's reward goes evenly to the others."""
    use_collective_reward: ByAgent[bool] = False
    inequity_averse_reward: ByAgent[bool] = False
    alpha: ByAgent[NonNegative] = 5.0
    """The cost of being behind."""
    beta: ByAgent[NonNegative] = 0.05
    """The cost of being ahead."""
    inequity_trace_decay: ByAgent[Fraction] = 0.0
    svo_weight: ByAgent[NonNegative] = 0.0
    """What each radian between the reward angle and `svo_angle` costs in a step."""
    svo_angle: ByAgent[Annotated[Number, Field(ge=-180, le=180)]] = 45.0
    """In degrees: 0 is selfish, 45 prosocial and 90 altruistic."""
    svo_trace_decay: ByAgent[Fraction] = 0.975

    def of_each(self, key: str, agents: Sequence[str]) -> np.ndarray:
        """Return an option's value for each agent."""
        if not isinstance(given := getattr(self, key), dict):
            return np.full(len(agents), given)
        for agent in given.keys() - set(agents):
            hint = suggestion(agent, agents) or f" The agents are {', '.join(agents)}."
            raise ConfigError(f"`{key}` names `{agent}`, which is no agent.{hint}", key)
        return np.array([given.get(agent, type(self).model_fields[key].default) for agent in agents])

    def is_changed(self, key: str, agents: Sequence[str]) -> np.ndarray:
        """Return for each agent whether an option differs from its default."""
        return self.of_each(key, agents) != type(self).model_fields[key].default

    def check(self, agents: Sequence[str]) -> None:
        for key in (*self.transfers, *_DETAILS):
            if self.is_changed(key, agents).any() and len(agents) < 2:
                raise ConfigError(f"`{key}` needs at least 2 agents.", key)
        for switch, details in _DETAILS.items():
            for key in details:
                if (own := self.is_changed(key, agents)).any() and not (own & self.is_changed(switch, agents)).any():
                    notify(f"`{key}` has no effect without `{switch}`.")
        for key in self.transfers if self.of_each("use_collective_reward", agents).all() else ():
            if self.is_changed(key, agents).any():
                notify(f"`{key}` has no effect: with `use_collective_reward`, every agent is paid the sum.")


class RewardTransform:
    """Applies the mechanisms to a batch of envs, and keeps the smoothed rewards of their episodes."""

    def __init__(self, mechanisms: Mechanisms, agents: Sequence[str], size: int, clip: float | None = None) -> None:
        self._clip = clip
        self._values = {key: mechanisms.of_each(key, agents) for key in Mechanisms.model_fields}
        self._in_use = {key for key in self._values if mechanisms.is_changed(key, agents).any()}
        self._traces = {name: np.zeros((size, len(agents), len(agents))) for name in ("inequity", "svo")}
        """[e, i, j] is j's reward, smoothed at i's rate."""

    def reset(self, index: int) -> None:
        for traces in self._traces.values():
            traces[index] = 0

    def __call__(self, rewards: np.ndarray, present: np.ndarray) -> np.ndarray:
        """What the env pays an absent agent stays its own."""
        if not self._in_use and self._clip is None:
            return rewards
        values, costs, own = self._values, [], rewards
        rewards = np.where(present, rewards, 0)
        if "own_reward_share" in self._in_use:
            rewards = rewards + transfers((1 - values["own_reward_share"]) * rewards, present)
        if "use_collective_reward" in self._in_use:
            rewards = np.where(values["use_collective_reward"], rewards.sum(1, keepdims=True), rewards)
        if "inequity_averse_reward" in self._in_use:
            cost = inequity_cost(self._smoothed("inequity", rewards), present, values["alpha"], values["beta"])
            costs.append(values["inequity_averse_reward"] * cost)
        if "svo_weight" in self._in_use:
            gap = orientation_gap(self._smoothed("svo", rewards), present, np.radians(values["svo_angle"]))
            costs.append(values["svo_weight"] * gap)
        rewards = np.where(present, rewards - sum(costs), own)
        return rewards if self._clip is None else rewards.clip(-self._clip, self._clip)

    def _smoothed(self, name: str, rewards: np.ndarray) -> np.ndarray:
        self._traces[name] = self._values[f"{name}_trace_decay"][:, None] * self._traces[name] + rewards[:, None]
        return self._traces[name]


def transfers(gifts: np.ndarray, present: np.ndarray) -> np.ndarray:
    """Return what each agent gains when each gives `gifts` [E, N] to the others, in equal parts. It sums to 0."""
    parts = gifts[:, :, None] * _weights_of_others(present)
    return parts.sum(1) - parts.sum(2)


def inequity_cost(traces: np.ndarray, present: np.ndarray, alpha: np.ndarray, beta: np.ndarray) -> np.ndarray:
    """What being behind and being ahead cost each agent (Hughes et al. 2018, arXiv 1803.08884)."""
    lead, weights = np.einsum("eii->ei", traces)[:, :, None] - traces, _weights_of_others(present)
    behind, ahead = ((weights * np.maximum(each, 0)).sum(2) for each in (-lead, lead))
    return alpha * behind + beta * ahead


def orientation_gap(traces: np.ndarray, present: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return the angle between each target and atan2(the others' mean reward, one's own).

    After McKee et al. 2020 (arXiv 2002.02325). Where both are 0 there is no angle, and a cost would reward leaving.
    """
    weights = _weights_of_others(present)
    own, others = np.einsum("eii->ei", traces), (weights * traces).sum(2)
    gaps = np.abs((targets - np.arctan2(others, own) + np.pi) % (2 * np.pi) - np.pi)
    return np.where(weights.any(2) & ((own != 0) | (others != 0)), gaps, 0)


def _weights_of_others(present: np.ndarray) -> np.ndarray:
    """Return [E, N, N], whose row i averages over the present agents other than i. It is 0 where there are none."""
    others = present[:, None, :] & ~np.eye(present.shape[1], dtype=bool)
    return others / np.maximum(1, others.sum(2, keepdims=True))

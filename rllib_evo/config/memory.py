"""Estimating a trial's largest arrays before any is made, since the system hands out memory only as it is written."""

import math
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any

import ray
from gymnasium.spaces import Space, flatdim

from rllib_evo import cluster, nested, ray_compat
from rllib_evo.envs.agent_spaces import by_agent
from rllib_evo.settings import ConfigError, notify

CAPACITY = "replay_buffer_config.capacity"
DEFAULT_REPLAY_SHARE = 0.25
"""Of the machine's memory, which other trials need too."""
_BYTES_PER_WEIGHT = 16  # with its gradient and Adam's two moments
_BYTES_PER_ITEM = 500
_COUNTS = (
    *("num_envs_per_env_runner", "num_report_episodes", "num_tasks", "meta_batch_size", "episodes_per_task"),
    *("episodes_per_team", "num_learner_episodes", "num_target_episodes"),
)


def fitted_capacity(capacity: int, default: int, row_bytes: int) -> int:
    """Return the capacity of a replay on this machine. Only the default is ever lowered."""
    fitted = int(DEFAULT_REPLAY_SHARE * ray_compat.memory_of_machine() / row_bytes)
    if capacity != default or capacity <= fitted:
        return capacity
    notify(
        f"The replay holds {fitted:,} steps, since the default of {default:,} would take {_size(default * row_bytes)}. "
        f"Set `{CAPACITY}` to choose."
    )
    return fitted


def check(settings: Mapping[str, Any], observation_space: Space[Any], bytes_each: Mapping[str, float]) -> None:
    """Refuse a setting that no node has the memory for. Each estimate is a lower bound.

    `bytes_each` gives what one more of some settings takes.
    """
    # Convolutions may leave few features of an image.
    inputs = min(flatdim(each) if len(each.shape or ()) == 1 else 1 for each in by_agent(observation_space).values())
    values = {nested.dotted(path): value for path, value in nested.leaves(settings).items()}
    for name, needed in _needs(values, inputs, bytes_each):
        if needed > ray_compat.memory_of_machine() and needed > (most := _largest_node()):
            raise ConfigError(
                f"`{name}` cannot be {values[name]}: that takes at least {_size(needed)} of memory, "
                f"and the machine has {_size(most)}.",
                name,
            )


def count_weights(inputs: int, widths: list[int]) -> int:
    return sum(before * after for before, after in pairwise([inputs, *widths, 1]))


def _needs(values: Mapping[str, Any], inputs: int, bytes_each: Mapping[str, float]) -> Iterator[tuple[str, float]]:
    for name, value in values.items():
        if name.endswith("hiddens") and isinstance(value, (list, tuple)):
            yield name, _BYTES_PER_WEIGHT * count_weights(inputs, list(value))
        elif name.endswith("lstm_cell_size") and isinstance(value, int):
            yield name, _BYTES_PER_WEIGHT * 4 * value**2
    for name, each in (dict.fromkeys(_COUNTS, _BYTES_PER_ITEM) | dict(bytes_each)).items():
        if isinstance(values.get(name), int):
            yield name, values[name] * each


def _largest_node() -> float:
    if cluster.is_yet_to_be_seen() or (ray.is_initialized() and cluster.can_grow()):
        return math.inf  # the trial checks again where it runs
    nodes = [node["Resources"] for node in cluster.living_nodes()] if ray.is_initialized() else []
    sizes = (node.get("memory", 0) + node.get("object_store_memory", 0) for node in nodes)
    return max([ray_compat.memory_of_machine(), *sizes])


def _size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB"

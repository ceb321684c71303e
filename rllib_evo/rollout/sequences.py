"""A group's experience as short sequences, each of which a recurrent network can take up by itself.

Each column holds either a value for each of L steps, or one for the whole sequence. Past its length, a sequence
repeats its last step. Beside the actor's decisions and memories, these columns are always there:

    observations  [L + 1, ...]  the last is the one after the last step
    rewards       [L]
    length
    follows       whether it continues the episode of the sequence before it
    terminated    whether its last step ended the episode with nothing more to earn
    agent, env    the first counts within the group
    seed, start   of its episode, and the time of its first step in the rollout
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rllib_evo.rollout.loop import Trajectories

Sequences = dict[str, np.ndarray]


def cut(
    trajectories: Trajectories,
    group: int,
    agents: list[int],
    length: int,
    memories: Mapping[str, np.ndarray],
    states: np.ndarray | None = None,
) -> Sequences:
    """Cut at every `length` steps, and where an agent is new. The result is in order of agent, env and time.

    `memories` [T / length, n, E, 2, H] are from before the steps at the regular cuts. Any `states` are from
    `joint_observations`, and become a column like the observations.
    """
    acted, is_new = (each[..., agents].T for each in (trajectories.acted, trajectories.is_new))  # [n, E, T]
    begins = acted & (is_new | (np.arange(acted.shape[-1]) % length == 0))
    agent, env, start = np.nonzero(begins)
    lengths = np.bincount(np.cumsum(begins[acted]) - 1)
    times = start[:, None] + np.minimum(np.arange(length), lengths[:, None] - 1)
    rows = np.column_stack([start, trajectories.next_rows[times, env[:, None]]])
    steps, goes_on = (times, env[:, None], agent[:, None]), ~is_new[begins]
    return {
        **{name: column[steps] for name, column in trajectories.decisions[group].items()},
        **{
            name: np.where(goes_on[:, None, None], each[start // length, agent, env], 0)
            for name, each in memories.items()
        },
        "observations": trajectories.observations[group][rows, env[:, None], agent[:, None]],
        **({} if states is None else {"states": states[rows, env[:, None]]}),
        "rewards": trajectories.rewards[..., agents][steps].astype(np.float32),
        "length": lengths,
        "follows": goes_on & (start > 0),
        "terminated": trajectories.terminated[..., agents][times[:, -1], env, agent],
        **{"agent": agent, "env": env, "seed": trajectories.seeds[start, env], "start": start},
    }


def joint_observations(trajectories: Trajectories, groups: list[list[int]]) -> np.ndarray:
    """Return [T + more, E, S]: what all agents see, end to end. One that is absent sees zeros."""
    acted, next_rows = trajectories.acted, trajectories.next_rows
    present = np.zeros((len(trajectories.observations[0]), *acted.shape[1:]), bool)
    present[next_rows, np.arange(acted.shape[1])] = acted & ~trajectories.terminated  # for the closing rows
    present[: len(acted)] = acted
    pairs = zip(trajectories.observations, groups, strict=True)
    parts = (seen.reshape(*seen.shape[:3], -1) * present[..., group, None] for seen, group in pairs)
    return np.concatenate([part.reshape(*part.shape[:2], -1) for part in parts], axis=-1)


def take(sequences: Sequences, rows: np.ndarray) -> Sequences:
    return {name: column[rows] for name, column in sequences.items()}


def joined(parts: Sequence[Sequences]) -> Sequences:
    return parts[0] if len(parts) == 1 else {name: np.concatenate([each[name] for each in parts]) for name in parts[0]}


def by_copy(sequences: Sequences, copies: np.ndarray) -> Sequences:
    """Turn [S, ...] into [K, S', ...], for a stack in which each agent has this one of the K `copies`.

    A copy that has fewer sequences than another is filled up with some of length 0.
    """
    owners = copies[sequences["agent"]]
    counts, order = np.bincount(owners, minlength=copies.max() + 1), np.argsort(owners, kind="stable")
    is_real = np.arange(counts.max()) < counts[:, None]
    if is_real.all() and (np.diff(owners) >= 0).all():  # as a rule, so spare the copy
        return {name: column.reshape(*is_real.shape, *column.shape[1:]) for name, column in sequences.items()}
    arranged = take(sequences, padded(order, is_real))
    return arranged | {name: arranged[name] * is_real for name in ("length", "follows", "terminated")}


def step_mask(sequences: Sequences) -> np.ndarray:
    """Return [..., S, L]: which steps are not padding. Indexing with it lays the T real steps end to end."""
    return np.arange(sequences["rewards"].shape[-1]) < sequences["length"][..., None]


def continues(sequences: Sequences) -> np.ndarray:
    """Return [T]: whether a step is followed by the next one of its episode."""
    flags = np.ones(sequences["length"].sum(), bool)
    flags[_last_steps(sequences)] = np.append(sequences["follows"][sequences["length"] > 0][1:], False)
    return flags


def next_values(sequences: Sequences, values: np.ndarray) -> np.ndarray:
    """From the values of all observations [..., S, L + 1], return [T]: the value of the state after each step."""
    mask = step_mask(sequences)
    after = np.where(continues(sequences), np.roll(values[..., :-1][mask], -1), values[..., 1:][mask])
    after[_last_steps(sequences)[sequences["terminated"][sequences["length"] > 0]]] = 0
    return after


def padded(steps: np.ndarray, mask: np.ndarray, fill: Any = 0) -> np.ndarray:
    """Undo indexing with `mask`."""
    table = np.full((*mask.shape, *steps.shape[1:]), fill, steps.dtype)
    table[mask] = steps
    return table


def _last_steps(sequences: Sequences) -> np.ndarray:
    return sequences["length"][sequences["length"] > 0].cumsum() - 1

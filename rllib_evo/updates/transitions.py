"""A transition as one float32 row, so that a batch is one gather."""

from typing import Generic, NamedTuple

from rllib_evo.networks.mlp import Vector


class Columns(NamedTuple, Generic[Vector]):
    """Views of a table of B transitions."""

    observation: Vector  # [B, O]
    action: Vector  # [B, A]
    observation_action: Vector  # [B, O + A]
    reward: Vector  # [B, 1]
    terminated: Vector  # [B, 1]
    next_observation: Vector  # [B, O]


def columns(rows: Vector, observation_size: int) -> Columns[Vector]:
    reward = rows.shape[1] - observation_size - 2
    return Columns(
        observation=rows[:, :observation_size],
        action=rows[:, observation_size:reward],
        observation_action=rows[:, :reward],
        reward=rows[:, reward : reward + 1],
        terminated=rows[:, reward + 1 : reward + 2],
        next_observation=rows[:, reward + 2 :],
    )

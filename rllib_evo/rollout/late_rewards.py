"""What an env pays an agent that has left. It has earned that with its last action."""

from dataclasses import dataclass

import numpy as np

from rllib_evo.envs.batches import Envs
from rllib_evo.rollout.loop import Trajectories
from rllib_evo.rollout.sequences import Sequences, joined, take

_KEY = ("agent", "env", "seed", "start")


def credit_to_last_steps(trajectories: Trajectories) -> None:
    """For a rollout in which each env has played one whole episode."""
    acted, rewards = trajectories.acted, trajectories.rewards
    if (is_late := ~acted & (rewards != 0)).any():
        last = np.maximum.accumulate(np.where(acted, np.arange(len(acted))[:, None, None], -1))
        time, env, agent = np.nonzero(is_late & (last >= 0))
        np.add.at(rewards, (last[time, env, agent], env, agent), rewards[time, env, agent])


@dataclass
class LateRewards:
    """For one group. Once the env has paid late, a leaving agent's last sequence is held until the episode's end."""

    pays_late: bool = False
    held: Sequences | None = None

    def settle(self, sequences: Sequences, trajectories: Trajectories, envs: Envs, agents: list[int]) -> Sequences:
        """Credit the late rewards of a rollout. Return those of its sequences, and of the held ones, that are final."""
        rewards = np.where(trajectories.acted, 0, trajectories.rewards)[..., agents]
        self.pays_late |= bool(rewards.any())
        if not self.pays_late:
            return sequences
        sequences = sequences if self.held is None else joined([self.held, sequences])

        time, env, agent = np.nonzero(rewards)
        rows, found = _latest(sequences, [agent, env, trajectories.seeds[time, env], time])
        np.add.at(sequences["rewards"], (rows, sequences["length"][rows] - 1), rewards[time, env, agent][found])

        env, agent = np.nonzero(~envs.present[:, agents] & envs.present.any(1, keepdims=True))
        rows, _ = _latest(sequences, [agent, env, envs.seeds[env], np.full(len(env), len(rewards))])
        self.held = take(sequences, rows)
        self.held["follows"][:], self.held["start"][:] = False, -1
        return take(sequences, np.delete(np.arange(len(sequences["length"])), rows))


def _latest(sequences: Sequences, moments: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Find an agent's latest sequence of an episode before a time. `moments` has a column for each part of `_KEY`.

    Return the rows of those that there are, and a flag for each moment.
    """
    fields = [(name, np.int64) for name in _KEY]
    keys, wanted = (np.rec.fromarrays(each, fields) for each in ([sequences[name] for name in _KEY], moments))
    order = keys.argsort()
    places = keys[order].searchsorted(wanted) - 1
    found = places >= 0
    found[found] = keys[order[places[found]]][list(_KEY[:-1])] == wanted[found][list(_KEY[:-1])]
    return order[places[found]], found

import numpy as np
import pytest
from toy_teams import Meeting

from rllib_evo.envs.pool import batch_of
from rllib_evo.networks.network import Network
from rllib_evo.networks.social import PUBLISHED
from rllib_evo.networks.stack import Stack
from rllib_evo.rollout.actor import StackActor
from rllib_evo.rollout.sampler import Sampler
from rllib_evo.rollout.sequences import joined, step_mask

LENGTH, JOINS_AT, LEAVES_AT = 11, 2, 5


class Pension(Meeting):
    """In every step without it, `b` is paid 100: before it has come, and after it has left."""

    def __init__(self):
        super().__init__(length=LENGTH, joins_at=JOINS_AT, leaves_at=LEAVES_AT)

    def step(self, actions):
        observations, rewards, *rest = super().step(actions)
        return observations, {"b": 100} | rewards, *rest


class Bonus(Meeting):
    """`b` is paid 100 at the very end."""

    def __init__(self):
        super().__init__(length=12, leaves_at=3)

    def step(self, actions):
        observations, rewards, *rest = super().step(actions)
        return observations, rewards | ({} if self.agents else {"b": 100}), *rest


def sampler(length, env=Pension):
    envs, env = batch_of(env, 2), env()
    stack = Stack([Network(env.observation_space("a"), env.action_space("a"), PUBLISHED | {"use_lstm": False})])
    return Sampler(envs, StackActor([stack], envs, np.random.default_rng()), length)


@pytest.mark.parametrize("length", [1, 2, 20])
@pytest.mark.parametrize("seed", range(3))
def test_all_that_an_agent_is_paid_after_leaving_goes_to_its_last_action_wherever_fragments_end(seed, length):
    rng, current, fragments = np.random.default_rng(seed), sampler(length), []
    cuts = sorted(rng.choice(np.arange(LENGTH, 4 * LENGTH), 12, replace=False))
    for steps in np.diff([0, *cuts, 4 * LENGTH]).tolist():
        fragments += current.sample(steps, rng).sequences
        state, current = current.get_state(), sampler(length)
        current.set_state(state)
    sequences = joined(fragments)
    own = step_mask(sequences) & (sequences["agent"] == 1)[:, None]
    times, pensions = np.round(10 * sequences["observations"][:, :-1, 3][own]), sequences["rewards"][own] // 100
    assert sorted(times) == sorted([*range(JOINS_AT, LEAVES_AT)] * 2 * 4)
    np.testing.assert_array_equal(pensions, (times == LEAVES_AT - 1) * (LENGTH - LEAVES_AT))


def test_a_payment_that_always_comes_fragments_later_is_credited_from_the_second_episode_on():
    rng, current = np.random.default_rng(0), sampler(4, Bonus)
    sequences = joined([current.sample(4, rng).sequences[0] for _ in range(3 * 5)])
    assert (sequences["rewards"][step_mask(sequences)] // 100).sum() == 2 * 4

from collections import deque

import numpy as np
import pytest

from rllib_evo.rollout.replay import CUT, Replay
from rllib_evo.updates.transitions import columns


def pack(observations, actions, rewards, *, terminated):
    ends = np.zeros((len(rewards), 1))
    ends[-1] = 1 if terminated else CUT
    return np.hstack([observations[:-1], actions, rewards[:, None], ends, observations[1:]], dtype=np.float32)


def numbered(start, count):
    return np.repeat(np.arange(start, start + count, dtype=np.float32)[:, None], 5, axis=1)


@pytest.mark.parametrize("seed", range(10))
def test_it_holds_the_latest_rows_and_a_refilled_copy_samples_the_same(seed):
    rng = np.random.default_rng(seed)
    capacity, added = int(rng.integers(1, 30)), 0
    replay, expected = Replay(capacity, 1, 1), deque(maxlen=capacity)
    for count in rng.integers(0, 40, size=12):
        replay.add(numbered(added, count))
        expected.extend(range(added, added + count))
        added += count
        assert replay.oldest_first(0, 10**6)[:, 0].tolist() == list(expected)

    copy = Replay(capacity, 1, 1)
    while len(block := replay.oldest_first(len(copy), max_bytes=60)):
        copy.add(block)
    np.testing.assert_array_equal(*(each.sample(50, np.random.default_rng(0)) for each in (replay, copy)))


def test_sampling_is_uniform_over_what_was_written():
    replay = Replay(100, 1, 1)
    replay.add(numbered(0, 4))
    counts = np.bincount(replay.sample(8000, np.random.default_rng(0))[:, 0].astype(int))
    np.testing.assert_allclose(counts, [2000] * 4, rtol=0.08)


def test_a_step_that_was_only_cut_off_is_not_sampled_as_terminal():
    observations, actions, rewards = np.arange(8.0).reshape(4, 2), np.ones((3, 1)), np.array([7.0, 8.0, 9.0])
    (replay := Replay(9, 2, 1)).add(pack(observations, actions, rewards, terminated=False))
    assert not columns(replay.sample(50, np.random.default_rng(0)), 2).terminated.any()


def test_rows_that_are_not_finite_are_refused():
    with pytest.raises(ValueError, match="finite"):
        Replay(10, 1, 1).add(np.full((1, 5), np.inf, np.float32))


def test_a_span_of_steps_stops_where_its_episode_or_the_replay_does():
    replay = Replay(9, 1, 1)
    # The last one starts in the terminal state of the one before.
    for states, terminated in (([0, 1, 2, 3, 4], False), ([10, 11, 12], True), ([12, 13, 14], False)):
        states = np.array(states, float)[:, None]
        replay.add(pack(states, states[:-1], np.ones(len(states) - 1), terminated=terminated))
    rows = np.unique(replay.sample(500, np.random.default_rng(0), steps=3, gamma=0.5), axis=0)
    span = columns(rows, 1)
    assert span.observation.ravel().tolist() == span.action.ravel().tolist() == [0, 1, 2, 3, 10, 11, 12, 13]
    assert span.next_observation.ravel().tolist() == [3, 4, 4, 4, 12, 12, 14, 14]
    assert span.reward.ravel().tolist() == [1.75, 1.75, 1.5, 1, 1.5, 1, 1.5, 1]
    assert (0.5 * (1 - span.terminated)).ravel().tolist() == [0.125, 0.125, 0.25, 0.5, 0, 0, 0.25, 0.5]


def test_a_span_stops_at_a_time_limit_even_if_the_next_episode_begins_with_the_same_observation():
    replay = Replay(9, 1, 1)
    for reward in (1, 100):
        replay.add(pack(np.zeros((3, 1)), np.zeros((2, 1)), np.full(2, reward), terminated=False))
    spans = columns(replay.sample(500, np.random.default_rng(0), steps=3, gamma=0.5), 1)
    assert set(zip(spans.reward.flat, spans.terminated.flat, strict=True)) == {
        *((1, 0), (1.5, 0.5), (100, 0), (150, 0.5))
    }


def test_the_newest_row_of_a_replay_without_marked_ends_counts_once():
    (replay := Replay(9, 1, 1)).add(np.array([[0, 0, 1, 0, 0]], np.float32))
    assert columns(replay.sample(1, np.random.default_rng(0), steps=3), 1).reward.item() == 1


@pytest.mark.parametrize("recency", [1, 2, 4])
def test_the_newest_share_of_the_replay_gives_its_root_of_the_rows(recency):
    replay = Replay(1000, 1, 1)
    replay.add(np.arange(1500, dtype=np.float32)[:, None] * [1, 0, 0, 0, 0])
    drawn = replay.sample(20_000, np.random.default_rng(0), recency=recency)[:, 0]
    assert (drawn.min(), drawn.max()) == (500, 1499)
    assert np.mean(drawn >= 1250) == pytest.approx(0.25 ** (1 / recency), abs=0.015)

"""Matching, and how a visual pre-training is judged and redone."""

from unittest import mock

import gymnasium as gym
import numpy as np
import pytest
import torch
from support import learner_of, own_state
from torch import nn
from toy_pairs import PIXELS

from rllib_evo.algorithms.idapt import matching
from rllib_evo.algorithms.idapt.redrawing import Redrawing
from rllib_evo.envs.transfer.pairs import POINT_REACHES
from rllib_evo.networks.hardware import Hardware
from rllib_evo.rollout.episode_rows import row_type

MATCHING = PIXELS | {"visual": {"method": "matching", "pretraining_steps": 20}}


@pytest.fixture
def short_epochs(monkeypatch):
    monkeypatch.setattr(matching, "UPDATES_IN_AN_EPOCH", 2)


def first_frames(name, seeds, size=32, **options):
    env = gym.make(name, pixels=size, **options)
    rows = np.zeros(len(seeds), row_type((size, size, 3), np.uint8, 0, 2))
    rows["observation"] = [env.reset(seed=seed)[0] for seed in seeds]
    return rows


def untrained():
    return matching.Matching(3, Hardware("cpu"), np.random.default_rng(0))


def test_the_distance_is_between_samples_in_any_order():
    samples = torch.randn(3, 50, generator=torch.Generator().manual_seed(0))
    assert matching.wasserstein(samples, samples.flip(1)) == 0
    assert matching.wasserstein(samples, samples.flip(1) + 2) == pytest.approx(2)


@pytest.mark.parametrize(
    ("redraw", "fails"),
    [
        (lambda frames: frames, False),
        (lambda frames: frames[:, [1, 0, 2]], True),  # the discs swap their colours
        (lambda frames: frames.roll(5, -1), True),  # the view is wrong
        (lambda frames: frames[:1].expand_as(frames), True),  # the pose is lost
    ],
)
def test_the_error_tells_a_failure_without_pairs(redraw, fails):
    source, target, held_out = (first_frames("PointReach", range(k, k + 500), 20) for k in (0, 500, 1000))
    judge = untrained()
    judge.to_target = type("Redraw", (nn.Module,), {"forward": staticmethod(redraw)})()
    assert (judge.redrawing_error(source, target, held_out) > 0.05) == fails
    assert np.isnan(judge.redrawing_error(source, target, held_out[:0]))


@pytest.mark.parametrize("noise", [0, 8])
def test_the_error_tells_that_a_small_thing_is_lost_whatever_the_cameras_noise(noise):
    target, held_out = (first_frames("PointReachMoved", range(k, k + 500)) for k in (500, 1000))
    for seed, frames in enumerate(rows["observation"] for rows in (target, held_out)):
        frames[:] = np.random.default_rng(seed).normal(frames, noise).round().clip(0, 255)
    look, judge = POINT_REACHES["PointReachMoved"]["look"], untrained()
    judge.to_target = nn.Identity()
    whole, faded = (
        judge.redrawing_error(first_frames("PointReach", range(500), look=look | {"point": colour}), target, held_out)
        for colour in (look["point"], look["background"])
    )
    assert whole < 0.03
    assert faded > 0.1


@pytest.mark.slow
def test_matching_finds_the_moved_camera_and_the_colours_from_unpaired_frames():
    source, target = first_frames("PointReach", range(4000)), first_frames("PointReachMoved", range(4000, 8000))
    trained = untrained()
    for epoch in range(matching.EPOCHS):
        trained.train_translator(source, target, (), epoch)
    paired = first_frames("PointReachMoved", range(100))
    unmoved = first_frames("PointReachRotated", range(100))["observation"]
    by_colours_alone = np.abs(unmoved.astype(int) - paired["observation"]).mean() / 127.5
    assert trained.paired_errors(source[:100], paired)["paired_pixel_error"] < 0.3 * by_colours_alone


@pytest.mark.parametrize("kind", [PIXELS, MATCHING], ids=["cyclegan", "matching"])
@pytest.mark.parametrize(("errors", "kept"), [([0.01], 0), ([0.5, 0.01], 1), ([0.5, 0.3, 0.4], 1)])
def test_a_failed_pretraining_is_redone_and_the_best_is_kept(build, tmp_path, caplog, short_epochs, kind, errors, kept):
    weights = []

    def judge(self, *data):
        weights.append(torch.cat([each.detach().flatten() for each in self.to_target.parameters()]))
        return errors[len(weights) - 1]

    kind = kind | {"visual": kind["visual"] | {"attempts": 3}}
    algorithm = build("IDAPT/SAC", **kind)
    with mock.patch.object(Redrawing, "redrawing_error", judge):
        while (figures := algorithm.train()["transfer"])["stage"] != "policy":
            algorithm.save(tmp_path / f"{algorithm.iteration}")
            (resumed := build("IDAPT/SAC", **kind)).restore(str(tmp_path / f"{algorithm.iteration}"))
            algorithm = resumed
    own = torch.cat([each.flatten() for each in learner_of(algorithm).visual.to_target.parameters()])
    assert [torch.equal(own, each) for each in weights] == [index == kept for index in range(len(errors))]
    assert (figures["redrawing_error"], figures["target_steps"]) == (errors[kept], 20)
    assert ("may fail" in caplog.text) == (min(errors) > 0.05)


def test_matching_happens_once_and_continues_exactly(build, tmp_path, short_epochs):
    straight, resumed = (build("IDAPT/SAC", **MATCHING, rounds=1) for _ in range(2))
    assert [stage.name for stage in straight.schedule] == [
        "collect",
        "translator",
        "policy",
        "collect",
        "dynamics",
        "policy",
    ]
    straight.train(), straight.train()
    straight.save(tmp_path)
    resumed.restore(str(tmp_path))
    for algorithm in (straight, resumed):
        while not algorithm.train()["done"]:
            pass
    np.testing.assert_equal(own_state(resumed), own_state(straight))

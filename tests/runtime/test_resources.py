"""GPU shares, and requests that cannot fit."""

import itertools
import math

import pytest
from support import tiny_config

from rllib_evo import cluster
from rllib_evo.config import gpu_shares
from rllib_evo.registry import ALGORITHMS, algorithm_named
from rllib_evo.runtime import resources
from rllib_evo.settings import ConfigError, ConfigNotice


def bundles(name="ACEM-RL", env="Pendulum-v1", **settings):
    return algorithm_named(name).unchecked_resource_request({"env": env, **settings}).bundles


@pytest.mark.parametrize(("gpus", "num_runners"), list(itertools.product([0.5, 1, 2, 3, 8], [0, 1, 2, 5, 6, 11, 20])))
def test_no_card_is_overbooked_and_the_learners_is_the_least_crowded(gpus, num_runners):
    learner, runner = gpu_shares.shares(gpus, num_runners)
    cards = [[]] * max(1, int(gpus))
    for share in [learner, *[runner] * num_runners]:
        cards = gpu_shares.book(cards, share)
        assert cards is not None
    assert learner + runner * num_runners <= gpus + 1e-9
    assert learner >= runner
    crowds = [len(card) for card in cards]
    assert max(crowds) == math.ceil((num_runners + 1) / len(cards))
    if learner > runner:  # else all cards are alike
        assert [len(card) for card in cards if learner in card] <= [min(filter(None, crowds))]


@pytest.mark.parametrize("name", [*ALGORITHMS, "PPO"])
def test_a_trials_gpus_become_the_shares_that_tune_sees(name):
    def shares(**settings):
        env = tiny_config(name).env if name in ALGORITHMS else "Pendulum-v1"
        return [
            each.get("GPU", 0)
            for each in bundles(name, env, **settings, **({"target_env": env} if name == "IDAPT" else {}))
        ]

    unlike_the_rest = dict.fromkeys(("TD3", "BaselineSAC", "MERL", "AES-RL", "CEM-RL", "ERL"), (1, 0, 0))
    unlike_the_rest |= {"ES": (0, 0, 0), "ARS": (0, 0, 0)}
    assert shares(num_gpus_per_trial=2, num_env_runners=2) == list(unlike_the_rest.get(name, (1, 0.5, 0.5)))
    assert shares(num_gpus=0.5, num_gpus_per_worker=0.25, num_env_runners=1) == [0.5, 0.25]


@pytest.mark.filterwarnings("error::rllib_evo.settings.ConfigNotice")
def test_more_than_three_workers_on_a_card_draw_a_warning():
    bundles(num_gpus_per_trial=1, num_env_runners=2)
    with pytest.raises(ConfigNotice, match="4 workers share one GPU"):
        bundles(num_gpus_per_trial=1, num_env_runners=3)


def test_gpus_that_no_worker_could_use_draw_a_notice():
    with pytest.warns(ConfigNotice, match="a trial takes only 2"):
        assert resources.total(bundles(num_gpus_per_trial=4, num_env_runners=1))["GPU"] == 2
    with pytest.warns(ConfigNotice, match="reserves 4 GPUs, but a worker uses only one"):
        bundles("PPO", num_gpus=4)


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"num_gpus_per_trial": 1.5}, "only whole GPUs"), ({"num_gpus_per_trial": 1, "num_gpus": 1}, "not both")],
)
def test_shares_that_make_no_sense_are_refused(settings, message):
    with pytest.raises(ConfigError, match=message):
        bundles(**settings)


@pytest.mark.parametrize(
    ("asked", "strategy", "message"),
    [
        ([{"CPU": 2, "GPU": 0.6}, {"CPU": 2, "GPU": 0.6}], "PACK", None),
        ([{"CPU": 1}] * 9, "PACK", "needs 9 CPU, but Ray has 8. Lower `num_env_runners`"),
        ([{"GPU": 0.6}] * 3, "PACK", "A share cannot span two cards"),
        ([{"CPU": 5}], "PACK", "1 x (5 CPU), which does not fit on nodes with 2 x (4 CPU)"),
        ([{"CPU": 3}] * 2, "STRICT_PACK", "Change `placement_strategy`"),
        ([{"CPU": 1}] * 3, "STRICT_SPREAD", "Change `placement_strategy`"),
        ([{"robot": 1}], "PACK", "needs 1 robot, but Ray has 0"),
    ],
)
def test_a_request_is_held_against_each_node_and_card(asked, strategy, message):
    problem = resources.shortage(asked, strategy, [{"CPU": 4, "GPU": 1}] * 2)
    assert problem is None if message is None else message in problem


def test_on_a_cluster_that_can_grow_a_large_request_waits_and_says_so(ray_address, monkeypatch):
    with pytest.raises(ConfigError, match="needs 50 CPU"):
        resources.check_fits([{"CPU": 50}])
    monkeypatch.setenv(cluster.QUEUE_TRIALS, "1")
    with pytest.warns(UserWarning, match="needs 50 CPU.*Waiting for the cluster to grow"):
        resources.check_fits([{"CPU": 50}])


@pytest.mark.parametrize(("name", "key"), [("TD3", "num_gpus_per_env_runner"), ("ARS", "num_gpus_per_learner")])
def test_a_share_that_is_set_by_hand_and_never_used_draws_a_notice(name, key):
    with pytest.warns(UserWarning, match=f"`{key}` reserves a GPU on which this algorithm computes nothing"):
        tiny_config(name, **{key: 0.5}).validate()

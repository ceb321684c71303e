"""IDAPT's settings: what is refused, what gets a notice, and which methods are the defaults."""

import pytest
from support import algorithm_of, tiny_config
from toy_pairs import PIXELS

import rllib_evo
from rllib_evo.settings import ConfigError, ConfigNotice

SAC = "IDAPT/SAC"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"target_env": None}, "needs a `target_env`"),
        ({"target_env": "Pendulum-v1"}, "need the same spaces"),
        ({"target_env_config": {"pixels": 32}}, "need the same spaces"),
        ({"target_env": "CartPole-v1"}, "must be a Box"),
        ({"mode": "both"}, "`mode` both needs uint8 images"),
        ({"dynamics": {"rounds": 1}}, "no setting `dynamics.rounds`"),
        ({"visual": {"outer_kernel": 4}}, "should be odd"),
        ({"source_env": "toy_pairs.Stateless", "mode": "dynamics"}, r'true state as `info\["state"\]`'),
        (PIXELS | {"source_env_config": {"pixels": 12}}, "less than 15 pixels"),
        (PIXELS | {"visual": {}}, "`visual.discriminator_downsamplings` leaves too little"),
        ({"source_env": "Pendulum-v1", "baseline": "wide_randomisation"}, "option `randomise`"),
        ({"target_env": None, "target_data": [], "baseline": "oracle"}, "needs a `target_env`"),
        (PIXELS | {"target_env": None, "target_data": []}, "must begin with a recording"),
        (PIXELS | {"dynamics": {"method": "regression"}}, "but it observes pixels"),
        ({"target_data": ["one.npz", "one.npz"]}, "twice"),
        (
            {"target_env": None, "target_data": [], "env_wrappers": ["gymnasium.wrappers.NormalizeObservation"]},
            "Leave that wrapper out",
        ),
        ({"target_data": "absent.npz"}, "absent.npz cannot be used"),
    ],
)
def test_what_cannot_work_is_refused_before_training(settings, message):
    with pytest.raises(ConfigError, match=message):
        algorithm_of(SAC).unchecked_resource_request(tiny_config(SAC, **settings).to_dict())


@pytest.mark.parametrize(
    ("settings", "name"),
    [
        ({"visual": {"width": 8}}, "visual"),
        ({"source_data": "demo.npz"}, "source_data"),
        ({"model_config": {"frame_stack": 4}}, "model_config.frame_stack"),
        ({"rounds": 0, "target_data": "demo.npz"}, "target_data"),
        ({"dynamics": {"form": "direct", "reach": 1}}, "dynamics.reach"),
    ],
)
def test_a_setting_that_a_run_on_states_would_not_use_gets_a_notice(settings, name):
    with pytest.warns(ConfigNotice) as notices:
        algorithm_of(SAC).env_creator_for(tiny_config(SAC, **settings))
    assert {str(each.message).partition(" has no effect")[0] for each in notices} == {f"`{name}`"}


@pytest.mark.parametrize(
    ("dynamics", "is_regression"),
    [
        ({}, True),
        ({"preset": "original"}, False),
        ({"train_batch_size": 2000}, False),
        ({"method": "adversarial"}, False),
    ],
)
def test_regression_is_the_default_unless_the_adversarial_way_is_asked_for(dynamics, is_regression):
    assert rllib_evo.IDAPTConfig().update_from_dict({"dynamics": dynamics}).prefers_regression == is_regression


@pytest.mark.parametrize(("given", "is_tuned"), [({}, True), ({"tau": 0.01}, False), ({"tuned_learner": False}, False)])
def test_the_tuned_learner_is_the_default_unless_plain_sac_is_asked_for(given, is_tuned):
    config = rllib_evo.IDAPTConfig().update_from_dict(given)
    assert config.tuned_learner == rllib_evo.IDAPTConfig().update_from_dict(config.to_dict()).tuned_learner == is_tuned

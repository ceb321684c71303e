import gymnasium as gym
import numpy as np
import pytest
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.models import MODEL_DEFAULTS
from toy_envs import Toy

from rllib_evo import AESRLConfig, CEMRLConfig, ESConfig, TD3Config
from rllib_evo.config import rllib_keys
from rllib_evo.registry import ALGORITHMS
from rllib_evo.runtime.encoders import ENCODER
from rllib_evo.settings import ConfigError, ConfigNotice

pytestmark = pytest.mark.filterwarnings("error::rllib_evo.settings.ConfigNotice")


def validated(config):
    config.validate()
    return config


def from_dict(settings, config_class=AESRLConfig):
    return validated(config_class().update_from_dict(settings))


def request(**settings):
    return ALGORITHMS["AES-RL"].default_resource_request({"env": "Pendulum-v1", **settings}).bundles


def test_old_keys_are_translated():
    config = from_dict(
        {"horizon": 50, "model": {"fcnet_hiddens": [7]}, "buffer_size": 2e5, "learning_starts": np.int64(9)}
    )
    assert config.max_episode_steps == 50
    assert config.model_config == ENCODER | {
        "fcnet_hiddens": [7],
        "fcnet_activation": AESRLConfig.model_config["fcnet_activation"],
    }
    assert (
        repr((config.replay_buffer_config["capacity"], config.num_steps_sampled_before_learning_starts))
        == "(200000, 9)"
    )


def test_old_resource_keys_reach_tunes_request(ray_address):
    old = {"num_workers": 2, "num_gpus": 0.5, "num_gpus_per_worker": 0.25, "num_cpus_per_worker": 0.5}
    bundles = request(persistent_learner=False, **old)
    assert bundles == [{"CPU": 1, "GPU": 0.5}, {"CPU": 0.5, "GPU": 0.25}, {"CPU": 0.5, "GPU": 0.25}]


def test_the_default_request_is_one_cpu():
    assert request() == [{"CPU": 1}]


def has_setting(config, path):
    outer, _, inner = path.partition(".")
    return inner in vars(config).get(outer, {}) if inner else outer in vars(config)


@pytest.mark.parametrize("name", ALGORITHMS)
def test_a_familys_own_aliases_lead_to_its_settings_or_fixed_keys(name):
    config = ALGORITHMS[name].get_default_config()
    own = config.aliases.items() - rllib_keys.ALIASES.items()
    assert [target for _, target in own if not has_setting(config, target) and target not in config.fixed] == []


def test_a_shared_alias_leads_to_some_algorithms_setting_and_the_others_refuse_it():
    configs = [algorithm.get_default_config() for algorithm in ALGORITHMS.values()]
    for target in rllib_keys.ALIASES.values():
        assert any(has_setting(config, target) for config in configs), target
    with pytest.raises(ConfigError, match="buffer_size"):
        from_dict({"buffer_size": 10}, ESConfig)


def test_builder_methods_follow_the_same_rules_as_dicts():
    config = AESRLConfig().resources(num_gpus=1).training(model={"fcnet_hiddens": [5]}, train_batch_size_per_learner=9)
    config["horizon"] = 30
    validated(validated(config))
    assert (config.num_gpus_per_learner, config.max_episode_steps, config.train_batch_size) == (1, 30, 9)
    assert config.model_config["fcnet_hiddens"] == [5]
    stock = DefaultModelConfig(fcnet_hiddens=[4], fcnet_activation="tanh")
    assert validated(TD3Config().rl_module(model_config=stock)).model_config == ENCODER | {
        **{"lstm_cell_size": 256, "max_seq_len": 20},
        "fcnet_hiddens": [4],
        "fcnet_activation": "tanh",
    }


def test_old_keys_can_be_added_to_a_full_dict():
    full = AESRLConfig().to_dict() | {"num_workers": 3}
    full["model"]["fcnet_hiddens"] = [6]
    config = from_dict(full)
    assert (config.num_env_runners, config.model_config["fcnet_hiddens"]) == (3, [6])


def test_an_old_model_key_counts_even_at_rllibs_default():
    config = AESRLConfig()
    config.model["fcnet_hiddens"] = [256, 256]
    assert validated(config).model_config == ENCODER | {"fcnet_hiddens": [256, 256], "fcnet_activation": "relu"}
    assert from_dict({"model": MODEL_DEFAULTS}).model_config == ENCODER | {
        **{"lstm_cell_size": 256, "max_seq_len": 20},
        "fcnet_hiddens": [256, 256],
        "fcnet_activation": "tanh",
    }


def test_instances_share_no_defaults():
    AESRLConfig().environment(env_config={"a": 1}).model_config["fcnet_hiddens"] = [1]
    ESConfig().model_config["fcnet_hiddens"].append(1)
    assert (AESRLConfig().env_config, AESRLConfig().model_config["fcnet_hiddens"]) == ({}, "auto")
    assert ESConfig().model_config["fcnet_hiddens"] == [32]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"gradient_shar": 1}, "no setting `gradient_shar`. Did you mean `gradient_share`"),
        ({"num_worker": 1}, "Did you mean `num_workers`"),
        ({"model": {"fcnet_hidens": [1]}}, "Did you mean `model.fcnet_hiddens`"),
        ({"evaluation_config": {"env_confg": {}}}, "Did you mean `env_config`"),
        ({"num_elites": 2}, "AES-RL has no setting `num_elites`"),
        ({"grad_clip": 1.0}, "does not support `grad_clip`"),
        ({"model": {"custom_model": "mine"}}, "Unknown model `mine`"),
        ({"model": [64]}, "`model` cannot be \\[64\\]"),
        ({"num_workers": 1, "num_env_runners": 2}, "are the same setting"),
        ({"train_batch_size": 128, "batch_size": 64}, "are the same setting"),
        ({"initial_variance": 1e-6, "persistent_learner": False}, "is below `variance_floor`"),
        ({"gradient_share": "half"}, "`gradient_share` cannot be 'half': it should be a .*, or it should be 'auto'"),
        ({"evaluation_config": 3}, "`evaluation_config` cannot be 3"),
        ({"evaluation_config": {"env": Toy}}, "`evaluation_config` does not fit"),
        ({"custom_eval_function": "mine"}, "should be a function"),
        ({"action_space": Toy.action_space}, "Give both"),
        ({"num_learners": 2}, "`num_learners` cannot be 2"),
        ({"gamma": 1.5}, "`gamma` cannot be 1.5"),
        ({"lr": float("nan")}, "`lr` cannot be nan"),
        ({"lr": True}, "`lr` cannot be True"),
        ({"lr": [[0, 1e-3]]}, "`lr` cannot be"),
        ({"train_batch_size": 1.5}, "`train_batch_size` cannot be 1.5"),
        ({"mean_rule": "linear"}, "`mean_rule` cannot be 'linear'.*fixed-linear"),
        ({"return_scale": 0}, "`return_scale` cannot be 0"),
        ({"model_config": {"fcnet_hiddens": [64, 0]}}, "`model_config.fcnet_hiddens.1` cannot be 0"),
        ({"evaluation_parallel_to_training": True}, "evaluation_num_env_runners"),
        ({"env": None}, "`env` cannot be None"),
        ({"env": "cleanup_env"}, "It is a multi-agent env.*MERL"),
        ({"env_config": {"gravity": 1}}, "could not be built.*gravity"),
        ({"evaluation_config": {"env": "CartPole-v1"}}, "`evaluation_config` does not fit"),
    ],
)
def test_bad_input_is_refused_by_name_before_any_actor_starts(settings, message):
    with pytest.raises(ConfigError, match=message):
        request(**settings)


@pytest.mark.parametrize(
    ("space", "value", "message"),
    [
        ("action_space", gym.spaces.Box(0, np.inf, (2,)), "must be bounded"),
        ("action_space", gym.spaces.Text(3), "Its actions have a Text"),
        ("observation_space", gym.spaces.Sequence(gym.spaces.Discrete(2)), "must flatten"),
    ],
)
def test_unsupported_spaces_are_refused(space, value, message):
    with pytest.raises(ConfigError, match=message):
        request(env=type("Odd", (Toy,), {space: value}))


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (lambda: AESRLConfig().env_runners(episode_lookback_horizon=5), "`episode_lookback_horizon`"),
        (lambda: AESRLConfig().rl_module(rl_module_spec=RLModuleSpec()), "Give your own encoder"),
        (lambda: CEMRLConfig().training(population_size=7), "`mirrored_sampling` needs an even"),
    ],
)
def test_what_builder_methods_cannot_have_is_refused(config, message):
    with pytest.raises(ConfigError, match=message):
        config().validate()


class BatchWatcher(RLlibCallback):
    def on_sample_end(self, **kwargs):
        pass


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (lambda: AESRLConfig().update_from_dict({"framework": "tf"}), "`framework` has no effect"),
        (lambda: AESRLConfig().training(variance_window=3, persistent_learner=False), "`variance_rule` is not fixed"),
        (lambda: AESRLConfig().training(mean_rule="fixed-linear"), "needs `persistent_learner: false`"),
        (lambda: AESRLConfig().training(learner_pull=0, persistent_learner=False), "`persistent_learner` is off"),
        (lambda: CEMRLConfig().training(max_critic_lag=3, persistent_learner=False), "the critic is serial"),
        (lambda: AESRLConfig().callbacks(BatchWatcher), "`BatchWatcher.on_sample_end` is never called.*on_episode_end"),
        (lambda: AESRLConfig().callbacks(on_sample_end=print), "no batches of RLlib's"),
    ],
)
def test_what_has_no_effect_draws_a_notice(config, message):
    with pytest.warns(ConfigNotice, match=message):
        config().validate()


def test_a_request_that_cannot_fit_is_refused_at_once(build):
    with pytest.raises(ConfigError, match="needs 21 CPU, but Ray has 6. Lower `num_env_runners`"):
        request(num_env_runners=20)
    with pytest.raises(ConfigError, match="needs 2 GPU, but Ray has 1"):
        build("ACEM-RL", num_env_runners=2, num_gpus_per_env_runner=1)


def test_a_setting_of_minus_one_is_not_taken_for_rllibs_mark_of_a_retired_key():
    with pytest.raises(ConfigError, match="`lr` cannot be -1"):
        AESRLConfig().environment("Pendulum-v1").training(lr=-1).build_algo()

"""What becomes of the keys of RLlib's old API stack in RLlib's own algorithms."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.models import MODEL_DEFAULTS

from rllib_evo.config import rllib_keys
from rllib_evo.config.base import Config, algorithms_with
from rllib_evo.config.translation import Vocabulary

UNREAD = ("lstm_use_prev_action", "lstm_use_prev_reward")
"""RLlib's current models declare these, but never read them."""
_MODEL = {key: value for key, value in asdict(DefaultModelConfig()).items() if key not in UNREAD}
_OLD_MODEL_NAMES = {name: name for name in _MODEL} | {
    "hidden_activation": "fcnet_activation",
    "hidden_layer_sizes": "fcnet_hiddens",
    "post_fcnet_hiddens": "head_fcnet_hiddens",
    "post_fcnet_activation": "head_fcnet_activation",
}
_MODEL_SECTIONS = ("model", "Q_model", "q_model_config", "policy_model", "policy_model_config")
_MULTI_AGENT = ("policies", "policy_mapping_fn", "policies_to_train", "count_steps_by")
_WARM_UP = "num_steps_sampled_before_learning_starts"
_OLD_STACK = (
    "That needs RLlib's old API stack: call `tune.run` with `enable_rl_module_and_learner` and "
    "`enable_env_runner_and_connector_v2` false."
)
EPSILON = {"initial_epsilon": 1.0, "final_epsilon": 0.02, "epsilon_timesteps": 10_000}
EPSILON_FACTORS = {"exploration_fraction": 0.1, "schedule_max_timesteps": 100_000}
"""In the oldest files, their product is `epsilon_timesteps`."""

_ALIASES = rllib_keys.ALIASES | {
    **{
        f"{section}.{old}": f"model_config.{new}"
        for section in _MODEL_SECTIONS
        for old, new in _OLD_MODEL_NAMES.items()
    },
    **{f"multiagent.{key}": key for key in _MULTI_AGENT},
    **{f"exploration_config.{key}": key for key in EPSILON},
    **{
        f"{section}prioritized_replay_{key}": f"replay_buffer_config.{key}"
        for section in ("", "replay_buffer_config.")
        for key in ("alpha", "beta")
    },
    **{f"replay_buffer_config.{key}": _WARM_UP for key in ("learning_starts", "min_size_for_sampling", _WARM_UP)},
    "create_env_on_driver": "create_env_on_local_worker",
    "exploration_final_eps": "final_epsilon",
    "grad_norm_clipping": "grad_clip",
    "hiddens": "model_config.head_fcnet_hiddens",
    "input": "input_",
    "metrics_smoothing_episodes": "metrics_num_episodes_for_smoothing",
    "min_train_timesteps_per_reporting": "min_train_timesteps_per_iteration",
    "mini_batch_size_per_learner": "minibatch_size",
    "optimization.actor_learning_rate": "actor_lr",
    "optimization.critic_learning_rate": "critic_lr",
    "optimization.entropy_learning_rate": "alpha_lr",
    "replay_buffer_config.prioritized_replay": "prioritized_replay",
    "target_update_frequency": "target_network_update_freq",
}
del _ALIASES["train_batch_size_per_learner"]  # with several Learners it is another number

_OLD_QUEUES = (
    *("compress_observations", "fake_sampler", "optimizer", "remote_env_batch_wait_ms", "sample_collector"),
    *("gpu", "memory", "memory_per_worker", "object_store_memory", "object_store_memory_per_worker"),
    *(f"{section}{key}" for section in ("", "multiagent.") for key in ("policy_map_cache", "policy_map_capacity")),
    "model.uses_new_env_runners",
    "replay_buffer_config._enable_replay_buffer_api",
    "learner_queue_timeout",
    "max_requests_in_flight_per_aggregator_worker",
    "max_requests_in_flight_per_sampler_worker",
    "max_sample_requests_in_flight_per_worker",
    "minibatch_buffer_size",
    "num_aggregation_workers",
    "num_data_loader_buffers",
    "num_multi_gpu_tower_stacks",
    "replay_buffer_num_slots",
    "replay_buffer_config.no_local_replay_buffer",
    "replay_buffer_config.worker_side_prioritization",
    "simple_optimizer",
    "worker_side_prioritization",
)
_WITHOUT_EFFECT = rllib_keys.OBSOLETE | {
    **dict.fromkeys(_OLD_QUEUES, "it tuned the data path of RLlib's old API stack"),
    **dict.fromkeys(("decay", "momentum"), "the optimiser is Adam"),
    **dict.fromkeys(
        ("prioritized_replay_eps", "replay_buffer_config.prioritized_replay_eps"), "the replay has its own floor"
    ),
    **dict.fromkeys(
        ("beta_annealing_fraction", "final_prioritized_replay_beta", "prioritized_replay_beta_annealing_timesteps"),
        "`replay_buffer_config.beta` stays constant",
    ),
    **dict.fromkeys(("input_evaluation", "sigma0"), "only RLlib's old API stack reads it"),
    "adam_epsilon": "Adam keeps torch's epsilon",
    "shuffle_sequences": "`shuffle_batch_per_epoch` decides that",
    "store_buffer_in_checkpoints": "checkpoints always hold the replay",
    "vtrace_drop_last_ts": "the last step always only supplies a value",
}
_IMAGE_KEYS = ("dim", "grayscale", "zero_mean", "framestack")
_OLD_MODEL = {key: value for key, value in MODEL_DEFAULTS.items() if key not in (*_OLD_MODEL_NAMES, *_IMAGE_KEYS)} | {
    "custom_options": {},
    "lstm_use_prev_action_reward": False,
}
_FIXED: dict[str, tuple[Any, ...]] = {
    # RLlib takes most of these without a word, and ignores them.
    **dict.fromkeys(
        ("noisy", "parameter_noise", "per_worker_exploration", "soft_horizon", "use_state_preprocessor"), (False,)
    ),
    **dict.fromkeys(("_deterministic_loss", "_separate_vf_optimizer", "_use_beta_distribution"), (False,)),
    **dict.fromkeys(("after_train_step", "observation_fn", "multiagent.observation_fn"), (None,)),
    **dict.fromkeys(("replay_sequence_length", "replay_buffer_config.replay_sequence_length"), (1,)),
    **{f"{section}.{key}": (value,) for section in _MODEL_SECTIONS for key, value in _OLD_MODEL.items()},
    **{f"model_config.{key}": (False,) for key in UNREAD},
    "clip_rewards": (False, None),
    "exploration_config.type": ("StochasticSampling",),
    "exploration_enabled": (True,),
    "multiagent.replay_mode": ("independent",),
    "opt_type": ("adam",),
    "replay_proportion": (0,),
    "replay_buffer_config.storage_unit": ("timesteps",),
    "vtrace": (True,),
}
_OTHER_EXPLORATION = ("initial_scale", "initial_stddev", "random_timesteps", "sub_exploration", "temperature")
_ADVICE = {
    **dict.fromkeys((*_FIXED, *(f"exploration_config.{key}" for key in _OTHER_EXPLORATION)), _OLD_STACK),
    **dict.fromkeys(
        (f"model.{key}" for key in _IMAGE_KEYS),
        "Prepare the images in the env, with `gymnasium.wrappers.AtariPreprocessing`.",
    ),
    **{key: rllib_keys.ADVICE[key] for key in ("clip_rewards", "soft_horizon")},
    "env_wrappers": "Wrap the env in a function, and give that as `env`.",
    "vtrace": "Remove the key to train with V-trace, or run PPO.",
}
_NOT_SETTINGS = {"model", "_model_config", "exploration_config", "algo_class", "replay_buffer_config", "optimization"}


def vocabulary(name: str, pristine: AlgorithmConfig) -> Vocabulary:
    """Every attribute of RLlib's config that still has an effect is a setting."""
    attributes = vars(pristine)
    dismissed = {*_ALIASES, *_WITHOUT_EFFECT, *_FIXED, *_NOT_SETTINGS, *_MODEL_SECTIONS}
    defaults = {key: value for key, value in attributes.items() if key not in dismissed and not _is_retired(value)}
    defaults |= {"max_episode_steps": None, "num_gpus_per_trial": 0, "train_batch_size_per_learner": None}
    defaults["num_ranking_episodes"] = Config.num_ranking_episodes
    defaults |= {f"model_config.{key}": value for key, value in _MODEL.items()}
    if isinstance(replay := attributes.get("replay_buffer_config"), Mapping):
        defaults |= {f"replay_buffer_config.{key}": value for key, value in replay.items()}
        defaults["prioritized_replay"] = None
    without_effect, fixed = dict(_WITHOUT_EFFECT), dict(_FIXED)
    if name == "APPO":
        del defaults["use_gae"]
        without_effect |= dict.fromkeys(("use_critic", "use_gae"), "advantages come from V-trace")
    if name == "DQN":
        defaults |= EPSILON | EPSILON_FACTORS
        fixed["exploration_config.type"] = ("EpsilonGreedy",)
    else:
        defaults.pop("epsilon", None)
        without_effect["epsilon"] = "it belongs to RMSProp, and the optimiser is Adam"
    return Vocabulary(
        name, defaults, _ALIASES, without_effect, _ADVICE, fixed, [{"model": pristine.model}], algorithms_with
    )


def _is_retired(value: Any) -> bool:
    """RLlib keeps a retired key as an attribute with the value -1."""
    return isinstance(value, int) and value == -1

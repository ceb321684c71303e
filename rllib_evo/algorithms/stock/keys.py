"""What becomes of the keys of RLlib's old API stack in RLlib's own algorithms."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig

from rllib_evo.core import rllib_keys
from rllib_evo.core.translation import Vocabulary

_MODEL = asdict(DefaultModelConfig())
_OLD_MODEL_NAMES = {name: name for name in _MODEL} | {
    "post_fcnet_hiddens": "head_fcnet_hiddens",
    "post_fcnet_activation": "head_fcnet_activation",
}
_MODEL_SECTIONS = ("model", "_model_config", "Q_model", "q_model_config", "policy_model", "policy_model_config")
_MULTI_AGENT = ("policies", "policy_mapping_fn", "policies_to_train", "count_steps_by")
_WARM_UP = "num_steps_sampled_before_learning_starts"
_OLD_STACK = "That needs RLlib's old API stack: call `tune.run` with `enable_rl_module_and_learner: false`."

_ALIASES = rllib_keys.ALIASES | {
    **{
        f"{section}.{old}": f"model_config.{new}"
        for section in _MODEL_SECTIONS
        for old, new in _OLD_MODEL_NAMES.items()
    },
    **{f"multiagent.{key}": key for key in _MULTI_AGENT},
    **{f"exploration_config.{key}": key for key in ("initial_epsilon", "final_epsilon", "epsilon_timesteps")},
    **{
        f"{section}prioritized_replay_{key}": f"replay_buffer_config.{key}"
        for section in ("", "replay_buffer_config.")
        for key in ("alpha", "beta")
    },
    **{f"replay_buffer_config.{key}": _WARM_UP for key in ("learning_starts", "min_size_for_sampling", _WARM_UP)},
    "buffer_size": "replay_buffer_config.capacity",
    "create_env_on_driver": "create_env_on_local_worker",
    "exploration_final_eps": "final_epsilon",
    "hiddens": "model_config.head_fcnet_hiddens",
    "input": "input_",
    "lambda": "lambda_",
    "learning_starts": _WARM_UP,
    "metrics_smoothing_episodes": "metrics_num_episodes_for_smoothing",
    "min_train_timesteps_per_reporting": "min_train_timesteps_per_iteration",
    "num_envs_per_worker": "num_envs_per_env_runner",
    "num_sgd_iter": "num_epochs",
    "optimization.actor_learning_rate": "actor_lr",
    "optimization.critic_learning_rate": "critic_lr",
    "optimization.entropy_learning_rate": "alpha_lr",
    "replay_buffer_config.prioritized_replay": "prioritized_replay",
    "sample_batch_size": "rollout_fragment_length",
    "sgd_minibatch_size": "minibatch_size",
    "target_update_frequency": "target_network_update_freq",
    "vf_share_layers": "model_config.vf_share_layers",
}
del _ALIASES["train_batch_size_per_learner"]  # with several Learners it is another number

_OLD_QUEUES = (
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
    "shuffle_sequences": "`shuffle_batch_per_epoch` decides that",
    "store_buffer_in_checkpoints": "checkpoints always hold the replay",
    "vtrace_drop_last_ts": "the last step always only supplies a value",
}
_FIXED: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(("soft_horizon", "use_state_preprocessor", "_separate_vf_optimizer"), (False,)),
    **{f"{section}.custom_model": (None,) for section in _MODEL_SECTIONS},
    **{f"{section}.custom_model_config": ({},) for section in _MODEL_SECTIONS},
    "exploration_config.type": ("StochasticSampling", "EpsilonGreedy"),
    "model.use_attention": (False,),
    "opt_type": ("adam",),
    "replay_proportion": (0,),
    "replay_buffer_config.replay_sequence_length": (1,),
    "vtrace": (True,),
}
_ADVICE = {
    **dict.fromkeys((key for key in _FIXED if key != "soft_horizon"), _OLD_STACK),
    **dict.fromkeys(
        (f"model.{key}" for key in ("dim", "grayscale", "zero_mean", "framestack")),
        "Prepare the images in the env, with `gymnasium.wrappers.AtariPreprocessing`.",
    ),
    "soft_horizon": rllib_keys.ADVICE["soft_horizon"],
}
_NOT_SETTINGS = {"model", "_model_config", "exploration_config", "algo_class", "replay_buffer_config", "optimization"}


def vocabulary(name: str, pristine: AlgorithmConfig) -> Vocabulary:
    """Every attribute of RLlib's config that still has an effect is a setting."""
    attributes = vars(pristine)
    dismissed = {*_ALIASES, *_WITHOUT_EFFECT, *_FIXED, *_NOT_SETTINGS, *_MODEL_SECTIONS}
    defaults = {key: value for key, value in attributes.items() if key not in dismissed and not _is_retired(value)}
    defaults |= {"max_episode_steps": None, "num_gpus_per_trial": 0, "train_batch_size_per_learner": None}
    defaults |= {f"model_config.{key}": value for key, value in _MODEL.items()}
    if isinstance(replay := attributes.get("replay_buffer_config"), Mapping):
        defaults |= {f"replay_buffer_config.{key}": value for key, value in replay.items()}
        defaults["prioritized_replay"] = None
    without_effect = dict(_WITHOUT_EFFECT)
    if name == "DQN":
        defaults |= {"initial_epsilon": 1.0, "final_epsilon": 0.02, "epsilon_timesteps": 10_000}
    else:
        defaults.pop("epsilon", None)
        without_effect["epsilon"] = "it belongs to RMSProp, and the optimiser is Adam"
    return Vocabulary(name, defaults, _ALIASES, without_effect, _ADVICE, _FIXED, inert=[{"model": pristine.model}])


def _is_retired(value: Any) -> bool:
    """RLlib keeps a retired key as an attribute with the value -1."""
    return isinstance(value, int) and value == -1

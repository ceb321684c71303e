"""The JSON settings of the AES-RL authors' code (github.com/KyunghyunLee/aes-rl), as an experiment."""

from collections.abc import Mapping
from typing import Any

from pydantic import TypeAdapter

from rllib_evo.algorithms.policy_search.acemrl import ACEMRLConfig
from rllib_evo.algorithms.policy_search.aesrl import AESRLConfig
from rllib_evo.algorithms.policy_search.cemrl import CEMRLConfig, PCEMRLConfig
from rllib_evo.algorithms.policy_search.one_plus_one import OnePlusOneESConfig
from rllib_evo.algorithms.policy_search.td3 import TD3Config
from rllib_evo.config.translation import record_rename
from rllib_evo.settings import ConfigError, Count, Integer, Number, checked, notify, suggestion

_CONFIGS = {
    config.algorithm_name: config
    for config in (AESRLConfig, CEMRLConfig, PCEMRLConfig, ACEMRLConfig, OnePlusOneESConfig, TD3Config)
}
_KEYS: dict[str, tuple[Any, str]] = {
    "algorithm": ("AES-RL", "run"),
    "env_name": ("HalfCheetah-v2", "env"),
    "max_timestep": (1e6, "search/individual_steps"),
    "initial_steps": (10_000, "num_steps_sampled_before_learning_starts"),
    "seed": (-1, "seed"),
    "hidden": ([400, 300], "model_config.fcnet_hiddens"),
    "actor_activation": ("tanh", "model_config.fcnet_activation"),
    "critic_activation": ("leaky_relu", "critic_activation"),
    "lr": (1e-3, "lr"),
    "batch_size": (100, "train_batch_size"),
    "replay_size": (200_000, "replay_buffer_config.capacity"),
    "discount": (0.99, "gamma"),
    "tau": (0.005, "tau"),
    "policy_noise": (0.2, "target_noise"),
    "noise_clip": (0.5, "target_noise_clip"),
    "expl_noise": (0.1, "exploration_noise"),
    "update_freq": (2, "policy_delay"),
    "num_actor_worker": (1, "num_env_runners"),
    "parallel_critic": (False, "parallel_critic"),
    "population_size": (0, "population_size"),
    "cemrl_rl_population": (0, "gradient_share"),
    "cemrl_no_antithetic": (False, "mirrored_sampling"),
    "sigma_init": (1e-3, "initial_variance"),
    "cemrl_damp_init": (1e-3, "initial_extra_variance"),
    "cemrl_damp_limit": (1e-5, "final_extra_variance"),
    "cemrl_damp_tau": (0.95, "extra_variance_decay"),
    "cemrl_tau": (0.95, "extra_variance_decay"),
    "aesrl_sigma_limit": (1e-5, "variance_floor"),
    "aesrl_mean_update": ("baseline-relative", "mean_rule"),
    "aesrl_mean_update_param": (0.0, "return_scale"),
    "aesrl_negative_ratio": (0.0, "negative_step_ratio"),
    "aesrl_var_update": ("adaptive", "variance_rule"),
    "aesrl_fixed_var_n": (0, "variance_window"),
    "aesrl_rl_ratio": (0.0, "gradient_share"),
    "aesrl_rl_k": (50.0, "population_control_gain"),
    "aesrl_critic_batch": (1000, "critic_updates_per_snapshot"),
    "aesrl_one_plus_one_success_rate": (0.2, "target_success_rate"),
    "aesrl_one_plus_one_success_rate_tau": (0.99, "variance_factor"),
}
"""Each key, with the authors' default and our setting."""
_WITHOUT_EFFECT = {
    **dict.fromkeys(("actor_network_scheme", "config", "debug", "visualize"), "it never changed learning"),
    **dict.fromkeys(("ray_address", "ray_port", "redis_password"), "join a cluster with --ray-address"),
}
_OTHER_KEYS = ("logdir", "num_critic_worker")
_AS_IN_THEIR_CODE = {
    "actor_update_ratio": 1,
    "critic_layer_norm": False,
    "critic_update_ratio": 1,
    "exploration_correlation": 0,
    "exploration_noise": 0,
    "n_step": 1,
    "normalize_observations": False,
    "normalize_rewards": False,
    "num_mean_episodes": 5,
    "pair_mean_episodes": False,
    "persistent_learner": False,
    "precision": "float32",
    "replay_mean_episodes": False,
    "replay_recency": 1,
    "rollout_fragment_length": 1,
    "saturation_penalty": 0,
}
"""What their code has no key for."""


def is_their_format(document: Mapping[Any, Any]) -> bool:
    is_flat = not any(isinstance(value, dict) for value in document.values())
    return is_flat and any(key in _KEYS for key in document)


def to_experiment(given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the entries of an experiment. Keys that the algorithm does not use are common in their files."""
    theirs = _with_defaults(given)
    if (name := theirs["algorithm"]) not in _CONFIGS:
        raise ConfigError(f"`algorithm` cannot be {name!r}. There are {', '.join(_CONFIGS)}.", "algorithm")
    declared = _CONFIGS[name].declared()
    is_generational = "mirrored_sampling" in declared
    has_background_critic = theirs["parallel_critic"] if name == "P-CEM-RL" else name not in ("TD3", "CEM-RL")
    unused = {"aesrl_rl_ratio" if is_generational else "cemrl_rl_population"}
    unused |= set() if name == "TD3" else {"expl_noise", "update_freq"}
    unused.add("cemrl_damp_tau" if "cemrl_tau" in given else "cemrl_tau")
    unused |= set() if has_background_critic else {"aesrl_critic_batch"}
    unused |= set() if theirs["aesrl_var_update"] == "fixed" else {"aesrl_fixed_var_n"}
    unused |= set() if theirs["aesrl_mean_update"] == "fixed-linear" else {"aesrl_negative_ratio"}
    targets = {key: ours for key, (_, ours) in _KEYS.items() if key not in unused and ours.split(".")[0] in declared}
    if theirs["aesrl_mean_update"] == "baseline-absolute" and name == "AES-RL":
        targets["aesrl_mean_update_param"] = "return_baseline"
    for key, ours in (targets | {key: _KEYS[key][1] for key in ("algorithm", "env_name", "max_timestep")}).items():
        if key in given:
            record_rename(key, ours)

    workers = theirs["num_actor_worker"]
    converted = theirs | {
        "seed": None if theirs["seed"] == -1 else theirs["seed"],
        "cemrl_no_antithetic": not theirs["cemrl_no_antithetic"],
        "cemrl_rl_population": theirs["cemrl_rl_population"] / max(1, theirs["population_size"]),
        # One actor that nothing runs beside needs no process of its own.
        "num_actor_worker": workers if has_background_critic or workers != 1 else 0,
    }
    config: dict[str, Any] = {key: value for key, value in _AS_IN_THEIR_CODE.items() if key in declared}
    for key, ours in targets.items():
        outer, _, inner = ours.partition(".")
        config[outer] = {**config.get(outer, {}), inner: converted[key]} if inner else converted[key]
    _check_required(theirs, targets, given.get("num_critic_worker"), has_background_critic=has_background_critic)
    stop = {"search/individual_steps": theirs["max_timestep"]}
    return {"run": name, "env": theirs["env_name"], "stop": stop, "config": config, "storage_path": given.get("logdir")}


def _with_defaults(given: Mapping[str, Any]) -> dict[str, Any]:
    for key in given:
        if key in _WITHOUT_EFFECT:
            notify(f"`{key}` has no effect: {_WITHOUT_EFFECT[key]}.")
        elif key not in (*_KEYS, *_OTHER_KEYS):
            raise ConfigError(f"The AES-RL authors' files have no key `{key}`.{suggestion(str(key), _KEYS)}", key)
    kinds = {bool: bool, int: Integer, float: Number, str: str, list: list[Count]}
    return {
        key: checked(key, given.get(key, default), TypeAdapter(kinds[type(default)]))
        for key, (default, _) in _KEYS.items()
    }


def _check_required(
    theirs: Mapping[str, Any], targets: Mapping[str, str], critic_workers: Any, *, has_background_critic: bool
) -> None:
    """Their defaults of 0 mean that the file must give a value."""
    required = ("num_actor_worker", "population_size", "cemrl_rl_population", "aesrl_rl_ratio", "aesrl_fixed_var_n")
    for key, ours in targets.items():
        if (key in required or ours == "return_scale") and theirs[key] <= 0:
            raise ConfigError(f"{theirs['algorithm']} needs `{key}` above 0.", key)
    if critic_workers not in (None, int(has_background_critic)):
        notify("`num_critic_worker` has no effect: the algorithm decides whether the critic trains in the background.")

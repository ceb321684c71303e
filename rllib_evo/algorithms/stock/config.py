"""A strict config for one of RLlib's own algorithms."""

from collections.abc import Mapping
from dataclasses import is_dataclass
from functools import cache
from typing import Any, ClassVar, Literal, Self

from pydantic import TypeAdapter
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.algorithms.registry import ALGORITHMS
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.connectors.env_to_module import MeanStdFilter
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.models.utils import get_activation_fn

from rllib_evo import nested, ray_compat
from rllib_evo.algorithms.stock import keys
from rllib_evo.config import credentials, gpu_shares
from rllib_evo.config.base import Config
from rllib_evo.config.translation import Vocabulary, same
from rllib_evo.settings import (
    ConfigError,
    Count,
    Fraction,
    NonNegative,
    Number,
    PositiveCount,
    checked,
    notify,
)

_SCHEDULE = list[tuple[Count, Number]]
_KINDS: dict[str, Any] = {
    **dict.fromkeys(
        ("lr", "actor_lr", "critic_lr", "alpha_lr", "entropy_coeff", "epsilon"), NonNegative | _SCHEDULE | None
    ),
    **dict.fromkeys(("gamma", "lambda_", "tau"), Fraction),
    **dict.fromkeys(("lr_schedule", "entropy_coeff_schedule"), _SCHEDULE | None),
    **dict.fromkeys(("minibatch_size", "train_batch_size_per_learner"), PositiveCount | None),
    "batch_mode": Literal["truncate_episodes", "complete_episodes"],
    "evaluation_config": dict[str, Any] | None,
    "evaluation_duration": PositiveCount | Literal["auto"],
    "grad_clip": NonNegative | None,
    "n_step": PositiveCount | tuple[PositiveCount, PositiveCount],
    "observation_filter": Literal["NoFilter", "MeanStdFilter", "ConcurrentMeanStdFilter"],
    "prioritized_replay": bool | None,
    "rollout_fragment_length": PositiveCount | Literal["auto"],
    "train_batch_size": PositiveCount,
}
_AS_IN_OURS = (
    *("env_config", "evaluation_interval", "log_level", "max_episode_steps", "min_time_s_per_iteration", "seed"),
    *("num_cpus_for_main_process", "num_cpus_per_env_runner", "num_gpus_per_trial", *gpu_shares.SHARES),
    *("num_env_runners", "evaluation_num_env_runners", "num_ranking_episodes"),
)
_SHAPE = ("model_config", "observation_filter", "twin_q", "dueling", "num_atoms")
_SAC_RATES = {"actor_lr", "critic_lr", "alpha_lr"}


class StockConfig:
    """Offers experiments what our own `Config` does. `rllib` is the config that RLlib gets."""

    algorithm_name: ClassVar[str]
    search_space: ClassVar[dict[str, Any]] = {"lr": {"loguniform": [1e-5, 1e-3]}}
    first_values: ClassVar[tuple[str, ...]] = ("seed", "initial_alpha")

    def __init__(self, given: Mapping[str, Any]) -> None:
        self._given = {name: self._checked(name, value) for name, value in self.translate(given).items()}
        credentials.refuse_literals(self._given)
        self.max_episode_steps = self._given.get("max_episode_steps")
        self.num_ranking_episodes = self._given.get("num_ranking_episodes", Config.num_ranking_episodes)
        self.rllib = self._build(dict(self._given))
        self.env, self.evaluation_interval = self.rllib.env, self.rllib.evaluation_interval
        for name, reason in self.settings_unused().items():
            if self._given.get(name) is not None:
                notify(f"`{name}` has no effect: {reason}.")

    @classmethod
    def resolved(cls, given: Mapping[str, Any]) -> Self:
        return cls(given)

    @classmethod
    def translate(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        given, full = dict(given), cls._full_dict()
        if full.keys() <= given.keys():  # from `to_dict()`, as Tune makes of a config object
            given = {key: value for key, value in given.items() if key not in full or not same(value, full[key])}
        for name in ("model_config", "train_batch_size_per_learner"):
            if f"_{name}" in given:  # as a config object holds it
                given[name] = given.pop(f"_{name}")
        if is_dataclass(model := given.get("model_config")):
            given["model_config"] = {
                key: value for key, value in vars(model).items() if value or key not in keys.UNREAD
            }
        return cls._vocabulary().translate(given)

    def settings(self) -> dict[str, Any]:
        """Return the settings that were given. The rest are RLlib's defaults."""
        return self._given

    def settings_unused(self) -> dict[str, str]:
        scheduled = [name for name in ("lr", "entropy_coeff") if self._given.get(f"{name}_schedule")]
        unused = {name: f"`{name}_schedule` replaces it" for name in scheduled}
        if self._given.get("train_batch_size_per_learner"):
            unused["train_batch_size"] = "`train_batch_size_per_learner` replaces it"
        if self._given.get("use_gae") is False:
            unused["lambda_"] = "`use_gae` is false"
        if factors := sorted(self._given.keys() & {*keys.EPSILON, *keys.EPSILON_FACTORS}):
            unused["epsilon"] = f"`{factors[0]}` replaces it"
        if self._given.keys() >= _SAC_RATES:
            unused["lr"] = "`actor_lr`, `critic_lr` and `alpha_lr` are all set"
        return unused

    def network_shape(self) -> dict[str, Any]:
        return {name: self._given.get(name) for name in _SHAPE}

    def stored_shape(self, manifest: dict[str, Any]) -> dict[str, Any]:
        """As far as it was given. An initialiser may be a function, and stored weights need none."""
        settings = manifest.get("settings", {})
        stored = {name: settings[name] for name in _SHAPE if settings.get(name) is not None}
        given, known = stored.pop("model_config", {}), vars(DefaultModelConfig())
        return stored | {
            f"model_config.{key}": given[key] for key in given if key in known and "initializer" not in key
        }

    @classmethod
    def named_in(cls, given: Mapping[str, Any]) -> set[str]:
        return set(nested.by_name(cls.translate(given)))

    @property
    def flattens(self) -> bool:
        """Is it left to us to encode observations? A user's own connector or module takes them as they are."""
        own = self._given.keys() & {"_env_to_module_connector", "_rl_module_spec", "observation_space"}
        return not (own or self.rllib.is_offline or self.algorithm_name == "DreamerV3")

    @property
    def has_result_callbacks(self) -> bool:
        return bool(self.rllib.callbacks_on_train_result) or self.rllib.callbacks_class is not RLlibCallback

    @classmethod
    def _pristine(cls) -> AlgorithmConfig:
        return ALGORITHMS[cls.algorithm_name]()[1]

    @classmethod
    @cache
    def _full_dict(cls) -> dict[str, Any]:
        return dict(cls._pristine().to_dict())

    @classmethod
    @cache
    def _vocabulary(cls) -> Vocabulary:
        return keys.vocabulary(cls.algorithm_name, cls._pristine())

    def _checked(self, name: str, value: Any) -> Any:
        """RLlib declares no types, so most are taken from the default."""
        defaults = self._vocabulary().defaults
        if name in ("model_config", "replay_buffer_config"):
            return {key: self._checked(f"{name}.{key}", item) for key, item in value.items()}
        if name == "evaluation_config" and isinstance(value, Mapping):
            return {key: self._checked(key, item) for key, item in self.translate(value).items()}
        if name.endswith("_activation") and value is not None:
            try:
                get_activation_fn(value, "torch")
            except (TypeError, ValueError):
                raise ConfigError(
                    f"`{name}` cannot be {value!r}: give relu, tanh, linear or another of torch's.", name
                ) from None
        if name in _AS_IN_OURS:
            return checked(name, value, Config.declared()[name])
        kind = _KINDS.get(name) or {bool: bool, int: Count, float: Number}.get(type(defaults[name]), Any)
        return checked(name, value, TypeAdapter(list[PositiveCount] if name.endswith("hiddens") else kind))

    def _build(self, settings: dict[str, Any]) -> AlgorithmConfig:
        config = self._pristine()
        for ours in ("max_episode_steps", "num_ranking_episodes"):
            settings.pop(ours, None)
        gpus = {"num_gpus_per_trial": settings.pop("num_gpus_per_trial", 0)}
        model = settings.pop("model_config", {})
        # Given a dict, RLlib fails at the first update without this one of its defaults.
        config.rl_module(model_config={"max_seq_len": 20} | model if model.get("use_lstm") else model)
        if settings.pop("observation_filter", "NoFilter") != "NoFilter":
            config.env_runners(env_to_module_connector=_mean_std_filter if not settings.get("policies") else _per_agent)
        for name in ("lr", "entropy_coeff"):
            if schedule := settings.pop(f"{name}_schedule", None):
                settings[name] = schedule
        if settings.get("use_gae") is False:  # RLlib ignores it. These are the same advantages.
            settings["lambda_"] = 1.0
        if "train_batch_size" in settings:
            config.train_batch_size_per_learner = None  # SAC's default would win
        if isinstance(settings.get("policies"), list):
            settings["policies"] = set(settings["policies"])
        self._adapt_off_policy(config, settings)
        try:
            config.update_from_dict(settings)
            vars(config).update(gpu_shares.settled(vars(config) | gpus), num_gpus=0, log_sys_usage=False)
            ray_compat.mute_needless_warnings(config.algo_class)
            config.validate()
        except (ValueError, TypeError, AssertionError) as error:
            raise ConfigError(str(error).partition("\n")[0]) from None  # the rest says how to switch checks off
        return config

    def _adapt_off_policy(self, config: AlgorithmConfig, settings: dict[str, Any]) -> None:
        if settings.keys() & keys.EPSILON_FACTORS:
            share, steps = (settings.pop(*entry) for entry in keys.EPSILON_FACTORS.items())
            settings.setdefault("epsilon_timesteps", round(share * steps))
        if settings.keys() & keys.EPSILON:
            first, last, steps = (settings.pop(*entry) for entry in keys.EPSILON.items())
            settings["epsilon"] = [[0, first], [steps, last]]
        if hasattr(config, "alpha_lr"):
            lr, settings["lr"] = settings.get("lr"), None
            settings |= dict.fromkeys(_SAC_RATES - settings.keys(), lr) if lr is not None else {}
        length, n_step = settings.get("rollout_fragment_length"), settings.get("n_step")
        if isinstance(length, int) and isinstance(n_step, int) and length < n_step:
            settings["rollout_fragment_length"] = n_step
            notify(f"`rollout_fragment_length` is raised to {n_step}: RLlib needs at least `n_step`.")

        given, is_prioritized = dict(settings.pop("replay_buffer_config", {})), settings.pop("prioritized_replay", None)
        if not hasattr(config, "replay_buffer_config"):
            return
        replay = config.replay_buffer_config = config.replay_buffer_config | given
        if isinstance(replay["type"], str):  # the old stack's classes hold steps, and today's hold episodes
            is_prioritized = "Prioritized" in replay["type"] if is_prioritized is None else is_prioritized
            kinds = ("MultiAgent" if settings.get("policies") else "", "Prioritized" if is_prioritized else "")
            replay["type"] = "{}{}EpisodeReplayBuffer".format(*kinds)


def _mean_std_filter(env: Any, spaces: Any = None, device: Any = None) -> MeanStdFilter:
    return MeanStdFilter()


def _per_agent(env: Any, spaces: Any = None, device: Any = None) -> MeanStdFilter:
    return MeanStdFilter(multi_agent=True)

"""The strict config that all algorithms extend."""

import copy
import pkgutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from typing import Annotated, Any, ClassVar, Literal, Self

import gymnasium as gym
from pydantic import Field, TypeAdapter
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.models import MODEL_DEFAULTS
from ray.rllib.utils import force_list

from rllib_evo import nested, ray_compat
from rllib_evo.checkpoint.files import shape_in
from rllib_evo.config import credentials, gpu_shares, memory, rllib_keys
from rllib_evo.config.translation import Vocabulary, same
from rllib_evo.networks.hardware import Precision
from rllib_evo.redaction import plain
from rllib_evo.settings import (
    ConfigError,
    Count,
    NonNegative,
    Positive,
    PositiveCount,
    checked,
    declared_settings,
    notify,
)

Wrapper = str | Callable[..., Any]
RunnerCount = Annotated[Count, Field(le=10_000)]


class Config(AlgorithmConfig):
    """An AlgorithmConfig in which nothing is silently ignored.

    A subclass declares each setting as an annotated class attribute: the annotation is its check
    and the value its default. `training(...)` and config dicts take them all.
    """

    algorithm_name: ClassVar[str]
    algorithm_class: ClassVar[Any]
    """Set by the algorithm whose `config_class` this is."""
    aliases: ClassVar[dict[str, str]] = rllib_keys.ALIASES
    without_effect: ClassVar[dict[str, str]] = rllib_keys.WITHOUT_EFFECT
    advice: ClassVar[dict[str, str]] = rllib_keys.ADVICE
    fixed: ClassVar[Mapping[str, tuple[Any, ...]]] = rllib_keys.FIXED
    search_space: ClassVar[dict[str, Any]]
    """What PBT tunes by default, written as in an experiment file."""
    first_values: ClassVar[tuple[str, ...]] = ("seed",)
    """Settings that only say how training starts, so that a restore overrides them."""
    never_restored: ClassVar[tuple[str, ...]] = ("model_config.custom_model",)
    """The parts of `network_shape` that choose a method or code, so that no restore takes them from its checkpoint."""

    chosen_by: ClassVar[dict[tuple[str, Any], tuple[str, ...]]] = {}
    """A dotted setting and a value of it, with the keys that only this method reads. To give one of those chooses the
    method, even at the key's default, or a sweep over it would compare two.
    """

    takes_any_task: ClassVar[bool] = True
    """Otherwise it needs more than an env, and is not offered in the place of an algorithm that refuses one."""

    env_config: dict[str, Any] = {}
    """The env's options. In a text, `${env:NAME}` stands for an environment variable."""
    env_wrappers: list[Wrapper | dict[Wrapper, dict[str, Any] | None]] = []
    """Applied to the env in order. Each is a class or its import path, alone or as the key of its options."""
    max_episode_steps: PositiveCount | None = None
    """Cut episodes off after this many steps. The env's own time limit still holds."""
    seed: Annotated[Count, Field(lt=2**31)] | None = None
    """Without remote workers, a seed repeats exactly."""
    precision: Precision = "auto"
    """Of hidden layers in gradient updates. `auto` is bfloat16 where the hardware has it and it is faster."""

    num_report_episodes: Annotated[Count, Field(ge=5)] = 5
    """Episodes that score the policy after each iteration. They steer nothing and are not counted."""
    num_ranking_episodes: Count = 30
    """The most further episodes that confirm a new best policy. With 0, the report episodes alone decide."""
    min_sample_timesteps_per_iteration: Count = 10_000
    """Env steps between results. Stop rules are checked this often, so lower it for a slow env."""
    min_time_s_per_iteration: NonNegative | None = None
    """An iteration also lasts at least this long."""
    log_level: Literal["DEBUG", "INFO", "WARN", "WARNING", "ERROR"] | None = "WARN"
    """Of RLlib's logging."""

    evaluation_interval: Count | None = None
    """Iterations between RLlib's evaluations, which play whole episodes as the loaded policy would."""
    evaluation_duration: PositiveCount = 10
    """The length of an evaluation."""
    evaluation_duration_unit: Literal["episodes", "timesteps"] = "episodes"
    """The unit of that length."""
    evaluation_num_env_runners: RunnerCount = 0
    """Remote runners for evaluation."""
    evaluation_parallel_to_training: bool = False
    """Evaluate on them while the next iteration trains."""

    num_env_runners: RunnerCount = 0
    """Remote runners. With 0, a trial needs one CPU."""
    num_cpus_per_env_runner: Positive = 1
    """Reserved for each runner, which uses as many threads."""
    num_gpus_per_env_runner: NonNegative = 0
    """Each runner's share of a GPU."""
    custom_resources_per_env_runner: dict[str, NonNegative] = {}
    """Ray's custom resources, for each runner."""
    num_learners: Count = 0
    """1 gives the Learner its own process. More are refused."""
    num_cpus_per_learner: NonNegative | Literal["auto"] = "auto"
    """Reserved for the Learner, which uses as many threads. `auto` is 1."""
    num_gpus_per_learner: NonNegative = 0
    """The Learner's share of a GPU."""
    custom_resources_per_learner: dict[str, NonNegative] = {}
    """Ray's custom resources, for the Learner."""
    num_gpus_per_trial: NonNegative = 0
    """Divided among the Learner and the runners, in place of their own shares."""
    num_cpus_for_main_process: Positive = 1
    """Reserved for the trial's own process."""
    custom_resources_for_main_process: dict[str, NonNegative] = {}
    """Ray's custom resources, for that process."""
    placement_strategy: Literal["PACK", "SPREAD", "STRICT_PACK", "STRICT_SPREAD"] = "PACK"
    """Of the trial's placement group."""

    restart_failed_env_runners: bool = True
    """Restart a runner that dies."""
    ignore_env_runner_failures: bool = False
    """Carry on with the other runners when one cannot be restarted."""
    max_num_env_runner_restarts: Count = 1000
    """For each runner."""
    num_consecutive_env_runner_failures_tolerance: Count = 3
    """How many runners may die on one job before that job is taken to be the cause."""
    env_runner_restore_timeout_s: Positive = 1800
    """How long a runner may take to come back."""
    sample_timeout_s: Positive | None = 60
    """How long one `step` or `reset` of the env may take. Then a remote runner is replaced, and a trial fails."""

    def __init__(self, algo_class: type | None = None) -> None:
        super().__init__(algo_class=algo_class or self.algorithm_class)
        self.env_runner_cls = self.algorithm_class.runner_class
        for name in self.declared():
            setattr(self, name, copy.deepcopy(getattr(type(self), name)))
        # Blank, so that a user's value is seen even when it equals RLlib's default.
        self.model: dict[str, Any] = self.model | {key: None for key in self.model if f"model.{key}" in self.aliases}
        self.normalize_actions = False
        self.log_sys_usage = False  # it starts a thread, and warns when gputil is not installed
        ray_compat.stop_syncing_runner_states(self)

    @classmethod
    def translate(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        """Return a config dict with current names only."""
        return cls._vocabulary().translate({key: value for key, value in given.items() if not _is_rays_own(key)})

    @classmethod
    def resolved(cls, given: Mapping[str, Any]) -> Self:
        """Return the validated config for a dict."""
        config = cls().update_from_dict(given)
        config.validate()
        return config

    def update_from_dict(self, config_dict: Mapping[str, Any]) -> Self:
        from_tune = {key: value for key, value in config_dict.items() if _is_from_tune(key)}
        for_rllib = {}
        for name, value in self._with_chosen_methods(config_dict).items():
            if name == "evaluation_config" and not isinstance(value, (Mapping, AlgorithmConfig, type(None))):
                raise ConfigError(f"`{name}` cannot be {value!r}: it should be a dict.", name)
            if name not in self.declared():
                for_rllib[name] = value
            elif isinstance(value, Mapping) and isinstance(getattr(self, name), dict):
                setattr(self, name, {**getattr(self, name), **value})
            else:
                setattr(self, name, value)
        try:
            super().update_from_dict(for_rllib | from_tune)
        except ValueError as error:
            raise ConfigError(str(error)) from None
        return self

    def _with_chosen_methods(self, config_dict: Mapping[str, Any]) -> dict[str, Any]:
        """Translate it too. A full dict has every key, so it chooses nothing."""
        given, chosen = self.translate(config_dict), {}
        named = {} if self._vocabulary().is_full(dict(config_dict.items())) else nested.by_name(given)
        for (name, method), keys in self.chosen_by.items():
            first = name.partition(".")[0]
            own, default = (nested.by_name({first: getattr(each, first)}).get(name) for each in (self, type(self)))
            if own == default and named.keys() & set(keys):
                chosen[tuple(name.split("."))] = method
        return nested.merged(nested.tree_of(chosen), given)

    def get_state(self) -> dict[str, Any]:
        """RLlib leaves out whatever is -1, its mark of a retired key, so a bad setting would become the default."""
        return self.settings() | dict(super().get_state())

    def training(self, **settings: Any) -> Self:
        """Change any of the algorithm's settings, by current or old name."""
        return self.update_from_dict(settings)

    def rl_module(self, *, model_config: Any = None, **settings: Any) -> Self:
        if isinstance(model_config, DefaultModelConfig):
            stock = vars(DefaultModelConfig())
            model_config = {
                key: value
                for key, value in vars(model_config).items()
                if value != stock[key] or (key in self.model_config and value is not None)
            }
        super().rl_module(**settings)
        return self if model_config is None else self.update_from_dict({"model_config": model_config})

    def validate(self) -> None:
        self._adopt_stray_attributes()
        for name, kind in self.declared().items():
            value, default = getattr(self, name), getattr(type(self), name)
            if isinstance(value, dict) and isinstance(default, dict) and default:  # a stored one lacks later keys
                value = copy.deepcopy(default) | value
            self.__dict__[name] = checked(name, value, kind)  # works on a frozen config too
        if self.num_learners > 1:
            raise ConfigError(
                f"`num_learners` cannot be {self.num_learners}: {self.algorithm_name} trains in one "
                "Learner. Use 0 (in the main process) or 1.",
                "num_learners",
            )
        credentials.refuse_literals(self.settings() | {"evaluation_config": self.evaluation_config})
        self.__dict__.update(gpu_shares.settled(self.settings(), self.gpu_users), num_gpus_per_trial=0)
        for name in rllib_keys.FUNCTIONS:
            if isinstance(path := getattr(self, name), str):
                with suppress(ImportError, AttributeError, ValueError):
                    self.__dict__[name] = pkgutil.resolve_name(path)
            if not all(callable(each) for each in force_list(getattr(self, name))):
                raise ConfigError(
                    f"`{name}` cannot be {getattr(self, name)!r}: it should be a function, or its import path.", name
                )
        self._notify_of_runner_callbacks()
        for name, reason in self.settings_unused().items():
            if getattr(self, name) != getattr(type(self), name):
                notify(f"`{name}` has no effect: {reason}.")
        ray_compat.mute_needless_warnings(self.algo_class)
        own_model, self.__dict__["model"] = self.model, dict(MODEL_DEFAULTS)  # RLlib warns of any other
        try:
            super().validate()
        except ValueError as error:
            raise ConfigError(str(error).partition("\n")[0]) from None  # the rest says how to switch checks off
        finally:
            self.__dict__["model"] = own_model

    def get_evaluation_config_object(self) -> Any:
        if (evaluation := super().get_evaluation_config_object()) is not None:
            evaluation._workers_before = self.num_env_runners + 1
        return evaluation

    @property
    def gpu_users(self) -> tuple[str, ...]:
        """The shares of the workers that compute on a GPU if they get one."""
        return gpu_shares.SHARES

    @property
    def first_worker_index(self) -> int:
        """As envs see it. Those of evaluation come after those of training, so that no two share their indices."""
        return getattr(self, "_workers_before", 0)

    def bytes_each(self, observation_space: gym.Space[Any], action_space: gym.Space[Any]) -> dict[str, float]:
        """Return the least memory that one more of a setting takes, for those that scale with the spaces."""
        inputs = gym.spaces.flatdim(observation_space)
        steps = dict.fromkeys(("train_batch_size", "rollout_fragment_length"), inputs)
        widths = self.fitted_to(observation_space, action_space).model_config.get("fcnet_hiddens") or []
        return steps | {"population_size": 4 * memory.count_weights(inputs, widths)}

    def fitted_to(self, observation_space: gym.Space[Any], action_space: gym.Space[Any]) -> Self:
        """Return the config with numbers for the networks' settings that follow from the spaces."""
        return self

    def build_learner_connector(self, *args: Any, **kwargs: Any) -> Any:
        """Our Learners take no episodes of RLlib's, and each of its connectors is slow to build."""
        return None

    def replay_capacity(self, row_bytes: int) -> int:
        """For a family that has a replay."""
        default = type(self).replay_buffer_config["capacity"]
        return memory.fitted_capacity(self.replay_buffer_config["capacity"], default, row_bytes)

    def get_default_learner_class(self) -> type:
        return self.algorithm_class.learner_class

    def check_spaces(self, observation_space: gym.Space[Any], action_space: gym.Space[Any]) -> None:
        """Raise ValueError if the algorithm cannot work with these spaces."""
        raise NotImplementedError

    def training_env(self) -> tuple[Any, dict[str, Any]]:
        """Return the env in which the policy learns, and its options."""
        return self.env, self.env_config

    def env_check(self) -> Callable[[Any], None] | None:
        """Return a function that raises ValueError if a built env lacks something other than its spaces."""
        return None

    def network_shape(self) -> dict[str, Any]:
        """Return the settings that cannot change across a restore."""
        raise NotImplementedError

    def stored_shape(self, manifest: dict[str, Any]) -> dict[str, Any]:
        """Return the `network_shape` that a checkpoint was made with."""
        stored = shape_in(manifest)
        return {name: stored[name] for name in self.network_shape()}

    @classmethod
    def named_in(cls, given: Any) -> set[str]:
        """Return the dotted settings that a restore must take from this dict or config object."""
        if isinstance(given, dict) and not cls._vocabulary().is_full(given):
            return {*cls.never_restored, *nested.by_name(cls.translate(given))}
        # An object, or Tune's dict of one, does not remember what was given. There a default counts as silence.
        config = cls().update_from_dict(given) if isinstance(given, dict) else given
        own, default = (nested.by_name(plain(each.network_shape())) for each in (config, cls()))
        return {*cls.never_restored, *(name for name in own if own[name] != default.get(name))}

    def settings_unused(self) -> dict[str, str]:
        """Return the settings that others have switched off, each with the reason."""
        return {}

    def settings(self) -> dict[str, Any]:
        """Return the value of every declared setting."""
        return {name: getattr(self, name) for name in self.declared()}

    @property
    def learner_cpus(self) -> float:
        """The CPUs reserved for the process in which the Learner runs."""
        own = 1 if self.num_cpus_per_learner == "auto" else self.num_cpus_per_learner
        return own if self.num_learners else max(own, self.num_cpus_for_main_process)

    @property
    def has_result_callbacks(self) -> bool:
        """Could the user's own code add keys to a result?"""
        functions = (self.callbacks_on_train_result, self.callbacks_on_evaluate_end, self.custom_evaluation_function)
        of_episodes = (getattr(self, f"callbacks_{name}") for name in rllib_keys.EPISODE_CALLBACKS)
        return any((*functions, *of_episodes)) or self.callbacks_class is not RLlibCallback

    @classmethod
    @cache
    def declared(cls) -> dict[str, TypeAdapter[Any]]:
        return declared_settings(cls)

    @classmethod
    @cache
    def _vocabulary(cls) -> Vocabulary:
        pristine = cls()
        defaults = {name: getattr(pristine, name) for name in rllib_keys.LEFT_TO_RLLIB}
        for name, value in pristine.settings().items():
            # A dict with defaults has fixed keys. An empty one, such as `env_config`, is the user's.
            is_section = isinstance(value, dict) and value
            defaults |= {f"{name}.{inner}": item for inner, item in value.items()} if is_section else {name: value}
        sections = {name.partition(".")[0] for name in defaults}
        forms = [pristine.to_dict(), vars(pristine)]
        return Vocabulary(
            owner=cls.algorithm_name,
            defaults=defaults,
            aliases=cls.aliases,
            without_effect=cls.without_effect,
            advice=cls.advice,
            fixed=dict(cls.fixed),
            inert=[{key: value for key, value in form.items() if key not in sections} for form in forms],
            owners_of=algorithms_with,
        )

    def _adopt_stray_attributes(self) -> None:
        """Hold what was set by RLlib's builder methods, or directly, to the same rules as a dict."""
        if self.in_evaluation:  # RLlib derives this copy, and sets sampling keys of its own in it
            return
        vocabulary, pristine = self._vocabulary(), vars(type(self)())
        known = {name.partition(".")[0] for name in vocabulary.defaults}
        stray = {
            key: value
            for key, value in vars(self).items()
            if key not in known and not _is_rays_own(key) and not (key in pristine and same(value, pristine[key]))
        }
        self.update_from_dict(stray)
        for key in stray:
            del self.__dict__[key]
        self.__dict__.update({key: pristine[key] for key in stray if key in pristine})

    def _notify_of_runner_callbacks(self) -> None:
        for callbacks in force_list(self.callbacks_class):
            for name in rllib_keys.RUNNER_CALLBACKS:
                if isinstance(callbacks, type) and getattr(callbacks, name, None) is not getattr(RLlibCallback, name):
                    notify(f"`{callbacks.__name__}.{name}` is never called: {rllib_keys.NO_RUNNER_CALLBACKS}.")


def algorithm_configs(base: type[Config] = Config) -> list[type[Config]]:
    """Return the config of each algorithm that has been defined."""
    found = [each for own in base.__subclasses__() for each in algorithm_configs(own)]
    return list(dict.fromkeys([base] * ("algorithm_class" in vars(base)) + found))


def algorithms_with(setting: str) -> list[str]:
    return sorted({each.algorithm_name for each in algorithm_configs() if setting in each.declared()})


def _is_from_tune(key: Any) -> bool:
    """Tune passes a trial's details in keys such as `__trial_info__`."""
    return isinstance(key, str) and key.startswith("__") and key.endswith("__")


def _is_rays_own(key: Any) -> bool:
    return _is_from_tune(key) or key in ray_compat.CONFIG_INTERNALS

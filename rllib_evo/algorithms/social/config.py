"""What the four algorithms' configs share: the networks, who has which, and sampling."""

import re
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import gymnasium as gym
import numpy as np
import torch
from pydantic import TypeAdapter
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModuleSpec
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.env import INPUT_ENV_SPACES

from rllib_evo import ray_compat
from rllib_evo.config.base import Config
from rllib_evo.config.sections import MLPSettings
from rllib_evo.envs.agent_spaces import PerAgent, by_agent, check_agent, grouped, input_space
from rllib_evo.envs.mechanisms import Mechanisms
from rllib_evo.envs.social.options import WORLDS
from rllib_evo.envs.sources import EnvSource, source_of
from rllib_evo.models.social_modules import MODELS, BaselineModule
from rllib_evo.networks.social import PUBLISHED, SEQUENCE_LENGTH
from rllib_evo.runtime.environments import shared_source
from rllib_evo.settings import (
    ConfigError,
    Count,
    Fraction,
    NonNegative,
    Positive,
    PositiveCount,
    checked,
    notify,
    suggestion,
)

if TYPE_CHECKING:
    from rllib_evo.algorithms.social.incentives import Incentive

_Filter = tuple[PositiveCount, PositiveCount | tuple[PositiveCount, PositiveCount], PositiveCount]
_ONE_POLICY_EACH = "Each agent gets its own policy, or all get the same one with `share_parameters`."
OPTIONS = "custom_model_config"


def as_model_options(*names: str) -> dict[str, str]:
    """Return aliases that let these settings be given in `custom_model_config`, as the papers' code has them."""
    return {f"{OPTIONS}.{name}": name for name in names}


class ModelSettings(MLPSettings):
    custom_model: str | type | None
    """The algorithm's own model by name, or your encoder: a class, a `ModelCatalog` name or an import path."""
    custom_model_config: dict[str, Any]
    """Options for your encoder."""
    conv_filters: list[_Filter]
    """Channels, kernel and stride of each convolution, without padding. With none, an image is flattened."""
    use_lstm: bool
    """Naming a `*_lstm` model always gives the LSTM."""
    lstm_cell_size: PositiveCount
    """The LSTM's width."""
    max_seq_len: PositiveCount
    """Steps through which gradients flow back."""
    vf_share_layers: bool
    """Otherwise the value has its own dense layers on the same encoder, and no LSTM."""


class PolicyGradientConfig(Config):
    module_class: ClassVar[type[BaselineModule]] = BaselineModule
    schedules: ClassVar[tuple[str, ...]] = ("lr",)
    """Each has the settings NAME_schedule_steps and NAME_schedule_weights."""

    aliases = Config.aliases | {
        **{f"{section}.{key}": f"model_config.{key}" for section in ("model", OPTIONS) for key in PUBLISHED},
        **{f"model.{key}": f"model_config.{key}" for key in ("custom_model", OPTIONS, "max_seq_len")},
        f"{OPTIONS}.cell_size": "model_config.lstm_cell_size",
    }
    without_effect = Config.without_effect | {
        f"{OPTIONS}.{key}": "the library supplies the others' actions"
        for key in ("num_other_agents", "return_agent_actions")
    }
    advice = Config.advice | {
        **dict.fromkeys(("multiagent", "policies", "policy_mapping_fn"), _ONE_POLICY_EACH),
        **dict.fromkeys((key for kind in WORLDS.values() for key in kind.model_fields), "It belongs in `env_config`."),
        **dict.fromkeys(Mechanisms.model_fields, "It belongs in `env_config`, or for your own env in `mechanisms`."),
        "optimizer": "Remove the key: the optimiser is Adam, and `lr` and `grad_clip` set it.",
        "_rl_module_spec": "Give your own encoder as `model.custom_model`.",
    }

    fixed = {key: values for key, values in Config.fixed.items() if key != "clip_rewards"}
    fixed |= {"use_critic": (True,), "use_gae": (True,), "entropy_coeff_schedule": (None,)}
    search_space = {"entropy_coeff": {"exponential": 0.001}, "lr": {"uniform": [1e-5, 1e-2]}}

    model_config: ModelSettings = {"custom_model": None, OPTIONS: {}, "max_seq_len": SEQUENCE_LENGTH, **PUBLISHED}  # type: ignore[misc]
    share_parameters: bool = False
    """One network for all agents, instead of one each."""
    mechanisms: dict[str, Any] = {}
    """Reward exchange, inequity aversion or social value orientation for your own env, with the grid worlds' keys."""

    rl_algorithm: Literal["PPO", "A3C", "IMPALA"] = "PPO"
    """How each policy learns."""
    gamma: Fraction = 0.99
    """The discount."""
    clip_rewards: Positive | None = None
    """The largest size of a reward that is learned from. It applies after any mechanism, before intrinsic rewards."""
    lambda_: Fraction = 1.0
    """Of generalised advantage estimation."""
    lr: NonNegative = 1e-4
    """Adam's rate."""
    lr_schedule_steps: list[Count] | None = None
    """Env steps, in rising order. RLlib's `lr_schedule` works too."""
    lr_schedule_weights: list[NonNegative] | None = None
    """The rates at those steps, which replace `lr`."""
    entropy_coeff: NonNegative = 0.001
    """The weight of the entropy bonus."""
    vf_loss_coeff: NonNegative | Literal["auto"] = "auto"
    """The weight of the value's loss. `auto` is 1e-4 for PPO, and 0.1 for the others."""
    grad_clip: Positive | None = 40.0
    """The largest norm of each policy's gradient."""

    num_envs_per_env_runner: PositiveCount = 8
    """More are cheaper for each step."""
    rollout_fragment_length: PositiveCount | Literal["auto"] = "auto"
    """Steps of each env in one job. `auto` is 20, or on PPO what `train_batch_size` needs, or else 1,000."""

    def incentives(self) -> list["Incentive"]:
        return []

    @property
    def reward_mechanisms(self) -> Mechanisms:
        return Mechanisms.given(self.mechanisms, "mechanisms")

    @property
    def fragment_length(self) -> int:
        return 20 if self.rollout_fragment_length == "auto" else self.rollout_fragment_length

    @property
    def value_weight(self) -> float:
        automatic = 1e-4 if self.rl_algorithm == "PPO" else 0.1
        return automatic if self.vf_loss_coeff == "auto" else self.vf_loss_coeff

    def scheduled(self, name: str, steps: int, default: float) -> float:
        """Return a schedule's value: linear between its points, and constant beyond both ends."""
        points, values = self._schedule(name)
        return float(np.interp(steps, points, values)) if points else default

    # Checks

    @classmethod
    def translate(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        """Also take our own settings out of `custom_model_config`. The rest are for a user's encoder."""
        given, ours = dict(given), dict[str, Any]()
        for section in ("model", "model_config"):
            model = given.get(section)
            if isinstance(model, Mapping) and (model.get(OPTIONS) or "custom_options" in model):
                options: dict[str, Any] = {}
                for key in ("custom_options", OPTIONS):
                    options |= checked(f"{section}.{key}", model.get(key) or {}, TypeAdapter(dict[str, Any]))
                known = [key for key in options if f"{OPTIONS}.{key}" in cls.aliases | cls.without_effect]
                if model.get("custom_model") not in (None, *MODELS):  # then sizes are the encoder's own
                    known = [key for key in known if key not in (*PUBLISHED, "cell_size")]
                ours |= {f"{OPTIONS}.{key}": options.pop(key) for key in known}
                given[section] = {key: item for key, item in model.items() if key != "custom_options"}
                given[section][OPTIONS] = options
        if given.get("clip_rewards") == 0:  # or False, RLlib's word for none
            given["clip_rewards"] = None
        if isinstance(given.get("lr"), list):
            raise ConfigError(
                "`lr` takes one number. Give pairs of step and rate as `lr_schedule`.", "lr", "lr_schedule"
            )
        if "lr_schedule" in given and not given["lr_schedule"]:
            given = {"lr_schedule_steps": None, "lr_schedule_weights": None} | given
        if pairs := given.pop("lr_schedule", None):
            if given.get("lr_schedule_steps") or given.get("lr_schedule_weights"):
                raise ConfigError(
                    "Give `lr_schedule`, or `lr_schedule_steps` and `lr_schedule_weights`, not both.",
                    "lr_schedule",
                    "lr_schedule_steps",
                )
            pairs = checked("lr_schedule", pairs, TypeAdapter(list[tuple[Count, NonNegative]]))
            given |= {"lr_schedule_steps": [at for at, _ in pairs], "lr_schedule_weights": [lr for _, lr in pairs]}
        return super().translate(given | ours)

    def validate(self) -> None:
        super().validate()
        for name in self.schedules:
            self._check_schedule(name)
        self._check_model()
        if self.reward_mechanisms.model_fields_set and str(self.env).removesuffix("_env") in WORLDS:
            raise ConfigError(
                f"`mechanisms` is for your own env. `{self.env}` takes those keys in `env_config`.", "mechanisms"
            )

    def _check_schedule(self, name: str) -> None:
        points, values = self._schedule(name)
        if len(points) != len(values):
            raise ConfigError(
                f"`{name}_schedule_steps` has {len(points)} entries, but `{name}_schedule_weights` {len(values)}.",
                f"{name}_schedule_steps",
                f"{name}_schedule_weights",
            )
        if any(later <= earlier for earlier, later in pairwise(points)):
            raise ConfigError(f"`{name}_schedule_steps` must rise, but it is {points}.", f"{name}_schedule_steps")

    def _check_model(self) -> None:
        name, options = self.model_config["custom_model"], self.model_config["custom_model_config"]
        if name in MODELS and MODELS[name].rl_module_class is not self.module_class:
            (own,) = (key for key, model in MODELS.items() if model.rl_module_class is self.module_class)
            raise ConfigError(
                f"{self.algorithm_name} trains `{own}`, not `{name}`. "
                "Run SocialBaseline for `baseline_lstm`, MOA for `moa_lstm`, or SCM for `scm_lstm`.",
                "custom_model",
            )
        if self._encoder() is None and options:
            known = [alias.partition(".")[2] for alias in self.aliases if alias.startswith(f"{OPTIONS}.")]
            key = next(iter(options))
            raise ConfigError(f"{self.algorithm_name}'s model has no option `{key}`.{suggestion(key, known)}", key)

    def settings_unused(self) -> dict[str, str]:
        return {"lr": "`lr_schedule_weights` replaces it"} if self.lr_schedule_steps else {}

    def check_spaces(self, observation_space: gym.Space[Any], action_space: gym.Space[Any]) -> None:
        self.reward_mechanisms.check([str(agent) for agent in by_agent(action_space)])
        pairs = list(zip(by_agent(observation_space).values(), by_agent(action_space).values(), strict=True))
        distinct = [pairs[first] for first, *_ in grouped(pairs)]
        if self.share_parameters and len(distinct) > 1:
            raise ConfigError(
                f"`share_parameters` needs equal spaces, but it has {distinct[0]} and {distinct[1]}.",
                "share_parameters",
            )
        settings = self.model_settings(action_space)
        has_images = any(len(input_space(seen).shape) == 3 for seen, _ in distinct if seen.is_np_flattenable)
        if settings["conv_filters"] != PUBLISHED["conv_filters"] and not has_images:
            notify("`conv_filters` has no effect: no agent sees an image.")
        for pair in distinct:
            check_agent(*pair, num_others=len(pairs) - 1)
            try:
                with torch.random.fork_rng(devices=[]):
                    self.module_class.network_class(*pair, settings)
            except Exception as error:  # a user's encoder may raise anything
                subject = f"The model `{self.model_config['custom_model']}`" if self._encoder() else "`conv_filters`"
                keys = "custom_model", "conv_filters"
                raise ConfigError(f"{subject} cannot encode its observations: {error}", *keys) from error

    # Networks

    def model_settings(self, action_space: gym.Space[Any]) -> dict[str, Any]:
        """Return what each network is built from."""
        settings: dict[str, Any] = {**self.model_config, "encoder": self._encoder()}
        # In RLlib, `use_lstm: false` beside a recurrent custom model means only that none is added.
        settings["use_lstm"] |= settings.pop("custom_model") in MODELS
        return settings

    def network_shape(self) -> dict[str, Any]:
        settings = PolicyGradientConfig.model_settings(self, gym.Space())
        given = self.model_config["custom_model"]
        encoder = getattr(given, "__name__", given) if settings["encoder"] else None
        sizes = {f"model_config.{key}": settings[key] for key in PUBLISHED}
        return {**sizes, "model_config.custom_model": encoder, "share_parameters": self.share_parameters}

    def module_ids(self, action_space: gym.Space[Any]) -> list[str]:
        """Return the id of each agent's RLModule: the agent's name, as far as it can name a folder."""
        agents = by_agent(action_space)
        if self.share_parameters or not isinstance(action_space, PerAgent):
            return [DEFAULT_MODULE_ID] * len(agents)
        names = [re.sub(r"[^\w-]", "_", str(agent)) for agent in agents]
        is_distinct = len({name.lower() for name in names}) == len(names)
        return names if is_distinct else [f"{index}_{name}" for index, name in enumerate(names)]

    def get_default_rl_module_spec(self) -> RLModuleSpec:
        return RLModuleSpec(module_class=self.module_class)

    def get_multi_rl_module_spec(self, *, spaces: Mapping[str, Any], **details: Any) -> MultiRLModuleSpec:
        observation_space, action_space = spaces[INPUT_ENV_SPACES]
        settings, observation_spaces = self.model_settings(action_space), by_agent(observation_space)
        agents = zip(self.module_ids(action_space), by_agent(action_space).items(), strict=True)
        specs = {
            module_id: RLModuleSpec(self.module_class, observation_spaces[agent], actions, model_config=settings)
            for module_id, (agent, actions) in agents
        }
        return MultiRLModuleSpec(rl_module_specs=specs)

    def _encoder(self) -> EnvSource | None:
        """A user's class travels as an env's does: with the folder in which it was found."""
        name = self.model_config["custom_model"]
        if name is None or name in MODELS:
            return None
        if not isinstance(name, str):
            return source_of(name)
        if (registered := ray_compat.registered_model(name)) is not None:
            return source_of(registered)
        if "." not in name:
            hint = suggestion(name, MODELS) or " Give `my_module.MyClass`, or register it with `ModelCatalog`."
            raise ConfigError(f"Unknown model `{name}`.{hint}", "custom_model")
        try:
            return shared_source(name)
        except ValueError as error:
            raise ConfigError(str(error), "custom_model") from error

    def _schedule(self, name: str) -> tuple[Sequence[int], Sequence[float]]:
        return getattr(self, f"{name}_schedule_steps") or [], getattr(self, f"{name}_schedule_weights") or []

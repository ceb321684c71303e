"""MAML's settings, with the names that RLlib's MAML and its forerunner had for them."""

import math
from collections.abc import Callable, Mapping
from dataclasses import fields
from functools import partial
from itertools import pairwise
from typing import Annotated, Any, ClassVar, Literal

import gymnasium as gym
import numpy as np
from pydantic import Field
from ray.rllib.core.rl_module.rl_module import RLModuleSpec

from rllib_evo.config.base import Config
from rllib_evo.config.scaling import ScalingConfig
from rllib_evo.config.sections import MLPSettings
from rllib_evo.config.translation import record_rename
from rllib_evo.envs.meta.tasks import check_has_tasks, check_takes_tasks
from rllib_evo.envs.spaces import check_agent, check_lone_agent
from rllib_evo.models.meta_modules import MAML_MLP, SHAPE, VALUE_FUNCTION, MAMLModule
from rllib_evo.networks.distributions import LOG_STD_RANGE
from rllib_evo.networks.network import NETWORK
from rllib_evo.rollout.adaptation import AdaptationRule
from rllib_evo.runtime.encoders import ENCODER, ENCODER_ALIASES, EncoderConfig, EncoderSettings
from rllib_evo.settings import (
    ConfigError,
    Count,
    Fraction,
    NonNegative,
    Number,
    Positive,
    PositiveCount,
    notify,
    unused_when,
)

_WORKERS = ("num_workers", "num_rollout_workers")
_OF_PPO = ("lr", "lr_schedule", "maml_optimizer_steps", "clip_param", "grad_clip", "kl_coeff", "kl_target")


class ModelSettings(MLPSettings, EncoderSettings):
    free_log_std: bool
    """The actions' spread is a parameter, not an output."""
    vf_share_layers: bool
    """A learned value function shares the policy's hidden layers."""


class MAMLConfig(EncoderConfig, ScalingConfig):
    """Settings for `MAML`."""

    algorithm_name = "MAML"
    takes_any_task = False
    aliases = ScalingConfig.aliases | {
        **{f"model.{key}": f"model_config.{key}" for key in SHAPE},
        **ENCODER_ALIASES,
        **dict.fromkeys(("num_envs_per_worker", "num_envs_per_env_runner"), "episodes_per_task"),
        "baseline": "value_function",
        "num_inner_updates": "inner_adaptation_steps",
        "num_sgd_iter": "maml_optimizer_steps",
        "outer_lr": "lr",
        "random_seed": "seed",
    }
    without_effect = Config.without_effect | dict.fromkeys(
        ("train_batch_size", "minibatch_size"),
        "each step uses all of a task's `episodes_per_task` episodes",
    )
    fixed = {
        **Config.fixed,
        **dict.fromkeys(("use_critic", "use_gae"), (True,)),
        "entropy_coeff_schedule": (None,),
        "precision": ("float32", "auto"),
    }
    advice = Config.advice | {
        "use_gae": "`lambda: 1` gives plain returns, less their values.",
        "precision": "Second derivatives and ratios need it.",
    }
    own_models = (MAML_MLP,)
    search_space = {"lr": {"loguniform": [3e-4, 3e-3]}, "inner_lr": {"loguniform": [0.01, 0.3]}}
    first_values = (*Config.first_values, "num_tasks", "initial_log_std")

    model_config: ModelSettings = SHAPE | ENCODER  # type: ignore[assignment]
    precision: ClassVar[Literal["float32"]] = "float32"  # type: ignore[misc]
    num_report_episodes: Annotated[Count, Field(ge=5)] = 10
    """Held-out tasks to which the policy is adapted after each iteration."""

    normalize_observations: bool = False
    """Train and adapt on observations scaled by their running mean and spread. It speeds up robots a great deal."""
    use_meta_env: bool = True
    """False leaves the env's task alone, in `rllib evaluate` too."""
    num_tasks: PositiveCount | None = 500
    """The pool of training tasks, which is drawn once. `null` draws new ones for each meta-batch."""
    test_tasks: Annotated[list[Any], Field(min_length=1)] | None = None
    """Tasks as `set_task` takes them. Reports, the best policy and `rllib evaluate` use these, not drawn ones."""
    meta_batch_size: PositiveCount = 20
    """Tasks in each update."""
    episodes_per_task: PositiveCount = 10
    """Whole episodes before each inner step, and after the last."""
    rollout_fragment_length: PositiveCount | Literal["auto"] = "auto"
    """Multiplies `episodes_per_task` by the episodes of `max_episode_steps` that it takes to reach this many steps."""

    initial_log_std: Annotated[Number, Field(ge=LOG_STD_RANGE[0], le=LOG_STD_RANGE[1])] = 0.0
    """Of continuous actions. Lower it for a body that random actions throw over."""

    inner_adaptation_steps: Count = 1
    """Gradient steps on each task."""
    inner_lr: NonNegative = 0.1
    """The rate of those steps, which are plain SGD."""
    context_size: Count = 0
    """Adapt only this many numbers, which every hidden layer sees, as in CAVIA. With 0, all weights adapt."""
    learn_inner_lr: bool = False
    """Meta-SGD: each weight learns what to add to `inner_lr`."""
    later_inner_lr_factor: NonNegative = 0.5
    """On `inner_lr`, when a policy is adapted for more steps than it was trained for."""
    inner_grad_clip: Positive | None = None
    """The largest norm of an inner gradient. The meta-gradient flows through the clipping."""
    inner_loss: Literal["ratio", "log_likelihood"] = "ratio"
    """`log_likelihood` gives no credit for how the policy explores. It matters only to a `second_order` gradient."""

    meta_gradient: Literal["second_order", "first_order", "frozen"] = "second_order"
    """`first_order` takes the inner gradients as constants. `frozen` also computes them only once."""
    earlier_steps_weight: NonNegative = 0.0
    """With several inner steps, how much the return after each earlier one counts beside the last's, as in MAML++."""
    outer_algorithm: Literal["PPO", "TRPO"] = "PPO"
    """`TRPO` is the paper's one step on each meta-batch. `PPO` is ProMP's several steps of Adam."""
    max_kl: Positive = 0.01
    """How far TRPO's step may move the adapted policies."""
    lr: NonNegative = 1e-3
    """Adam's rate in the outer steps."""
    lr_schedule: list[tuple[Count, NonNegative]] | None = None
    """Pairs of env steps and rate, in place of `lr`. The rate is linear between them, and constant beyond both ends."""
    maml_optimizer_steps: PositiveCount = 5
    """Outer steps on each meta-batch."""
    clip_param: Positive = 0.3
    """The clip on the outer probability ratio."""
    grad_clip: Positive | None = None
    """The largest norm of the outer gradient."""
    kl_coeff: NonNegative = 5e-4
    """ProMP's penalty on moving away from the policies that played before the last step."""
    kl_target: Positive | None = None
    """With a target, the penalty halves or doubles to meet it."""
    entropy_coeff: NonNegative = 0.0
    """The weight of the entropy bonus."""

    value_function: Literal["linear", "learned"] = "linear"
    """`linear` is fitted to each batch. `learned` is adapted with the policy."""
    gamma: Fraction = 0.99
    """The discount. The value after an episode's last step is 0, even at a time limit."""
    lambda_: Fraction = 1.0
    """Of generalised advantage estimation."""
    inner_lambda: Fraction | None = None
    """Replaces `lambda` in inner steps. A low one tells tasks apart with less noise, if rewards follow actions soon."""
    standardize_advantages: bool = True
    """Within each task's batch."""
    vf_loss_coeff: NonNegative = 0.5
    """The weight of a learned value function's loss. It is in units of its batch's returns."""
    vf_clip_param: Positive = 10.0
    """How far a learned value may move on one batch."""

    @classmethod
    def translate(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        """The older programs gave each worker one task, so their number of workers is the meta-batch size."""
        given = dict(given.items())  # it may be a config object
        old = next((key for key in _WORKERS if given.get(key)), None)
        if old is None or "meta_batch_size" in given:
            return super().translate(given)
        record_rename(old, "meta_batch_size")
        notify(f"`{old}` is the number of tasks in a meta-batch. `num_env_runners` spreads them over processes.")
        return super().translate({"meta_batch_size" if key == old else key: value for key, value in given.items()})

    def validate(self) -> None:
        super().validate()
        if self.use_meta_env and self.meta_batch_size > (self.num_tasks or math.inf):
            raise ConfigError(
                f"`meta_batch_size` ({self.meta_batch_size}) cannot be above `num_tasks` ({self.num_tasks}), "
                "from which its tasks are drawn.",
                "meta_batch_size",
                "num_tasks",
            )
        if any(earlier[0] >= later[0] for earlier, later in pairwise(self.lr_schedule or ())):
            raise ConfigError(f"The steps in `lr_schedule` must rise, but it is {self.lr_schedule}.", "lr_schedule")
        if self.context_size and not self.model_config["fcnet_hiddens"]:
            raise ConfigError("`context_size` needs a hidden layer to act on.", "context_size", "model_config")
        if self.model_config["vf_share_layers"] and self.value_function == "linear":
            notify("`vf_share_layers` has no effect: `value_function` is linear.")

    def settings_unused(self) -> dict[str, str]:
        return unused_when(
            (self.value_function == "linear", ("vf_loss_coeff", "vf_clip_param"), "`value_function` is linear"),
            (self.lr_schedule, ("lr",), "`lr_schedule` replaces it"),
            (self.outer_algorithm == "TRPO", _OF_PPO, "`outer_algorithm` is TRPO"),
            (self.outer_algorithm == "PPO", ("max_kl",), "`outer_algorithm` is PPO"),
            (not self.use_meta_env, ("num_tasks", "test_tasks"), "`use_meta_env` is false"),
            (self.inner_adaptation_steps < 2, ("earlier_steps_weight",), "`inner_adaptation_steps` is below 2"),
            (not self.kl_coeff, ("kl_target",), "`kl_coeff` is 0"),
            (
                not self.inner_adaptation_steps,
                ("meta_gradient", "kl_coeff", "kl_target", "inner_lambda"),
                "`inner_adaptation_steps` is 0",
            ),
            (self.max_episode_steps is None, ("rollout_fragment_length",), "`max_episode_steps` is not set"),
        )

    def get_evaluation_config_object(self) -> Any:
        """RLlib overwrites the copy's fragment length, which here decides the episodes of each inner step."""
        evaluation = super().get_evaluation_config_object()
        if evaluation is not None:
            own = self.translate(self.evaluation_config or {})
            evaluation.rollout_fragment_length = own.get("rollout_fragment_length", self.rollout_fragment_length)
        return evaluation

    def check_spaces(self, observation_space: gym.Space[Any], action_space: gym.Space[Any]) -> None:
        check_lone_agent(action_space)
        check_agent(observation_space, action_space)
        super().check_spaces(observation_space, action_space)

    def env_check(self) -> Callable[[Any], None] | None:
        if self.use_meta_env and self.test_tasks:
            return partial(check_takes_tasks, tasks=self.test_tasks)
        return check_has_tasks if self.use_meta_env else None

    def lr_after(self, steps: int) -> float:
        return float(np.interp(steps, *np.transpose(self.lr_schedule))) if self.lr_schedule else self.lr

    def rule(self) -> AdaptationRule:
        settings = {each.name: getattr(self, each.name) for each in fields(AdaptationRule)}
        if self.rollout_fragment_length != "auto" and self.max_episode_steps is not None:
            settings["episodes_per_task"] *= math.ceil(self.rollout_fragment_length / self.max_episode_steps)
        return AdaptationRule(**settings)

    def network_shape(self) -> dict[str, Any]:
        sizes = {f"model_config.{key}": self.model_config[key] for key in SHAPE} | self.encoder_shape()  # type: ignore[literal-required]
        names = ("value_function", "context_size", "learn_inner_lr", "normalize_observations")
        return sizes | {name: getattr(self, name) for name in names}

    def get_default_rl_module_spec(self) -> RLModuleSpec:
        names = ("context_size", "learn_inner_lr", "initial_log_std", "normalize_observations")
        own = {name: getattr(self, name) for name in names}
        own |= {VALUE_FUNCTION: self.value_function, NETWORK: self.encoder_settings()}
        return RLModuleSpec(MAMLModule, model_config=own)

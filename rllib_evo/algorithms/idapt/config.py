"""IDAPT's settings."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import gymnasium as gym
from ray.rllib.core.rl_module.rl_module import RLModuleSpec

from rllib_evo.algorithms.idapt.design import GENERATOR_SHAPE, Design, design_of
from rllib_evo.algorithms.idapt.module import TransferModule
from rllib_evo.algorithms.idapt.probing import obstacle_to_probing
from rllib_evo.algorithms.idapt.sections import (
    ADVERSARIAL_ONLY,
    CYCLEGAN_ONLY,
    DYNAMICS,
    MODEL,
    VISUAL,
    DynamicsSettings,
    ModelSettings,
    VisualSettings,
)
from rllib_evo.config import memory
from rllib_evo.config.base import Config
from rllib_evo.config.sections import ReplaySettings
from rllib_evo.envs.actions import is_of_integers
from rllib_evo.envs.inputs import Inputs
from rllib_evo.envs.pool import has_independent_copies
from rllib_evo.envs.spaces import check_agent, check_bounded, check_lone_agent
from rllib_evo.envs.transfer.wrappers import check_gives_state, is_pixels
from rllib_evo.networks.network import NETWORK
from rllib_evo.runtime.encoders import check_builds, encoder_named
from rllib_evo.settings import (
    ConfigError,
    Count,
    Fraction,
    NonNegative,
    Positive,
    PositiveCount,
    PositiveFraction,
    notify,
    unused_when,
)

Baseline = Literal["no_transfer", "action_noise", "narrow_randomisation", "wide_randomisation", "oracle"]

_PLAIN_SAC_ONLY = ("tau", "initial_alpha", "alpha_lr")
_SAC_ONLY = (
    *(*_PLAIN_SAC_ONLY, "tuned_learner", "policy_delay", "critic_update_ratio", "replay_buffer_config"),
    "num_steps_sampled_before_learning_starts",
)
_PPO_ONLY = ("minibatch_size", "num_epochs", "clip_param", "lambda_", "entropy_coeff")
_GROUNDING_ONLY = (
    *("mode", "rounds", "steps_per_round", "target_steps_per_round", "held_out_share", "dynamics", "visual"),
)
_TARGET_ENV_ONLY = ("target_env_config", "target_steps_per_round", "num_target_episodes")
_PIXELS_ONLY = (
    *("visual", "source_data"),
    *(f"model_config.{key}" for key in ("frame_stack", "crop", "conv_width", "feature_size")),
)
_SHAPES = {
    "dynamics": ("preset", "hiddens", "log_std", "sees_change", "discriminator_hiddens"),
    "visual": ("method", *GENERATOR_SHAPE, "discriminator_width", "discriminator_downsamplings"),
    "model_config": tuple(key for key in MODEL if not key.startswith("custom_")),
}


class Pace(NamedTuple):
    """The settings whose defaults depend on the learner."""

    lr: float
    train_batch_size: int
    policy_delay: int = 1
    critic_update_ratio: float = 1


_PACES = {"tuned": Pace(3e-3, 128, 4, 0.3), "SAC": Pace(3e-4, 256, 2, 1), "PPO": Pace(3e-4, 2000)}


class IDAPTConfig(Config):
    """Settings for `IDAPT`. The source is `env`."""

    algorithm_name = "IDAPT"
    takes_any_task = False
    aliases = Config.aliases | {"source_env": "env", "source_env_config": "env_config"}
    aliases |= {f"model.{key}": f"model_config.{key}" for key in ("custom_model", "custom_model_config", "frame_stack")}
    advice = Config.advice | dict.fromkeys(
        ("model.use_lstm", "model_config.use_lstm"),
        "Grounding compares single steps, so they must show the whole state. AES-RL and SocialBaseline have a memory.",
    )
    search_space = {"lr": {"loguniform": [1e-4, 3e-3]}, "gamma": {"uniform": [0.9, 0.995]}}
    first_values = (*Config.first_values, "initial_alpha")
    never_restored = (*Config.never_restored, "mode", "baseline", "rl_algorithm")
    chosen_by = {
        ("tuned_learner", False): _PLAIN_SAC_ONLY,
        ("dynamics.method", "adversarial"): tuple(f"dynamics.{key}" for key in ADVERSARIAL_ONLY),
    }

    target_env: Any = None
    """The target, given as `env` is. Without one, the run goes as far as the recordings in `target_data` take it."""
    target_env_config: dict[str, Any] = {}
    """The target's options."""
    mode: Literal["auto", "both", "dynamics", "visual"] = "auto"
    """Which gaps to ground. `auto` is both for pixels, and dynamics for states."""
    baseline: Baseline | None = None
    """Train only the first policy: plainly, with noise, with the source's option `randomise`, or as an `oracle` in the
    target with its reward.
    """
    action_noise: Positive = 0.3
    """Of the baseline `action_noise`, in half-widths of the action box."""

    rounds: Count = 5
    """Of collecting, grounding and training, after the first policy."""
    initial_steps: PositiveCount = 100_000
    """Env steps for the first policy."""
    steps_per_round: PositiveCount = 10_000
    """Env steps for the policy in each round."""
    target_steps_per_round: PositiveCount = 1000
    """Steps that each round collects in the target."""
    held_out_share: Fraction = 0.1
    """Each collection takes this share more, by which the groundings are judged."""
    target_data: str | list[str] | None = None
    """Recordings, each a file or a Minari dataset, that take the place of the target's collections in turn."""
    source_data: str | None = None
    """A file that takes the place of the first collection of the source's frames and states."""
    num_envs_per_env_runner: PositiveCount | Literal["auto"] = "auto"
    """The most episodes that play side by side in the source. `auto` is 8 on the states of Gymnasium's envs and ours,
    and otherwise 1.
    """

    num_target_episodes: Count = 10
    """Greedy episodes in the target, with the seeds 0, 1, ..., after each iteration of a `policy` stage."""
    min_sample_timesteps_per_iteration: Count = 5000
    video_interval: Count = 0
    """Film every so many of those evaluations. 0 films none."""
    video_captions: bool = True
    """Add the step, the return and the `info` to each frame."""
    save_demos: bool = False
    """End each `policy` stage by saving its evaluation as demonstrations."""

    rl_algorithm: Literal["SAC", "PPO"] = "SAC"
    """How the policy learns. PPO is for states. For pixels, SAC's critics see the state."""
    tuned_learner: bool = True
    """On states, SAC is the hybrids' persistent learner, with CrossQ's critics, scaled observations and rewards, and an
    averaged actor. Otherwise it is the paper's plain SAC, which `tau`, `initial_alpha` and `alpha_lr` also choose.
    """
    model_config: ModelSettings = MODEL
    gamma: Fraction = 0.99
    """The policy's discount."""
    lr: NonNegative | None = None
    """Adam's rate for the policy. By default 3e-3 for the tuned learner, and otherwise 3e-4."""
    train_batch_size: PositiveCount | None = None
    """For SAC: transitions in each update, by default 128, or 256 if it is plain. For PPO: env steps in each batch, by
    default 2,000.
    """

    policy_delay: PositiveCount | None = None
    """For SAC: critic updates for each update of the actor. By default 4, or 2 if it is plain."""
    critic_update_ratio: Positive | None = None
    """For SAC: critic updates for each env step. They follow each episode. By default 0.3, or 1 if it is plain."""
    num_steps_sampled_before_learning_starts: Count = 1000
    """For SAC: steps before the first update. Plain SAC plays them at random. If a round's replay starts empty, the
    tuned learner waits as long again, but for at most a quarter of that round.
    """
    tau: PositiveFraction = 0.01
    """For plain SAC: how far the targets move at each update of the actor."""
    initial_alpha: Positive = 0.1
    """For plain SAC: the first temperature."""
    alpha_lr: NonNegative | None = 1e-4
    """For plain SAC: the temperature's rate. `null` takes `lr`."""
    replay_buffer_config: ReplaySettings = {"capacity": 100_000}

    minibatch_size: PositiveCount = 256
    """For PPO: env steps in each update."""
    num_epochs: PositiveCount = 10
    """For PPO: passes over each batch. They end early at a KL of 0.2."""
    clip_param: Positive = 0.2
    """For PPO: the clip on the probability ratio."""
    lambda_: Fraction = 0.95
    """For PPO: of generalised advantage estimation."""
    entropy_coeff: NonNegative = 1e-4
    """For PPO: the weight of the entropy bonus."""

    dynamics: DynamicsSettings = DYNAMICS
    visual: VisualSettings = VISUAL

    def pace(self, design: Design) -> Pace:
        given = {name: value for name in Pace._fields if (value := getattr(self, name)) is not None}
        return _PACES["tuned" if design.is_tuned else self.rl_algorithm]._replace(**given)

    @property
    def recordings(self) -> list[str]:
        return [self.target_data] if isinstance(self.target_data, str) else self.target_data or []

    @property
    def prefers_regression(self) -> bool:
        method = self.dynamics["method"]
        return method == "regression" or (method == "auto" and self.dynamics["preset"] != "original")

    def validate(self) -> None:
        super().validate()
        _check_is_env("source_env", self.env)
        if self.baseline == "oracle":
            _check_is_env("target_env", self.target_env)
        elif self.target_env is not None or self.target_data is None:
            hint = " To work from recordings alone, list them in `target_data`, which may begin as []."
            _check_is_env("target_env", self.target_env, hint)
        if len(set(self.recordings)) < len(self.recordings):
            raise ConfigError("`target_data` lists a recording twice.", "target_data")
        if self.rl_algorithm == "SAC" and self.initial_steps <= self.num_steps_sampled_before_learning_starts:
            notify("`initial_steps` ends within `num_steps_sampled_before_learning_starts`, so nothing is learned.")

    def settings_unused(self) -> dict[str, str]:
        return unused_when(
            (True, _PPO_ONLY if self.rl_algorithm == "SAC" else _SAC_ONLY, f"`rl_algorithm` is {self.rl_algorithm}"),
            (True, ("num_ranking_episodes",), "IDAPT keeps every round"),
            (self.baseline != "action_noise", ("action_noise",), "`baseline` is not action_noise"),
            (self.target_env is None, _TARGET_ENV_ONLY, "there is no `target_env`"),
            (self.baseline, ("target_data", "source_data"), "a `baseline` collects nothing"),
            (self.baseline, _GROUNDING_ONLY, "a `baseline` trains only the first policy"),
            (self.mode == "dynamics", ("visual", "source_data"), "`mode` is dynamics"),
            (self.mode == "visual", ("dynamics",), "`mode` is visual"),
        )

    def training_env(self) -> tuple[Any, dict[str, Any]]:
        if self.baseline == "oracle" and not self.in_evaluation:
            return self.target_env, self.target_env_config
        width, _, kind = (self.baseline or "").partition("_")
        is_randomised = kind == "randomisation" and not self.in_evaluation
        return self.env, {**self.env_config, "randomise": width} if is_randomised else self.env_config

    def envs_at_once(self, observation_space: gym.Space[Any]) -> int:
        """Of those in which the policy learns. For the oracle that is the target, which may be a robot."""
        if self.num_envs_per_env_runner == "auto":
            return 8 if has_independent_copies(self.training_env()[0]) and not is_pixels(observation_space) else 1
        return 1 if self.baseline == "oracle" else self.num_envs_per_env_runner

    def check_spaces(self, observation_space: gym.Space[Any], action_space: gym.Space[Any]) -> None:
        check_lone_agent(action_space)
        if not isinstance(action_space, gym.spaces.Box) or is_of_integers(action_space):
            raise ValueError(
                f"Grounding shifts actions, so they must be a Box of floats, but they are {action_space}. "
                "AES-RL takes those, without transfer."
            )
        check_agent(observation_space, action_space)
        check_bounded(action_space)
        if encoding := self.encoder_settings():
            if is_pixels(observation_space):
                raise ConfigError(
                    "For pixels, grounding shares its layers with IDAPT's own encoder, so `custom_model` cannot "
                    "replace that. AES-RL takes it, without transfer.",
                    "custom_model",
                )
            check_builds(
                self.model_config["custom_model"],
                Inputs(observation_space, action_space, "flat"),
                action_space,
                encoding,
            )
        elif self.model_config["custom_model_config"]:
            raise ConfigError("`custom_model_config` needs a `custom_model`.", "custom_model_config")
        design = design_of(self, observation_space, action_space)
        needed = max(self.pace(design).train_batch_size, self.model_config["frame_stack"] + 2)
        if self.rl_algorithm == "SAC" and (capacity := self.replay_buffer_config["capacity"]) < needed:
            raise ConfigError(
                f"`{memory.CAPACITY}` cannot be {capacity}: a batch needs at least {needed}.", memory.CAPACITY
            )
        for name, reason in self._unused_in(design).items():
            section, _, key = name.partition(".")
            given, default = getattr(self, section), getattr(type(self), section)
            if section not in self.settings_unused() and (given[key] != default[key] if key else given != default):
                notify(f"`{name}` has no effect: {reason}.")

    def encoder_settings(self) -> dict[str, Any] | None:
        """Return those of a `Network` with the user's encoder, if there is one."""
        model: dict[str, Any] = dict(self.model_config)
        own = {"form": "flat", "fcnet_hiddens": [64, 64]}
        own |= {
            key: model[key] for key in (*own, "fcnet_activation", "custom_model_config") if model.get(key) is not None
        }
        return own | {"encoder": source} if (source := encoder_named(model["custom_model"])) else None

    def _unused_in(self, design: Design) -> dict[str, str]:
        """What `settings_unused` cannot name: keys within a section, and what depends on the spaces."""
        return unused_when(
            (not design.pixel_shape, _PIXELS_ONLY, "the observations are not uint8 images [H, W, C]"),
            (not (self.rounds or design.grounds_look), ("target_data",), "`rounds` is 0"),
            (not self.prefers_regression, ("dynamics.calibration_steps",), "the dynamics are grounded adversarially"),
            (design.generator is None, (f"visual.{key}" for key in CYCLEGAN_ONLY), "`visual.method` is matching"),
            (design.is_tuned, _PLAIN_SAC_ONLY, "`tuned_learner` is on"),
            (self.dynamics["form"] == "direct", ("dynamics.reach",), "`dynamics.form` is direct"),
            (
                self.dynamics["method"] == "regression",
                (f"dynamics.{key}" for key in ADVERSARIAL_ONLY),
                "`dynamics.method` is regression",
            ),
        )

    def bytes_each(self, observation_space: gym.Space[Any], action_space: gym.Space[Any]) -> dict[str, float]:
        row_bytes = design_of(self, observation_space, action_space).row_type(0).itemsize
        replay = [memory.CAPACITY] * (self.rl_algorithm == "SAC")
        return dict.fromkeys([*replay, "train_batch_size", "target_steps_per_round"], row_bytes)

    def env_check(self) -> Callable[[Any], None] | None:
        if self.in_evaluation:
            return None
        return _check_allows_regression if self.dynamics["method"] == "regression" else check_gives_state

    def network_shape(self) -> dict[str, Any]:
        sizes = {f"{section}.{key}": getattr(self, section)[key] for section, keys in _SHAPES.items() for key in keys}
        user = self.model_config["custom_model"]
        sizes["model_config.custom_model"] = getattr(user, "__name__", user)
        return sizes | {name: getattr(self, name) for name in ("mode", "baseline", "rl_algorithm", "tuned_learner")}

    def get_default_rl_module_spec(self) -> RLModuleSpec:
        return RLModuleSpec(
            TransferModule, model_config={"rl_algorithm": self.rl_algorithm, NETWORK: self.encoder_settings()}
        )


def _check_is_env(name: str, env: Any, hint: str = "") -> None:
    if not (callable(env) or isinstance(env, str)):
        forms = "a Gymnasium id, a registered name, an import path or a class"
        raise ConfigError(f"IDAPT needs a `{name}`: {forms}.{hint}", name)


def _check_allows_regression(source: gym.Env[Any, Any]) -> None:
    if obstacle := obstacle_to_probing(source):
        raise ValueError(f"`dynamics.method` regression puts the source in the target's states, but {obstacle}.")

"""The settings that the family shares. Each algorithm adds its own beside its training step."""

from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal

import gymnasium as gym
from pydantic import Field
from ray.rllib.core.rl_module.rl_module import RLModuleSpec

from rllib_evo.config import memory
from rllib_evo.config.base import Config
from rllib_evo.config.critics import CriticConfig
from rllib_evo.config.scaling import ScalingConfig
from rllib_evo.envs.actions import Actions
from rllib_evo.envs.inputs import Inputs
from rllib_evo.envs.pool import has_independent_copies
from rllib_evo.envs.spaces import check_agent, check_bounded, check_lone_agent
from rllib_evo.models.actor import ActorModule
from rllib_evo.networks.layers import ActivationName
from rllib_evo.networks.mlp import Layout
from rllib_evo.networks.network import DEFAULTS, NETWORK
from rllib_evo.rollout.rows import rows_for
from rllib_evo.runtime.encoders import ENCODER, ENCODER_ALIASES, EncoderConfig, EncoderSettings, ModelSettings
from rllib_evo.runtime.environments import CheckedEnv
from rllib_evo.settings import (
    Count,
    Fraction,
    NonNegative,
    Number,
    Positive,
    PositiveCount,
    PositiveFraction,
    unused_when,
)

TUNED_UPDATE_RATIO = 0.3


class PolicySearchConfig(EncoderConfig, ScalingConfig):
    """The actor."""

    has_critics: ClassVar[bool] = False
    aliases = ScalingConfig.aliases | {
        **ENCODER_ALIASES,
        "actor_hidden_activation": "model_config.fcnet_activation",
        "actor_hiddens": "model_config.fcnet_hiddens",
    }
    advice = Config.advice | {"_rl_module_spec": "Give your own encoder as `model.custom_model`."}

    model_config: ModelSettings = {"fcnet_hiddens": [96, 96], "fcnet_activation": "relu", **ENCODER}
    exploration_noise: NonNegative = 0
    """The standard deviation of action noise in training, in half-widths of the box, or of discrete actions' scores.
    With critics, it is also about the share of discrete choices that are random.
    """
    exploration_correlation: Fraction = 0
    """Of one step's action noise with the next. Noise that lasts gets a hopper out of standing still."""
    num_envs_per_env_runner: PositiveCount | Literal["auto"] = "auto"
    """The most episodes that play side by side: those of the mean, and the individuals' in ES and ARS. `auto` is all
    copies of a vector env, and 16 in Gymnasium's envs and ours. It is 1 in any other, whose copies might share a global
    generator or a simulator.
    """

    def network_shape(self) -> dict[str, Any]:
        return self.model_shape() | {"normalize_observations": self.normalize_observations}

    def check_spaces(self, observation_space: gym.Space[Any], action_space: gym.Space[Any]) -> None:
        check_lone_agent(action_space)
        check_agent(observation_space, action_space)
        check_bounded(action_space)
        super().check_spaces(observation_space, action_space)

    def get_default_rl_module_spec(self) -> RLModuleSpec:
        return RLModuleSpec(module_class=ActorModule, model_config={NETWORK: self.encoder_settings()})

    def envs_at_once(self, env: CheckedEnv) -> int:
        if self.num_envs_per_env_runner != "auto":
            return self.num_envs_per_env_runner
        return env.vector_size or (16 if has_independent_copies(self.env) else 1)


class ActorSettings(EncoderSettings):
    fcnet_hiddens: list[PositiveCount] | Literal["auto"]
    """The widths of the policy's hidden layers. `auto` is 96-96 for up to 64 observations and actions together, and
    32 units wider for each fourfold beyond that, up to 192-192.
    """
    fcnet_activation: ActivationName
    """Their activation."""


class ActorCriticConfig(PolicySearchConfig, CriticConfig):
    """The twin critics and the replay."""

    aliases = PolicySearchConfig.aliases | {
        "critic_hidden_activation": "critic_activation",
        "num_actor_worker": "num_env_runners",
        **{
            f"replay_buffer_config.{key}": "num_steps_sampled_before_learning_starts"
            for key in ("learning_starts", "min_size_for_sampling", "num_steps_sampled_before_learning_starts")
        },
    }
    search_space = {"lr": {"loguniform": [3e-4, 5e-3]}, "tau": {"loguniform": [2e-3, 0.05]}}
    has_critics = True
    usual_update_ratio: ClassVar[float] = 0.5

    model_config: ActorSettings = {"fcnet_hiddens": "auto", "fcnet_activation": "relu", **ENCODER}  # type: ignore[assignment]
    critic_hiddens: Annotated[list[PositiveCount], Field(min_length=1)] | None = None
    """By default the actor's widths, or 96-96 if the actor is linear."""
    normalize_rewards: bool = True
    """Let the critics learn in units of the rewards seen, so that the env's own unit does not matter."""

    gamma: Fraction = 0.997
    """The discount. At 0.99, Swimmer's critics reward a stroke that gets nowhere, and only evolution finds better."""
    n_step: PositiveCount | Literal["auto"] = 2
    """Rewards in a critic's target before it bootstraps, with no off-policy correction. `auto` is 2, and 3 once an
    episode has terminated, so that a fall is foreseen sooner.
    """
    replay_recency: Annotated[Number, Field(ge=1)] = 1
    """How strongly batches favour new steps. 1 is uniform. At 2, half of a batch is from the newest quarter."""
    tau: PositiveFraction = 0.01
    num_steps_sampled_before_learning_starts: Count = 10_000
    """The warm-up without gradient updates, in `individual_steps`."""
    critic_update_ratio: Positive | Literal["auto"] = 0.5
    """Critic updates for each of the `individual_steps`. Most of the time goes here. With TD3 or a persistent learner,
    `auto` follows the measured costs of a step and of an update.
    """

    @property
    def fixed_update_ratio(self) -> float:
        """On `auto`, the least that is used, and all that is where nothing is measured."""
        return self.usual_update_ratio if self.critic_update_ratio == "auto" else self.critic_update_ratio

    def fitted_model(self, observation_space: gym.Space[Any], action_space: gym.Space[Any]) -> dict[str, Any]:
        inputs = Inputs.of(observation_space, action_space, DEFAULTS | self.encoder_settings())
        size = self.image_features * len(inputs.images) + inputs.numbers.stop - inputs.numbers.start
        size += Actions.of(action_space).size
        width = 96 + 32 * sum(size > limit for limit in (64, 256, 1024))
        own = {"fcnet_hiddens": [width, width]} if self.model_config["fcnet_hiddens"] == "auto" else {}
        return super().fitted_model(observation_space, action_space) | own

    def bytes_each(self, observation_space: gym.Space[Any], action_space: gym.Space[Any]) -> dict[str, float]:
        inputs = Inputs.of(observation_space, action_space, DEFAULTS | self.encoder_settings())
        row_bytes = rows_for(inputs, Actions.of(action_space).size).row_bytes
        return super().bytes_each(observation_space, action_space) | {memory.CAPACITY: row_bytes}

    def network_shape(self) -> dict[str, Any]:
        names = ("critic_hiddens", "critic_activation", "critic_layer_norm")
        return super().network_shape() | {name: getattr(self, name) for name in names}

    def critic_layout(self, actor: Layout) -> Layout:
        hiddens = self.critic_hiddens or actor.sizes[1:-1] or (96, 96)
        return actor.critic(hiddens, self.critic_activation, layer_norm=self.critic_layer_norm)


class IndividualsConfig(ActorCriticConfig):
    """What every algorithm with a population has."""

    usual_gradient_share: ClassVar[float] = 0.5

    gradient_share: Fraction | Literal["auto"] = 0.5
    """The share of individuals that are trained by gradient. 0 is pure evolution; 1 trains them all. With a persistent
    learner, `auto` favours the half that is improving.
    """
    max_critic_lag: Count = 10_000
    """No individual starts while a background critic is more than this many steps behind a fixed update ratio."""

    @property
    def fixed_gradient_share(self) -> float:
        """Where there are no contests."""
        return self.usual_gradient_share if self.gradient_share == "auto" else self.gradient_share


class TunedConfig(ActorCriticConfig):
    """The tuned SAC, which learns alone or beside a population."""

    search_space = {"lr": {"loguniform": [5e-4, 6e-3]}, "tau": {"loguniform": [2e-3, 0.05]}}

    gamma: Fraction = 0.99
    tau: PositiveFraction = 0.01
    """How far a target network moves towards its original at each update, and SAC's averaged actor at every tenth."""
    n_step: PositiveCount | Literal["auto"] = "auto"
    lr: NonNegative = 3e-3
    replay_recency: Annotated[Number, Field(ge=1)] = 2
    exploration_correlation: Fraction = 0.5
    critic_update_ratio: Positive | Literal["auto"] = "auto"
    policy_delay: PositiveCount = 4
    """Critic updates for each update of the actor, and of TD3's targets."""
    critic_batch_norm: bool = True
    """Give SAC the critics of CrossQ, which are normalised over the batch and have no targets."""

    @property
    def has_learner(self) -> bool:
        return True

    @property
    def fixed_update_ratio(self) -> float:
        is_tuned = self.has_learner and self.critic_update_ratio == "auto"
        return TUNED_UPDATE_RATIO if is_tuned else super().fixed_update_ratio

    @property
    def normalises_batches(self) -> bool:
        return self.has_learner and self.critic_batch_norm

    def critic_layout(self, actor: Layout) -> Layout:
        layout = super().critic_layout(actor)
        return replace(layout, layer_norm=False, batch_norm=True) if self.normalises_batches else layout

    def network_shape(self) -> dict[str, Any]:
        return super().network_shape() | {"critic_batch_norm": self.critic_batch_norm}

    def settings_unused(self) -> dict[str, str]:
        of_td3 = ["exploration_noise", "saturation_penalty", "target_noise", "target_noise_clip"]
        return super().settings_unused() | unused_when(
            (self.has_learner, of_td3, "SAC, which is the learner here, finds its own noise"),
            (self.normalises_batches, ["critic_layer_norm"], "`critic_batch_norm` is on"),
        )


class HybridConfig(TunedConfig, IndividualsConfig):
    """A persistent learner beside a population."""

    gradient_share: Fraction | Literal["auto"] = "auto"
    decompose_returns: bool = True
    """If the env pays only with an episode's last step, train the critics on rewards that are fitted to the returns."""
    num_contest_episodes: PositiveCount = 3
    """New episodes for each contender, when the halves challenge the published policy."""
    learner_pull: Fraction = 0.2
    """How far the learner moves towards a policy with which the population has beaten it and set a record."""
    scout_share: Fraction = 0.5
    """This share of the population's turns goes to random policies, while they are competitive or it has stalled."""
    min_sample_timesteps_per_iteration: Count = 20_000

    @property
    def gpu_users(self) -> tuple[str, ...]:
        """Only in the papers' loops do runners train individuals."""
        return ("num_gpus_per_learner",) if self.has_learner else super().gpu_users

    def get_default_learner_class(self) -> type:
        return (
            self.algorithm_class.persistent_learner_class if self.has_learner else super().get_default_learner_class()
        )


class OptionalLearnerConfig(HybridConfig):
    """For the published algorithms to which a persistent learner is our addition."""

    published_settings: ClassVar[tuple[str, ...]]
    """Those that only the published loop reads."""
    hybrid_settings: ClassVar[tuple[str, ...]] = (
        *("critic_batch_norm", "num_contest_episodes", "learner_pull", "scout_share", "policy_delay"),
        "decompose_returns",
    )

    persistent_learner: bool = True
    """Keep one actor in training for the whole run, beside the population. Without it, the loop is the paper's."""

    @property
    def has_learner(self) -> bool:
        return self.persistent_learner

    def network_shape(self) -> dict[str, Any]:
        return super().network_shape() | {"persistent_learner": self.persistent_learner}

    def settings_unused(self) -> dict[str, str]:
        return super().settings_unused() | unused_when(
            (self.persistent_learner, self.published_settings, "it needs `persistent_learner: false`"),
            (not self.persistent_learner, self.hybrid_settings, "`persistent_learner` is off"),
        )


class PopulationConfig(IndividualsConfig):
    """What every algorithm with a search distribution has."""

    search_space = ActorCriticConfig.search_space | {
        "gradient_share": {"uniform": [0.1, 0.9]},
        "actor_update_ratio": {"loguniform": [0.02, 0.2]},
    }
    first_values: ClassVar[tuple[str, ...]] = (*Config.first_values, "initial_variance", "initial_extra_variance")

    initial_variance: Positive = 1e-3
    """Of each weight in the search distribution."""
    actor_update_ratio: Positive = 0.05
    """A gradient individual's updates for each step of the last 10 episodes, or the last generation."""
    critic_updates_per_snapshot: PositiveCount = 100
    """How often a background critic takes the current mean as its target policy, and publishes."""


class CrossEntropyConfig(PopulationConfig):
    """What the three variants of CEM-RL have."""

    population_size: Annotated[Count, Field(ge=2)] = 10
    """Individuals in a generation, or ACEM-RL's window. The fitter half are the elites."""
    initial_extra_variance: Positive = 1e-3
    """Added to the elites' variance, so that the search does not collapse."""
    final_extra_variance: Positive = 1e-5
    """What the extra variance decays to."""
    extra_variance_decay: Fraction = 0.95
    """The factor of that decay, for each `population_size` individuals."""

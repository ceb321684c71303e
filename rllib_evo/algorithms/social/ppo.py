"""PPO (Schulman et al. 2017, arXiv 1707.06347) for ordinary tasks. With a central critic, it is MAPPO (Yu et al. 2022).

Its scaling and its first weights follow Andrychowicz et al. 2020, arXiv 2006.05990.
"""

import math
from typing import Any, ClassVar, Literal

import gymnasium as gym
import numpy as np
import torch

from rllib_evo.algorithms.social.baseline import SocialBaselineConfig
from rllib_evo.algorithms.social.config import ModelSettings
from rllib_evo.algorithms.social.learner import PolicyGradientLearner
from rllib_evo.algorithms.social.objective import Metrics, Objective
from rllib_evo.algorithms.social.rules import total
from rllib_evo.algorithms.social.trainer import PolicyGradient
from rllib_evo.config.scaling import ScalingConfig
from rllib_evo.envs.agent_spaces import spaces_by_agent
from rllib_evo.envs.inputs import Inputs
from rllib_evo.networks.hardware import assign
from rllib_evo.networks.moments import Moments
from rllib_evo.rollout.sequences import Sequences, continues, step_mask
from rllib_evo.settings import ConfigError, Count, Fraction, NonNegative, Number, Positive, PositiveCount
from rllib_evo.updates.advantages import generalised_advantages

FIRST_OUTPUT_GAIN = 0.01
"""So that the first policy does not depend on what it sees."""


class BaselinePPOConfig(SocialBaselineConfig, ScalingConfig):
    """Settings for `BaselinePPO`."""

    algorithm_name = "BaselinePPO"
    aliases = SocialBaselineConfig.aliases | ScalingConfig.aliases
    fixed = {**SocialBaselineConfig.fixed, "rl_algorithm": ("PPO",)}
    advice = SocialBaselineConfig.advice | {"rl_algorithm": "SocialBaseline offers A3C and IMPALA."}
    search_space = {"lr": {"loguniform": [1e-4, 3e-3]}, "lambda_": {"uniform": [0.8, 0.98]}}
    first_values = (*SocialBaselineConfig.first_values, "initial_log_std")

    rl_algorithm: ClassVar[Literal["PPO"]] = "PPO"  # type: ignore[misc]
    vtrace_clip_rho_threshold: ClassVar[float]  # type: ignore[misc]
    vtrace_clip_pg_rho_threshold: ClassVar[float]  # type: ignore[misc]

    model_config: ModelSettings = {
        **SocialBaselineConfig.model_config,
        "fcnet_hiddens": [64, 64],
        "use_lstm": False,
        "lstm_cell_size": 64,
        "max_seq_len": 16,
        "vf_share_layers": False,
    }
    central_critic: bool = False
    """Each agent's value also sees what all agents observe, as in MAPPO. The policies see only their own."""
    normalize_rewards: bool = True
    """Learn from rewards in units of the discounted returns seen, so that the env's own unit does not matter."""
    initial_log_std: Number = -1.1
    """Of continuous actions, in half-widths of the box."""
    lr: NonNegative = 1e-3
    lambda_: Fraction = 0.95
    entropy_coeff: NonNegative = 0
    vf_loss_coeff: NonNegative | Literal["auto"] = 0.5
    grad_clip: Positive | None = 0.5
    clip_param: Positive = 0.2
    kl_target: Positive = 0.02
    num_epochs: PositiveCount = 8
    train_batch_size: PositiveCount | None = 2048
    num_envs_per_env_runner: PositiveCount = 16
    min_sample_timesteps_per_iteration: Count = 10_000

    def validate(self) -> None:
        super().validate()
        if self.central_critic and self.model_config["vf_share_layers"]:
            raise ConfigError(
                "`central_critic` needs layers of its own. Set `model_config.vf_share_layers` to false.",
                "central_critic",
            )

    def settings_unused(self) -> dict[str, str]:
        return super().settings_unused() | ({} if self.kl_coeff else {"kl_target": "`kl_coeff` is 0"})

    def check_spaces(self, observation_space: gym.Space[Any], action_space: gym.Space[Any]) -> None:
        if self.central_critic and len(spaces_by_agent(observation_space, action_space)) < 2:
            raise ConfigError("It has one agent, so `central_critic` would see nothing more.", "central_critic")
        super().check_spaces(observation_space, action_space)

    def model_settings(self, observation_space: gym.Space[Any], action_space: gym.Space[Any]) -> dict[str, Any]:
        settings = super().model_settings(observation_space, action_space)
        pairs = spaces_by_agent(observation_space, action_space) if self.central_critic else []
        size = sum(math.prod(Inputs(*pair, settings["form"], settings["frame_stack"]).shape) for pair in pairs)
        return settings | {"scales_inputs": self.normalize_observations, "state_size": size}

    def network_shape(self) -> dict[str, Any]:
        return super().network_shape() | {
            key: getattr(self, key) for key in ("central_critic", "normalize_observations")
        }


class ScalingLearner(PolicyGradientLearner):
    """Agents with equal spaces share their statistics."""

    saved = ("_moments", "_scaling_is_fixed")

    config: BaselinePPOConfig
    _moments: dict[str, Moments]
    _scaling_is_fixed = False

    @torch.no_grad()
    def build(self) -> None:
        super().build()
        self._moments = {}
        for network in (stack.network for stack in self._stacks):
            network.policy.get_parameter("weight").mul_(FIRST_OUTPUT_GAIN)
            if network.log_std is not None:
                network.log_std.fill_(self.config.initial_log_std)

    def fix_scaling(self) -> None:
        self._scaling_is_fixed = True

    def learn_by_ppo(self, batches: dict[int, Sequences], lr: float) -> Metrics:
        metrics = super().learn_by_ppo({group: self._in_units(group, own) for group, own in batches.items()}, lr)
        if not self._scaling_is_fixed:  # only now, since the ratios need the scaling that played
            for group, sequences in batches.items():
                self._rescale(group, sequences)
        return metrics

    @torch.no_grad()
    def _prepare_for_ppo(self, group: int, objective: Objective) -> Metrics:
        """Take the values' mean error out at once. By gradient, it would bend the hidden layers for many batches."""
        metrics, columns, head = objective.prepare(), objective.columns, self._stacks[group].network.value
        errors = total((columns["value_targets"] - columns["old_values"]) * columns["mask"])
        shifts = errors / total(columns["mask"]).clamp(min=1)
        assert head is not None
        head.bias.add_(shifts[:, None])
        columns["old_values"] = columns["old_values"] + shifts[:, None, None]
        return metrics

    def _in_units(self, group: int, sequences: Sequences) -> Sequences:
        if not self.config.normalize_rewards:
            return sequences
        zeros = np.zeros_like(rewards := sequences["rewards"][step_mask(sequences)])
        _, returns = generalised_advantages(
            rewards, zeros, zeros, continues(sequences), gamma=self.config.gamma, lambda_=1
        )
        seen = self._add(f"returns {group}", returns[:, None])
        return sequences | {"rewards": sequences["rewards"] / (math.sqrt((seen.mean**2 + seen.variance).item()) or 1)}

    def _rescale(self, group: int, sequences: Sequences) -> None:
        network = self._stacks[group].network
        for name, scaler in (("observations", network.scaler), ("states", network.state_scaler)):
            if scaler is not None:
                scaling = self._add(f"{name} {group}", sequences[name][:, :-1][step_mask(sequences)]).scaling()
                for own, values in zip((scaler.shift, scaler.factor), scaling, strict=True):
                    assign(own.detach(), np.tile(values, (len(own), 1)))

    def _add(self, name: str, vectors: np.ndarray) -> Moments:
        self._moments[name] = self._moments.get(name, Moments.of(vectors[:0])) + Moments.of(vectors)
        return self._moments[name]


class BaselinePPO(PolicyGradient):
    """PPO on this library's engine, for one agent or several. With `central_critic`, it is MAPPO."""

    config_class = BaselinePPOConfig
    learner_class = ScalingLearner
    result_prefix = "ppo"
    metric_names = (*PolicyGradient.metric_names, "kl", "kl_coeff")

    def adopt_weights(self) -> None:
        """A change of the scaling would spoil the given weights."""
        super().adopt_weights()
        self.learner.call(ScalingLearner.fix_scaling)

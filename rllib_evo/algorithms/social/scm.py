"""The social curiosity module (Heemskerk 2020, MSc thesis, Utrecht University)."""

from rllib_evo.algorithms.social.config import as_model_options
from rllib_evo.algorithms.social.incentives import Curiosity, Incentive
from rllib_evo.algorithms.social.moa import MOA, MOAConfig
from rllib_evo.models.social_modules import SCMModule
from rllib_evo.settings import Count, Fraction, NonNegative, Positive


class SCMConfig(MOAConfig):
    """Settings for `SCM`."""

    algorithm_name = "SCM"
    module_class = SCMModule
    schedules = (*MOAConfig.schedules, "curiosity_reward")
    aliases = MOAConfig.aliases | as_model_options(
        *("scm_loss_weight", "scm_forward_vs_inverse_loss_weight"),
        *(f"curiosity_reward_{part}" for part in ("weight", "schedule_steps", "schedule_weights", "clip")),
    )
    search_space = {
        "scm_loss_weight": {"exponential": 0.5},
        "curiosity_reward_weight": {"exponential": 1.0},
        "scm_forward_vs_inverse_loss_weight": {"uniform": [0.0, 1.0]},
    }

    scm_loss_weight: NonNegative = 1.0
    """The weight of the curiosity module's loss."""
    scm_forward_vs_inverse_loss_weight: Fraction = 0.2
    """The forward model's share of that loss."""
    curiosity_reward_weight: NonNegative = 0.001
    """The reward for each unit of the forward model's error."""
    curiosity_reward_schedule_steps: list[Count] | None = None
    """Env steps, in rising order."""
    curiosity_reward_schedule_weights: list[NonNegative] | None = None
    """Factors on `curiosity_reward_weight`, at those env steps."""
    curiosity_reward_clip: Positive = 10.0
    """The largest error that a step is paid for."""

    def incentives(self) -> list[Incentive]:
        return [*super().incentives(), Curiosity(self)]


class SCM(MOA):
    """MOA whose agents are also paid for observations that they did not foresee."""

    config_class = SCMConfig
    metric_names = (*MOA.metric_names, *Curiosity.metric_names())

"""A3C (Mnih et al. 2016, arXiv 1602.01783) for an ordinary Gymnasium env."""

from typing import ClassVar, Literal

from rllib_evo.algorithms.social.config import ModelSettings, PolicyGradientConfig
from rllib_evo.algorithms.social.trainer import PolicyGradient
from rllib_evo.settings import NonNegative


class A3CConfig(PolicyGradientConfig):
    """Settings for `A3C`."""

    algorithm_name = "A3C"
    without_effect = PolicyGradientConfig.without_effect | {"train_batch_size": "each fragment gives one gradient"}
    fixed = {**PolicyGradientConfig.fixed, "rl_algorithm": ("A3C",)}
    advice = PolicyGradientConfig.advice | {"rl_algorithm": "SocialBaseline offers PPO and IMPALA."}

    model_config: ModelSettings = {
        **PolicyGradientConfig.model_config,
        "fcnet_hiddens": [64, 64],
        "use_lstm": False,
        "vf_share_layers": False,
    }
    rl_algorithm: ClassVar[Literal["A3C"]] = "A3C"  # type: ignore[misc]
    lr: NonNegative = 1e-3


class A3C(PolicyGradient):
    """Runners send policy gradients, which are applied as they come."""

    config_class = A3CConfig
    result_prefix = "a3c"

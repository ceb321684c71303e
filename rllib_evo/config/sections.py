"""The sections of a config that several families have."""

from typing_extensions import TypedDict

from rllib_evo.networks.layers import ActivationName
from rllib_evo.settings import PositiveCount


class MLPSettings(TypedDict):
    fcnet_hiddens: list[PositiveCount]
    """The widths of the policy's hidden layers."""
    fcnet_activation: ActivationName
    """Their activation."""


class ReplaySettings(TypedDict):
    capacity: PositiveCount
    """The env steps that the replay holds."""

"""The RLModule that ours extend."""

from typing import Any

import numpy as np
from ray.rllib.core.rl_module.torch import TorchRLModule

from rllib_evo.learning.hardware import weights_of


class Module(TorchRLModule):
    def get_state(self, *args: Any, **kwargs: Any) -> dict[str, np.ndarray]:
        """RLlib's arrays would share memory with the parameters, and change as those do."""
        return weights_of(self)

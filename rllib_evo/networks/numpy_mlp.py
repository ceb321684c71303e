"""MLPs that act in numpy, where a small pass costs a fraction of a torch call."""

from collections.abc import Callable

import numpy as np

from rllib_evo.networks.layers import ActivationName
from rllib_evo.networks.mlp import LEAKY_SLOPE, Layout

_ZERO = np.zeros((), np.float32)  # a Python number would be converted at each call
_ACTIVATIONS: dict[ActivationName, Callable[[np.ndarray], object]] = {
    "relu": lambda x: np.maximum(x, _ZERO, out=x),
    "leaky_relu": lambda x: np.maximum(x, LEAKY_SLOPE * x, out=x),
    "elu": lambda x: np.expm1(x, out=x, where=x < 0),
    "tanh": lambda x: np.tanh(x, x),
}


class StackedMLP:
    """Any number of one shape. Each one's outputs are the same to the last bit, whichever others are beside it."""

    def __init__(self, layout: Layout, parameters: np.ndarray) -> None:
        """`parameters` is [M, P], for M networks."""
        self._layers = [
            (np.ascontiguousarray(weight.swapaxes(1, 2)), bias.reshape(len(parameters), 1, -1))
            for weight, bias in layout.split(parameters)
        ]
        self._activate = _ACTIVATIONS[layout.activation]

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """Map [M, B, in] to [M, B, out]."""
        for index, (weight, bias) in enumerate(self._layers):
            if index:
                self._activate(x)
            x = x @ weight + bias
        return x


def last_features(layout: Layout, parameters: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Return what one network's output layer gets for the inputs `x` [B, in]."""
    for weight, bias in layout.split(parameters)[:-1]:
        _ACTIVATIONS[layout.activation](x := x @ weight.T + bias)
    return x

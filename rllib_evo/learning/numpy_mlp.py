"""MLPs that act in numpy, where a small pass costs a fraction of a torch call."""

from collections.abc import Callable

import numpy as np

from rllib_evo.learning.mlp import LEAKY_SLOPE, Layout
from rllib_evo.networks.layers import ActivationName

_ACTIVATIONS: dict[ActivationName, Callable[[np.ndarray], object]] = {
    "relu": lambda x: np.maximum(x, 0, out=x),
    "leaky_relu": lambda x: np.maximum(x, LEAKY_SLOPE * x, out=x),
    "elu": lambda x: np.expm1(x, out=x, where=x < 0),
    "tanh": lambda x: np.tanh(x, x),
}


class NumpyMLP:
    """One network, for one input at a time."""

    def __init__(self, layout: Layout, parameters: np.ndarray) -> None:
        *self._hidden_layers, self._output_layer = layout.split(parameters)
        self._activate = _ACTIVATIONS[layout.activation]

    def forward(self, x: np.ndarray) -> np.ndarray:
        for weight, bias in self._hidden_layers:
            x = weight.dot(x)
            x += bias
            self._activate(x)
        weight, bias = self._output_layer
        x = weight.dot(x)
        x += bias
        return x


class StackedMLP:
    """Many of one shape. Each one's outputs are the same to the last bit, whichever others it is stacked with."""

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
            x = x @ weight
            x += bias
        return x

"""`MLP` for a CPU in float32, with each pass as one compiled call.

On small networks, torch spends more time around its matrix products than in them.
"""

from typing import Any

import numpy as np
import scipy.linalg.cython_blas  # noqa: F401  numba multiplies with it. Loaded now, it is seen by `threads_for`.
import torch
from torch import Tensor

from rllib_evo.compiling import kernel
from rllib_evo.networks.hardware import Hardware
from rllib_evo.networks.mlp import LAYER_NORM_EPSILON, LEAKY_SLOPE, MLP, Layout

SLOPES = {"relu": 0.0, "leaky_relu": LEAKY_SLOPE}
"""The activations that it has, by their slope below zero."""
WIDEST = 192
"""Beyond this, the products are nearly all of the time, and torch is as fast."""

# Sums may be reordered, so that they vectorise. NaN must still get through.
_kernel = kernel(fastmath={"reassoc", "contract"}, error_model="numpy")
_NO_GRADIENT = np.empty((0, 0), np.float32)


def fastest_mlp(layout: Layout, parameters: Tensor, gradient: Tensor | None = None, *, hardware: Hardware) -> MLP:
    """A small network is about twice as fast compiled as in bfloat16."""
    fits = max(layout.sizes[1:]) <= WIDEST and layout.activation in SLOPES
    if fits and parameters.is_cpu and (hardware.dtype == torch.float32 or hardware.allows_float32):
        return CompiledMLP(layout, parameters, gradient)
    return MLP(layout, parameters, gradient, dtype=hardware.dtype)


class CompiledMLP(MLP):
    def __init__(self, layout: Layout, parameters: Tensor, gradient: Tensor | None = None) -> None:
        self._is_one = parameters.ndim == 1
        self._parameters = np.atleast_2d(parameters.numpy())  # [E, P]
        self._gradient = _NO_GRADIENT if gradient is None else np.atleast_2d(gradient.numpy())
        self._shape = np.array(layout.sizes), np.float32(SLOPES[layout.activation]), layout.layer_norm
        self._width = sum(layout.sizes) + layout.sizes[1] + 1
        self._record = np.empty((0, 0), np.float32)

    def forward(self, x: Tensor) -> Tensor:
        inputs = self._with_networks(x)
        if self._record.shape[1] != (length := inputs.shape[1] * self._width):
            self._record = np.empty((len(self._parameters), length), np.float32)
        return self._as_given(_forward(self._parameters, inputs, self._record, *self._shape))

    def backward_to_parameters(self, grad: Tensor) -> None:
        _backward(self._parameters, self._with_networks(grad), self._record, self._gradient, *self._shape)

    def backward_to_input(self, grad: Tensor, columns: slice) -> Tensor:
        by_input = _backward(self._parameters, self._with_networks(grad), self._record, _NO_GRADIENT, *self._shape)
        return self._as_given(by_input[..., columns])

    def _with_networks(self, tensor: Tensor) -> np.ndarray:
        return np.ascontiguousarray(tensor.numpy()[None] if self._is_one else tensor.numpy())

    def _as_given(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array[0] if self._is_one else array)


@_kernel
def _layer(flat: np.ndarray, sizes: np.ndarray, depth: int) -> tuple[np.ndarray, np.ndarray]:
    start = 0
    for earlier in range(depth):
        start += (sizes[earlier] + 1) * sizes[earlier + 1]
    inputs, outputs = sizes[depth], sizes[depth + 1]
    middle = start + inputs * outputs
    return flat[start:middle].reshape(outputs, inputs), flat[middle : middle + outputs]


@_kernel
def _recorded(record: np.ndarray, sizes: np.ndarray, batch: int, place: int) -> np.ndarray:
    """A record holds each layer's values, then the normalised layer's, then its inverse standard deviations."""
    start = 0
    for earlier in range(place):
        start += batch * sizes[earlier if earlier < len(sizes) else 1]
    width = sizes[place] if place < len(sizes) else sizes[1] if place == len(sizes) else 1
    return record[start : start + batch * width].reshape(batch, width)


@_kernel
def _forward(
    parameters: np.ndarray, inputs: np.ndarray, records: np.ndarray, sizes: np.ndarray, slope: Any, layer_norm: bool
) -> np.ndarray:
    batch, last = inputs.shape[1], len(sizes) - 1
    outputs = np.empty((len(parameters), batch, sizes[last]), np.float32)
    for network in range(len(parameters)):
        record = records[network]
        x = _recorded(record, sizes, batch, 0)
        _copy(inputs[network], x)
        for depth in range(last):
            weight, bias = _layer(parameters[network], sizes, depth)
            y = _recorded(record, sizes, batch, depth + 1) if depth + 1 < last else outputs[network]
            np.dot(x, weight.T, y)
            if depth == 0 and layer_norm and last > 1:
                normalised = _recorded(record, sizes, batch, last + 1)
                _normalise_and_activate(y, bias, slope, normalised, _recorded(record, sizes, batch, last + 2))
            else:
                _activate(y, bias, slope if depth + 1 < last else np.float32(1))
            x = y
    return outputs


@_kernel
def _backward(
    parameters: np.ndarray,
    by_output: np.ndarray,
    records: np.ndarray,
    gradient: np.ndarray,
    sizes: np.ndarray,
    slope: Any,
    layer_norm: bool,
) -> np.ndarray:
    """Fill `gradient`, or if that is empty return dL/d(input)."""
    batch, last = by_output.shape[1], len(sizes) - 1
    by_input = np.empty((len(parameters), batch, sizes[0]), np.float32)
    for network in range(len(parameters)):
        record, grad = records[network], by_output[network]
        for depth in range(last - 1, -1, -1):
            x, weight = _recorded(record, sizes, batch, depth), _layer(parameters[network], sizes, depth)[0]
            if len(gradient):
                by_weight, by_bias = _layer(gradient[network], sizes, depth)
                np.dot(grad.T, x, by_weight)
                _sum_rows(grad, by_bias)
            if depth > 0:
                grad = np.dot(grad, weight)
                _through_activation(grad, x, slope)
            elif not len(gradient):
                np.dot(grad, weight, by_input[network])
            if depth == 1 and layer_norm:
                normalised = _recorded(record, sizes, batch, last + 1)
                _through_normalisation(grad, normalised, _recorded(record, sizes, batch, last + 2))
    return by_input


@_kernel
def _copy(source: np.ndarray, target: np.ndarray) -> None:
    for row in range(source.shape[0]):
        for column in range(source.shape[1]):
            target[row, column] = source[row, column]


@_kernel
def _sum_rows(x: np.ndarray, total: np.ndarray) -> None:
    total[:] = 0
    for row in range(x.shape[0]):
        for column in range(x.shape[1]):
            total[column] += x[row, column]


@_kernel
def _activate(x: np.ndarray, bias: np.ndarray, slope: Any) -> None:
    for row in range(x.shape[0]):
        for column in range(x.shape[1]):
            value = x[row, column] + bias[column]
            x[row, column] = value if value > 0 else slope * value


@_kernel
def _through_activation(grad: np.ndarray, y: np.ndarray, slope: Any) -> None:
    for row in range(y.shape[0]):
        for column in range(y.shape[1]):
            grad[row, column] *= np.float32(1) if y[row, column] > 0 else slope


@_kernel
def _normalise_and_activate(
    x: np.ndarray, bias: np.ndarray, slope: Any, normalised: np.ndarray, inverse_std: np.ndarray
) -> None:
    share = np.float32(1 / x.shape[1])
    for row in range(x.shape[0]):
        mean = variance = np.float32(0)
        for column in range(x.shape[1]):
            mean += share * (x[row, column] + bias[column])
        for column in range(x.shape[1]):
            variance += share * (x[row, column] + bias[column] - mean) ** 2
        inverse_std[row, 0] = factor = np.float32(1) / np.sqrt(variance + np.float32(LAYER_NORM_EPSILON))
        for column in range(x.shape[1]):
            normalised[row, column] = value = factor * (x[row, column] + bias[column] - mean)
            x[row, column] = value if value > 0 else slope * value


@_kernel
def _through_normalisation(grad: np.ndarray, normalised: np.ndarray, inverse_std: np.ndarray) -> None:
    share = np.float32(1 / grad.shape[1])
    for row in range(grad.shape[0]):
        mean = along = np.float32(0)
        for column in range(grad.shape[1]):
            mean += share * grad[row, column]
            along += share * grad[row, column] * normalised[row, column]
        factor = inverse_std[row, 0]
        for column in range(grad.shape[1]):
            grad[row, column] = factor * (grad[row, column] - mean - along * normalised[row, column])

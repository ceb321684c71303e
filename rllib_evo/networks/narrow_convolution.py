"""A compiled 3 x 3 convolution with ReLU, straight from an RGB image's bytes.

torch's CPU kernels fill their vectors with channels, and so waste most of them on 3 inputs and 6 filters. These fill
them with pixels. A few images at a time are laid end to end, as one line for each channel, on which a tap is a shift.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rllib_evo.compiling import kernel

MOST_FILTERS = 8
"""With more, torch's own kernel is as fast."""
_IMAGES_AT_ONCE = 4

# Sums may be reordered, so that they vectorise. NaNs keep their meaning.
_kernel = kernel(nogil=True, fastmath={"reassoc", "contract", "nsz"})


def suits(layer: nn.Conv2d, images: Tensor) -> bool:
    is_narrow = layer.kernel_size == (3, 3) and layer.stride == (1, 1) and layer.out_channels <= MOST_FILTERS
    return is_narrow and layer.in_channels == 3 and images.dtype == torch.uint8 and images.is_cpu


def convolve(layer: nn.Conv2d, images: Tensor, scale: float) -> Tensor:
    """Map `images` [B, H, W, 3] to relu(layer(scale * images)), as [B, filters, H - 2, W - 2]."""
    if torch.is_grad_enabled():
        return _Convolution.apply(images, layer.weight, layer.bias, scale)
    return _features(images, layer.weight, layer.bias, scale)


def _features(images: Tensor, weight: Tensor, bias: Any, scale: float) -> Tensor:
    features = torch.empty(len(images), len(weight), images.shape[1] - 2, images.shape[2] - 2)
    _forward(images.contiguous().numpy(), weight.detach().numpy() * scale, bias.detach().numpy(), features.numpy())
    return features


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, images: Tensor, weight: Tensor, bias: Tensor, scale: float) -> Tensor:
        features = _features(images, weight, bias, scale)
        ctx.save_for_backward(images, features)
        ctx.scale = scale
        return features

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor, Tensor, None]:
        weight_grad, bias_grad = _backward(*(each.detach().contiguous().numpy() for each in (*ctx.saved_tensors, grad)))
        return None, torch.from_numpy(weight_grad * ctx.scale), torch.from_numpy(bias_grad), None


@_kernel
def _lay_out(images: np.ndarray, lines: np.ndarray) -> int:
    """Write [B, H, W, 3] to the start of `lines` [3, ...]. Return the number of pixels."""
    flat, red, green, blue = images.ravel(), lines[0], lines[1], lines[2]
    for i in range(len(flat) // 3):
        red[i], green[i], blue[i] = flat[3 * i], flat[3 * i + 1], flat[3 * i + 2]
    return len(flat) // 3


@_kernel
def _forward(images: np.ndarray, weight: np.ndarray, bias: np.ndarray, features: np.ndarray) -> None:
    count, height, width, channels = images.shape
    lines = np.zeros((channels, (_IMAGES_AT_ONCE * height + 3) * width), np.float32)
    sums = np.empty((_IMAGES_AT_ONCE, height, width), np.float32)
    line = sums.ravel()
    for start in range(0, count, _IMAGES_AT_ONCE):
        block = images[start : start + _IMAGES_AT_ONCE]
        length = _lay_out(block, lines)
        for k in range(len(weight)):
            line.fill(bias[k])
            for c in range(channels):
                top, middle, bottom, taps = lines[c], lines[c, width:], lines[c, 2 * width :], weight[k, c]
                w0, w1, w2, w3, w4, w5, w6, w7, w8 = taps.ravel()
                for i in range(length):
                    line[i] += (
                        (w0 * top[i] + w1 * top[i + 1] + w2 * top[i + 2])
                        + (w3 * middle[i] + w4 * middle[i + 1] + w5 * middle[i + 2])
                        + (w6 * bottom[i] + w7 * bottom[i + 1] + w8 * bottom[i + 2])
                    )
            for b in range(len(block)):
                for y in range(height - 2):
                    for x in range(width - 2):
                        features[start + b, k, y, x] = max(sums[b, y, x], np.float32(0))


@_kernel
def _backward(images: np.ndarray, features: np.ndarray, grad: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    (count, height, width, channels), filters, zero = images.shape, features.shape[1], np.float32(0)
    lines = np.zeros((channels, (_IMAGES_AT_ONCE * height + 3) * width), np.float32)
    active = np.zeros((_IMAGES_AT_ONCE, height, width), np.float32)  # the gradient, with zeros between the rows
    line = active.ravel()
    weight_grad, bias_grad = np.zeros((filters, channels, 9), np.float32), np.zeros(filters, np.float32)
    for start in range(0, count, _IMAGES_AT_ONCE):
        block = images[start : start + _IMAGES_AT_ONCE]
        length = _lay_out(block, lines)
        for k in range(filters):
            for b in range(len(block)):
                for y in range(height - 2):
                    for x in range(width - 2):
                        active[b, y, x] = grad[start + b, k, y, x] * np.float32(features[start + b, k, y, x] > 0)
            total = zero
            for i in range(length):
                total += line[i]
            bias_grad[k] += total
            for c in range(channels):
                top, middle, bottom = lines[c], lines[c, width:], lines[c, 2 * width :]
                s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = s8 = zero
                for i in range(length):
                    g = line[i]
                    s0, s1, s2 = s0 + g * top[i], s1 + g * top[i + 1], s2 + g * top[i + 2]
                    s3, s4, s5 = s3 + g * middle[i], s4 + g * middle[i + 1], s5 + g * middle[i + 2]
                    s6, s7, s8 = s6 + g * bottom[i], s7 + g * bottom[i + 1], s8 + g * bottom[i + 2]
                for tap, total in enumerate((s0, s1, s2, s3, s4, s5, s6, s7, s8)):
                    weight_grad[k, c, tap] += total
    return weight_grad.reshape(filters, channels, 3, 3), bias_grad

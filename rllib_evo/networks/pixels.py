"""Reading stacks of frames: crops, the encoder and the state estimator."""

from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor, nn

SMALLEST_CROP = 15
"""The encoder's convolutions leave one pixel of this."""
_LEAST_SPREAD = 1e-4
"""Below it, the pictures are all alike but for rounding."""


@dataclass(frozen=True)
class PixelShape:
    """The shape of an encoder."""

    frame: tuple[int, int, int]
    """Height, width and channels."""
    depth: int
    """Frames in a stack."""
    crop: tuple[int, int]
    width: int
    features: int

    @property
    def channels(self) -> int:
        return self.depth * self.frame[2]


def pictures(stacks: np.ndarray, device: str) -> Tensor:
    """Map uint8 [B, depth, H, W, C] to [B, depth * C, H, W] in [-1, 1]."""
    count, _, height, width, _ = stacks.shape
    merged = torch.tensor(np.moveaxis(stacks, 1, 3).reshape(count, height, width, -1), device=device)
    return merged.permute(0, 3, 1, 2).float().div_(127.5).sub_(1)  # channels last in memory, which is faster


def frames(images: Tensor) -> np.ndarray:
    """Map [B, C, H, W] in [-1, 1] to uint8 [B, H, W, C]."""
    return (images.detach().float() + 1).mul_(127.5).round_().byte().permute(0, 2, 3, 1).cpu().numpy()


def random_crops(stacks: np.ndarray, crop: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    """Cut each of [B, depth, H, W, C] at a place of its own, which is the same for its frames."""
    windows = sliding_window_view(stacks, (*crop, stacks.shape[4]), (2, 3, 4))
    top, left = (rng.integers(places, size=len(stacks)) for places in windows.shape[2:4])
    return windows[np.arange(len(stacks)), :, top, left, 0]


class Front(nn.Sequential):
    """The first two convolutions, on the centre crop."""

    def __init__(self, pixel_shape: PixelShape) -> None:
        width = pixel_shape.width
        super().__init__(nn.Conv2d(pixel_shape.channels, width, 3, 2), nn.ReLU(), nn.Conv2d(width, width, 3), nn.ReLU())
        self._crop = pixel_shape.crop

    def forward(self, images: Tensor) -> Tensor:
        height, width = self._crop
        top, left = (images.shape[2] - height) // 2, (images.shape[3] - width) // 2
        return super().forward((images[..., top : top + height, left : left + width] + 1) / 2)


def _back(pixel_shape: PixelShape) -> list[nn.Module]:
    height, width = ((side - 1) // 2 - 6 for side in pixel_shape.crop)
    convolutions = [
        layer for _ in range(2) for layer in (nn.Conv2d(pixel_shape.width, pixel_shape.width, 3), nn.ReLU())
    ]
    linear = nn.Linear(pixel_shape.width * height * width, pixel_shape.features)
    return [*convolutions, nn.Flatten(), linear, nn.LayerNorm(pixel_shape.features), nn.Tanh()]


class Encoder(nn.Sequential):
    """From `pictures` to features in [-1, 1]."""

    def __init__(self, pixel_shape: PixelShape) -> None:
        super().__init__(Front(pixel_shape), *_back(pixel_shape))
        self.pixel_shape, self.memory_shape = pixel_shape, (pixel_shape.depth - 1, *pixel_shape.frame)
        initialise_orthogonally(self, nn.init.calculate_gain("relu"))

    def is_fresh(self) -> bool:
        """Whether it was neither trained nor given weights. Only then are the biases of its convolutions all 0."""
        return not any(cast(Tensor, layer.bias).any() for layer in self.modules() if isinstance(layer, nn.Conv2d))

    @torch.no_grad()
    def standardise_on(self, images: Tensor) -> None:
        """Set each layer so that its outputs for `images` have a mean of 0 and a spread of 1.

        Otherwise a bright background drowns the small things that move, and a whole layer's units may die before any
        of them is noticed. This is the initialisation of Salimans and Kingma (2016), with one scale for a layer.
        """

        def standardise(layer: Any, inputs: tuple[Tensor], outputs: Tensor) -> Tensor:
            by_unit = outputs.movedim(1, 0).flatten(1)
            spread = by_unit.var(1, correction=0).mean().sqrt()
            if spread > _LEAST_SPREAD:
                layer.weight.div_(spread)
                layer.bias.sub_(by_unit.mean(1)).div_(spread)
            return cast(Tensor, layer.forward(*inputs))

        with ExitStack() as hooks:
            for layer in self.modules():
                if isinstance(layer, (nn.Conv2d, nn.Linear)):
                    hooks.enter_context(layer.register_forward_hook(standardise))
            self(images)

    def step(self, frames: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """Map the latest frames [B, 1, H, W, C] to features [B, 1, F], and return the next memory too.

        That holds the earlier frames plus 1, so that zeros can mean that there are none.
        """
        stack = frames.float()
        if self.pixel_shape.depth > 1:
            stack = torch.cat([torch.where(memory == 0, stack, memory - 1), stack], dim=1)
        images = stack.movedim(1, 3).flatten(3).permute(0, 3, 1, 2) / 127.5 - 1
        return self(images)[:, None], stack[:, 1:] + 1


class StateEstimator(nn.Module):
    """A front for each domain, and one `head`."""

    def __init__(self, pixel_shape: PixelShape, state_size: int) -> None:
        super().__init__()
        self.source, self.target = Front(pixel_shape), Front(pixel_shape)
        mlp = (
            nn.Linear(pixel_shape.features, 256),
            nn.ReLU(),
            nn.Linear(256, 256),
            nn.ReLU(),
            nn.Linear(256, state_size),
        )
        self.head = nn.Sequential(*_back(pixel_shape), *mlp)
        initialise_orthogonally(self, nn.init.calculate_gain("relu"))


def initialise_orthogonally(network: nn.Module, gain: float = 1.0) -> None:
    """Of its convolutions."""
    for layer in network.modules():
        if isinstance(layer, (nn.Conv2d, nn.ConvTranspose2d)) and layer.bias is not None:
            nn.init.orthogonal_(layer.weight, gain)
            nn.init.zeros_(layer.bias)

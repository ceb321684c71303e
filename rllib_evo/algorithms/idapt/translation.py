"""The networks of a CycleGAN (Zhu et al. 2017, arXiv 1703.10593), on images in [-1, 1]."""

from dataclasses import dataclass
from itertools import pairwise

from torch import Tensor, nn

from rllib_evo.networks.pixels import initialise_orthogonally


@dataclass(frozen=True)
class GeneratorShape:
    channels: int
    width: int
    downsamplings: int
    blocks: int
    outer_kernel: int
    block_kernel: int
    norm: bool


def _convolution(inputs: int, outputs: int, kernel: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, padding_mode="reflect")


def _norm(width: int, wanted: bool = True) -> nn.Module:
    return nn.GroupNorm(width, width, affine=False) if wanted else nn.Identity()  # instance norm, by a faster kernel


class _Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


class Generator(nn.Sequential):
    """Redraws each frame of a stack by itself, so that a replay can hold each redrawn frame once."""

    def __init__(self, shape: GeneratorShape) -> None:
        def finished(layer: nn.Conv2d | nn.ConvTranspose2d) -> list[nn.Module]:
            return [layer, _norm(layer.out_channels, shape.norm), nn.ReLU()]

        widths = [shape.width * 2**level for level in range(shape.downsamplings + 1)]
        layers = finished(_convolution(shape.channels, shape.width, shape.outer_kernel))
        for narrow, wide in pairwise(widths):
            layers += finished(nn.Conv2d(narrow, wide, 3, 2, 1))
        for _ in range(shape.blocks):
            first, second = (finished(_convolution(widths[-1], widths[-1], shape.block_kernel)) for _ in range(2))
            layers.append(_Residual(*first, *second[:-1]))
        for wide, narrow in pairwise(widths[::-1]):
            layers += finished(nn.ConvTranspose2d(wide, narrow, 3, 2, 1, output_padding=1))
        super().__init__(*layers, _convolution(shape.width, shape.channels, shape.outer_kernel), nn.Tanh())
        self._channels = shape.channels
        initialise_orthogonally(self)

    def forward(self, images: Tensor) -> Tensor:
        height, width = images.shape[2:]
        redrawn = super().forward(images.reshape(-1, self._channels, height, width))
        return redrawn[..., :height, :width].reshape(images.shape)  # halving rounds an odd size up


class PatchDiscriminator(nn.Sequential):
    """Gives a logit for each patch of a stack."""

    def __init__(self, channels: int, width: int, downsamplings: int, *, norm: bool) -> None:
        widths = [channels, *(width * 2**level for level in range(downsamplings + 1))]
        layers: list[nn.Module] = []
        for level, (narrow, wide) in enumerate(pairwise(widths)):
            stride = 2 if level < downsamplings else 1
            layers += [nn.Conv2d(narrow, wide, 4, stride, 1), _norm(wide, norm and level > 0), nn.LeakyReLU(0.2)]
        super().__init__(*layers, nn.Conv2d(widths[-1], 1, 4, 1, 1))
        initialise_orthogonally(self)

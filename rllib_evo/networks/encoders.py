"""From observations in an agent's `input_space` to features [F], with any axes before both."""

import inspect
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, cast

import torch
from gymnasium.spaces import Box, Space
from torch import Tensor, nn

from rllib_evo.networks import narrow_convolution
from rllib_evo.networks.layers import glorot
from rllib_evo.networks.pixels import Encoder, PixelShape

Filter = tuple[int, int | tuple[int, int], int]
"""Channels, kernel size and stride."""
REQUESTED_FEATURES = 32
"""The `num_outputs` that a user's ModelV2 is built with. It may give any number."""


class Convolutions(nn.Module):
    """Unpadded, with ReLU, on images [..., H, W, C]."""

    def __init__(self, space: Box, filters: Sequence[Filter]) -> None:
        super().__init__()
        self._scale = _scale_of(space)
        channels = [space.shape[-1], *(each[0] for each in filters)]
        self.layers = nn.ModuleList(glorot(nn.Conv2d(count, *each)) for count, each in zip(channels, filters))  # noqa: B905

    def forward(self, images: Tensor) -> Tensor:
        first, *rest = cast(Iterable[nn.Conv2d], self.layers)
        leading, images = images.shape[:-3], images.flatten(0, -4)
        if narrow_convolution.suits(first, images):
            x = narrow_convolution.convolve(first, images, self._scale)
        else:
            x = first(images.permute(0, 3, 1, 2) * self._scale).relu_()
        for layer in rest:
            x = layer(x).relu_()
        return x.flatten(1).unflatten(0, leading)


class FlatImage(nn.Module):
    def __init__(self, space: Box) -> None:
        super().__init__()
        self._scale = _scale_of(space)

    def forward(self, images: Tensor) -> Tensor:
        features = images.flatten(-3).float()
        return features if self._scale == 1 else features * self._scale


class UsersEncoder(nn.Module):
    """A user's class: a feed-forward TorchModelV2, or a plain module that takes the input space."""

    def __init__(self, space: Box, action_space: Space[Any], settings: Mapping[str, Any]) -> None:
        super().__init__()
        kind, options = settings["encoder"].load(), settings["custom_model_config"]
        if not (isinstance(kind, type) and issubclass(kind, nn.Module)):
            raise ValueError("it is not a torch module")
        self._scale, self._rank = _scale_of(space), len(space.shape)
        self._is_rllibs = hasattr(kind, "get_initial_state") and hasattr(kind, "value_function")
        if not self._is_rllibs:
            self.model = kind(space, **options)
            return
        from ray.rllib.models import MODEL_DEFAULTS  # the user's class has imported RLlib already

        passed_on = ("conv_filters", "fcnet_hiddens", "fcnet_activation", "custom_model_config")
        model_config = MODEL_DEFAULTS | {key: settings[key] for key in passed_on}
        arguments = (space, action_space, REQUESTED_FEATURES, model_config, "encoder")
        takes_options = len(inspect.signature(kind).parameters) > len(arguments)  # else it reads `model_config`
        self.model = kind(*arguments, **(options if takes_options else {}))
        if self.model.get_initial_state():  # type: ignore[operator]
            raise ValueError("it is recurrent, but an encoder must be feed-forward")

    def forward(self, observations: Tensor) -> Tensor:
        x = observations.flatten(0, -self._rank - 1) * self._scale
        features = (
            self.model.forward({"obs": x, "obs_flat": x.flatten(1)}, [], None)[0] if self._is_rllibs else self.model(x)
        )
        return features.flatten(1).unflatten(0, observations.shape[: -self._rank])


def build_encoder(space: Box, action_space: Space[Any], settings: Mapping[str, Any]) -> tuple[nn.Module, int]:
    """Return the encoder that `settings` ask for, and its number of features."""
    if shape := settings["pixel_shape"]:
        return Encoder(PixelShape(**shape)), shape["features"]
    if settings["encoder"] is not None:
        encoder: nn.Module = UsersEncoder(space, action_space, settings)
        for name, parameter in encoder.get_submodule("model").named_parameters():
            if parameter.requires_grad and parameter.dtype != torch.float32:
                raise ValueError(f"`{name}` is {parameter.dtype}, but what is trained must be float32")
    elif len(space.shape) == 3:
        encoder = Convolutions(space, settings["conv_filters"]) if settings["conv_filters"] else FlatImage(space)
    else:
        encoder = nn.Identity()
    with torch.no_grad():
        return encoder, encoder.eval()(torch.zeros(2, *space.shape)).shape[1]


def _scale_of(space: Box) -> float:
    """Bytes become numbers in [0, 1]."""
    return 1 / float(space.high.max()) if space.dtype == "uint8" else 1.0

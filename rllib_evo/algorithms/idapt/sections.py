"""The sections of IDAPT's config, with their defaults."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator
from typing_extensions import TypedDict

from rllib_evo.learning.mlp import ActivationName
from rllib_evo.settings import Count, Fraction, NonNegative, Number, Positive, PositiveCount, PositiveFraction


class ModelSettings(TypedDict):
    fcnet_hiddens: list[PositiveCount] | None
    fcnet_activation: ActivationName
    frame_stack: PositiveCount
    crop: PositiveFraction
    conv_width: PositiveCount
    feature_size: PositiveCount


MODEL: ModelSettings = {
    "fcnet_hiddens": None,
    "fcnet_activation": "relu",
    "frame_stack": 3,
    "crop": 0.92,
    "conv_width": 32,
    "feature_size": 50,
}


class DynamicsSettings(TypedDict):
    """None takes the preset's value."""

    preset: Literal["auto", "stable", "original"]
    iterations: PositiveCount
    train_batch_size: PositiveCount
    form: Literal["residual", "direct"]
    strength: Fraction
    reach: Positive | None
    hiddens: list[PositiveCount] | None
    log_std: Number | Literal["output"] | None
    samples_after_grounding: bool | None
    gamma: Fraction | None
    lr: NonNegative | None
    minibatch_size: PositiveCount | None
    reward: Literal["logit", "log_sigmoid"] | None
    sees_change: bool | None
    discriminator_hiddens: list[PositiveCount] | None
    discriminator_lr: NonNegative | None
    discriminator_weight_decay: NonNegative | None
    discriminator_batches: PositiveCount | Literal["one_pass"] | None
    discriminator_entropy_coeff: NonNegative | None
    penalty_coeff: NonNegative | None
    penalty_slope: NonNegative | None
    target_rounds: Literal["latest", "all"] | None


_STABLE_AND_ORIGINAL: dict[str, tuple[Any, Any]] = {
    "reach": (2.0, 1.0),
    "hiddens": ([64, 64], None),  # as the policy's
    "log_std": (-1.5, "output"),
    "samples_after_grounding": (False, True),
    "gamma": (0.0, 0.99),
    "lr": (1e-3, 3e-5),
    "minibatch_size": (256, 256),
    "reward": ("logit", "log_sigmoid"),
    "sees_change": (True, False),
    "discriminator_hiddens": ([64, 64], [256, 256]),
    "discriminator_lr": (1e-3, 1e-2),
    "discriminator_weight_decay": (0.0, 1e-3),
    "discriminator_batches": (20, "one_pass"),
    "discriminator_entropy_coeff": (0.0, 0.1),
    "penalty_coeff": (1.0, 10.0),
    "penalty_slope": (0.0, 1.0),
    "target_rounds": ("latest", "all"),
}
_ORIGINAL_FOR_PIXELS = {"minibatch_size": 128, "discriminator_hiddens": [1024, 1024]}
DYNAMICS: Any = {
    **{"preset": "auto", "iterations": 25, "train_batch_size": 2000, "form": "residual", "strength": 0.95},
    **dict.fromkeys(_STABLE_AND_ORIGINAL),
}


def with_preset(given: DynamicsSettings, policy_hiddens: list[int], *, pixels: bool) -> dict[str, Any]:
    is_original = given["preset"] == "original" or (given["preset"] == "auto" and pixels)
    preset = {name: values[is_original] for name, values in _STABLE_AND_ORIGINAL.items()}
    if is_original:
        preset |= {"hiddens": policy_hiddens} | (_ORIGINAL_FOR_PIXELS if pixels else {})
    return preset | {name: value for name, value in given.items() if value is not None}


def _odd(kernel: int) -> int:
    if kernel % 2 == 0:
        raise ValueError("it should be odd")
    return kernel


Kernel = Annotated[PositiveCount, AfterValidator(_odd)]


class VisualSettings(TypedDict):
    pretraining_steps: PositiveCount
    pretraining_epochs: PositiveCount
    finetuning_epochs: Count
    finetuning_lr_factor: NonNegative
    estimator_lr: NonNegative
    estimator_batch_size: PositiveCount
    batch_size: PositiveCount
    generator_lr: NonNegative
    discriminator_lr: NonNegative
    cycle_coeff: NonNegative
    state_coeff: NonNegative
    width: PositiveCount
    downsamplings: Count
    blocks: Count
    outer_kernel: Kernel
    block_kernel: Kernel
    instance_norm: bool
    discriminator_width: PositiveCount
    discriminator_downsamplings: Count


VISUAL: VisualSettings = {
    "pretraining_steps": 20_000,
    "pretraining_epochs": 40,
    "finetuning_epochs": 5,
    "finetuning_lr_factor": 1.0,
    "estimator_lr": 3e-4,
    "estimator_batch_size": 32,
    "batch_size": 8,
    "generator_lr": 1e-4,
    "discriminator_lr": 4e-4,
    "cycle_coeff": 127.5,
    "state_coeff": 5.0,
    "width": 64,
    "downsamplings": 2,
    "blocks": 6,
    "outer_kernel": 7,
    "block_kernel": 3,
    "instance_norm": True,
    "discriminator_width": 64,
    "discriminator_downsamplings": 3,
}

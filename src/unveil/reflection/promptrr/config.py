"""The architecture of the networks. The defaults are the paper's."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from unveil.baselines.config import FactoryName, FactoryOptions, check_factory_options
from unveil.files.config import UnitInterval

Scales = Annotated[tuple[Annotated[float, Field(ge=0.1, le=4)], ...], Field(min_length=1)]


@dataclass(frozen=True)
class PromptConfig:
    dim: PositiveInt = 256  # Length of each of the two prompt vectors.
    num_tokens: PositiveInt = 8  # A prompt is split into this many tokens for Eq. 3.
    encoder_width: PositiveInt = 64
    encoder_blocks: NonNegativeInt = 6
    encoder_stride: Literal[1, 2, 4] = 2  # Applied after the wavelet transform has halved the image.
    generator: Literal["diffusion", "cnn"] = "diffusion"  # Table 4.
    prediction_type: Literal["noise", "prompt"] = "noise"
    betas: tuple[Annotated[float, Field(gt=0, lt=1)], ...] = (0.1, 0.294, 0.591, 0.99)  # One per timestep.
    denoiser_layers: PositiveInt = 5
    noise_skip: bool = True  # Give the noise predictor a skip connection from its noisy input.
    interaction: bool = True  # Table 2.
    in_attention: bool = True  # Table 3.
    in_feed_forward: bool = True

    def __post_init__(self) -> None:
        if self.dim % self.num_tokens:
            raise ValueError(f"dim ({self.dim}) must be a multiple of num_tokens ({self.num_tokens})")
        if not self.betas:
            raise ValueError("betas must have at least one value")

    @property
    def enabled(self) -> bool:
        return self.in_attention or self.in_feed_forward


@dataclass(frozen=True)
class Dinov2Config:
    size: Literal["small", "base", "large"] = "base"
    feature_layers: tuple[PositiveInt, ...] = (3, 6, 9, 12)  # Counted from 1. Later layers are omitted.
    finetuned_layer_count: NonNegativeInt = 12  # The last layers that train.
    learning_rate_scale: PositiveFloat = 0.086  # Of the last layer, relative to the stage's rate.
    layer_decay: Annotated[float, Field(gt=0, le=1)] = 0.92  # Multiplies that scale for each earlier layer.

    def __post_init__(self) -> None:
        layers, depth = self.feature_layers, 24 if self.size == "large" else 12
        if len(layers) < 2 or list(layers) != sorted(set(layers)) or layers[-1] > depth:
            raise ValueError(f"feature_layers must be two or more ascending values to {depth}, got {layers}")


@dataclass(frozen=True)
class NetworkConfig:
    width: PositiveInt = 48  # C.
    blocks: tuple[PositiveInt, PositiveInt, PositiveInt, PositiveInt] = (4, 6, 6, 8)  # N0 to N3.
    heads: tuple[PositiveInt, PositiveInt, PositiveInt, PositiveInt] = (1, 2, 4, 8)
    expansion: PositiveInt = 2  # The feed-forward network's hidden width, as a multiple of its input's.
    stride: Literal[1, 4] = 1  # Of PromptFormer's finest level, in pixels.
    backbone: bool = False  # Add pretrained features: EfficientNet-B0 and six layers of DINOv2-S, frozen.
    dinov2: Dinov2Config | None = None  # Take the backbone's features from this DINOv2 instead.
    adapter: Dinov2Config | None = None  # Add this DINOv2's features. It can be added to a trained model.
    convolution: bool = False  # Start each group of the two finer levels with a convolutional block.
    head: Literal["pixels", "affine", "residual_affine"] = "pixels"  # See heads.py.
    gate: bool = False  # Classify whether the photo has a reflection.
    gate_range: tuple[UnitInterval, UnitInterval] = (0.6, 0.9)  # Probabilities for no and full correction.
    working_size: Annotated[int, Field(ge=16, le=2048)] = 384  # Short side at inference, in pixels.
    # The passes of each quality level, as multiples of `working_size`. Every second pass is mirrored.
    fast_scales: Scales = (1.0,)
    standard_scales: Scales = (1.0,)
    best_scales: Scales = (1.0, 1.0)
    # Multiplies the mean correction of several passes, which is weakened wherever they disagree.
    averaging_gain: Annotated[float, Field(ge=1, le=2)] = 1.0
    prompt: PromptConfig = PromptConfig()
    factory: FactoryName | None = None  # Replaces the architecture; `working_size` and the scales apply.
    options: FactoryOptions | None = None

    def __post_init__(self) -> None:
        check_factory_options(self.factory, self.options)
        if any(width % heads for width, heads in zip(self.widths, self.heads, strict=True)):
            raise ValueError(f"heads {self.heads} must divide the widths {self.widths}")
        if self.stride != 4 and (self.backbone or self.adapter or self.head != "pixels"):
            raise ValueError(f"backbone, adapter and the affine heads require stride = 4, got {self.stride}")
        if self.gate_range[0] >= self.gate_range[1]:
            raise ValueError(f"gate_range[0] must be less than gate_range[1], got {self.gate_range}")

    @property
    def widths(self) -> tuple[int, int, int, int]:
        return self.width, 2 * self.width, 4 * self.width, 4 * self.width

    @property
    def quality_scales(self) -> dict[str, tuple[float, ...]]:
        return {"fast": self.fast_scales, "standard": self.standard_scales, "best": self.best_scales}

    @property
    def size_multiple(self) -> int:
        """Images are padded to a multiple of this many pixels."""
        return max(4 * self.stride, 2 * self.prompt.encoder_stride)

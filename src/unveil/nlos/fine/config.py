"""Configuration of the fine stage and the small prior. The defaults are those of the `compact` preset."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from unveil.files.config import UnitInterval
from unveil.training.config import StageConfig, TrainerConfig

CONTROL_FILE, CLASSIFIER_FILE, PRIOR_DIRECTORY = "control.safetensors", "recogniser.safetensors", "prior"
SPREAD_FILE = "spread.json"

ImageSize = Annotated[int, Field(ge=16, le=2048)]  # Side of a square, in pixels.
Width = Annotated[int, Field(ge=8, le=2048, multiple_of=8)]
Widths = Annotated[tuple[Width, ...], Field(min_length=1, max_length=5)]


@dataclass(frozen=True)
class ImageLossConfig:
    """Weights of the losses on decoded images. Eq. 5 has ν for `l1` and νμ for `saturation_value`."""

    l1: NonNegativeFloat = 1.0
    saturation_value: NonNegativeFloat = 0.0
    lpips: NonNegativeFloat = 0.0
    features: NonNegativeFloat = 0.0  # MSE between EfficientNet features.
    adversarial: NonNegativeFloat = 0.0  # A discriminator on those features.
    lpips_crop_size: ImageSize = 48  # LPIPS uses one random crop, because VGG dominates the cost of a step.
    features_scale_factor: Annotated[float, Field(ge=1, le=4)] = 1.0  # Upscaling emphasises finer texture.


@dataclass(frozen=True)
class FineConfig:
    condition: Literal["coarse", "wall", "external"] = "coarse"
    autoencoder_branch: bool = True  # False gives plain ControlNet.
    size: Annotated[int, Field(ge=0, le=2048)] = 0  # Image side in pixels; 0 is the prior's native size.
    start: Annotated[float, Field(gt=0, le=1)] = 0.7  # SDEdit strength; 1 starts from pure noise.
    steps: Annotated[int, Field(ge=1, le=200)] = 2  # Number of DDIM steps.

    @property
    def allows_flip(self) -> bool:
        """Whether flip augmentation is valid. It is not for wall photos, because a rig is asymmetric."""
        return self.condition != "wall"


@dataclass(frozen=True)
class ClassifierConfig:
    name: Annotated[str, Field(pattern=r"^\w[\w.]*$")] = "efficientnet_b0.ra_in1k"  # A timm model name.
    size: Annotated[int, Field(ge=64, le=1024)] = 96


@dataclass(frozen=True)
class FineTrainingConfig:
    pretrained: bool = True  # Initialise from the shipped or --init weights where the architecture matches.
    network: FineConfig = FineConfig()
    classifier: ClassifierConfig = ClassifierConfig()
    loss: ImageLossConfig = ImageLossConfig(
        1.5, 1.0, 5.0, 0.8, 0.1, lpips_crop_size=96, features_scale_factor=1.82
    )
    decoded_fraction: UnitInterval = 1.0  # Fraction of each batch that is decoded for `loss`.
    through_sampler: bool = True  # True decodes the sampler's output, False L_Diff's one-step estimate.
    trainer: TrainerConfig = TrainerConfig(batch=4, ema_decay=0.995, max_grad_norm=1.0, validate_every=200)
    classifier_batch_size: Annotated[int, Field(ge=2)] = 32
    classification: StageConfig = StageConfig(
        100, "adamw", 3e-4, weight_decay=0.05, warmup_fraction=0.1, decay_fraction=0.9
    )
    control: StageConfig = StageConfig(
        800, "muon", 3e-4, weight_decay=0.05, warmup_fraction=0.05, decay_fraction=0.7
    )


@dataclass(frozen=True)
class PriorConfig:
    size: ImageSize = 96
    autoencoder_widths: Widths = (16, 32, 48)  # Each level after the first halves the resolution.
    latent_channels: PositiveInt = 4
    widths: Widths = (48, 96, 128)  # Of the UNet's levels.
    layers_per_block: PositiveInt = 1
    prompt_tokens: PositiveInt = 4
    prompt_dim: PositiveInt = 32

    def __post_init__(self) -> None:
        if self.size % (stride := 2 ** (len(self.autoencoder_widths) + len(self.widths) - 2)):
            raise ValueError(f"size must be a multiple of {stride} for these widths, got {self.size}")


@dataclass(frozen=True)
class PriorTrainingConfig:
    network: PriorConfig = PriorConfig()
    loss: ImageLossConfig = ImageLossConfig(1.0, 0.0, 0.3, 0.15, 0.0, lpips_crop_size=32)
    kl: NonNegativeFloat = 1e-3
    min_crop_size: NonNegativeInt = 32  # Of the autoencoder's random crops; 0 trains on whole scenes.
    label_dropout_prob: UnitInterval = 0.2  # Probability that the denoiser gets the empty prompt.
    trainer: TrainerConfig = TrainerConfig(
        batch=16, cpu_batch=16, ema_decay=0.995, max_grad_norm=1.0, validate_every=500
    )
    autoencoder: StageConfig = StageConfig(
        1500, "muon", 5e-3, weight_decay=0.01, warmup_fraction=0.03, decay_fraction=0.7
    )
    denoiser: StageConfig = StageConfig(
        4500, "muon", 3e-3, weight_decay=0.05, warmup_fraction=0.02, decay_fraction=0.6
    )


@dataclass(frozen=True)
class ClassifierMetadata:
    network: ClassifierConfig
    classes: tuple[str, ...]

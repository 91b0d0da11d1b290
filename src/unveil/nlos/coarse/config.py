"""Configuration of the coarse stage. The defaults are those of the `compact` preset."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from unveil.baselines.config import FactoryName, FactoryOptions, check_factory_options
from unveil.files.config import UnitInterval
from unveil.training.config import StageConfig, TrainerConfig

ImageSize = Annotated[int, Field(ge=8, le=1024)]  # Side of a square, in pixels.


@dataclass(frozen=True)
class Levels:
    """Channel width and residual block count of each level. Each level halves the resolution."""

    widths: Annotated[tuple[Annotated[int, Field(ge=2, le=2048)], ...], Field(min_length=1)]
    blocks: tuple[Annotated[int, Field(ge=0, le=32)], ...]

    def __post_init__(self) -> None:
        if len(self.widths) != len(self.blocks):
            raise ValueError(f"widths {self.widths} and blocks {self.blocks} must have the same length")


@dataclass(frozen=True)
class AutoencoderConfig:
    size: ImageSize = 96  # Scenes are resized to size×size.
    patch_size: Literal[1, 2, 4, 8] = 4  # Stride of the stem convolution.
    levels: Levels = Levels((32,), (2,))  # The latent has the resolution of the last level.
    latent_channels: PositiveInt = 8  # n_d
    codebook_size: NonNegativeInt = 256  # n_c; 0 disables quantisation.
    flat_latent_dim: NonNegativeInt = 0  # Above 0, the latent is one vector of this length, as in NLOS-OT.


@dataclass(frozen=True)
class CoarseConfig:
    source: Literal["linear", "wall"] = "linear"
    parallel: bool = True  # False removes the sub encoder and the fusion module.
    mixing: bool = True  # False removes the position embeddings and the token-mixing layers.
    autoencoder: AutoencoderConfig = AutoencoderConfig()
    main: Levels = Levels((24, 32, 48), (0, 1, 1))
    sub: Levels = Levels((48, 80, 128), (1, 2, 3))
    factory: FactoryName | None = None  # Replaces the architecture; `source` and `autoencoder.size` apply.
    options: FactoryOptions | None = None

    def __post_init__(self) -> None:
        check_factory_options(self.factory, self.options)
        if self.factory:
            return
        size, min_depth = self.autoencoder.size, len(self.autoencoder.levels.widths)
        for name, depth in (("main", len(self.main.widths)), ("sub", len(self.sub.widths))):
            if depth < min_depth:
                raise ValueError(f"{name}.widths needs at least {min_depth} entries, got {depth}")
            if size % (stride := self.autoencoder.patch_size * 2 ** (depth - 1)):
                raise ValueError(f"autoencoder.size must be a multiple of {stride} for {name}, got {size}")


@dataclass(frozen=True)
class CoarseLossConfig:
    codebook: NonNegativeFloat = 1.0  # α in Eq. 2
    commitment: NonNegativeFloat = 0.25  # β in Eq. 2
    transport: NonNegativeFloat = 0.1  # L_ot in Eq. 4, whose λ is l1 / transport.
    l1: NonNegativeFloat = 1.0
    perceptual: NonNegativeFloat = 0.0001
    vgg_blocks: Annotated[int, Field(ge=1, le=5)] = 2
    vgg_crop_size: ImageSize = 32  # The perceptual loss uses one random crop of this size.
    vgg_batch_fraction: UnitInterval = 0.25  # Fraction of each batch in the perceptual loss.

    def __post_init__(self) -> None:
        if not self.transport + self.l1 + self.perceptual:
            raise ValueError("one of transport, l1 and perceptual must be greater than 0")


@dataclass(frozen=True)
class CoarseTrainingConfig:
    pretrained: bool = True  # Initialise from the shipped or --init weights where the architecture matches.
    network: CoarseConfig = CoarseConfig()
    loss: CoarseLossConfig = CoarseLossConfig()
    varied: UnitInterval = 0.8  # Probability of flip, shift and colour augmentation of a linear estimate.
    trainer: TrainerConfig = TrainerConfig(
        batch=16, cpu_batch=16, ema_decay=0.995, max_grad_norm=1.0, validate_every=200
    )
    autoencoder: StageConfig = StageConfig(200, "muon", 5e-3, warmup_fraction=0.05, decay_fraction=0.7)
    mapping: StageConfig = StageConfig(
        1000, "muon", 5e-4, weight_decay=0.1, warmup_fraction=0.03, decay_fraction=0.9
    )

    def __post_init__(self) -> None:
        if (self.network.parallel or self.network.factory) and not self.loss.l1 + self.loss.perceptual:
            name = "network.factory" if self.network.factory else "the sub encoder"
            raise ValueError(f"{name} needs loss.l1 or loss.perceptual greater than 0; both are 0")


@dataclass(frozen=True)
class CoarseScore:
    """Mean PSNR in dB over `count` held-out pairs."""

    count: int
    psnr: float
    linear_psnr: float


@dataclass(frozen=True)
class CoarseMetadata:
    network: CoarseConfig
    score: CoarseScore

"""The config of reflection training, and its presets."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from pydantic import NonNegativeFloat, PositiveFloat

from unveil.files.config import override_config, read_toml
from unveil.files.errors import UsageError
from unveil.reflection.promptrr.config import Dinov2Config, NetworkConfig, PromptConfig
from unveil.reflection.synthesis.config import DataConfig
from unveil.training.config import StageConfig, TrainerConfig


@dataclass(frozen=True)
class LossConfig:
    """Weights of the terms. The defaults are the paper's Eq. 9."""

    l1: NonNegativeFloat = 1.0
    rms: NonNegativeFloat = 0.0
    tone_matched_rms: NonNegativeFloat = 0.0
    gradient: NonNegativeFloat = 0.0
    perceptual: NonNegativeFloat = 0.0
    # Above 0, an image's loss L becomes log(1 + L / knee). As in decibels, halving a weak reflection then
    # gains nearly as much as halving a strong one. An untrained network does not converge with it.
    knee: NonNegativeFloat = 0.0
    diffusion: PositiveFloat = 1.0
    gate: NonNegativeFloat = 0.02  # Only for a network that has a gate.

    def __post_init__(self) -> None:
        if not self.l1 + self.rms + self.tone_matched_rms + self.gradient:
            raise ValueError("at least one of l1, rms, tone_matched_rms and gradient must be greater than 0")


@dataclass(frozen=True)
class ReflectionConfig:
    network: NetworkConfig
    data: DataConfig
    loss: LossConfig
    trainer: TrainerConfig
    pretrain: StageConfig
    diffusion: StageConfig
    joint: StageConfig
    finetune: StageConfig  # Joint training from --init, which replaces the other three.


Preset = Literal["compact", "base", "paper"]

_SMALL_PROMPT = PromptConfig(
    dim=64,
    num_tokens=4,
    encoder_width=32,
    encoder_blocks=1,
    encoder_stride=4,
    prediction_type="prompt",
    denoiser_layers=2,
)

PRESETS: dict[Preset, ReflectionConfig] = {
    "compact": ReflectionConfig(
        NetworkConfig(
            width=40,
            blocks=(1, 1, 1, 2),
            heads=(1, 2, 4, 4),
            stride=4,
            backbone=True,
            convolution=True,
            head="affine",
            gate=True,
            working_size=224,
            fast_scales=(0.72,),
            best_scales=(1.0, 1.0, 1.36, 1.79),
            averaging_gain=1.1,
            prompt=_SMALL_PROMPT,
        ),
        DataConfig(),
        LossConfig(l1=0.0, rms=0.5, tone_matched_rms=1.0, gradient=1.5, diffusion=0.005, gate=0.03),
        TrainerConfig(ema_decay=0.998, max_grad_norm=1.0, validate_every=500),
        pretrain=StageConfig(1200, "muon", 3.5e-3, weight_decay=0.05, warmup_fraction=0.1),
        diffusion=StageConfig(300, "muon", 2e-3, weight_decay=0.05, warmup_fraction=0.05, decay_fraction=0.5),
        joint=StageConfig(
            10500, "muon", 3.5e-3, weight_decay=0.05, warmup_fraction=0.01, decay_fraction=0.85
        ),
        finetune=StageConfig(1000, "muon", 5e-4, weight_decay=0.05, warmup_fraction=0.05, decay_fraction=0.7),
    ),
    "base": ReflectionConfig(
        NetworkConfig(
            width=64,
            blocks=(1, 2, 2, 2),
            heads=(1, 2, 4, 4),
            stride=4,
            backbone=True,
            dinov2=Dinov2Config(),
            convolution=True,
            head="residual_affine",
            gate=True,
            gate_range=(0.3, 0.7),
            working_size=384,
            fast_scales=(0.46,),
            prompt=_SMALL_PROMPT,
        ),
        DataConfig(
            patch=(384, 384, 384, 256, 384, 384, 384, 176),
            short_side=(384, 549),
            real=0.125,
            moved=0.0725,
            clean=0.15,
            shrunk=0.1,
            built=0.0,
            glare=0.0,
        ),
        LossConfig(
            l1=0.0, rms=0.7, tone_matched_rms=1.0, gradient=1.5, perceptual=0.12, diffusion=0.002, gate=0.01
        ),
        TrainerConfig(batch=40, cpu_batch=2, ema_decay=0.998, max_grad_norm=0.5, validate_every=1000),
        pretrain=StageConfig(600, "muon", 7e-4, weight_decay=0.05, warmup_fraction=0.3),
        diffusion=StageConfig(100, "muon", 7e-4, weight_decay=0.05, warmup_fraction=0.1),
        joint=StageConfig(12000, "muon", 7e-4, weight_decay=0.05, warmup_fraction=0.01, decay_fraction=0.7),
        finetune=StageConfig(1000, "muon", 2e-4, weight_decay=0.05, warmup_fraction=0.05, decay_fraction=0.7),
    ),
    "paper": ReflectionConfig(
        NetworkConfig(),
        # `real` is the paper's 90 real pairs among 7,643 syntheses.
        DataConfig(
            "ceilnet",
            128,
            (224, 384),
            real=90 / (90 + 7643),
            moved=0.0,
            clean=0.0,
            shrunk=0.0,
            built=0.0,
            glare=0.0,
            vary_scenes=False,
            vary_light=False,
            align_pairs=False,
        ),
        LossConfig(),
        TrainerConfig(cpu_batch=1),
        pretrain=StageConfig(200_000, "adamw", weight_decay=0.01),
        diffusion=StageConfig(20_000, "adam"),
        joint=StageConfig(280_000, "adam"),
        finetune=StageConfig(20_000, "adam"),
    ),
}


def load_config(
    preset: Preset | None, path: Path | None, network: NetworkConfig | None = None
) -> ReflectionConfig:
    """A preset with the overrides in the TOML file `path`. `network` is that of a model given as --init."""
    if network is None:
        config = PRESETS[preset or "compact"]
    else:
        model_preset: Preset = (
            "base" if network.dinov2 else "compact" if network.head == "affine" else "paper"
        )
        if preset not in (None, model_preset):
            raise UsageError(f"--init gives a {model_preset} model, but --preset is {preset}")
        config = replace(PRESETS[model_preset], network=network)
    return override_config(config, read_toml(path), path) if path else config

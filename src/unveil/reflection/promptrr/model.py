"""The complete PromptRR model (Fig. 2)."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from unveil.backbones.features import FeaturePyramid
from unveil.reflection.promptrr.backbone import AdapterOutput, Dinov2Adapter, Dinov2Encoder, Dinov2Pyramid
from unveil.reflection.promptrr.config import NetworkConfig
from unveil.reflection.promptrr.encoder import FrequencyPromptEncoder
from unveil.reflection.promptrr.generator import PromptGenerator
from unveil.reflection.promptrr.heads import AffineHead, PixelHead, ReflectionGate, ResidualAffineHead
from unveil.reflection.promptrr.promptformer import PromptFormer

type FrozenFeatures = dict[str, list[Tensor]]  # Of each backbone in which no layer trains, by its name.


class PreparedInput(NamedTuple):
    """A batch of photos, with the backbone's features."""

    image: Tensor  # B×3×H×W, unmodified.
    pixels: Tensor  # B×H′×W′×3, padded, in −2 to 2.
    features: list[Tensor]  # The backbone's, finest first; empty without a backbone.
    adapted: AdapterOutput | None


class Restoration(NamedTuple):
    transmission: Tensor  # B×3×H×W, neither gated nor clamped.
    gate_logit: Tensor | None


class PromptRR(nn.Module):
    """Maps photos through glass to their transmission layers. Both are B×3×H×W sRGB in 0–1, of any size.

    `pretrained` downloads the backbone, which is unnecessary before `load_state_dict`.
    """

    def __init__(self, config: NetworkConfig, pretrained: bool = False) -> None:
        super().__init__()
        self.config = config
        self.backbone = _build_backbone(config, pretrained)
        # The last three levels are PromptFormer's. A finer one goes to the head.
        widths = () if self.backbone is None else self.backbone.widths
        if config.prompt.enabled:
            self.target_encoder = FrequencyPromptEncoder(config.prompt, 6)
            self.generator = PromptGenerator(config.prompt, context_dim=widths[-1] if widths else 0)
        self.promptformer = PromptFormer(config, widths[-3:])
        self.head = _build_head(config, sum(widths[:-3]))
        self.gate = ReflectionGate(config.widths[-1]) if config.gate else None
        self.adapter = (
            Dinov2Adapter(config.adapter, config.widths[:3], pretrained) if config.adapter else None
        )

    @property
    def dinov2_encoders(self) -> dict[str, Dinov2Encoder]:
        return {name: child for name, child in self.named_children() if isinstance(child, Dinov2Encoder)}

    @property
    def frozen_prefixes(self) -> tuple[str, ...]:
        """The state dict prefixes of the weights that no stage trains."""
        encoders = self.dinov2_encoders
        layers = (f"{name}.{layer}." for name, encoder in encoders.items() for layer in encoder.frozen_names)
        return (*layers, *(() if "backbone" in encoders else ("backbone.",)))

    def forward(self, image: Tensor) -> Tensor:
        inputs = self.prepare_input(image)
        prompts = self.generate_prompts(inputs) if self.config.prompt.enabled else None
        return self.apply_gate(inputs, self.restore_image(inputs, prompts))

    def extract_frozen_features(self, image: Tensor) -> FrozenFeatures:
        padded, features = self._pad_image(image), {}
        if isinstance(self.backbone, FeaturePyramid):
            features["backbone"] = self.backbone(padded)
        if self.adapter is not None and not self.adapter.learning_rate_scales:
            features["adapter"] = self.adapter.extract_features(padded)
        return features

    def prepare_input(self, image: Tensor, frozen: FrozenFeatures | None = None) -> PreparedInput:
        """`frozen` is an earlier result of `extract_frozen_features` for `image`."""
        padded, frozen = self._pad_image(image), frozen or {}
        features = [] if self.backbone is None else frozen.get("backbone") or self.backbone(padded)
        adapted = None
        if self.adapter is not None:
            adapted = self.adapter(frozen.get("adapter") or self.adapter.extract_features(padded))
        return PreparedInput(image, _normalize_pixels(padded), features, adapted)

    def encode_target_prompts(self, inputs: PreparedInput, target: Tensor) -> Tensor:
        """The B×2×dim prompts of pre-training, from the ground truth `target` and the photo together."""
        return self.target_encoder(torch.cat([_normalize_pixels(self._pad_image(target)), inputs.pixels], -1))

    def generate_prompts(self, inputs: PreparedInput) -> Tensor:
        return self.generator(self.encode_condition(inputs))

    def encode_condition(self, inputs: PreparedInput) -> Tensor:
        context = inputs.features[-1].mean((1, 2)) if inputs.features else None
        return self.generator.condition(inputs.pixels, context)

    def restore_image(self, inputs: PreparedInput, prompts: Tensor | None) -> Restoration:
        offsets, logit_offset = inputs.adapted or ((), None)
        x, bottleneck = self.promptformer(inputs.pixels, inputs.features[-3:], prompts, offsets)
        residual = self.head(x, inputs.pixels, inputs.features[:-3])
        gate_logit = None if self.gate is None else self.gate(bottleneck, residual)
        if gate_logit is not None and logit_offset is not None:
            gate_logit = gate_logit + logit_offset
        height, width = inputs.image.shape[2:]
        residual = residual.permute(0, 3, 1, 2).narrow(2, 0, height).narrow(3, 0, width)
        return Restoration(inputs.image + residual, gate_logit)

    def apply_gate(self, inputs: PreparedInput, restored: Restoration) -> Tensor:
        """Clamp to 0–1, and scale the correction from 0 to 1 as the gate's probability spans `gate_range`."""
        transmission = restored.transmission.clamp(0, 1)
        if restored.gate_logit is None:
            return transmission
        lower, upper = self.config.gate_range
        weight = ((restored.gate_logit.sigmoid() - lower) / (upper - lower)).clamp(0, 1)
        return inputs.image + weight[:, None, None, None] * (transmission - inputs.image)

    def _pad_image(self, image: Tensor) -> Tensor:
        multiple = self.config.size_multiple
        bottom, right = ((side + multiple - 1) // multiple * multiple - side for side in image.shape[2:])
        return F.pad(image, (0, right, 0, bottom), mode="replicate")


def _build_backbone(config: NetworkConfig, pretrained: bool) -> FeaturePyramid | Dinov2Pyramid | None:
    if not config.backbone:
        return None
    return Dinov2Pyramid(config.dinov2, pretrained) if config.dinov2 else FeaturePyramid(pretrained)


def _build_head(config: NetworkConfig, feature_width: int) -> nn.Module:
    match config.head:
        case "pixels":
            return PixelHead(config.width, config.stride)
        case "affine":
            return AffineHead(config.width, feature_width)
        case "residual_affine":
            return ResidualAffineHead(config.width)


def _normalize_pixels(image: Tensor) -> Tensor:
    return (4 * image - 2).permute(0, 2, 3, 1).contiguous()

"""Output heads: from PromptFormer's features to the residual that removes the reflection."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from unveil.reflection.promptrr.layers import (
    Conv3x3,
    build_mlp,
    pixel_shuffle,
    pixel_unshuffle,
    zero_parameters,
)


class PixelHead(nn.Module):
    """The paper's head: a residual for each pixel, B×H×W×3."""

    def __init__(self, width: int, stride: int) -> None:
        super().__init__()
        self.stride = stride
        self.residual = zero_parameters(Conv3x3(width, 3 * stride**2))

    def forward(self, x: Tensor, pixels: Tensor, features: list[Tensor]) -> Tensor:
        return pixel_shuffle(self.residual(x), self.stride)


class AffineHead(nn.Module):
    """gain · pixels + offset for each colour, predicted at half size, which preserves the photo's detail.

    Two more gains scale the deviation from the local mean. Suppressing a reflection's edge then takes one
    coefficient, not a gain and an offset that must cancel.
    """

    WIDTH = 16
    RADII = (4, 16)  # Of the local means, in pixels.
    SCALE = 0.2  # Corrections are small relative to the features; with this, one learning rate suits both.

    def __init__(self, width: int, feature_width: int) -> None:
        super().__init__()
        self.upsample = nn.Linear(width, 4 * self.WIDTH)
        self.guide = nn.Linear(3 + feature_width, self.WIDTH)
        self.refine = Conv3x3(self.WIDTH, self.WIDTH)
        self.affine = zero_parameters(Conv3x3(self.WIDTH, 6 + len(self.RADII)))

    def forward(self, x: Tensor, pixels: Tensor, features: list[Tensor]) -> Tensor:
        image = pixels.permute(0, 3, 1, 2)
        half_size = F.avg_pool2d(image, 2).permute(0, 2, 3, 1)
        x = pixel_shuffle(self.upsample(x), 2) + self.guide(torch.cat([half_size, *features], dim=-1))
        maps = self.SCALE * self.affine(x + F.gelu(self.refine(x))).permute(0, 3, 1, 2)
        gain, offset, *contrasts = _upsample_map(maps, 2).split([3, 3] + [1] * len(self.RADII), dim=1)
        residual = gain * image + offset / 4
        for contrast, radius in zip(contrasts, self.RADII, strict=True):
            residual = residual + contrast / 2 * (image - _upsample_map(F.avg_pool2d(image, radius), radius))
        return residual.permute(0, 2, 3, 1)


class ResidualAffineHead(nn.Module):
    """`AffineHead`'s gains for each 2×2 block, plus a residual for each pixel, for sharp reflections."""

    WIDTH = 32

    def __init__(self, width: int) -> None:
        super().__init__()
        self.upsample = nn.Linear(width, 4 * self.WIDTH)
        self.guide = nn.Linear(12, self.WIDTH)
        self.blocks = nn.ModuleList(
            nn.Sequential(Conv3x3(self.WIDTH, self.WIDTH), nn.GELU(), Conv3x3(self.WIDTH, self.WIDTH))
            for _ in range(2)
        )
        # 12 residuals, 3 gains and 2×3 contrast gains, padded to a multiple of 8 for GPU kernels.
        self.output = zero_parameters(Conv3x3(self.WIDTH, 24))

    def forward(self, x: Tensor, pixels: Tensor, features: list[Tensor]) -> Tensor:
        blocks = pixel_unshuffle(pixels, 2)  # B×H/2×W/2×(4·3).
        x = pixel_shuffle(self.upsample(x), 2) + self.guide(blocks)
        for block in self.blocks:
            x = x + block(x)
        maps = AffineHead.SCALE * self.output(x).float()
        offset, gain, *contrasts, _ = maps.split([12, 3, 3, 3, 3], dim=-1)
        residual = offset / 4 + gain.repeat(1, 1, 1, 4) * blocks
        for contrast, radius in zip(contrasts, AffineHead.RADII, strict=True):
            local_mean = _upsample_map(F.avg_pool2d(pixels.permute(0, 3, 1, 2), radius), radius)
            deviation = blocks - pixel_unshuffle(local_mean.permute(0, 2, 3, 1), 2)
            residual = residual + contrast.repeat(1, 1, 1, 4) / 2 * deviation
        return pixel_shuffle(residual, 2)


def _upsample_map(x: Tensor, factor: int) -> Tensor:
    return F.interpolate(x, scale_factor=factor, mode="bilinear")


class ReflectionGate(nn.Module):
    """The logit, of shape B, that a photo has a reflection."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.classifier = build_mlp(2 * width + 1, 64, 1)

    def forward(self, bottleneck: Tensor, residual: Tensor) -> Tensor:
        x = self.norm(bottleneck)
        log_energy = (residual.detach().square().mean((1, 2, 3))[:, None] + 1e-6).log() + 7  # 0 at 30 dB.
        return self.classifier(torch.cat([x.mean((1, 2)), x.amax((1, 2)) / 2, log_energy], dim=1))[:, 0]

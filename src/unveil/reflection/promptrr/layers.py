"""The Haar wavelet and other small operations on B×H×W×C features."""

import torch
from torch import Tensor, nn

NEGATIVE_SLOPE = 0.1  # Of every leaky ReLU.


def compute_haar_dwt(x: Tensor) -> tuple[Tensor, Tensor]:
    """The orthonormal Haar transform (WT): the low band, B×H/2×W/2×C, and the three high bands, …×3C."""
    low, *high = _apply_hadamard(*pixel_unshuffle(x, 2).chunk(4, dim=-1))
    return low, torch.cat(high, dim=-1)


def compute_haar_idwt(low: Tensor, high: Tensor) -> Tensor:
    """IWT, the exact inverse of `compute_haar_dwt`."""
    return pixel_shuffle(torch.cat(_apply_hadamard(low, *high.chunk(3, dim=-1)), dim=-1), 2)


def _apply_hadamard(a: Tensor, b: Tensor, c: Tensor, d: Tensor) -> list[Tensor]:
    """Multiply by the orthonormal 4×4 Hadamard matrix, which is its own inverse."""
    ab_sum, ab_diff, cd_sum, cd_diff = a + b, a - b, c + d, c - d
    return [(ab_sum + cd_sum) / 2, (ab_diff + cd_diff) / 2, (ab_sum - cd_sum) / 2, (ab_diff - cd_diff) / 2]


def pixel_unshuffle(x: Tensor, factor: int) -> Tensor:
    """Move each factor×factor patch into the channels: B×H×W×C to B×H/factor×W/factor×factor²C."""
    batch, height, width, channels = x.shape
    patches = x.reshape(batch, height // factor, factor, width // factor, factor * channels).transpose(2, 3)
    return patches.flatten(3)


def pixel_shuffle(x: Tensor, factor: int) -> Tensor:
    """The inverse of `pixel_unshuffle`."""
    batch, height, width, channels = x.shape
    patches = x.reshape(batch, height, width, factor, channels // factor).transpose(2, 3)
    return patches.reshape(batch, height * factor, width * factor, channels // factor**2)


class Conv3x3(nn.Conv2d):
    """A 3×3 convolution on B×H×W×C. A 1×1 convolution in this layout is `nn.Linear`."""

    def __init__(self, in_channels: int, out_channels: int, groups: int = 1) -> None:
        super().__init__(in_channels, out_channels, 3, padding=1, groups=groups)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


def build_mlp(in_dim: int, hidden_dim: int, out_dim: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(in_dim, hidden_dim), nn.LeakyReLU(NEGATIVE_SLOPE), nn.Linear(hidden_dim, out_dim)
    )


def zero_parameters[Layer: nn.Module](layer: Layer) -> Layer:
    """Zero `layer`, so that an untrained residual branch leaves its input unchanged."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer

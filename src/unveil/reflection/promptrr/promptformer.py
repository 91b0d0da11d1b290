"""PromptFormer (Fig. 3): prompt blocks at three resolutions, joined by wavelet transforms."""

from collections.abc import Sequence

from torch import Tensor, nn

from unveil.reflection.promptrr.blocks import PromptGroup
from unveil.reflection.promptrr.config import NetworkConfig
from unveil.reflection.promptrr.layers import (
    Conv3x3,
    build_mlp,
    compute_haar_dwt,
    compute_haar_idwt,
    pixel_unshuffle,
)


class WaveletBridge(nn.Module):
    """Between two levels: the low band goes to the next, and the high bands skip to the inverse transform."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.down_proj, self.up_proj = nn.Linear(width, 2 * width), nn.Linear(2 * width, width)
        self.skip = build_mlp(3 * width, width, 3 * width)

    def downsample(self, x: Tensor) -> tuple[Tensor, Tensor]:
        low, high = compute_haar_dwt(x)
        return self.down_proj(low), self.skip(high)

    def upsample(self, x: Tensor, high: Tensor) -> Tensor:
        return compute_haar_idwt(self.up_proj(x), high)


class PromptFormer(nn.Module):
    """B×H×W×3 pixels and B×2×dim prompts to features at the finest level and at the bottleneck.

    `feature_widths` are those of the backbone's features at the three levels, if there is a backbone.
    `offsets` are added to the inputs of those levels as they are.
    """

    def __init__(self, config: NetworkConfig, feature_widths: Sequence[int]) -> None:
        super().__init__()
        self.stride = config.stride
        self.stem = Conv3x3(3 * config.stride**2, config.width)
        self.adapters = nn.ModuleList(map(nn.Linear, feature_widths, config.widths, strict=False))
        self.extract, self.reconstruct = PromptGroup(config, 0), PromptGroup(config, 0)
        self.encode1, self.decode1 = PromptGroup(config, 1), PromptGroup(config, 1)
        self.encode2, self.decode2 = PromptGroup(config, 2), PromptGroup(config, 2)
        self.bottleneck = PromptGroup(config, 3)
        self.bridge1, self.bridge2 = WaveletBridge(config.width), WaveletBridge(2 * config.width)

    def forward(
        self, pixels: Tensor, features: list[Tensor], prompts: Tensor | None, offsets: Sequence[Tensor] = ()
    ) -> tuple[Tensor, Tensor]:
        low, high, both = (None,) * 3 if prompts is None else (*prompts.unbind(1), prompts.flatten(1))

        def add_features(x: Tensor, level: int) -> Tensor:
            x = x + offsets[level] if offsets else x
            return x + self.adapters[level](features[level]) if features else x

        level0 = self.extract(add_features(self.stem(pixel_unshuffle(pixels, self.stride)), 0), both)
        x, bands1 = self.bridge1.downsample(level0)
        level1 = self.encode1(add_features(x, 1), low)
        x, bands2 = self.bridge2.downsample(level1)
        bottleneck = self.bottleneck(self.encode2(add_features(x, 2), low), low)
        x = self.decode2(bottleneck, high)
        x = self.decode1(self.bridge2.upsample(x, bands2) + level1, high)
        return self.reconstruct(self.bridge1.upsample(x, bands1) + level0, both), bottleneck

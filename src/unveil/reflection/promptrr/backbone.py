"""DINOv2 with layers that can be fine-tuned: as the only backbone, or beside another through an adapter."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from timm.layers import resample_patch_embed
from torch import Tensor, nn
from torch.nn import functional as F

from unveil.backbones.features import create_timm
from unveil.backbones.runtime import normalize_imagenet
from unveil.reflection.promptrr.config import Dinov2Config
from unveil.reflection.promptrr.layers import pixel_shuffle, pixel_unshuffle, zero_parameters

PATCH_SIZE = 16  # DINOv2's 14-pixel filters are resampled, so that tokens lie on PromptFormer's grid.


class Dinov2Encoder(nn.Module):
    """The pretrained layers. A subclass adds `projections`, which always train."""

    projections: nn.Module

    def __init__(self, config: Dinov2Config, pretrained: bool) -> None:
        super().__init__()
        self.config = config
        transformer = create_timm(f"vit_{config.size}_patch14_dinov2.lvd142m", pretrained)
        self.token_width = transformer.embed_dim
        self.embedding = TokenEmbedding(transformer)
        self.layers = transformer.blocks[: config.feature_layers[-1]]
        for module in self.layers.modules():
            if isinstance(module, nn.Linear):
                module.register_forward_pre_hook(_quantize_input)

    @property
    def learning_rate_scales(self) -> dict[str, float]:
        """The pretrained modules that train, by name. The embedding trains only together with every layer."""
        config, names = self.config, self._list_pretrained_names()
        count = (
            config.finetuned_layer_count if config.finetuned_layer_count < len(self.layers) else len(names)
        )
        return {
            name: config.learning_rate_scale * config.layer_decay**index
            for index, name in enumerate(names[:count])
        }

    @property
    def trainable_modules(self) -> list[nn.Module]:
        return [self.projections, *map(self.get_submodule, self.learning_rate_scales)]

    @property
    def frozen_names(self) -> list[str]:
        return self._list_pretrained_names()[len(self.learning_rate_scales) :]

    def _list_pretrained_names(self) -> list[str]:
        """Deepest first."""
        return [*(f"layers.{index}" for index in reversed(range(len(self.layers)))), "embedding"]

    def extract_features(self, image: Tensor) -> list[Tensor]:
        """sRGB B×3×H×W in 0–1, H and W multiples of 16, to the B×H/16×W/16×C tokens of `feature_layers`."""
        grid_shape = image.shape[2] // PATCH_SIZE, image.shape[3] // PATCH_SIZE
        tokens, features = self.embedding(image), []
        for depth, layer in enumerate(self.layers, start=1):
            tokens = layer(tokens)
            if depth in self.config.feature_layers:
                features.append(F.layer_norm(tokens[:, 1:], tokens.shape[-1:]).unflatten(1, grid_shape))
        return features


def _quantize_input(_: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    """Round each image's B×N×C tokens to 256 levels, as the export does, with a straight-through gradient.

    DINOv2 has outlier activations, so this changes its features enough that the network must train on them.
    """
    (x,) = inputs
    values = x.detach().float()
    span = values.amax((1, 2), keepdim=True).relu() - values.amin((1, 2), keepdim=True).clamp(max=0)
    step = span.clamp(min=1e-8) / 255
    return x + ((values / step).round() * step - values).to(x.dtype)


class Dinov2Pyramid(Dinov2Encoder):
    """An image to B×h×w×C features at strides 4, 8 and 16."""

    projections: nn.ModuleList

    def __init__(self, config: Dinov2Config, pretrained: bool) -> None:
        super().__init__(config, pretrained)
        width = self.token_width
        self.widths = (32, 128, width * len(config.feature_layers))
        self.projections = nn.ModuleList(
            [nn.Linear(2 * width, 16 * self.widths[0]), nn.Linear(2 * width, 4 * self.widths[1])]
        )

    def forward(self, image: Tensor) -> list[Tensor]:
        features = self.extract_features(image)
        return [
            pixel_shuffle(self.projections[0](torch.cat([features[0], features[-1]], dim=-1)), 4),
            pixel_shuffle(self.projections[1](torch.cat([features[1], features[-1]], dim=-1)), 2),
            torch.cat(features, dim=-1),
        ]


class AdapterOutput(NamedTuple):
    levels: list[Tensor]  # B×h×w×C, added to the inputs of PromptFormer's three levels.
    gate_logit: Tensor  # B, added to the gate's.


class Dinov2Adapter(Dinov2Encoder):
    """A second backbone whose outputs start at zero, so that adding it leaves a trained network unchanged."""

    HIDDEN_WIDTH = 384
    GAIN = 3  # On the outputs, which must catch up with layers that are already trained.

    projections: nn.ModuleDict

    def __init__(self, config: Dinov2Config, level_widths: Sequence[int], pretrained: bool) -> None:
        super().__init__(config, pretrained)
        self.output_widths = [width * 4 ** (2 - level) for level, width in enumerate(level_widths)]
        self.projections = nn.ModuleDict(
            {
                "hidden": nn.Linear(self.token_width * len(config.feature_layers), self.HIDDEN_WIDTH),
                "levels": zero_parameters(nn.Linear(self.HIDDEN_WIDTH, sum(self.output_widths))),
                "gate": zero_parameters(nn.Linear(2 * self.HIDDEN_WIDTH, 1)),
            }
        )

    def forward(self, features: list[Tensor]) -> AdapterOutput:
        """`features` are those of `extract_features`."""
        hidden = F.gelu(self.projections["hidden"](torch.cat(features, dim=-1)))
        fine, medium, coarse = (self.GAIN * self.projections["levels"](hidden)).split(self.output_widths, -1)
        pooled = torch.cat([hidden.mean((1, 2)), hidden.amax((1, 2)) / 4], dim=1)
        levels = [pixel_shuffle(fine, 4), pixel_shuffle(medium, 2), coarse]
        return AdapterOutput(levels, self.projections["gate"](pooled)[:, 0])


class TokenEmbedding(nn.Module):
    """B×3×H×W to B×(1 + HW/16²)×C: the class token, then each patch with its position embedding."""

    def __init__(self, transformer: nn.Module) -> None:
        super().__init__()
        pretrained = transformer.state_dict()
        filters = resample_patch_embed(pretrained["patch_embed.proj.weight"], [PATCH_SIZE, PATCH_SIZE])
        self.patches = nn.Linear(3 * PATCH_SIZE**2, len(filters))
        self.patches.load_state_dict(
            {"weight": filters.permute(0, 2, 3, 1).flatten(1), "bias": pretrained["patch_embed.proj.bias"]}
        )
        class_position, positions = pretrained["pos_embed"][:, :1], pretrained["pos_embed"][0, 1:]
        self.class_token = nn.Parameter(pretrained["cls_token"] + class_position)
        grid = positions.T.unflatten(1, (round(len(positions) ** 0.5), -1))
        self.positions = nn.Parameter(grid.contiguous())

    def forward(self, image: Tensor) -> Tensor:
        patches = self.patches(pixel_unshuffle(normalize_imagenet(image).permute(0, 2, 3, 1), PATCH_SIZE))
        row_matrix, column_matrix = map(self._build_resize_matrix, patches.shape[1:3])
        with torch.autocast(image.device.type, enabled=False):
            positions = row_matrix @ self.positions @ column_matrix.T
        tokens = (patches + positions.permute(1, 2, 0)).flatten(1, 2)
        return torch.cat([self.class_token.expand(image.shape[0], -1, -1), tokens], dim=1)

    def _build_resize_matrix(self, size: int) -> Tensor:
        """Linear interpolation of one axis of `positions` to `size`: ONNX Runtime's Resize is very slow."""
        grid_size, device = self.positions.shape[-1], self.positions.device
        centres = (torch.arange(size, device=device) + 0.5) / size
        if self.training:  # A square crop covers a random part of a wider frame.
            span = (0.68 + 0.6 * torch.rand((), device=device)).clamp(max=1)
            centres = centres * span + (1 - span) * torch.rand((), device=device)
        coordinates = (centres * grid_size - 0.5).clamp(0, grid_size - 1)
        return (1 - (coordinates[:, None] - torch.arange(grid_size, device=device)).abs()).relu()

"""SR3 (Saharia et al. 2021): pixel diffusion, conditioned by concatenating the input to the noisy image."""

from collections.abc import Sequence
from typing import Any, Literal

import torch
from diffusers import DDIMScheduler, UNet2DModel
from torch import Tensor, nn
from torch.nn import functional as F


class ConditionalDiffusion(nn.Module):
    """Images are B×3×H×W in 0–1. Sampling starts from fixed noise, so it is deterministic."""

    unet: Any  # diffusers resolves its classes lazily, so their attributes are untyped.
    scheduler: Any

    def __init__(self, unet: UNet2DModel, scheduler: DDIMScheduler, size_multiple: int) -> None:
        super().__init__()
        self.unet, self.scheduler, self.size_multiple = unet, scheduler, size_multiple

    def compute_losses(self, inputs: Tensor, targets: Tensor) -> dict[str, Tensor]:
        scheduler, clean = self.scheduler, 2 * targets - 1
        timesteps = torch.randint(len(scheduler.betas), (len(clean),), device=clean.device)
        noise = torch.randn_like(clean)
        prediction = self._predict_target(scheduler.add_noise(clean, noise, timesteps), timesteps, inputs)
        predicts_noise = scheduler.config.prediction_type == "epsilon"
        expected = noise if predicts_noise else scheduler.get_velocity(clean, noise, timesteps)
        return {"diffusion": F.mse_loss(prediction, expected)}

    def forward(self, inputs: Tensor) -> Tensor:
        noise = torch.randn(inputs.shape[1:], generator=torch.Generator().manual_seed(0))
        sample = noise.to(inputs).expand_as(inputs)
        for timestep in self.scheduler.timesteps:
            prediction = self._predict_target(sample, timestep, inputs)
            step = self.scheduler.step(prediction, timestep, sample, use_clipped_model_output=True)
            sample = step.prev_sample
        return (sample + 1) / 2

    def _predict_target(self, noisy: Tensor, timesteps: Tensor, inputs: Tensor) -> Tensor:
        return self.unet(torch.cat([2 * inputs - 1, noisy], 1), timesteps.to(noisy.device)).sample.float()


def build_sr3(
    widths: Sequence[int] = (64, 128, 256, 512, 512),
    layers_per_block: int = 2,
    prediction_type: Literal["epsilon", "v_prediction"] = "epsilon",
    sampling_steps: int = 50,
) -> nn.Module:
    """A U-Net with one level for each of `widths`, multiples of 8, and self-attention at its bottleneck."""
    if prediction_type not in ("epsilon", "v_prediction"):
        raise ValueError(f"prediction_type must be 'epsilon' or 'v_prediction', got {prediction_type!r}")
    if sampling_steps < 1:
        raise ValueError(f"sampling_steps must be at least 1, got {sampling_steps}")
    unet = UNet2DModel(
        in_channels=6,
        out_channels=3,
        block_out_channels=tuple(widths),
        down_block_types=("DownBlock2D",) * len(widths),
        up_block_types=("UpBlock2D",) * len(widths),
        layers_per_block=layers_per_block,
        attention_head_dim=widths[-1],
        norm_num_groups=8,
    )
    scheduler: Any = DDIMScheduler(prediction_type=prediction_type, timestep_spacing="trailing")
    scheduler.set_timesteps(sampling_steps)
    return ConditionalDiffusion(unet, scheduler, 2 ** (len(widths) - 1))

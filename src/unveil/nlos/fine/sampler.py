"""DDIM sampling, from pure noise or from a noised initial estimate (SDEdit; Meng et al. 2022)."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from unveil.nlos.fine.prior import Prior

Denoiser = Callable[[Tensor, Tensor], Tensor]  # (noisy latents, timesteps) -> UNet output


def sample_ddim(
    prior: Prior, predict: Denoiser, latents: Tensor, noise: Tensor, strength: float, step_count: int
) -> Tensor:
    """Noise `latents` to the fraction `strength` of the schedule, then denoise in `step_count` equal steps.

    `DDIMScheduler.step` has a fixed stride over the whole schedule, so it cannot start at any timestep.
    """
    for t in np.linspace(strength * (prior.num_timesteps - 1), 0, step_count + 1)[:-1].tolist():
        timesteps = torch.full((len(latents),), round(t), device=latents.device)
        noisy = prior.scheduler.add_noise(latents, noise, timesteps)
        latents = prior.estimate_clean_latents(noisy, predict(noisy, timesteps), timesteps)
        alpha_cumprod = prior.scheduler.alphas_cumprod[round(t)]
        noise = (noisy - alpha_cumprod.sqrt() * latents) / (1 - alpha_cumprod).sqrt()
    return latents


def sample_stratified_timesteps(count: int, limit: float) -> Tensor:
    """Return one timestep from each of `count` equal strata of [0, `limit`), to reduce gradient variance."""
    return ((torch.randperm(count) + torch.rand(count)) / count * (limit - 1)).round().long()

"""A frozen prior, conditioned through its control branches. Images are B×3×size×size sRGB in 0–1."""

from functools import partial

import torch
from torch import Tensor, nn

from unveil.files.errors import ConfigError
from unveil.nlos.common.torch_network import TorchNetwork
from unveil.nlos.fine.config import FineConfig
from unveil.nlos.fine.control import ControlBranches, decode_with_residuals
from unveil.nlos.fine.prior import Prior
from unveil.nlos.fine.sampler import sample_ddim


class FineNetwork(nn.Module):
    def __init__(self, config: FineConfig, prior: Prior) -> None:
        super().__init__()
        size, stride = config.size or prior.size, prior.stride
        if size % stride or size < 16:
            raise ConfigError(f"fine.network.size must be at least 16 and a multiple of {stride}, got {size}")
        self.config, self.prior, self.size = config, prior, size
        self.latent_shape = prior.vae.config.latent_channels, size // stride, size // stride
        self.control = ControlBranches(prior, config.autoencoder_branch)

    def predict(self, noisy: Tensor, timesteps: Tensor, labels: Tensor, condition_latents: Tensor) -> Tensor:
        """ε_θ(z_t, c, t, E_ldm(I_CR)) of Eq. 5."""
        inputs = noisy, timesteps, self.prior.embed_labels(labels)
        down, mid = self.control.unet(*inputs, condition_latents, return_dict=False)
        residuals = {"down_block_additional_residuals": down, "mid_block_additional_residual": mid}
        return self.prior.unet(*inputs, **residuals).sample

    def decode(self, latents: Tensor, condition: Tensor) -> Tensor:
        if self.control.autoencoder is None:
            return self.prior.decode(latents)
        return decode_with_residuals(self.prior.vae, latents, self.control.autoencoder(condition))

    def sample_latents(self, condition_latents: Tensor, labels: Tensor, noise: Tensor) -> Tensor:
        """Add `noise` to `condition_latents` at the strength `config.start`, and denoise them."""
        predict = partial(self.predict, labels=labels, condition_latents=condition_latents)
        strength, step_count = self.config.start, self.config.steps
        return sample_ddim(self.prior, predict, condition_latents, noise, strength, step_count)

    def generate_images(self, condition: Tensor, labels: Tensor, noise: Tensor) -> Tensor:
        """Return I_FR. Each sample of `noise` has the shape `latent_shape`."""
        latents = self.sample_latents(self.prior.encode(condition), labels, noise)
        return self.decode(latents, condition).clamp(0, 1)

    def to_network(self) -> TorchNetwork:
        image, label = torch.zeros(1, 3, self.size, self.size), torch.ones(1, dtype=torch.int64)
        examples = {"image": image, "label": label, "noise": torch.zeros(1, *self.latent_shape)}
        return TorchNetwork(self, "generate_images", examples)

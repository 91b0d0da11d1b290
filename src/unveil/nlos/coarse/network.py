"""I_CR = D₁(𝓕[E_s(I_p), q(E_m(I_p))]) (Eq. 3). Images are B×3×H×W sRGB in 0–1."""

from abc import ABC, abstractmethod
from pathlib import Path

import torch
from torch import Tensor, nn

from unveil.backbones.runtime import select_device
from unveil.baselines.factory import FactoryNetwork
from unveil.baselines.trust import check_factory_trusted
from unveil.nlos.coarse.config import AutoencoderConfig, CoarseConfig, CoarseMetadata
from unveil.nlos.coarse.encoder_decoder import Decoder, Encoder
from unveil.nlos.coarse.fusion import FeatureFusion
from unveil.nlos.coarse.quantiser import Codebook
from unveil.nlos.common.serialization import read_config
from unveil.nlos.common.state_dict import load_weights
from unveil.nlos.common.tensor_ops import get_device, resize_images
from unveil.nlos.common.torch_network import TorchNetwork

IMAGE_MEAN, IMAGE_STD = 0.45, 0.25  # Of natural images in sRGB.
MAX_BATCH_PIXELS = 16 * 96 * 96


class Autoencoder(nn.Module):
    """E₁, the codebook and D₁. They train on scenes alone, so they are independent of the rig."""

    def __init__(self, config: AutoencoderConfig) -> None:
        super().__init__()
        self.encoder, self.decoder = Encoder(config, config.levels), Decoder(config)
        self.latent_dim = config.flat_latent_dim or config.latent_channels
        self.codebook = Codebook(config.codebook_size, self.latent_dim) if config.codebook_size else None

    def encode(self, scenes: Tensor) -> Tensor:
        return self.encoder((scenes - IMAGE_MEAN) / IMAGE_STD)

    def quantise(self, latent: Tensor) -> Tensor:
        return self.codebook(latent) if self.codebook else latent

    def decode(self, latent: Tensor) -> Tensor:
        return self.decoder(latent) * IMAGE_STD + IMAGE_MEAN


class ParallelEncoder(nn.Module):
    """E₂: the main encoder E_m, the optional sub encoder E_s, and their fusion module."""

    def __init__(self, config: CoarseConfig, latent_dim: int) -> None:
        super().__init__()
        options = {"use_norm": True, "mixing": config.mixing}
        self.main = Encoder(config.autoencoder, config.main, **options)
        self.sub = Encoder(config.autoencoder, config.sub, **options) if config.parallel else None
        self.fusion = FeatureFusion(latent_dim) if config.parallel else None


class CoarseModel(nn.Module, ABC):
    """The input normalisation and batching that every architecture of the coarse stage shares."""

    input_mean: Tensor
    input_std: Tensor

    def __init__(self, config: CoarseConfig) -> None:
        super().__init__()
        self.config, self.size = config, config.autoencoder.size
        self.register_buffer("input_mean", torch.full((3, self.size, self.size), IMAGE_MEAN))
        self.register_buffer("input_std", torch.tensor([IMAGE_STD]))

    def fit_input_statistics(self, inputs: Tensor) -> None:
        """Set `input_mean` and `input_std` from `inputs`. The per-pixel mean dominates wall photos."""
        inputs = resize_images(inputs, self.size)
        self.input_mean = inputs.mean(0)
        self.input_std = (inputs - self.input_mean).std().clamp_min(1e-6)[None]

    def normalise_inputs(self, inputs: Tensor) -> Tensor:
        return (resize_images(inputs, self.size) - self.input_mean) / self.input_std

    @abstractmethod
    def predict_batch(self, inputs: Tensor) -> Tensor:
        """Return B×3×size×size scenes, not clamped."""

    @torch.no_grad()
    def predict_scenes(self, inputs: Tensor) -> Tensor:
        batches = inputs.to(get_device(self)).split(max(1, MAX_BATCH_PIXELS // self.size**2))
        return torch.cat([self.predict_batch(batch).clamp(0, 1) for batch in batches])

    def to_network(self) -> TorchNetwork:
        return TorchNetwork(self, "predict_batch", {"image": torch.zeros(1, 3, self.size, self.size)})


class CoarseNetwork(CoarseModel):
    def __init__(self, config: CoarseConfig) -> None:
        super().__init__(config)
        self.autoencoder = Autoencoder(config.autoencoder)
        self.encoder = ParallelEncoder(config, self.autoencoder.latent_dim)
        self.to(memory_format=torch.channels_last)

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the decoder's input latent, the main feature F_m, and F_m before quantisation."""
        encoder, x = self.encoder, self.normalise_inputs(inputs)
        main = self.autoencoder.quantise(unquantised := encoder.main(x))
        latent = encoder.fusion(encoder.sub(x), main) if encoder.fusion and encoder.sub else main
        return latent, main, unquantised

    def predict_batch(self, inputs: Tensor) -> Tensor:
        return self.autoencoder.decode(self(inputs)[0])


class FactoryCoarseNetwork(CoarseModel):
    """The network of `config.factory` in place of the paper's."""

    def __init__(self, config: CoarseConfig) -> None:
        super().__init__(config)
        assert config.factory
        self.network = FactoryNetwork(config.factory, config.options)

    def prepare_images(self, inputs: Tensor) -> Tensor:
        """Give wall photos the mean and deviation of natural images. Linear estimates are unchanged."""
        return self.normalise_inputs(inputs) * IMAGE_STD + IMAGE_MEAN

    def predict_batch(self, inputs: Tensor) -> Tensor:
        return self.network(self.prepare_images(inputs))


def build_coarse_network(config: CoarseConfig) -> CoarseNetwork | FactoryCoarseNetwork:
    return FactoryCoarseNetwork(config) if config.factory else CoarseNetwork(config)


def load_coarse_network(path: Path) -> CoarseModel:
    config = read_config(path, CoarseMetadata).network
    if config.factory:
        check_factory_trusted(config.factory, path)
    network = build_coarse_network(config)
    load_weights(path, network)
    return network.to(select_device())

"""Train the coarse network: its autoencoder on the scenes (Eq. 2), then its parallel encoder (Eq. 4)."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from unveil.backbones.vgg import VggFeatures
from unveil.nlos.coarse.config import CoarseLossConfig, CoarseMetadata, CoarseTrainingConfig
from unveil.nlos.coarse.network import (
    CoarseModel,
    CoarseNetwork,
    FactoryCoarseNetwork,
    build_coarse_network,
    load_coarse_network,
)
from unveil.nlos.common.serialization import read_config
from unveil.nlos.common.state_dict import load_weights
from unveil.nlos.common.tensor_ops import (
    compute_mean_psnr,
    crop_pair_randomly,
    get_device,
    make_image_grid,
    resize_images,
)
from unveil.nlos.training.augmentation import AugmentedPairSampler
from unveil.nlos.training.dataset import ExampleSampler, ImageStore
from unveil.nlos.training.runs import RunManager
from unveil.training.budget import Budget
from unveil.training.run_directory import TrainingRun
from unveil.training.stage import Stage, ValidationResult


def train_coarse_network(
    inputs: ImageStore,
    scenes: ImageStore,
    held_out_count: int,
    config: CoarseTrainingConfig,
    init_path: Path,
    runs: RunManager,
    budget: Budget,
) -> tuple[CoarseModel, TrainingRun]:
    """Train from the compatible weights in `init_path`, validating on the first `held_out_count` pairs."""
    torch.manual_seed(config.trainer.seed)
    network, reusable = build_coarse_network(config.network), find_reusable_weights(config, init_path)
    held_out, indices = range(held_out_count), range(held_out_count, scenes.count)
    examples = inputs.read_batch(held_out), resize_images(scenes.read_batch(held_out), network.size)
    if reusable == "all":
        load_weights(init_path, network)
    elif config.network.source == "wall":
        network.fit_input_statistics(inputs.read_batch(indices[:200]))
    if reusable == "autoencoder":
        stored_autoencoder = load_coarse_network(init_path).get_submodule("autoencoder")
        network.get_submodule("autoencoder").load_state_dict(stored_autoencoder.state_dict())

    vgg = VggFeatures(config.loss.vgg_blocks) if config.loss.perceptual else nn.Identity()
    augmentation_prob = config.varied if config.network.source == "linear" else 0
    pair_sampler = AugmentedPairSampler(ExampleSampler((inputs, scenes), indices), augmentation_prob)
    if isinstance(network, FactoryCoarseNetwork):
        factory_losses = FactoryLosses(network, config.loss, vgg, *examples)
        callbacks = factory_losses.compute_losses, factory_losses.validate
        stages = [Stage("coarse", config.mapping, [network], pair_sampler, *callbacks)]
    else:
        losses = CoarseLosses(network, config.loss, vgg, *examples)
        callbacks = losses.compute_encoder_loss, losses.validate_encoder
        stages = [Stage("coarse", config.mapping, [network.encoder], pair_sampler, *callbacks)]
        if not reusable:
            sampler = ExampleSampler((scenes,), indices, random_flip=True)
            callbacks = losses.compute_autoencoder_loss, losses.validate_autoencoder
            stages.insert(
                0, Stage("autoencoder", config.autoencoder, [network.autoencoder], sampler, *callbacks)
            )
    modules = nn.ModuleDict({"network": network, "vgg": vgg})
    return network, runs.train(modules, stages, config, config.trainer, budget, ("vgg.",))


@dataclass
class CoarseLosses:
    network: CoarseNetwork
    config: CoarseLossConfig
    vgg: nn.Module
    held_out_inputs: Tensor
    held_out_scenes: Tensor

    def compute_autoencoder_loss(self, batch: list[Tensor]) -> dict[str, Tensor]:
        """Return the weighted terms of L_VQ."""
        autoencoder, scenes = self.network.autoencoder, resize_images(batch[-1], self.network.size)
        latent, config, terms = autoencoder.encode(scenes), self.config, {}
        if autoencoder.codebook:
            latent, codebook, commitment = autoencoder.codebook.quantise_with_losses(latent)
            terms = {"codebook": config.codebook * codebook, "commitment": config.commitment * commitment}
        return {"l1": F.l1_loss(autoencoder.decode(latent), scenes), **terms}

    def compute_encoder_loss(self, batch: list[Tensor]) -> dict[str, Tensor]:
        """Return the weighted terms of L_CRN."""
        autoencoder, config = self.network.autoencoder, self.config
        scenes = resize_images(batch[-1], self.network.size)
        latent, main, unquantised = self.network(batch[-2])
        target_latent = autoencoder.quantise(autoencoder.encode(scenes))
        terms = {"transport": config.transport * F.l1_loss(main, target_latent)}
        if autoencoder.codebook:  # As in Eq. 2. Without it the main feature diverges from the codebook.
            terms["commitment"] = config.commitment * F.mse_loss(unquantised, main.detach())
        if config.l1 or config.perceptual:
            terms |= _compute_image_losses(config, self.vgg, autoencoder.decode(latent), scenes)
        return terms

    def validate_autoencoder(self) -> ValidationResult:
        model, batches = self.network.autoencoder, self.held_out_scenes.to(get_device(self.network)).split(8)
        outputs = [model.decode(model.quantise(model.encode(batch))) for batch in batches]
        return _score_outputs(torch.cat(outputs), self.held_out_scenes)

    def validate_encoder(self) -> ValidationResult:
        outputs = self.network.predict_scenes(self.held_out_inputs)
        return _score_outputs(outputs, self.held_out_scenes, self.held_out_inputs)


@dataclass
class FactoryLosses:
    model: FactoryCoarseNetwork
    config: CoarseLossConfig
    vgg: nn.Module
    held_out_inputs: Tensor
    held_out_scenes: Tensor

    def compute_losses(self, batch: list[Tensor]) -> dict[str, Tensor]:
        """Return the network's own terms if it defines them, and otherwise those of Eq. 4's L_reg."""
        inputs, scenes = self.model.prepare_images(batch[-2]), resize_images(batch[-1], self.model.size)
        if self.model.network.defines_loss:
            return self.model.network.compute_losses(inputs, scenes)
        return _compute_image_losses(self.config, self.vgg, self.model.network(inputs), scenes)

    def validate(self) -> ValidationResult:
        outputs = self.model.predict_scenes(self.held_out_inputs)
        return _score_outputs(outputs, self.held_out_scenes, self.held_out_inputs)


def _compute_image_losses(
    config: CoarseLossConfig, vgg: nn.Module, output: Tensor, scenes: Tensor
) -> dict[str, Tensor]:
    terms = {"l1": config.l1 * F.l1_loss(output, scenes)}
    if config.perceptual:
        count = max(1, math.ceil(config.vgg_batch_fraction * len(scenes)))
        crops = crop_pair_randomly(config.vgg_crop_size, output[:count], scenes[:count])
        terms["perceptual"] = config.perceptual * F.mse_loss(*map(vgg, crops))
    return terms


def _score_outputs(outputs: Tensor, scenes: Tensor, *inputs: Tensor) -> ValidationResult:
    psnr = compute_mean_psnr(outputs, scenes)
    return ValidationResult({"psnr": psnr}, psnr, make_image_grid(*inputs, outputs, scenes))


def find_reusable_weights(config: CoarseTrainingConfig, path: Path) -> Literal["all", "autoencoder"] | None:
    """Return which weights of the coarse network in `path` can initialise `config.network`."""
    if not config.pretrained:
        return None
    if (stored := read_config(path, CoarseMetadata).network) == config.network:
        return "all"
    if stored.factory or config.network.factory:
        return None
    return "autoencoder" if stored.autoencoder == config.network.autoencoder else None

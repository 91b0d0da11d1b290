"""A latent diffusion model in diffusers' directory format, with the prompt embedding of each class.

Stable Diffusion's embeddings come from its CLIP text encoder. A small prior learns an embedding table.
"""

from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from diffusers import AutoencoderKL, DDIMScheduler, UNet2DConditionModel
from diffusers.utils import logging as diffusers_logging
from torch import Tensor, nn

from unveil.backbones.runtime import suppress_logging
from unveil.nlos.common.serialization import save_tensors, wrap_load_errors
from unveil.nlos.fine.config import PriorConfig
from unveil.nlos.fine.prior_download import PROMPTS_FILE, PromptTable, check_prior, read_prompts

PROMPT_TEMPLATE = "a photo of a {}"


class Prior(nn.Module):
    """Row 0 of `prompts` is the empty prompt, and row n that of `classes[n − 1]`."""

    def __init__(self, vae: Any, unet: Any, scheduler: Any, classes: Sequence[str], prompts: Tensor) -> None:
        super().__init__()
        self.vae, self.unet, self.scheduler, self.classes = vae, unet, scheduler, tuple(classes)
        self.prompts = nn.Embedding.from_pretrained(prompts.flatten(1).float())
        self.stride: int = 2 ** (len(vae.config.block_out_channels) - 1)
        self.size: int = self.stride * unet.config.sample_size
        self.num_timesteps: int = scheduler.config.num_train_timesteps

    @property
    def unknown_classes(self) -> list[str]:
        """The classes whose embedding equals that of the empty prompt."""
        empty, *prompts = self.prompts.weight
        return [name for name, prompt in zip(self.classes, prompts, strict=True) if prompt.equal(empty)]

    def embed_labels(self, labels: Tensor) -> Tensor:
        return self.prompts(labels).unflatten(1, (-1, self.unet.config.cross_attention_dim))

    def encode(self, images: Tensor) -> Tensor:
        """E_ldm: the posterior means, scaled to approximately unit variance."""
        return self.vae.encode(2 * images - 1).latent_dist.mode() * self.vae.config.scaling_factor

    def decode(self, latents: Tensor) -> Tensor:
        """D_ldm."""
        return (self.vae.decode(latents / self.vae.config.scaling_factor).sample + 1) / 2

    def compute_target(self, latents: Tensor, noise: Tensor, timesteps: Tensor) -> Tensor:
        """Return the UNet's regression target: `noise` as in Eq. 5, or the velocity for v-prediction."""
        return self.scheduler.get_velocity(latents, noise, timesteps) if self._is_v_prediction else noise

    def estimate_clean_latents(self, noisy: Tensor, prediction: Tensor, timesteps: Tensor) -> Tensor:
        """Return the estimate of z₀ from z_t = `noisy` and the UNet's `prediction`."""
        alpha_cumprod = self.scheduler.alphas_cumprod.to(noisy.device)[timesteps].view(-1, 1, 1, 1)
        if self._is_v_prediction:
            return alpha_cumprod.sqrt() * noisy - (1 - alpha_cumprod).sqrt() * prediction
        return (noisy - (1 - alpha_cumprod).sqrt() * prediction) / alpha_cumprod.sqrt()

    @property
    def _is_v_prediction(self) -> bool:
        return self.scheduler.config.prediction_type == "v_prediction"

    def save(self, directory: Path) -> None:
        for name in ("vae", "unet"):
            module = deepcopy(getattr(self, name)).half().to(memory_format=torch.contiguous_format)
            module.register_to_config(_name_or_path="")  # Do not store the local source path.
            module.save_pretrained(directory / name)
        self.scheduler.save_pretrained(directory / "scheduler")
        table = self.embed_labels(torch.arange(len(self.classes) + 1, device=self.prompts.weight.device))
        arrays = {"prompts": table.numpy(force=True)}
        save_tensors(directory / PROMPTS_FILE, PromptTable(self.classes), arrays)


def build_prior(config: PriorConfig, classes: Sequence[str]) -> Prior:
    """Return an untrained prior with Stable Diffusion's noise schedule. Only the mid block cross-attends."""
    vae_depth, unet_depth = len(config.autoencoder_widths), len(config.widths)
    vae = AutoencoderKL(
        down_block_types=("DownEncoderBlock2D",) * vae_depth,
        up_block_types=("UpDecoderBlock2D",) * vae_depth,
        block_out_channels=config.autoencoder_widths,
        latent_channels=config.latent_channels,
        norm_num_groups=2,
        sample_size=config.size,
        scaling_factor=1.0,
        mid_block_add_attention=False,
    )
    unet = UNet2DConditionModel(
        sample_size=config.size // 2 ** (vae_depth - 1),
        in_channels=config.latent_channels,
        out_channels=config.latent_channels,
        down_block_types=("DownBlock2D",) * unet_depth,
        up_block_types=("UpBlock2D",) * unet_depth,
        block_out_channels=config.widths,
        layers_per_block=config.layers_per_block,
        norm_num_groups=4,
        cross_attention_dim=config.prompt_dim,
        attention_head_dim=4,
    )
    scheduler = DDIMScheduler(
        beta_start=0.00085,
        beta_end=0.012,
        beta_schedule="scaled_linear",
        clip_sample=False,
        prediction_type="v_prediction",
    )
    prompts = torch.randn(len(classes) + 1, config.prompt_tokens, config.prompt_dim)
    return Prior(vae, unet, scheduler, classes, prompts)


def load_prior(directory: Path, classes: Sequence[str]) -> Prior:
    """Load a frozen prior with embeddings for `classes`. A class not in its table gets the empty prompt."""
    check_prior(directory)
    with wrap_load_errors(directory, "not a usable prior for diffusers"), suppress_logging(diffusers_logging):
        options = {"use_safetensors": True, "local_files_only": True, "low_cpu_mem_usage": False}
        vae = AutoencoderKL.from_pretrained(directory / "vae", **options)
        unet = UNet2DConditionModel.from_pretrained(directory / "unet", **options)
        scheduler = DDIMScheduler.from_config(DDIMScheduler.load_config(directory / "scheduler"))
        if unet.config.in_channels != vae.config.latent_channels or unet.config.addition_embed_type:
            raise ValueError("its UNet needs inputs besides latents and a prompt, as in inpainting and SDXL")
        if (directory / PROMPTS_FILE).exists():
            prompts = torch.tensor(read_prompts(directory, classes))
        else:
            prompts = _encode_prompts(directory, ["", *map(PROMPT_TEMPLATE.format, classes)])
    return Prior(vae, unet, scheduler, classes, prompts).requires_grad_(False).eval()


@torch.no_grad()
def _encode_prompts(directory: Path, texts: list[str]) -> Tensor:
    import transformers  # Deferred: the import takes seconds, and reconstruction does not need it.

    with suppress_logging(transformers.utils.logging):
        tokenizer = transformers.CLIPTokenizer.from_pretrained(directory / "tokenizer")
        encoder = transformers.CLIPTextModel.from_pretrained(
            directory / "text_encoder", use_safetensors=True, dtype=torch.float32
        )
    length = encoder.config.max_position_embeddings
    tokens = tokenizer(texts, padding="max_length", max_length=length, truncation=True, return_tensors="pt")
    return torch.cat([encoder(batch).last_hidden_state for batch in tokens.input_ids.split(32)])

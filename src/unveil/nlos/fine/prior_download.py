"""Locate a prior, locally or on the Hugging Face Hub, and read its files, without importing PyTorch."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from unveil.files.errors import ModelError, UsageError
from unveil.nlos.common.serialization import read_arrays, read_config, wrap_load_errors

PROMPTS_FILE = "prompts.safetensors"
WEIGHT_FILES = {name: f"{name}/diffusion_pytorch_model.safetensors" for name in ("unet", "vae")}
CONFIG_FILES = {
    "unet": "unet/config.json",
    "vae": "vae/config.json",
    "scheduler": "scheduler/scheduler_config.json",
}

_HUB_FILES = ["scheduler/*.json", "tokenizer/*", "*/config.json", "text_encoder/model.safetensors"]


@dataclass(frozen=True)
class PromptTable:
    classes: tuple[str, ...]


def read_prompts(directory: Path, classes: Sequence[str]) -> np.ndarray:
    """The empty prompt's embedding, then that of each class. A class not in the table gets the empty one."""
    stored = read_config(path := directory / PROMPTS_FILE, PromptTable).classes
    rows = [0, *(stored.index(name) + 1 if name in stored else 0 for name in classes)]
    with wrap_load_errors(path):
        return read_arrays(path)["prompts"][rows]


def resolve_prior(name: str | Path) -> Path:
    """Return the prior's directory. `name` is a directory, or a Hub repository to download."""
    if Path(name).is_dir():
        if not Path(name, "unet", "config.json").is_file():
            raise ModelError(f"{name}: not a prior in diffusers' format (no unet/config.json)")
        return Path(name)
    if Path(name).exists() or not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", str(name)):
        raise UsageError(f"--prior must be a diffusers directory or a Hub name (owner/model), got {name}")
    from huggingface_hub import snapshot_download

    from unveil.backbones.download import wrap_download_errors

    with wrap_download_errors(f"{name} (not a local directory) from the Hugging Face Hub"):
        return Path(snapshot_download(str(name), allow_patterns=[*_HUB_FILES, *WEIGHT_FILES.values()]))


def check_prior(directory: Path) -> None:
    """Raise `ModelError` if a component is missing, which diffusers would report as a connection error."""
    if not directory.is_dir():
        raise ModelError(f"{directory}: no such directory; the fine stage needs its prior, so copy it too")
    required = list(CONFIG_FILES.values())
    required += (
        ["text_encoder/config.json", "tokenizer"] if (directory / "text_encoder").exists() else [PROMPTS_FILE]
    )
    if missing := [name for name in required if not (directory / name).exists()]:
        raise ModelError(f"{directory}: not a usable prior (missing {', '.join(missing)})")


def is_stable_diffusion(directory: Path) -> bool:
    """Whether the UNet's config declares cross-attention down blocks, which `build_prior` never has."""
    check_prior(directory)
    with wrap_load_errors(path := directory / "unet" / "config.json", "not a UNet config"):
        return "CrossAttnDownBlock2D" in json.loads(path.read_bytes())["down_block_types"]

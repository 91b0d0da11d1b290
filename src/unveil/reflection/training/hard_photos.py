"""Hard-negative mining: the photos without a reflection that a model changes, which training oversamples."""

import json
import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import torch

from unveil.backbones.runtime import select_device
from unveil.files.atomic import write_atomic
from unveil.files.errors import ConfigError, ImageError
from unveil.images.srgb_io import read_srgb
from unveil.reflection.promptrr.model import PromptRR
from unveil.reflection.synthesis.loading.catalog import Entry
from unveil.reflection.training.integer_products import use_integer_products

logger = logging.getLogger(__name__)

# Both limits are stricter than the gate, so that photos that it nearly changes are included.
MAX_MSE = 10**-4.28  # 42.8 dB, before the gate.
MAX_GATE_LOGIT = -1.5


def list_candidates(entries: Sequence[Entry]) -> list[Path]:
    return [entry.paths[0] for entry in entries if entry.is_photo and not entry.source.shows_glass]


@torch.no_grad()
def find_hard_photos(model: PromptRR, paths: Iterable[Path]) -> Iterator[Path]:
    """The photos that `model` changes, or nearly classifies as having a reflection, at its working size."""
    device = select_device()
    model.to(device).eval()
    if device == "cpu":
        use_integer_products(model)
    for path in paths:
        try:
            image = (
                torch.from_numpy(read_srgb(path, model.config.working_size)).permute(2, 0, 1)[None].to(device)
            )
        except ImageError as error:
            logger.warning("skipped %s", error)
            continue
        inputs = model.prepare_input(image)
        prompts = model.generate_prompts(inputs) if model.config.prompt.enabled else None
        output, logit = model.restore_image(inputs, prompts)
        if (output - image).square().mean() > MAX_MSE or (logit is not None and logit > MAX_GATE_LOGIT):
            yield path


def write_hard_photos(file: Path, paths: Iterable[Path]) -> None:
    """A JSON list of paths relative to `file`, so that it moves with the data."""
    names = [os.path.relpath(path.resolve(), file.resolve().parent) for path in paths]
    write_atomic(file, json.dumps(names, indent=0) + "\n")


def read_hard_photos(file: Path, entries: Sequence[Entry]) -> frozenset[Path]:
    """The resolved paths in `file` that are among the training photos."""
    try:
        names = json.loads(file.read_bytes())
    except (OSError, ValueError) as error:
        raise ConfigError(f"{file}: missing, or not a JSON file from `unveil reflection mine`") from error
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise ConfigError(f"{file}: expected a JSON list of paths")
    listed = {(file.resolve().parent / name).resolve() for name in names}
    paths = frozenset(listed & {path.resolve() for path in list_candidates(entries)})
    if len(paths) < len(listed):
        logger.warning("%s: ignored %d paths that are not clean training photos", file, len(listed - paths))
    return paths

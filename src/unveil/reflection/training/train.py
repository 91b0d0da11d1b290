"""Train PromptRR, or resume a run."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import torch

from unveil.files.config import dump_config
from unveil.files.digests import hash_buffers, hash_files
from unveil.files.errors import ConfigError
from unveil.files.identity import CONTENT_KEY
from unveil.reflection.factory_model import build_model
from unveil.reflection.model_loading import load_model, read_network_config
from unveil.reflection.promptrr.model import PromptRR
from unveil.reflection.synthesis.loading.catalog import Entry, list_entries
from unveil.reflection.synthesis.loading.duplicates import exclude_duplicates
from unveil.reflection.synthesis.loading.sampler import CropSampler
from unveil.reflection.synthesis.loading.sources import collect_sources
from unveil.reflection.training.hard_photos import read_hard_photos
from unveil.reflection.training.integer_products import use_integer_products
from unveil.reflection.training.presets import Preset, load_config
from unveil.reflection.training.stages import build_stages
from unveil.reflection.training.validation import (
    Validator,
    list_validation_sets,
    read_validation_pairs,
    simulate_validation_pairs,
)
from unveil.training.budget import Budget
from unveil.training.run_directory import TrainingRun
from unveil.training.trainer import select_accelerator, train_stages


def train(
    photos: Path | None,
    output: Path,
    *,
    pairs: Sequence[Path] = (),
    sources: Path | None = None,
    hard_photos: Path | None = None,
    val: Path | str | Sequence[Path] | None = None,
    preset: Preset | None = None,
    config: Path | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    devices: int = 1,
    init: Path | str | None = None,
) -> None:
    """`unveil reflection train`. `init` is "shipped", an exported model or a run to fine-tune."""
    run, budget = TrainingRun(output), Budget(steps, minutes)
    resumes, is_shipped = run.checkpoint_path.exists(), str(init) == "shipped"
    # An upgrade may have replaced the shipped model since the run began.
    uses_stored_network = resumes and is_shipped
    init_model = load_model(init) if init and not uses_stored_network else None
    network = read_network_config(run) if uses_stored_network else init_model.config if init_model else None
    recipe = load_config(preset, config, network)
    if recipe.loss.knee and not init and not resumes:
        raise ConfigError(
            f"{config}: loss.knee = {recipe.loss.knee} requires --init; "
            "an untrained network does not converge with it"
        )
    entries = list_entries(collect_sources(photos, pairs, sources))
    hard_paths = read_hard_photos(hard_photos, entries) if hard_photos else frozenset()
    held_out = list_validation_sets([Path(val)] if isinstance(val, str | Path) else val or ())

    source_counts = Counter(f"{entry.source.kind} at weight {entry.source.weight:g}" for entry in entries)
    settings = {
        "recipe": dump_config(recipe),
        "budget": dump_config(budget),
        "photos": sum(entry.is_photo for entry in entries),
        "pairs": sum(entry.source.kind == "pair" for entry in entries),
        "sources": sorted(source_counts.items()),
        "hard_photos": len(hard_paths),
        "val": sum(map(len, held_out.values())),
        "init": bool(init),
        CONTENT_KEY: _hash_inputs(entries, hard_paths, held_out, None if is_shipped else init_model),
    }
    run.check_settings(settings)

    validation_paths = [path for files in held_out.values() for pair in files for path in pair]
    sampler = CropSampler(recipe.data, exclude_duplicates(entries, validation_paths), hard_paths)
    sampler.catalog.check_sources()
    size = recipe.network.working_size
    validation_sets = {prefix: read_validation_pairs(files, size) for prefix, files in held_out.items()}
    validation_sets = validation_sets or {"simulated_": simulate_validation_pairs(sampler)}

    torch.manual_seed(recipe.trainer.seed)
    adds_adapter = bool(init_model and recipe.network.adapter and not init_model.config.adapter)
    model = build_model(recipe.network, pretrained=(adds_adapter or not init) and not resumes)
    if init_model is not None:
        added = model.adapter.state_dict(prefix="adapter.") if model.adapter and adds_adapter else {}
        try:
            model.load_state_dict(init_model.state_dict() | added)
        except RuntimeError as error:
            raise ConfigError(f"{config}: its [network] does not match the weights of {init}") from error
    if select_accelerator(recipe.trainer, devices) == "cpu":
        use_integer_products(model)
    validator = Validator(model, validation_sets, selects_weights=bool(held_out))
    stages = build_stages(model, recipe, sampler, validator, finetune=bool(init))
    train_stages(model, stages, run, settings, recipe.trainer, budget, devices, model.frozen_prefixes)


def _hash_inputs(
    entries: Sequence[Entry],
    hard_paths: Collection[Path],
    held_out: Mapping[str, Sequence[tuple[Path, ...]]],
    init_model: PromptRR | None,
) -> dict[str, str]:
    """A digest of each kind of input, in the order in which training indexes it."""
    groups: dict[str, list[Entry]] = {"photos": [], "pairs": [], "panoramas": []}
    for entry in entries:
        groups["photos" if entry.is_photo else f"{entry.source.kind}s"].append(entry)
    digests = {
        name: hash_files(
            (path for entry in group for path in entry.paths),
            [(entry.source.kind, entry.source.weight, entry.source.shows_glass) for entry in group],
        )
        for name, group in groups.items()
    }
    photos = (entry.paths[0] for entry in groups["photos"] if hard_paths)
    digests["hard_photos"] = hash_files(path for path in photos if path.resolve() in hard_paths)
    digests["val"] = hash_files(path for pairs in held_out.values() for pair in pairs for path in pair)
    # Values, not files or tensor names: a run's files hold more than its weights, and names are migrated.
    tensors = init_model.state_dict().values() if init_model is not None else ()
    return digests | {"init": hash_buffers(tensor.numpy().tobytes() for tensor in tensors)}

"""`fit`: train a model from a directory of wall photos and a directory of scenes."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Unpack

from unveil.files.digests import hash_files
from unveil.files.errors import ModelError, UsageError
from unveil.images.batch import (
    BatchResult,
    ProgressWrapper,
    check_output_directory,
    describe_skipped_files,
    format_names,
    no_progress,
    shuffle_items,
)
from unveil.images.discovery import Pair, find_images
from unveil.nlos.common.graph import find_graph
from unveil.nlos.common.serialization import read_config
from unveil.nlos.data.ambient_light import MARKER_FILE
from unveil.nlos.data.scenes import find_pairs
from unveil.nlos.data.walls import ARRAY_SUFFIX, Crop, parse_crop
from unveil.nlos.pipeline.model import HeldOutScore, Model, ModelConfig
from unveil.nlos.pipeline.model_directory import (
    RUN_DIRECTORY,
    STAGES,
    check_fine_replaceable,
    check_stage,
    find_learned_stages,
    get_stage_path,
    hash_stage,
    list_network_sources,
)
from unveil.nlos.training.linear import check_pair_count, fit_linear
from unveil.nlos.training.plan import FitOptions, FitPlan, build_fit_plan, infer_stage


@dataclass
class FitResult:
    model: Model
    score: HeldOutScore  # Of the linear stage. That of the coarse stage is `model.coarse_score`.
    outcome: BatchResult


def fit(
    walls: str | Path,
    scenes: str | Path,
    output: str | Path,
    *,
    stage: str | None = None,
    crop: str | Crop | None = None,
    overwrite: bool = False,
    progress: ProgressWrapper = no_progress,
    **options: Unpack[FitOptions],
) -> FitResult:
    """Fit the stages up to `stage` to `walls` and `scenes`, paired by stem, into the directory `output`.

    An unusable pair is skipped and listed in `outcome.problems`. Stages in `output` that were fitted on the
    same pairs are reused. `overwrite` refits `stage`, and the earlier stages if the pairs differ.
    Later stages are kept, and listed in `model.stale_stages`.
    """
    check_stage(stage)
    output, crop, outcome, inferred = Path(output), parse_crop(crop), BatchResult(), infer_stage(options)
    check_output_directory(output)
    stage = stage or inferred
    if STAGES.index(inferred) > STAGES.index(stage):
        outcome.messages.append(f"Options of the {inferred} stage have no effect with --stage {stage}")
    pairs = _collect_pairs(Path(walls), Path(scenes), outcome)
    plan = None if stage == "linear" else build_fit_plan(stage, options, Path(scenes), pairs)
    outcome.messages += plan.labels.messages if plan else []
    should_write = plan is None or _is_first_process()

    source = _hash_pairs(pairs, crop)
    model, directory = _load_reusable_model(output, pairs, crop, source, overwrite), output
    if model is None and not overwrite and find_learned_stages(output):
        raise UsageError(f"{output}: holds learned stages but no linear one; add --overwrite to refit")
    if model is None and plan and (get_stage_path(output, "linear").exists() or find_learned_stages(output)):
        # The model in `output` stays whole, and usable as --init, until its replacement is trained.
        directory = output / RUN_DIRECTORY / f"staged-{source}"
        model = _load_reusable_model(directory, pairs, crop, source, overwrite)
    if model is None or (overwrite and plan is None):
        model = fit_linear(shuffle_items(pairs), crop, source, outcome, progress)
        if should_write:
            _install_model(model, directory)
            outcome.written.append(get_stage_path(output, "linear"))
    elif plan is None:
        outcome.skipped.append(get_stage_path(output, "linear"))
    if plan and (pending := _select_pending_stages(model, plan, output, overwrite)):
        from unveil.nlos.training.learned_stages import fit_learned_stages

        fit_learned_stages(model, shuffle_items(pairs), plan, pending, output, outcome, progress, directory)
    elif plan:
        outcome.skipped.append(get_stage_path(output, stage))
    score = model.config.score
    assert score is not None
    if should_write:
        if directory != output:
            staged = Model.load(directory)
            _install_model(staged, output)
            shutil.rmtree(directory)
            outcome.written = [get_stage_path(output, name) for name in staged.stages]
        model = Model.load(output)
        outcome.messages += _build_warnings(model, score, is_trained=plan is not None)
        outcome.messages += model.build_warnings(model.stages[-1], [pair.first for pair in pairs])
    return FitResult(model, score, outcome)


def _collect_pairs(walls: Path, scenes: Path, outcome: BatchResult) -> list[Pair]:
    pairs, unmatched = find_pairs(walls, scenes)
    for directory in (walls, scenes):
        skipped = find_images(directory, (ARRAY_SUFFIX, MARKER_FILE.suffix)).skipped
        outcome.messages += describe_skipped_files(skipped, directory)
    if unmatched:
        outcome.messages.append(f"Skipped {len(unmatched)} unpaired files: {format_names(unmatched)}")
    check_pair_count(len(pairs), [])
    if len({pair.first.suffix.lower() == ARRAY_SUFFIX for pair in pairs}) > 1:
        raise UsageError(f"{walls}: mixes photos and {ARRAY_SUFFIX} arrays, whose units differ; use one type")
    return pairs


def _load_reusable_model(
    output: Path, pairs: Sequence[Pair], crop: Crop | None, source: str, overwrite: bool
) -> Model | None:
    """Load the model in `output` if it was fitted on `pairs`. `crop` defaults to the stored crop."""
    if not get_stage_path(output, "linear").exists():
        return None
    try:
        model = Model.load(output)
        stored = model.config
        if stored.source != source and (crop or stored.source != _hash_pairs(pairs, stored.framing.crop)):
            raise UsageError(f"{output}: was fitted on other pairs or crop; add --overwrite to refit")
    except UsageError, ModelError:
        if overwrite:
            return None
        raise
    return model


def _select_pending_stages(model: Model, plan: FitPlan, output: Path, overwrite: bool) -> list[str]:
    stale = [name for name in model.stale_stages if name in plan.stages]
    if stale and not overwrite:
        raise UsageError(
            f"{output}: its {stale[0]} stage was trained on other pairs; add --overwrite to refit"
        )
    replaced = {*stale, plan.stages[-1]} if overwrite else set()
    pending = [name for name in plan.stages if name not in model.learned or name in replaced]
    if "fine" in pending:
        check_fine_replaceable(output)
    return pending


def _install_model(model: Model, directory: Path) -> None:
    """Save `model` over the one in `directory`, whose other stages are kept.

    The linear file is written first and records the source of the existing learned stages, so they are
    identified as stale even after an interruption.
    """
    try:
        previous = read_config(get_stage_path(directory, "linear"), ModelConfig)
        known_sources, default_source = previous.stage_sources, previous.source
    except ModelError:  # Missing or damaged, so the source is unknown.
        known_sources, default_source = {}, ""
    digests = map(hash_stage, find_learned_stages(directory).values())
    sources = {digest: known_sources.get(digest, default_source) for digest in digests}
    replace(model, config=replace(model.config, stage_sources=sources)).save(directory)


def _build_warnings(model: Model, score: HeldOutScore, is_trained: bool) -> list[str]:
    messages = []
    if score.patterns_only:
        messages.append(
            "This score is computed on calibration patterns alone. Photos will score differently: "
            "capture a few and run unveil nlos evaluate"
        )
    if not score.informative:
        messages.append(
            "These walls tell next to nothing about their scenes. Check that each photo has its "
            "scene's name, that the screen lights the wall, and that the exposure is fixed"
        )
    if model.coarse_score and model.coarse_score.psnr <= model.coarse_score.linear_psnr:
        messages.append("The coarse stage is no better than the linear one, which remains the default")
    sources = list_network_sources(model.learned) if is_trained else []
    if any(source.is_exportable and not find_graph(source) for source in sources):
        messages.append("This architecture needs PyTorch to reconstruct, until you run unveil nlos export")
    return messages


def _hash_pairs(pairs: Sequence[Pair], crop: Crop | None) -> str:
    return hash_files((path for pair in pairs for path in (pair.first, pair.second)), crop)


def _is_first_process() -> bool:
    from unveil.training.trainer import is_first_process

    return is_first_process()

"""`reconstruct`: wall photos to images of their scenes, with a model or with a rig's geometry."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from unveil.files.errors import ImageError, UsageError
from unveil.images.batch import (
    BatchResult,
    ProgressWrapper,
    check_output_directory,
    format_names,
    load_batches,
    no_progress,
    plan_outputs,
)
from unveil.images.discovery import normalize_name
from unveil.images.formats import get_format
from unveil.images.srgb_io import write_srgb
from unveil.nlos.data.ambient_light import MARKER_FILE
from unveil.nlos.data.scenes import CoarseImages, find_coarse_images
from unveil.nlos.data.walls import ARRAY_SUFFIX, Crop, parse_crop
from unveil.nlos.physics.rig import RigSource
from unveil.nlos.pipeline.model import Model
from unveil.nlos.pipeline.model_directory import StageName, check_stage
from unveil.nlos.pipeline.provenance import MAX_SAMPLES, Layer, generate_samples, get_sample_paths
from unveil.nlos.pipeline.rig_model import RigModel, load_pipeline
from unveil.nlos.pipeline.stages import Pipeline, PreparedWall


@dataclass(frozen=True)
class _WallJob:
    wall: Path
    name: str  # The wall's subdirectory and stem.
    targets: Sequence[Path | None]  # As `get_sample_paths` orders them; None where the file already exists.


def reconstruct(
    walls: str | Path | Sequence[str | Path],
    output: str | Path,
    *,
    model: Model | str | Path | None = None,
    rig: RigSource | None = None,
    stage: str | None = None,
    crop: str | Crop | None = None,
    seed: int = 0,
    samples: int = 1,
    coarse_images: str | Path | None = None,
    force: bool = False,
    overwrite: bool = False,
    progress: ProgressWrapper = no_progress,
) -> BatchResult:
    """Write the scene behind each wall. `output` is a directory or, for one wall, an image file.

    The fine stage draws `samples` scenes, with the seeds from `seed` on, and writes their spread too.
    A wall that does not fit the model or the rig is listed in `problems`, unless `force` is set.
    For an array in memory, call `Model.reconstruct` or `reconstruct_from_rig`.
    """
    check_stage(stage)
    if not 1 <= samples <= (MAX_SAMPLES if stage == StageName.FINE else 1):
        raise UsageError(f"--samples must be 1, or up to {MAX_SAMPLES} with --stage fine, got {samples}")
    crop, result = parse_crop(crop), BatchResult()
    pipeline = load_pipeline(model, rig)
    stage = pipeline.select_stage(stage)
    is_external = stage == StageName.FINE and pipeline.condition == "external"
    external = find_coarse_images(coarse_images, is_external)
    inputs = [Path(walls)] if isinstance(walls, str | Path) else list(map(Path, walls))
    pending = _plan_jobs(inputs, Path(output), samples, overwrite, result)
    jobs = progress(pending, "Reconstructing", len(pending))
    result.messages += pipeline.build_warnings(stage, [job.wall for job in pending])
    if samples > 1 and pipeline.predict_spread is None:
        result.messages.append(
            "The spread images are not calibrated, and understate the error about fivefold. Calibration "
            "needs a --model whose linear and fine stages were fitted by this version"
        )
    _run_jobs(jobs, pipeline, stage, crop, force, range(seed, seed + samples), external, result)
    if stage == StageName.FINE and result.written:
        result.messages.append("These images are generated: their detail is invented, not measured")
    return result


def _find_walls(inputs: list[Path], directories: list[Path], result: BatchResult) -> dict[Path, Path]:
    """As `plan_outputs`, except that a capture's marker file is neither a wall nor reported as skipped."""
    names = plan_outputs(inputs, directories, result, (ARRAY_SUFFIX, MARKER_FILE.suffix))
    walls = {path: name for path, name in names.items() if path.suffix != MARKER_FILE.suffix}
    if not walls and not result.problems:
        raise ImageError(f"{format_names(inputs)}: no images found")
    return walls


def _plan_jobs(
    inputs: list[Path], output: Path, samples: int, overwrite: bool, result: BatchResult
) -> list[_WallJob]:
    if output.is_dir() or get_format(output) is None:
        check_output_directory(output)
        names = _find_walls(inputs, [output], result)
        targets = {wall: get_sample_paths(output / name, samples) for wall, name in names.items()}
    else:
        names = _find_walls(inputs, [], result)
        wall, *extra_walls = names
        if extra_walls or result.problems:
            raise UsageError(f"{output}: names one file, but there are several walls; give -o a directory")
        if output.exists() and wall.exists() and output.samefile(wall):
            raise UsageError(f"{output}: is the wall photo itself; choose another -o")
        targets = {wall: get_sample_paths(output, samples)}
    if samples > 1:
        all_paths = [*targets, *(path for paths in targets.values() for path in paths)]
        name, use_count = Counter(normalize_name(str(path.resolve())) for path in all_paths).most_common(1)[0]
        if use_count > 1:
            raise UsageError(f"{Path(name).name}: a sample name collides with a wall or its result")
    jobs = []
    for wall, paths in targets.items():
        pending = [path if result.should_write(path, overwrite) else None for path in paths]
        if any(pending):
            jobs.append(_WallJob(wall, names[wall].with_suffix("").as_posix(), pending))
    return jobs


def _run_jobs(
    jobs: Iterable[_WallJob],
    pipeline: Pipeline,
    stage: str,
    crop: Crop | None,
    force: bool,
    seeds: range,
    external: CoarseImages | None,
    result: BatchResult,
) -> None:
    def load_inputs(job: _WallJob) -> tuple[PreparedWall, list[np.ndarray]]:
        conditions = [external.read(job.name, pipeline.scene_size)] if external else []
        return pipeline.prepare_wall(job.wall, crop, force), conditions

    # The geometric solver takes seconds, so each of its results is written at once.
    batch_size = 1 if isinstance(pipeline, RigModel) else 8 if stage == StageName.FINE else 64
    for batch in load_batches(load_inputs, jobs, batch_size, result.problems):
        result.messages += [message for _, (wall, _) in batch for message in wall.messages]
        inputs = ((wall.values, *images) for _, (wall, images) in batch)
        walls, *conditions = map(np.stack, zip(*inputs, strict=True))
        results = pipeline.run_stages(walls, stage)
        layers: Iterable[Layer]
        if stage == StageName.FINE:
            sampler = pipeline.create_sampler(walls, results, *conditions)
            layers = generate_samples(sampler.sample_images, seeds, pipeline.predict_spread)
        else:
            layers = [(results[stage], write_srgb)]
        for index, (images, write) in enumerate(layers):
            for (job, _), image in zip(batch, images, strict=True):
                if path := job.targets[index]:
                    write(path, image)
                    result.written.append(path)

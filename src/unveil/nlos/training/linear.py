"""Build a model's linear stage, from one pass over pairs of files or from a rig."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from statistics import mode

import numpy as np

from unveil.files.digests import hash_file
from unveil.files.errors import ImageError, TrainingError, UsageError
from unveil.images.batch import BatchResult, ProgressWrapper, format_names, load_batches
from unveil.images.discovery import Pair
from unveil.images.photo import Photo
from unveil.images.srgb_io import read_size
from unveil.nlos.common.transforms import limit_area
from unveil.nlos.data.ambient_light import estimate_mean_ambient, read_ambient_corrected
from unveil.nlos.data.dead_leaves import draw_pattern, is_pattern
from unveil.nlos.data.scenes import MAX_SCENE_AREA, build_mean_scene, read_scene
from unveil.nlos.data.walls import ARRAY_SUFFIX, Crop, Framing, WallFile, has_same_aspect
from unveil.nlos.linear.calibration import BATCH_SIZE, Batch, calibrate_stage
from unveil.nlos.linear.tone_curve import compute_error_variance, fit_tone
from unveil.nlos.linear.wall_correction import calibrate_limits
from unveil.nlos.linear.wiener import build_wiener_stage
from unveil.nlos.physics.rig import RigSource, load_rig
from unveil.nlos.physics.simulator import Simulator
from unveil.nlos.pipeline.model import HeldOutScore, Model, ModelConfig, compute_mean_intensity

TONE_PATTERN_COUNT = 64
MIN_PAIRS = 16
SAMPLE_BATCHES = 5  # Batches cached in memory; the rest are streamed.
MAX_GRID_AREA = 96 * 96
ARRAY_GAMMA = 2.2  # Encodes linear .npy walls as camera values.


def fit_linear(
    pairs: list[Pair], crop: Crop | None, source: str, result: BatchResult, progress: ProgressWrapper
) -> Model:
    """`pairs` must be shuffled, because the first batches are the sample. `source` is their digest."""
    framing, scene_size = _infer_framing(pairs, crop)
    ambient = estimate_mean_ambient(framing, (pair.first for pair in pairs))
    digests: list[int] = []
    resized_paths: list[Path] = []
    used_pairs: list[Pair] = []

    def load_pair(pair: Pair) -> tuple[np.ndarray, np.ndarray, int]:
        wall = read_ambient_corrected(framing, ambient, pair.first, allow_black=True)
        photo = Photo.open(pair.second)
        if not has_same_aspect(photo.upright_size, scene_size):
            resized_paths.append(pair.second)
        scene = read_scene(photo, limit_area(scene_size, MAX_SCENE_AREA))
        return wall.to_camera_values(ARRAY_GAMMA), scene, hash_file(pair.first)

    def iterate_batches() -> Iterator[Batch]:
        tracked = progress(pairs, "Reading pairs", len(pairs))
        for batch in load_batches(load_pair, tracked, BATCH_SIZE, result.problems):
            walls, scenes, hashes = zip(*(loaded for _, loaded in batch), strict=True)
            used_pairs.extend(pair for pair, _ in batch)
            digests.extend(hashes)
            yield np.stack(walls), np.stack(scenes)

    stream = iterate_batches()
    sample = [np.concatenate(arrays) for arrays in zip(*islice(stream, SAMPLE_BATCHES), strict=True)]
    check_pair_count(len(used_pairs), result.problems)
    walls, scenes = sample
    if walls.max() < 1e-4 or not np.ptp(walls, axis=0).any():
        raise TrainingError("the wall photos are all black, or all the same; check the camera and the screen")
    patterns_only = all(is_pattern(pair.second.stem) for pair in used_pairs)
    is_light = pairs[0].first.suffix.lower() == ARRAY_SUFFIX
    stage, psnr, baseline = calibrate_stage((walls, scenes), stream, ARRAY_GAMMA if is_light else None)
    if resized_paths:
        result.messages.append(
            f"Resized to the most common scene aspect ratio: {format_names(sorted(resized_paths))}"
        )
    max_intensity = max(compute_mean_intensity(wall, stage.config.camera_gamma) for wall in walls)
    score = HeldOutScore(len(walls), psnr, baseline, patterns_only)
    config = ModelConfig(
        framing, stage.config, score, max_intensity, source, limits=calibrate_limits(stage, walls)
    )
    return Model(config, stage, scenes.mean(0), np.array(digests, np.uint64), ambient)


def _infer_framing(pairs: Iterable[Pair], crop: Crop | None) -> tuple[Framing, tuple[int, int]]:
    """The framing of the most common size of wall photo, and the most common size of scene."""
    errors: list[str] = []
    headers = load_batches(lambda pair: (WallFile(pair.first), read_size(pair.second)), pairs, 9, errors)
    files = [loaded for _, loaded in next(headers, [])]
    if not files:
        check_pair_count(0, errors)
    wall_size, scene_size = mode(wall.size for wall, _ in files), mode(size for _, size in files)
    try:
        region = next(wall for wall, _ in files if wall.size == wall_size).resolve_crop(crop)
    except ImageError as error:
        raise UsageError(str(error)) from error
    return Framing(wall_size, region, limit_area((region[3], region[2]), MAX_GRID_AREA)), scene_size


def check_pair_count(count: int, errors: Sequence[str]) -> None:
    if count < MIN_PAIRS:
        cause = f" ({len(errors)} more failed, such as {errors[0]})" if errors else ""
        raise TrainingError(f"too few pairs: {count} usable{cause}; expected {MIN_PAIRS}, ideally hundreds")


def derive_model(rig: RigSource) -> Model:
    """A model for photos from the rig's simulated camera. It depends on the rig alone."""
    simulator = Simulator(load_rig(rig))
    screen, grid = simulator.rig.screen, simulator.rig.wall.pixels
    mean_scene = build_mean_scene(screen)
    stage = build_wiener_stage(simulator, mean_scene)
    rng = np.random.default_rng(0)
    scenes = np.stack([draw_pattern(index, screen.pixels) for index in range(TONE_PATTERN_COUNT)])
    scenes = scenes / np.float32(255)
    walls = np.stack([simulator.simulate_measurement(scene, rng) for scene in scenes])
    estimates = stage.predict_linear(walls)
    stage.tone = fit_tone(estimates, scenes)
    stage.error_variance = compute_error_variance(estimates, scenes, stage.tone)
    framing = Framing(grid, (0, 0, grid[1], grid[0]), grid)
    return Model(ModelConfig(framing, stage.config, limits=calibrate_limits(stage, walls)), stage, mean_scene)

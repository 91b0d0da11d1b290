"""Fitting the linear stage to pairs, in memory that does not grow with their number.

An in-memory sample determines the gammas, colour matrix and wall modes. All pairs are then
streamed into the normal equations. Exact leave-one-out errors on the sample choose the
penalties, fit the tone curve and give the held-out score.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from statistics import fmean
from typing import NamedTuple

import numpy as np

from unveil.metrics.fidelity import compute_psnr
from unveil.nlos.common.transforms import OPPONENT, blur_image
from unveil.nlos.linear.ambient_prior import SMOOTH_DEGREE, AmbientBasis
from unveil.nlos.linear.camera_response import estimate_response
from unveil.nlos.linear.ridge import (
    BANDS,
    WALL_MODES,
    LinearConfig,
    LinearStage,
    project_scenes,
    project_walls,
    solve_stage,
)
from unveil.nlos.linear.tone_curve import apply_tone, compute_error_variance, fit_tone

BATCH_SIZE = 200
TEXTURE_SCALE = 1 / 24  # Of the frame. Coarser texture cannot be told from the mean shadow.
MIN_TEXTURE = 0.003  # Below it, the edges of the mean shadow would be mistaken for texture.

Batch = tuple[np.ndarray, np.ndarray]  # Walls and scenes, each N×H×W×3.


class Calibration(NamedTuple):
    stage: LinearStage
    held_out_psnr: float
    mean_image_psnr: float


def calibrate_stage(
    sample: Batch, remaining: Iterable[Batch] = (), camera_gamma: float | None = None
) -> Calibration:
    """Fit to `sample`, a random subset of the pairs, and to one pass over the `remaining` batches."""
    walls, scenes = sample
    response = estimate_response(walls, scenes, camera_gamma)
    config = LinearConfig(scenes.shape[1:3], response.camera_gamma, response.screen_gamma, pairs=0)
    unmix = (OPPONENT @ response.unmix).astype(np.float32)
    modes, scale = _select_modes(sample, config, unmix)

    gram, cross = np.zeros((len(modes), len(modes))), np.zeros((len(modes), len(config.bands)))
    wall_sum, scene_sum, pairs = np.zeros((3, len(modes))), np.zeros((3, len(config.bands))), 0
    for wall_batch, scene_batch in chain(_split_batches(sample), remaining):
        x = project_walls(wall_batch, config, unmix)[..., modes].astype(float)
        y = project_scenes(scene_batch, config)
        wall_sum += x.sum(0)
        scene_sum += y.sum(0, dtype=float)
        pairs += len(x)
        x = x.reshape(-1, len(modes))
        gram += x.T @ x
        cross += x.T @ y.reshape(len(x), -1)
    gram -= wall_sum.T @ wall_sum / pairs
    cross -= wall_sum.T @ scene_sum / pairs
    means = wall_sum / pairs, scene_sum / pairs
    stage = solve_stage(replace(config, pairs=pairs), modes, unmix, means, gram, cross, scale)

    stage.ridge_lambdas = _select_lambdas(stage, sample)
    estimates = np.empty_like(scenes)
    for start, batch in zip(range(0, len(walls), BATCH_SIZE), _split_batches(sample), strict=True):
        estimates[start : start + BATCH_SIZE] = stage.predict_linear(*batch)
    stage.tone = fit_tone(estimates, scenes)
    held_out = fmean(
        compute_psnr(apply_tone(e[None], stage.tone)[0], s) for e, s in zip(estimates, scenes, strict=True)
    )
    stage.error_variance = compute_error_variance(estimates, scenes, stage.tone)
    stage.albedo = _estimate_albedo(sample, stage.config.camera_gamma)
    total = scenes.sum(0)
    baseline = fmean(compute_psnr((total - s) / (len(scenes) - 1), s) for s in scenes)
    return Calibration(stage, held_out, baseline)


def _split_batches(sample: Batch) -> Iterator[Batch]:
    for start in range(0, len(sample[0]), BATCH_SIZE):
        yield sample[0][start : start + BATCH_SIZE], sample[1][start : start + BATCH_SIZE]


def _estimate_albedo(sample: Batch, gamma: float) -> np.ndarray | None:
    """The mean wall relative to its local mean, H×W. Ambient light is multiplied by it."""
    light = next(_split_batches(sample))[0] ** gamma
    log_mean, basis = np.log(light.mean((0, 3)) + 1e-12), AmbientBasis(light.shape[1:3], SMOOTH_DEGREE)
    # The trend is removed first, because at the border a blur would turn a slope into texture.
    detail = log_mean[..., None] - basis.render_light(basis.project_fields(log_mean[None]))[..., :1]
    sigmas = detail.shape[0] * TEXTURE_SCALE, detail.shape[1] * TEXTURE_SCALE
    albedo = np.exp(detail - blur_image(detail, sigmas))[..., 0]
    roughness = np.diff(np.diff(albedo, 2, axis=0), 2, axis=1).std() / 6  # The RMS, if it is white.
    return albedo if roughness > MIN_TEXTURE else None


def _select_modes(sample: Batch, config: LinearConfig, unmix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the highest-variance wall modes, and the square root of each one's signal fraction."""
    variance = sum(
        project_walls(walls, config, unmix).var(0).sum(0) * len(walls) for walls, _ in _split_batches(sample)
    )
    variance = np.asarray(variance) + 1e-30
    modes = np.argsort(-variance, kind="stable")[:WALL_MODES]
    return modes, np.sqrt(np.maximum(1 - np.quantile(variance, 0.3) / variance[modes], 0.02))


def _select_lambdas(stage: LinearStage, sample: Batch) -> np.ndarray:
    """For brightness and for colour, in each band, the penalty with the least leave-one-out error."""
    max_eigenvalue = float(stage.eigenvalues[-1]) or 1.0
    eigenvalues = stage.eigenvalues[stage.eigenvalues > max_eigenvalue * 1e-11]
    # Far below the noise's own eigenvalues, a pair's leverage is too near 1 to compute.
    min_lambda = 0.1 * float(np.quantile(eigenvalues, 0.25)) if len(eigenvalues) else max_eigenvalue
    candidates = np.r_[min_lambda * 10 ** np.arange(0, 5.1, 0.5), max_eigenvalue * np.array([1e-3, 0.1, 100])]
    candidates = np.maximum(candidates, min_lambda)
    errors = np.zeros((len(candidates), 3, len(stage.config.bands)))
    for walls, scenes in _split_batches(sample):
        x, y = stage.compute_inputs(walls), stage.compute_targets(scenes)
        for index, penalty in enumerate(candidates):
            errors[index] += np.square(stage.compute_loo_errors(x, y, penalty)).sum(0)
    by_band = errors @ (stage.config.bands[:, None] == np.arange(BANDS))
    return candidates[np.stack([by_band[:, 0], by_band[:, 1:].sum(1)], 1).argmin(0)].astype(np.float32)

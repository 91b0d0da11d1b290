"""The error that a fine sample is expected to have at each pixel, calibrated on held-out pairs.

    σ² = w · (V, V × the image's mean squared gradient, its local squared gradient, the samples' variance)

V is the linear stage's posterior variance. The weights w ≥ 0 are fitted to the squared errors, and then
scaled so that ±1.645 σ covers 90% of them. The samples alone differ far less than they err.
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import NonNegativeFloat

from unveil.files.atomic import write_atomic
from unveil.files.config import build_config, dump_config
from unveil.files.versions import check_version
from unveil.nlos.common.serialization import FORMAT, wrap_load_errors
from unveil.nlos.common.transforms import blur_image
from unveil.nlos.fine.config import SPREAD_FILE

COVERAGE, NORMAL_QUANTILE = 0.9, 1.645
BLUR_FRACTION = 1 / 32  # Of the image's side.


@dataclass(frozen=True)
class SpreadCalibration:
    weights: tuple[NonNegativeFloat, NonNegativeFloat, NonNegativeFloat, NonNegativeFloat]
    format: int = FORMAT

    def predict_std(self, mean: np.ndarray, variance: np.ndarray, linear_variance: np.ndarray) -> np.ndarray:
        """N×H×W σ, from the samples' N×H×W×3 `mean` and `variance`, and the H×W `linear_variance`."""
        return np.sqrt(_compute_features(mean, variance, linear_variance) @ self.weights)

    def save(self, directory: Path) -> None:
        write_atomic(directory / SPREAD_FILE, json.dumps(dump_config(self)))

    @classmethod
    def load(cls, directory: Path) -> Self | None:
        """None for a stage that was trained in format 1."""
        if not (path := directory / SPREAD_FILE).is_file():
            return None
        with wrap_load_errors(path):
            values = json.loads(path.read_bytes())
            check_version(path, values["format"], FORMAT)
            return build_config(cls, values, "its content")


def calibrate_spread(
    samples: np.ndarray, scenes: np.ndarray, linear_variance: np.ndarray
) -> SpreadCalibration:
    """`samples` is S×N×H×W×3, for N held-out `scenes` and S ≥ 2 seeds."""
    from scipy.optimize import nnls  # Deferred: reconstruction does not import SciPy.

    features = _compute_features(samples.mean(0), samples.var(0, ddof=1), linear_variance)
    errors = np.abs(samples - scenes)
    rows, targets = features.reshape(-1, 4), np.square(errors).mean((0, -1)).ravel()
    variance = np.ones_like(targets)
    for _ in range(5):  # Reweighting converges to the Gaussian maximum likelihood.
        weights = nnls(rows / variance[:, None], targets / variance)[0]
        variance = rows @ weights + 1e-6
    std = np.sqrt(variance).reshape(*features.shape[:-1], 1)
    scale = np.quantile(errors / std, COVERAGE) / NORMAL_QUANTILE
    return SpreadCalibration(tuple((weights * scale**2).tolist()))


def _compute_features(mean: np.ndarray, variance: np.ndarray, linear_variance: np.ndarray) -> np.ndarray:
    """N×H×W×4."""
    down, across = (np.diff(mean, axis=axis, append=mean.take([-1], axis)) for axis in (1, 2))
    gradient = (np.square(down) + np.square(across)).mean(-1)
    sigmas = mean.shape[1] * BLUR_FRACTION, mean.shape[2] * BLUR_FRACTION
    local = blur_image(np.stack([gradient, np.maximum(variance.mean(-1), 0)], -1), sigmas)
    posterior = np.broadcast_to(linear_variance, gradient.shape)
    scaled = posterior * gradient.mean((1, 2), keepdims=True)
    return np.concatenate([np.stack([posterior, scaled], -1), local], -1)

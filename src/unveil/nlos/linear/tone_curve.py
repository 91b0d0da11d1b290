"""The last step of the linear stage: a tone curve from its smooth estimate to the image on the screen.

Light adds, but images are stored with a gamma, so the expected stored value is a curved function of
the estimate. Each output colour is a weighted sum of a few curves of the pixel and its neighbourhood.
"""

import numpy as np

from unveil.nlos.common.transforms import blur_image

TERMS = 16
BLUR_FRACTION = 1 / 16  # Sigma of the neighbourhood blur, as a fraction of the image size.
RIDGE_LAMBDA = 1e-5
MAX_VARIANCE_COUNT = 300


def _compute_features(estimate: np.ndarray, step: int = 1) -> np.ndarray:
    """H × W × TERMS, for every `step`th pixel of one estimate."""
    pixel = estimate[step // 2 :: step, step // 2 :: step].clip(-0.3, 1.2)
    sigmas = pixel.shape[0] * BLUR_FRACTION, pixel.shape[1] * BLUR_FRACTION
    blurred = blur_image(pixel, sigmas, truncate=2.5)
    stacked = np.concatenate([pixel, blurred], 2)
    roots = np.sqrt(np.sqrt(stacked * stacked + 0.002) + stacked)  # A square root that is smooth below 0.
    return np.concatenate([np.ones_like(pixel[..., :1]), stacked, roots, pixel * pixel], 2)


def apply_tone(estimates: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Images in 0–1 from N×H×W×3 estimates and TERMS×3 weights."""
    return np.stack([_compute_features(estimate) @ weights for estimate in estimates]).clip(0, 1)


def fit_tone(estimates: np.ndarray, scenes: np.ndarray) -> np.ndarray:
    """Least-squares weights. `estimates` must be held-out predictions, so that they have test-time error."""
    step = max(1, min(scenes.shape[1:3]) // 32)
    gram, cross = np.zeros((TERMS, TERMS)), np.zeros((TERMS, 3))
    for estimate, scene in zip(estimates, scenes, strict=True):
        features = _compute_features(estimate, step).reshape(-1, TERMS).astype(float)
        gram += features.T @ features
        cross += features.T @ scene[step // 2 :: step, step // 2 :: step].reshape(-1, 3)
    return np.linalg.solve(gram + RIDGE_LAMBDA * gram[0, 0] * np.eye(TERMS), cross).astype(np.float32)


def compute_error_variance(estimates: np.ndarray, scenes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The H×W posterior variance after the tone curve: the mean squared error of held-out `estimates`."""
    total = np.zeros_like(scenes[0])
    for estimate, scene in zip(estimates[:MAX_VARIANCE_COUNT], scenes, strict=False):
        total += np.square(apply_tone(estimate[None], weights)[0] - scene)
    sigmas = total.shape[0] * BLUR_FRACTION / 2, total.shape[1] * BLUR_FRACTION / 2
    return blur_image(total, sigmas).mean(2) / min(len(scenes), MAX_VARIANCE_COUNT)

"""Smooth motion between two estimates of one layer, which may be faint and mixed with the other layer.

A flow is H×W×2 (x, y) in pixels, such that `frame(p) ≈ reference(p + flow(p))`.
"""

import cv2
import numpy as np

from unveil.reflection.burst.filters import average_channels, blur_image, is_inside
from unveil.reflection.warping import create_grid, warp_image

_MAX_SHIFT = 0.2  # In units of the short side.
_ITERATION_COUNT = 2


def extract_detail(image: np.ndarray) -> np.ndarray:
    """Apply a band-pass filter, which removes noise and differences in veiling light."""
    return blur_image(image, 0.8) - blur_image(image, 5)


def estimate_translation(reference: np.ndarray, frame: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Return the uniform flow with the highest cross-correlation. `weight` is H×W, for `frame`."""
    radius = round(_MAX_SHIFT * min(weight.shape))
    padded = np.pad(reference, ((radius, radius), (radius, radius), (0, 0)))
    correlation = cv2.matchTemplate(padded, frame * weight[..., None], cv2.TM_CCORR)
    y, x = np.unravel_index(correlation.argmax(), correlation.shape)
    return np.full((*weight.shape, 2), (x - radius, y - radius), np.float32)


def refine_flow(
    reference: np.ndarray, frame: np.ndarray, weight: np.ndarray, flow: np.ndarray, sigma: float
) -> np.ndarray:
    """Refine `flow` by Lucas–Kanade in Gaussian windows of `sigma` pixels.

    Wider windows are added at lower weights, so a region without texture takes the flow of its surroundings.
    """
    grid = create_grid(*weight.shape)
    for _ in range(_ITERATION_COUNT):
        warped = warp_image(reference, flow)
        mean, difference = (warped + frame) / 2, frame - warped
        dx, dy = (cv2.Sobel(mean, -1, x, 1 - x, ksize=1, scale=0.5) for x in (1, 0))
        error = blur_image(average_channels(difference**2), 2)
        robust_weight = weight * is_inside(grid + flow, *weight.shape) / (error + error.mean() + 1e-9)
        pairs = (dx, dx), (dx, dy), (dy, dy), (dx, difference), (dy, difference)
        xx, xy, yy, xt, yt = (average_channels(first * second) * robust_weight for first, second in pairs)
        u, v = flow[..., 0], flow[..., 1]
        terms = xx, xy, yy, xt + xx * u + xy * v, yt + xy * u + yy * v
        xx, xy, yy, xt, yt = (_sum_windows(term, sigma) for term in terms)
        ridge = 0.01 * (xx + yy) + 1e-6  # Towards the mean flow, along an edge or without texture.
        xx, yy, xt, yt = xx + ridge, yy + ridge, xt + ridge * u.mean(), yt + ridge * v.mean()
        flow = np.dstack([yy * xt - xy * yt, xx * yt - xy * xt]) / (xx * yy - xy * xy)[..., None]
    return flow


def _sum_windows(image: np.ndarray, sigma: float) -> np.ndarray:
    return blur_image(image, sigma) + 0.1 * blur_image(image, 3 * sigma) + 0.02 * image.mean()

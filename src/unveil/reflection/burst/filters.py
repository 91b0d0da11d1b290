"""Filters and masks for float32 H×W or H×W×C images."""

import cv2
import numpy as np


def blur_image(image: np.ndarray, sigma: float) -> np.ndarray:
    """Apply a Gaussian filter of `sigma` pixels. A wide one runs on a downscaled copy."""
    if sigma < 6:
        return cv2.GaussianBlur(image, (0, 0), sigma)
    height, width = image.shape[:2]
    size = max(1, round(3 * width / sigma)), max(1, round(3 * height / sigma))
    reduced = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
    return cv2.resize(cv2.GaussianBlur(reduced, (0, 0), 3), (width, height))


def compute_gradient(image: np.ndarray) -> np.ndarray:
    """Stack the vertical and horizontal forward differences, which are zero on the last row and column."""
    gradient = np.zeros((2, *image.shape), np.float32)
    np.subtract(image[1:], image[:-1], out=gradient[0, :-1])
    np.subtract(image[:, 1:], image[:, :-1], out=gradient[1, :, :-1])
    return gradient


def average_channels(image: np.ndarray) -> np.ndarray:
    return cv2.transform(image, np.full((1, 3), 1 / 3))


def is_inside(positions: np.ndarray, height: int, width: int) -> np.ndarray:
    x, y = positions[..., 0], positions[..., 1]
    return (x > -0.5) & (x < width - 0.5) & (y > -0.5) & (y < height - 0.5)


def compute_falloff(values: np.ndarray, start: float, stop: float) -> np.ndarray:
    """Map `values` linearly from 1 at `start` to 0 at `stop`."""
    return ((stop - values) / (stop - start)).clip(0, 1).astype(np.float32)

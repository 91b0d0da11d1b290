"""Separable changes of grid and basis, for images of shape (..., rows, columns, colours)."""

from functools import cache, lru_cache

import numpy as np

# Orthonormal rows: brightness, then two colour differences. They decorrelate natural scenes.
OPPONENT = (np.array([[1, 1, 1], [1, 0, -1], [1, -2, 1]]) / np.sqrt([[3], [2], [6]])).astype(np.float32)
LANCZOS_RADIUS = 4


def apply_separable(image: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """rows · image · columnsᵀ, for each colour."""
    planes = np.ascontiguousarray(np.moveaxis(image, -1, -3))
    return np.moveaxis(rows @ planes @ columns.T, -3, -1)


def resample_area(image: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """The mean of the image over each pixel of another grid with the same outer edges."""
    height, width = image.shape[-3:-1]
    if (height, width) == shape:
        return image
    return apply_separable(image, build_area_weights(shape[0], height), build_area_weights(shape[1], width))


@lru_cache(maxsize=16)
def build_area_weights(output_size: int, input_size: int) -> np.ndarray:
    """The weights of an area mean along one axis: output_size × input_size."""
    edges = np.arange(input_size + 1) * output_size / input_size - np.arange(output_size)[:, None]
    return np.diff(edges.clip(0, 1)).astype(np.float32)


@cache
def build_dct_matrix(size: int) -> np.ndarray:
    """The orthonormal DCT-II: frequency × position."""
    matrix = np.cos(np.pi / size * np.outer(np.arange(size), np.arange(size) + 0.5))
    return (matrix / np.linalg.norm(matrix, axis=1, keepdims=True)).astype(np.float32)


def shift_image(image: np.ndarray, shift: np.ndarray) -> np.ndarray:
    """Move the content by `shift` = (down, right) pixels, and extrapolate the uncovered border."""
    rows, columns = map(_build_shift_matrix, image.shape[-3:-1], shift.tolist(), strict=True)
    return apply_separable(image, rows, columns)


def _build_shift_matrix(size: int, shift: float) -> np.ndarray:
    """Lanczos interpolation. Point reflection at the ends continues the image's slope."""
    margin = LANCZOS_RADIUS + int(abs(shift)) + 1
    padding = np.pad(np.eye(size), ((margin, margin), (0, 0)), "reflect", reflect_type="odd")
    offsets = np.arange(-margin, size + margin) - (np.arange(size)[:, None] - shift)
    kernel = np.sinc(offsets) * np.sinc(offsets / LANCZOS_RADIUS) * (np.abs(offsets) < LANCZOS_RADIUS)
    return (kernel / kernel.sum(1, keepdims=True) @ padding).astype(np.float32)


def blur_image(image: np.ndarray, sigmas: tuple[float, float], truncate: float = 4.0) -> np.ndarray:
    """As `scipy.ndimage.gaussian_filter` along rows and columns, whose import takes longer than a stage."""
    sizes = image.shape[-3:-1]
    rows, columns = (_build_blur_matrix(n, sigma, truncate) for n, sigma in zip(sizes, sigmas, strict=True))
    return apply_separable(image, rows, columns)


@lru_cache(maxsize=16)
def _build_blur_matrix(size: int, sigma: float, truncate: float) -> np.ndarray:
    radius = int(truncate * sigma + 0.5)
    padding = np.pad(np.eye(size), ((radius, radius), (0, 0)), "symmetric")
    offsets = np.arange(-radius, size + radius) - np.arange(size)[:, None]
    kernel = np.exp(-0.5 * np.square(offsets / sigma)) * (np.abs(offsets) <= radius)
    return (kernel / kernel.sum(1, keepdims=True) @ padding).astype(np.float32)


def compute_frequencies(shape: tuple[int, int]) -> np.ndarray:
    """The radial frequency of each DCT mode, flattened."""
    return np.hypot(*np.indices(shape)).ravel()


def limit_area(shape: tuple[int, int], area: int) -> tuple[int, int]:
    """Scale `shape` down, preserving its aspect ratio, to at most `area` pixels."""
    scale = min(1, (area / (shape[0] * shape[1])) ** 0.5)
    return max(1, int(shape[0] * scale + 1e-6)), max(1, int(shape[1] * scale + 1e-6))


def compute_dct(images: np.ndarray, modes: tuple[int, int]) -> np.ndarray:
    """The lowest `modes` (rows, columns) of the DCT of N×H×W×3 images: N × 3 × modes, flattened."""
    rows, columns = (build_dct_matrix(n)[:count] for n, count in zip(images.shape[1:3], modes, strict=True))
    return np.moveaxis(apply_separable(images, rows, columns), -1, 1).reshape(len(images), 3, -1)


def compute_idct(values: np.ndarray, modes: tuple[int, int], shape: tuple[int, int]) -> np.ndarray:
    """The images of this `shape` that have these modes and no others."""
    rows, columns = (build_dct_matrix(size)[:count] for size, count in zip(shape, modes, strict=True))
    return np.moveaxis(rows.T @ values.reshape(len(values), 3, *modes) @ columns, 1, -1)

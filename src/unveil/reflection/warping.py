"""Coordinate grids and backward warping of float32 H×W or H×W×C images, for bursts and video."""

from functools import lru_cache

import cv2
import numpy as np


def create_grid(height: int, width: int) -> np.ndarray:
    """Return the H×W×2 (x, y) coordinates of each pixel."""
    return np.dstack(np.meshgrid(np.arange(width, dtype=np.float32), np.arange(height, dtype=np.float32)))


_get_cached_grid = lru_cache(maxsize=2)(create_grid)


def warp_image(
    image: np.ndarray,
    flow: np.ndarray,
    border: int = cv2.BORDER_REPLICATE,
    interpolation: int = cv2.INTER_LINEAR,
) -> np.ndarray:
    """Sample `image` at each pixel's coordinates plus the H×W×2 `flow`."""
    # `cv2.WARP_RELATIVE_MAP` needs no grid, but gives other values for a two-channel image, such as a flow.
    return cv2.remap(image, _get_cached_grid(*flow.shape[:2]) + flow, None, interpolation, borderMode=border)

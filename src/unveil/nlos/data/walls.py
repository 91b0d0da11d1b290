"""Reading wall photos and downsampling them to a model's grid in floating point."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from pydantic import NonNegativeInt, PositiveInt

from unveil.files.errors import ImageError, UsageError
from unveil.images import vips
from unveil.images.colour import to_linear
from unveil.images.geometry import to_upright
from unveil.images.photo import Photo, wrap_decode_errors
from unveil.nlos.common.transforms import build_area_weights, resample_area

ARRAY_SUFFIX = ".npy"
MIN_SIDE = 8
MAX_SATURATED_FRACTION = 0.03  # Per channel. More clipping than this violates the linear model.
MIN_PEAK_LEVEL = 4  # In integer sample values. A darker photo has no usable signal.
ASPECT_TOLERANCE = 0.015

Crop = tuple[NonNegativeInt, NonNegativeInt, PositiveInt, PositiveInt]  # x, y, width, height, as displayed
WallSource = str | Path | np.ndarray


def parse_crop(crop: str | Crop | None) -> Crop | None:
    """Parse and validate "X,Y,W,H" or a tuple of four integers."""
    if crop is None:
        return None
    text = crop if isinstance(crop, str) else ",".join(map(str, crop))
    if match := re.fullmatch(r"\s*" + r"[\s,]+".join([r"(\d{1,9})"] * 4) + r"\s*", text):
        x, y, width, height = map(int, match.groups())
        if min(width, height) >= MIN_SIDE:
            return x, y, width, height
    raise UsageError(f"crop {text!r}: give X,Y,W,H in whole pixels, with W and H at least {MIN_SIDE}")


def get_wall_name(source: WallSource) -> str:
    return "wall" if isinstance(source, np.ndarray) else str(source)


def has_same_aspect(first: tuple[float, float], second: tuple[float, float]) -> bool:
    return abs(first[0] * second[1] / (first[1] * second[0]) - 1) <= ASPECT_TOLERANCE


class WallMeasurement(NamedTuple):
    """H×W×3 values that are the camera's own, sRGB by way of a colour profile, or linear light."""

    values: np.ndarray
    encoding: Literal["camera", "srgb", "light"]

    def to_camera_values(self, gamma: float) -> np.ndarray:
        """The values that a camera with this gamma would have saved."""
        return np.maximum(self.values, 0) ** (1 / gamma) if self.encoding == "light" else self.values

    def to_linear_light(self, gamma: float) -> np.ndarray:
        """Return linear light. `gamma` applies only if the file does not define its encoding."""
        if self.encoding == "camera":
            return self.values**gamma
        return to_linear(self.values) if self.encoding == "srgb" else self.values


class WallFile:
    """An image file, or linear light as an array or a .npy file. Opening one reads only its header."""

    def __init__(self, source: WallSource) -> None:
        self.name = get_wall_name(source)
        self._photo = None
        if isinstance(source, np.ndarray) or Path(source).suffix.lower() == ARRAY_SUFFIX:
            self._array = self._open_array(source)
            self.size = self._array.shape[0], self._array.shape[1]
        else:
            self._photo = Photo.open(source)
            self.size = self._photo.upright_size

    def format_size(self) -> str:
        return f"{self.name}: is {self.size[1]}×{self.size[0]}"

    def resolve_crop(self, crop: Crop | None) -> Crop:
        """Validate and return `crop`, which defaults to the whole photo."""
        x, y, width, height = crop or (0, 0, self.size[1], self.size[0])
        if x + width > self.size[1] or y + height > self.size[0]:
            raise ImageError(f"{self.format_size()}, so the crop {x},{y},{width},{height} reaches outside it")
        if min(width, height) < MIN_SIDE:
            raise ImageError(f"{self.format_size()}; a wall needs at least {MIN_SIDE} pixels each way")
        return x, y, width, height

    def read(self, crop: Crop, grid: tuple[int, int], allow_black: bool = False) -> WallMeasurement:
        """The mean of `crop` over each pixel of `grid`. A saturated or black wall raises `ImageError`."""
        if self._photo is None:
            values = _downsample_crop(self._array, crop, grid)
            if not np.isfinite(values).all():
                raise ImageError(f"{self.name}: holds values that are not finite")
            # Light has no full scale, so clipping shows as a plateau at the top.
            peaks = values.max((0, 1))
            clipped = values >= np.where(peaks > 0, peaks * (1 - 1e-6), np.inf)
            self._check_exposure(clipped, peaks.max() <= 0 and not allow_black)
            return WallMeasurement(values * np.ones(3, np.float32), "light")
        header = self._photo.header
        with wrap_decode_errors(self.name):
            samples = vips.to_array(self._photo.load_pixels())[..., : header.space.channels]
            max_value = vips.get_max_value(samples.dtype)
            upright = to_upright(samples, header.orientation)
            stored = (_downsample_crop(upright, crop, grid) / max_value).clip(0, 1)
            values = header.space.to_srgb(stored)
        clipped = (values if header.space.channels == 4 else stored) >= 0.997
        self._check_exposure(clipped, values.max() * max_value < MIN_PEAK_LEVEL and not allow_black)
        return WallMeasurement(values, "srgb" if header.space.is_managed else "camera")

    def _check_exposure(self, clipped: np.ndarray, is_black: bool) -> None:
        if is_black:
            raise ImageError(f"{self.name}: the wall is black; increase the exposure or brighten the screen")
        if (fraction := clipped.mean((0, 1)).max()) > MAX_SATURATED_FRACTION:
            raise ImageError(f"{self.name}: {fraction:.0%} of the wall is saturated; reduce the exposure")

    def _open_array(self, source: WallSource) -> np.ndarray:
        try:
            array = source if isinstance(source, np.ndarray) else np.lib.format.open_memmap(source, "r")
        except OSError as error:
            raise ImageError(f"{self.name}: {str(error.strerror).lower()}") from error
        except (ValueError, EOFError) as error:
            raise ImageError(f"{self.name}: truncated, or not a numeric .npy array") from error
        if array.ndim < 2 or array.shape[2:] not in ((), (1,), (3,)) or array.dtype.kind not in "fiu":
            raise ImageError(
                f"{self.name}: holds {array.dtype} of shape {array.shape}, not H×W×3 linear light"
            )
        return np.atleast_3d(array)


def _downsample_crop(samples: np.ndarray, crop: Crop, grid: tuple[int, int]) -> np.ndarray:
    """Area-average `crop` to `grid` in float32, which resolves signals below one quantisation step."""
    x, y, width, height = crop
    samples = samples[y : y + height, x : x + width]
    if height != grid[0]:  # One row at a time, so that a large photo is never converted to floats at once.
        weights = build_area_weights(grid[0], height)
        spans = [slice(indices[0], indices[-1] + 1) for indices in map(np.flatnonzero, weights)]
        samples = np.stack(
            [np.tensordot(w[span], samples[span], 1) for w, span in zip(weights, spans, strict=True)]
        )
    return resample_area(np.array(samples, np.float32), grid)


@dataclass(frozen=True)
class Framing:
    """A model's input geometry: the photo `size`, the wall's `crop` in it, and the sampling `grid`."""

    size: tuple[PositiveInt, PositiveInt]
    crop: Crop
    grid: tuple[PositiveInt, PositiveInt]

    def read(
        self, source: WallSource, crop: Crop | None = None, allow_black: bool = False
    ) -> WallMeasurement:
        """Read a photo of the same view at any size, or the wall at `crop` in another framing."""
        file = WallFile(source)
        height, width = self.size
        if crop is None:
            if not has_same_aspect(file.size, self.size):
                raise ImageError(f"{file.format_size()}, expected the model's aspect ratio, {width}×{height}")
            x, y, crop_width, crop_height = self.crop
            scales = np.tile([file.size[1] / width, file.size[0] / height], 2)
            corners = scales * [x, y, x + crop_width, y + crop_height]
            left, top, right, bottom = np.rint(corners).astype(int).tolist()
            crop = left, top, right - left, bottom - top
        elif not has_same_aspect(crop[2:], self.crop[2:]):
            raise ImageError(
                f"{file.name}: the crop must have the model's aspect ratio, {self.crop[2]}×{self.crop[3]}"
            )
        if crop[3] < self.grid[0] or crop[2] < self.grid[1]:
            raise ImageError(
                f"{file.format_size()}, too small: the model needs a wall of {self.grid[1]}×{self.grid[0]}"
            )
        return file.read(file.resolve_crop(crop), self.grid, allow_black)

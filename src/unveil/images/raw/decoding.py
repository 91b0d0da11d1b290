"""Demosaicing with LibRaw."""

import io
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import rawpy

from unveil.images import vips
from unveil.images.geometry import Box
from unveil.images.header import UnsupportedImageError
from unveil.images.raw.camera_space import SRGB_TO_XYZ, CameraSpace

_LINEAR_OUTPUT: dict[str, Any] = {
    "gamma": (1, 1),
    "no_auto_bright": True,
    "output_bps": 16,
    "user_flip": 0,
    "highlight_mode": rawpy.HighlightMode.Ignore,  # Scales so that white balance clips no channel.
}
_MIN_SATURATED_FRACTION = 1e-4


class DecodedRaw(NamedTuple):
    image: vips.Image  # 16-bit values in `space`, in the sensor's orientation.
    space: CameraSpace
    xyz_to_camera: np.ndarray  # 3×3, under D65.
    crop: Box | None  # The area that the camera's own JPEG shows.
    pattern: np.ndarray | None  # The channel that each pixel of a Bayer or X-Trans tile measured.
    shot: Any  # `rawpy.Other`: the exposure settings and the time.


@contextmanager
def open_raw(data: bytes) -> Iterator[Any]:
    """Parse the header of `data`. LibRaw errors become `UnsupportedImageError`."""
    try:
        with rawpy.imread(io.BytesIO(data)) as raw:
            yield raw
    except rawpy.LibRawError as error:
        reason = error.args[0].decode() if isinstance(error.args[0], bytes) else error
        raise UnsupportedImageError(f"a camera RAW file that LibRaw cannot decode ({reason})") from error


def decode_raw(data: bytes) -> DecodedRaw:
    # OpenMP's workers exit with the thread that started them. Idle ones would deadlock a forked child.
    with ThreadPoolExecutor(1) as executor:
        return executor.submit(_demosaic_file, data).result()


def _demosaic_file(data: bytes) -> DecodedRaw:
    with open_raw(data) as raw:
        if raw.num_colors not in (1, 3):
            raise UnsupportedImageError(f"a RAW file with {raw.num_colors} colours; export a 16-bit TIFF")
        balance, sizes, shot = _read_white_balance(raw), raw.sizes, raw.other
        options = _LINEAR_OUTPUT | {
            "user_wb": [*balance, balance[1]],
            # Many sensors saturate below the nominal white level, which would tint highlights magenta.
            "adjust_maximum_thr": 0.75 if _has_saturated_area(raw.raw_image_visible) else 0.0,
        }
        xyz_to_camera, pattern = _read_matrix(raw), _read_pattern(raw)
        samples = np.atleast_3d(raw.postprocess(output_color=rawpy.ColorSpace.raw, **options))
        if not samples.any():
            raise UnsupportedImageError("a camera RAW file that decodes to black")
        if xyz_to_camera is None:
            xyz_to_camera = _recover_matrix(raw, samples, options)
    # Demosaicing works best on balanced channels, but a DNG stores them unbalanced.
    image = (vips.from_array(samples) * (balance.max() / balance).tolist() + 0.5).cast("ushort").copy_memory()
    srgb_to_camera = xyz_to_camera @ SRGB_TO_XYZ
    matrix = np.linalg.inv(srgb_to_camera / srgb_to_camera.sum(axis=1, keepdims=True))
    step = max(1, min(image.width, image.height) // 256)
    space = CameraSpace(white_balance=balance, matrix=matrix)
    space = space.fit_exposure(vips.to_array(image.subsample(step, step)) / 65535)
    return DecodedRaw(image, space, xyz_to_camera, _get_crop(sizes, image), pattern, shot)


def _read_pattern(raw: Any) -> np.ndarray | None:
    if raw.raw_type != rawpy.RawType.Flat or raw.num_colors != 3 or raw.color_desc != b"RGBG":
        return None
    top, left = raw.sizes.top_margin, raw.sizes.left_margin
    indices = [raw.raw_color(top + row, left + column) for row, column in np.ndindex(24, 24)]
    channels = np.array([0, 1, 2, 1], np.uint8).take(indices, mode="clip").reshape(24, 24)
    for period in (2, 6):
        tile = channels[:period, :period]
        if len(np.unique(tile)) == 3 and np.array_equal(np.tile(tile, (24 // period,) * 2), channels):
            return tile
    return None


def _read_white_balance(raw: Any) -> np.ndarray:
    """Return the as-shot multipliers, or else those for daylight, scaled so that the smallest is 1."""
    for multipliers in (raw.camera_whitebalance[:3], raw.daylight_whitebalance[:3]):
        if raw.num_colors == 3 and min(multipliers) > 0:
            return np.array(multipliers) / min(multipliers)
    return np.ones(3)


def _has_saturated_area(sensor: np.ndarray) -> bool:
    rows = sensor[::7]  # Coprime with the period of Bayer and X-Trans patterns.
    saturated_count = int(np.count_nonzero(rows >= 0.998 * sensor.max()))
    return saturated_count > max(16, _MIN_SATURATED_FRACTION * rows.size)


def _read_matrix(raw: Any) -> np.ndarray | None:
    """Return the XYZ to camera matrix that LibRaw renders with, if it exposes one."""
    if raw.num_colors == 1:
        return np.linalg.inv(SRGB_TO_XYZ)
    embedded, tabulated = raw.color_matrix[:, :3].astype(float), raw.rgb_xyz_matrix[:3].astype(float)
    if np.linalg.matrix_rank(tabulated) == 3:
        return tabulated
    return _invert_rendering(embedded, raw) if np.linalg.matrix_rank(embedded) == 3 else None


def _recover_matrix(raw: Any, samples: np.ndarray, options: dict[str, Any]) -> np.ndarray:
    """Fit the matrix to LibRaw's sRGB rendering of `samples`. It hides those of some older cameras."""
    srgb = raw.postprocess(output_color=rawpy.ColorSpace.sRGB, **options)[::4, ::4].reshape(-1, 3)
    is_unclipped = ((srgb > 0) & (srgb < 65535)).all(axis=1)
    camera = samples[::4, ::4].reshape(-1, 3)[is_unclipped].astype(float)
    difference = np.linalg.lstsq(camera, srgb[is_unclipped] - camera, rcond=1e-4)[0].T
    return _invert_rendering(np.eye(3) + difference, raw)


def _invert_rendering(camera_to_srgb: np.ndarray, raw: Any) -> np.ndarray:
    daylight = np.array(raw.daylight_whitebalance[:3])
    return np.linalg.inv(SRGB_TO_XYZ @ camera_to_srgb * (daylight if daylight.min() > 0 else 1))


def _get_crop(sizes: Any, image: vips.Image) -> Box | None:
    left, top = sizes.crop_left_margin - sizes.left_margin, sizes.crop_top_margin - sizes.top_margin
    is_resampled = (image.width, image.height) != (sizes.width, sizes.height)
    fits = 0 <= left < left + sizes.crop_width <= image.width
    fits &= 0 <= top < top + sizes.crop_height <= image.height
    return Box(left, top, sizes.crop_width, sizes.crop_height) if fits and not is_resampled else None

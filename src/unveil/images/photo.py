"""A photo's header and its pixels in their stored colour space, bit depth and orientation."""

import mmap
import os
import stat
import struct
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from unveil.files.errors import ImageError
from unveil.images import containers, dropped_data, icc, vips
from unveil.images.colour_space import ColourSpace, is_profile_usable
from unveil.images.formats import has_raw_suffix
from unveil.images.geometry import resample_image, scale_size, to_upright
from unveil.images.header import (
    EOF_MESSAGE,
    RAW_MESSAGE,
    Header,
    RawFileError,
    UnsupportedImageError,
    check_size,
)

# A larger PNG or TIFF is decoded from its file instead of from a copy in memory.
_MAX_BUFFERED_BYTES = 32 << 20
_CHANNELS = {"b-w": 1, "grey16": 1, "srgb": 3, "scrgb": 3, "rgb16": 3, "cmyk": 4}


class Photo:
    """Decodes pixels lazily. Instances are thread-safe and picklable."""

    def __init__(self, name: str, header: Header, height: int, width: int, content: Any) -> None:
        self.name, self.header = name, header
        self.height, self.width = height, width  # As stored.
        self._content: bytes | Path | np.ndarray = content
        self._decoded: vips.Image | None = None
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Photo, (self.name, self.header, self.height, self.width, self._content)

    @classmethod
    def open(
        cls, source: str | os.PathLike[str] | bytes, name: str = "", accept_linear: bool = False
    ) -> Photo:
        """Open a path, or the bytes of a file. Raises `ImageError`, which starts with `name` or the path.

        Camera RAW and floating-point files have no fixed white level, and need `accept_linear`.
        """
        name = name or ("image" if isinstance(source, bytes) else os.fspath(source))
        with wrap_decode_errors(name):
            try:
                header, content = _read_source(source, name)
            except RawFileError:
                if not accept_linear:
                    raise
                content = source if isinstance(source, bytes) else Path(source).read_bytes()
                header = _read_header(content, "dng")
            if header.depth == 32 and not accept_linear:
                raise UnsupportedImageError("floating-point samples; export as 16-bit integer")
            if header.format in ("heic", "jxl", "dng"):  # These decoders are eager, so use the header's size.
                return cls(name, header, *header.declared_size, content)
            photo = cls(name, header, 0, 0, content)
            image = photo._load_image()
            photo.height, photo.width = image.height, image.width
            check_size(image.width, image.height)
            _complete_header(header, image)
            photo._decoded = None if header.format == "jpeg" else image
            return photo

    @classmethod
    def from_array(cls, samples: np.ndarray, header: Header, name: str = "image") -> Photo:
        """Wrap H×W×C samples: uint8, uint16, or float32 or float64 in 0–1."""
        with wrap_decode_errors(name):
            check_size(samples.shape[1], samples.shape[0])
        return cls(name, header, samples.shape[0], samples.shape[1], samples)

    @property
    def upright_size(self) -> tuple[int, int]:
        """Height and width as displayed."""
        return (self.width, self.height) if self.header.orientation > 4 else (self.height, self.width)

    @property
    def file_bytes(self) -> bytes:
        """The encoded file if it is in memory, otherwise empty."""
        return self._content if isinstance(self._content, bytes) else b""

    @property
    def file_path(self) -> Path | None:
        """The encoded file if it is too large to be in memory. The decoder holds it open."""
        return self._content if isinstance(self._content, Path) else None

    def close_file(self) -> None:
        """Read `file_path` into memory and release it, so that it can be replaced."""
        with self._lock:
            if isinstance(self._content, Path):
                self._content, self._decoded = self._content.read_bytes(), None

    def load_pixels(self) -> vips.Image:
        """Return the stored colour bands, then any alpha, then any other bands.

        Read once, top down, in `wrap_decode_errors`.
        """
        if self.header.format == "jpeg" and isinstance(self._content, bytes):
            return self._load_image()  # Decoding again is fast and avoids caching the pixels.
        with self._lock:
            if self._decoded is None:
                self._decoded = self._load_image()
            return self._decoded

    def decode_raw(self) -> None:
        """Decode a camera RAW photo, whose colour space and exact size are unknown until then."""
        if self.header.format == "dng":
            with wrap_decode_errors(self.name):
                image = self.load_pixels()
            self.height, self.width = image.height, image.width

    def decode_pixels(self) -> None:
        """Decode now instead of on first use, except a JPEG, which each read decodes at its own scale."""
        self.decode_raw()
        if self.header.format != "jpeg" and not isinstance(self._content, np.ndarray):
            with wrap_decode_errors(self.name):
                vips.to_array(self.load_pixels().crop(0, 0, 1, 1))

    def _load_image(self, **options: int) -> vips.Image:
        content = self._content
        if isinstance(content, np.ndarray):
            return vips.from_array(content)
        load: Callable[..., vips.Image] = containers.get_format_module(self.header.format).load_image
        return load(content, self.header, **options)

    def _load_downscaled(self, max_factor: float) -> tuple[vips.Image, int]:
        """Return the pixels, downscaled on decode by at most `max_factor`, and the factor used."""
        shrink = 1
        if self.header.format == "jpeg" and isinstance(self._content, bytes):
            shrink = max(factor for factor in (1, 2, 4, 8) if factor <= max(max_factor, 1))
        return self._load_image(shrink=shrink) if shrink > 1 else self.load_pixels(), shrink

    def read_resized(self, height: int, width: int) -> np.ndarray:
        """Read the colour bands at `height`×`width` as floats in 0–1, in stored space and orientation."""
        max_factor = min(self.height / height, self.width / width) / 1.5  # The bicubic filter does the rest.
        with wrap_decode_errors(self.name):
            image, shrink = self._load_downscaled(max_factor)
            if image.bands > self.header.space.channels:
                image = image[: self.header.space.channels]
            max_value = vips.get_max_value(vips.get_dtype(image))
            box_size = max(1, int(max_factor / shrink))
            if shrink * box_size > 1:
                # Pad, because `shrink` drops a partial last row and column and would distort the image.
                padded = (-(-side // (shrink * box_size)) * box_size for side in (self.width, self.height))
                image = image.embed(0, 0, *padded, extend="copy").shrink(box_size, box_size)
            samples = vips.to_array(image)
        if samples.dtype.kind == "f":
            samples = np.nan_to_num(samples).clip(0, 1)
        extent = (self.height / (shrink * box_size), self.width / (shrink * box_size))
        values = resample_image(samples, height, width, bicubic=True, extent=extent) / np.float32(max_value)
        return values.clip(0, 1, out=values)

    def read_srgb(self, scale: float = 1) -> np.ndarray:
        """Read the upright sRGB image at `scale` times its size, without alpha."""
        self.decode_raw()
        values = self.read_resized(*scale_size(self.height, self.width, scale))
        with wrap_decode_errors(self.name):
            srgb = self.header.space.to_srgb(values)
        return np.ascontiguousarray(to_upright(srgb, self.header.orientation))

    def get_downscale_factor(self, short_side: int) -> float:
        """Return the scale, at most 1, that limits the shorter side to `short_side`."""
        return min(1, short_side / min(self.height, self.width))

    def reduced(self, long_side: int) -> Photo:
        """Return an in-memory copy no larger than `long_side`, with the same colour space and metadata."""
        self.decode_raw()
        height, width = scale_size(self.height, self.width, min(1, long_side / max(self.height, self.width)))
        with wrap_decode_errors(self.name):
            image, _ = self._load_downscaled(min(self.height / height, self.width / width))
            samples = vips.to_array(image.resize(width / image.width, vscale=height / image.height))
        return Photo.from_array(samples, self.header, self.name)


@contextmanager
def wrap_decode_errors(name: str) -> Iterator[None]:
    """Convert decoding and I/O errors to an `ImageError` whose message starts with `name`."""
    try:
        yield
    except UnsupportedImageError as error:
        raise ImageError(f"{name}: {error}") from error
    except vips.Error as error:
        raise ImageError(f"{name}: truncated or damaged ({vips.summarise_error(error)})") from error
    except OSError as error:
        raise ImageError(f"{name}: {(error.strerror or str(error)).lower()}") from error


def _read_source(source: str | os.PathLike[str] | bytes, name: str) -> tuple[Header, bytes | Path]:
    if isinstance(source, bytes):
        if has_raw_suffix(Path(name)):
            raise RawFileError(RAW_MESSAGE)
        return _read_header(source), source
    path = Path(source)
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise UnsupportedImageError("is a directory" if path.is_dir() else "not a regular file")
    if has_raw_suffix(path):
        raise RawFileError(RAW_MESSAGE)
    with path.open("rb") as file:
        if status.st_size > _MAX_BUFFERED_BYTES:
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
                if containers.identify_format(mapped) in ("png", "tiff"):
                    return _read_header(mapped), path.absolute()
        data = file.read()
    return _read_header(data), data


def _read_header(data: bytes | mmap.mmap, format: str | None = None) -> Header:
    try:
        return containers.get_format_module(format or containers.identify_format(data)).read_header(data)
    except struct.error as error:
        raise UnsupportedImageError(EOF_MESSAGE) from error


def _complete_header(header: Header, image: vips.Image) -> None:
    """Fill in the fields that libvips reads: channel count, depth, ICC profile and resolution."""
    if image.xres > 1 and image.yres > 1:  # libvips reports an unknown resolution as 1 pixel/mm.
        header.dots_per_inch = (image.xres * 25.4, image.yres * 25.4)
    if header.format == "avif":
        return
    formats = ("float",) if header.depth == 32 and image.interpretation != "cmyk" else ("uchar", "ushort")
    if image.interpretation not in _CHANNELS or image.format not in formats:
        raise UnsupportedImageError(f"unsupported {image.interpretation} colour; use 8- or 16-bit RGB")
    header.depth = 8 * vips.get_dtype(image).itemsize
    header.space = replace(header.space, channels=_CHANNELS[image.interpretation])
    if header.space.code_points:  # PNG ranks cICP above iCCP.
        return
    profile = image.get("icc-profile-data") if image.get_typeof("icc-profile-data") else b""
    if profile and is_profile_usable(header.space.channels, profile):
        header.space = ColourSpace.from_profile(header.space.channels, profile)
        return
    if profile or header.declares_profile:
        header.dropped.append(dropped_data.PROFILE)
    if header.depth == 32:  # By convention, untagged floating-point samples are linear.
        header.space = ColourSpace.from_code_points(header.space.channels, icc.LINEAR_SRGB)

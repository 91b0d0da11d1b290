"""The network's output for one photo, renderable at any size, strength and mask."""

import io
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from numbers import Real
from pathlib import Path
from typing import Any, BinaryIO, Literal, NamedTuple, get_args

import numpy as np

from unveil.files.errors import ImageError, UsageError
from unveil.files.staging import StagedFile
from unveil.images import vips
from unveil.images.colour import to_linear, to_srgb
from unveil.images.formats import SUFFIXES, get_output_format, parse_format
from unveil.images.gain_map.correction import correct_gain_map
from unveil.images.gain_map.source import GainMap
from unveil.images.geometry import Box, to_stored
from unveil.images.header import Header, UnsupportedImageError
from unveil.images.mask import Mask
from unveil.images.photo import Photo, wrap_decode_errors
from unveil.images.raw.camera_space import CameraSpace
from unveil.images.writing import keeps_motion_clip, write_image
from unveil.reflection.inference.guided_upsampling import LocalAffineMap
from unveil.reflection.inference.provenance import build_provenance, compute_file_digest, is_original_raw
from unveil.reflection.inference.quality import Quality
from unveil.reflection.inference.raw_correction import protect_highlights

MAX_STRENGTH = 2.0
_NEGLIGIBLE_CHANGE = 1e-4  # Below this `change`, the rendered samples may all equal the original ones.

type Layer = Literal["clean", "reflection", "original"]
_LAYERS = get_args(Layer.__value__)


class Encoded(NamedTuple):
    data: bytes
    format: str  # A key of `SUFFIXES`, such as "jpeg"; the media type is "image/" and this.
    suffix: str
    dropped: list[str]  # Input data that this file omits, such as "HDR gain map".


def check_strength(strength: float) -> None:
    if not isinstance(strength, Real) or not 0 <= strength <= MAX_STRENGTH:
        raise UsageError(f"strength must be a number from 0 to {MAX_STRENGTH:g}, not {strength!r}")


@contextmanager
def wrap_write_errors(name: object, target: object) -> Iterator[None]:
    """Convert an `OSError` to an `ImageError` that names the photo and the `target` file."""
    try:
        yield
    except OSError as error:
        raise ImageError(f"{name}: cannot write {target}: {error.strerror or error}") from error


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """A photo and its correction. Full-resolution pixels are computed on demand.

    Instances are immutable, thread-safe and picklable.
    """

    photo: Photo
    correction: LocalAffineMap  # In the photo's own colour space and stored orientation.
    network_input: np.ndarray  # The network's input and output: small, upright sRGB.
    transmission: np.ndarray
    source_digest: str
    model_digest: str
    quality: Quality
    strength: float = 1.0
    mask: Mask | None = None

    def __repr__(self) -> str:
        height, width = self.photo.upright_size
        return f"<Result {self.photo.name!r} {width}×{height} {self.format}, strength {self.strength:g}>"

    @property
    def format(self) -> str:
        """The format of the photo's content, regardless of its extension. Camera RAW is "dng"."""
        return self.photo.header.format

    @property
    def change(self) -> float:
        """The mean absolute change of the sRGB values, in 0–1, estimated at the network's size."""
        change = np.abs(self._blend_transmission() - self.network_input)
        if self.mask:
            change *= self.mask.resize_weights(*change.shape[:2])[..., None] / np.float32(255)
        return float(change.mean())

    def adjusted(self, strength: float = 1.0, mask: Any = None) -> Result:
        """Return a copy with this `strength` and `mask`, without running the network again."""
        check_strength(strength)
        if mask is not None:
            mask = mask if isinstance(mask, Mask) else Mask(mask)
            mask.check_aspect_ratio(self.photo)
        return replace(self, strength=float(strength), mask=mask)

    def reduced(self, long_side: int) -> Result:
        """Return the result for a copy of the photo downscaled to `long_side`, for fast previews."""
        if long_side < 1:
            raise UsageError(f"long_side must be at least 1, not {long_side}")
        return replace(self, photo=self.photo.reduced(long_side))

    def samples(self, layer: Layer = "clean") -> np.ndarray:
        """Render H×W×C samples in the photo's stored dtype, colour space and orientation."""
        with wrap_decode_errors(self.photo.name):
            strips, template, _ = self._render_strips(layer)
            return vips.join_strips(strips, template)

    def to_array(self, layer: Layer = "clean") -> np.ndarray:
        """Render `layer` as upright H×W×3 float32 sRGB in 0–1."""
        return self.rendered(layer).read_srgb()

    def rendered(self, layer: Layer = "clean", box: Box | None = None) -> Photo:
        """Render `layer` as an in-memory `Photo`, cropped to `box` in displayed coordinates if given."""
        height, width = self.photo.upright_size
        if box and not (
            0 <= box.left < box.left + box.width <= width and 0 <= box.top < box.top + box.height <= height
        ):
            raise UsageError(f"{box} is not inside the {width}×{height} photo")
        with wrap_decode_errors(self.photo.name):
            strips, template, header = self._render_strips(layer, box)
            return Photo.from_array(vips.join_strips(strips, template), header, self.photo.name)

    def encode(self, format: str | None = None, *, strip: bool = False, layer: Layer = "clean") -> Encoded:
        """Encode the file that `save` would write, in memory. `format` defaults to the photo's."""
        format, file = parse_format(format or self.format), io.BytesIO()
        dropped = self.write_file(file, format, strip, layer)
        return Encoded(file.getvalue(), format, SUFFIXES[format][0], dropped)

    def save(
        self,
        path: str | os.PathLike[str] | BinaryIO,
        format: str | None = None,
        *,
        strip: bool = False,
        overwrite: bool = False,
        layer: Layer = "clean",
    ) -> list[str]:
        """Write `path` atomically with the photo's colours and metadata. Return the dropped data names.

        `format` defaults to that of the extension of `path`. `path` may also be a binary file object, for
        which `format` defaults to the photo's.
        """
        if not isinstance(path, str | os.PathLike):
            if isinstance(path, io.TextIOBase) or not hasattr(path, "write"):
                raise UsageError(f"path must be a path or a binary file object, not {type(path).__name__}")
            encoded = self.encode(format, strip=strip, layer=layer)
            with wrap_write_errors(self.photo.name, getattr(path, "name", "the file object")):
                path.write(encoded.data)
            return encoded.dropped
        path = Path(path)
        format = parse_format(format) if format else get_output_format(path)
        if format is None:
            raise UsageError(f"{path}: not an image extension; use one such as {SUFFIXES[self.format][0]}")
        if is_original_raw(path):
            raise UsageError(f"{path}: is a camera RAW file, which is never replaced")
        if os.path.lexists(path) and not overwrite:
            raise UsageError(f"{path}: already exists; pass overwrite=True to replace it")
        with wrap_write_errors(self.photo.name, path), StagedFile(path) as staged:
            dropped = self.write_file(staged.file, format, strip, layer)
            if (
                (source := self.photo.file_path)
                and source.exists()
                and path.exists()
                and path.samefile(source)
            ):
                self.photo.close_file()
            staged.commit()
        return dropped

    def is_copy(self, format: str, strip: bool = False, layer: Layer = "clean") -> bool:
        """Return whether the output with these options is the photo's own file, byte for byte."""
        photo = self.photo
        if strip or format != self.format or not (photo.file_bytes or photo.file_path):
            return False
        if format == "dng":  # The photo may be another kind of RAW file.
            return False
        if not (layer == "original" or (layer == "clean" and self._is_unchanged())):
            return False
        with suppress(OSError):  # A file that is not in memory may have changed since it was decoded.
            return not photo.file_path or compute_file_digest(photo.file_path) == self.source_digest
        return False

    def write_file(self, file: BinaryIO, format: str, strip: bool, layer: Layer) -> list[str]:
        """Write to an empty, seekable, read-write `file`. Return the dropped data names."""
        if self.is_copy(format, strip, layer):
            path = self.photo.file_path
            with path.open("rb") if path else io.BytesIO(self.photo.file_bytes) as source:
                shutil.copyfileobj(source, file)
            return []
        try:
            strips, template, header = self._render_strips(layer)
            if header.gain_map and format == "jpeg":
                header = replace(header, gain_map=self._correct_gain_map(header.gain_map, layer))
            if format == "dng" and header.mosaic_tags and self.photo.file_bytes:
                # A raw converter then demosaics and renders the file as it does the original.
                header = replace(header, writes_mosaic=layer == "original" or self._is_unchanged())
            if layer != "original":
                settings = self.quality, self.strength, self.mask, strip
                provenance = build_provenance(self.source_digest, self.model_digest, *settings)
                header = replace(header, provenance=provenance | {"Layer": layer})
            with vips.spool_strips(strips, template) as image:
                del strips, template  # Frees the decoder before the encoder starts.
                return write_image(image, header, file, format, strip)
        except UnsupportedImageError, vips.Error:
            with wrap_decode_errors(self.photo.name):
                raise

    def list_notes(self, format: str, strip: bool = False) -> list[str]:
        """Return what to tell the user about the clean layer in `format`, besides the dropped data."""
        header, notes = self.photo.header, []
        if not (header.gain_map or header.motion_clip) or self.is_copy(format, strip):
            return []
        if header.gain_map and format != "jpeg":
            notes.append("--format jpeg keeps the HDR gain map")
        if keeps_motion_clip(header, format, strip):
            notes.append("The motion clip still shows the reflection")
        return notes

    def _correct_gain_map(self, gain_map: GainMap, layer: Layer) -> GainMap | None:
        """Return the map for `layer`, or None if it is damaged or does not cover the photo."""
        try:
            samples = gain_map.decode()
        except UnsupportedImageError, vips.Error, ValueError, RuntimeError, EOFError, SyntaxError:
            return None
        (height, width, channels), photo = samples.shape, self.photo
        skew = abs(height * photo.width - width * photo.height) / max(photo.height, photo.width)  # In pixels.
        if channels not in (1, 3) or skew > 2 + 0.01 * max(height, width):
            return None
        if layer == "clean":
            small = self.reduced(max(height, width))
            samples = correct_gain_map(samples, vips.to_array(small.photo.load_pixels()), small.samples())
        return replace(gain_map, corrected=samples)

    def _is_unchanged(self) -> bool:
        """Return whether every sample of the clean layer equals the photo's."""
        if self.strength * self.correction.get_max_change() < 0.5 / (2**self.photo.header.depth - 1):
            return True
        if self.change > _NEGLIGIBLE_CHANGE:
            return False
        with wrap_decode_errors(self.photo.name):  # A mask or clipping may cancel the correction.
            clean, original = self._render_strips("clean")[0], self._render_strips("original")[0]
            return all(map(np.array_equal, clean, original, strict=True))

    def _render_strips(
        self, layer: Layer, box: Box | None = None
    ) -> tuple[Iterator[np.ndarray], vips.Image, Header]:
        """Return the strips of `layer`, a template image with their shape and dtype, and their header."""
        if layer not in _LAYERS:
            raise UsageError(f"layer must be one of {', '.join(_LAYERS)}, not {layer!r}")
        photo, header = self.photo, self.photo.header
        mask = self.mask.resize_weights(*photo.upright_size) if self.mask else None
        if layer == "reflection":
            # The removed light, which is available only at the network's resolution.
            removed = to_linear(self.network_input) - to_linear(self._blend_transmission())
            light = to_srgb(np.maximum(removed, 0))
            correction, strength = LocalAffineMap(np.zeros_like(light), light), 1.0
            image = vips.Image.black(*photo.upright_size[::-1], bands=3)
            image = image.cast("ushort" if header.depth > 8 else "uchar")
            header = Header(header.format, min(header.depth, 16), lossless=header.lossless, subsampled=True)
        else:
            correction, strength = self.correction, self.strength if layer == "clean" else 0.0
            image = photo.load_pixels()
            if strength * correction.get_max_change() < 0.5 / 255 or (mask is not None and not mask.any()):
                header = replace(header, original_bytes=photo.file_bytes)
            mask = None if mask is None else to_stored(mask, header.orientation)
        size = image.height, image.width
        if box:
            box = box.map_to_stored(*size, header.orientation)
            image, header = image.crop(*box), replace(header, original_bytes=b"")
        strips = correction.apply_to_strips(vips.create_row_reader(image), *size, strength, mask, box)
        if isinstance(header.space, CameraSpace):
            strips = protect_highlights(strips, vips.create_row_reader(image), header.space)
        return strips, image, header

    def _blend_transmission(self) -> np.ndarray:
        change = np.float32(self.strength) * (self.transmission - self.network_input)
        return (self.network_input + change).clip(0, 1)

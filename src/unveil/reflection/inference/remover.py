"""Reflection removal without PyTorch: decode, downscale, run the network, upsample its correction."""

import os
from functools import cache, partial
from pathlib import Path
from typing import Any, overload

import numpy as np
from PIL import Image

from unveil.files.errors import UsageError
from unveil.images.geometry import resample_image, scale_size, to_stored, to_upright
from unveil.images.header import Header
from unveil.images.in_memory import File, open_photo
from unveil.images.mask import Mask
from unveil.images.photo import Photo, wrap_decode_errors
from unveil.images.raw.camera_space import CameraSpace
from unveil.reflection.inference.guided_upsampling import LocalAffineMap
from unveil.reflection.inference.onnx_model import SHIPPED_MODEL, OnnxModel
from unveil.reflection.inference.panorama import fit_wrapped, is_full_panorama, predict_wrapped
from unveil.reflection.inference.provenance import compute_file_digest, compute_source_digest
from unveil.reflection.inference.quality import Quality, check_quality
from unveil.reflection.inference.raw_correction import fit_linear_change
from unveil.reflection.inference.result import Result, check_strength

type MaskSource = File | np.ndarray | Image.Image | Mask | None
type Model = str | os.PathLike[str] | None

# The network pads each side to a multiple of its stride, so the area alone does not bound its memory.
_MAX_LONG_SIDE = 12  # In units of the model's working size. It applies beyond an aspect ratio of 48.
_MIN_SHORT_SIDE = 16  # In pixels.

# Sessions inherited through fork. Closing one would join threads that do not exist in the child.
_inherited_sessions: list[OnnxModel] = []


class Remover:
    """Holds a model: the shipped one, or a file from `unveil reflection export`.

    `threads` limits the network's thread count; the default is every core. Threads can share a remover, and
    `multiprocessing` can fork or pickle it: each process loads the model for itself.
    """

    def __init__(self, model: Model = None, threads: int | None = None) -> None:
        if threads is not None and (not isinstance(threads, int) or threads < 1):
            raise UsageError(f"threads must be a positive integer, got {threads!r}")
        self.threads = threads
        self._loaded = os.getpid(), OnnxModel(SHIPPED_MODEL if model is None else Path(model), threads)
        self.model = self._loaded[1].path.absolute()
        self.model_digest = compute_file_digest(self.model)

    def __reduce__(self) -> tuple[Any, ...]:
        return _get_cached_remover, (self.model, self.threads, self.model.stat().st_mtime_ns)

    def __del__(self, getpid: Any = os.getpid, retain: Any = _inherited_sessions.append) -> None:
        if hasattr(self, "_loaded") and self._loaded[0] != getpid():
            retain(self._loaded[1])

    @property
    def _network(self) -> OnnxModel:
        pid, network = self._loaded
        if pid != os.getpid():
            _inherited_sessions.append(network)
            self._loaded = os.getpid(), OnnxModel(self.model, self.threads)
        return self._loaded[1]

    @overload
    def remove(
        self, image: File, strength: float = 1.0, mask: MaskSource = None, *, quality: Quality = "standard"
    ) -> Result: ...
    @overload
    def remove(
        self,
        image: np.ndarray,
        strength: float = 1.0,
        mask: MaskSource = None,
        *,
        quality: Quality = "standard",
    ) -> np.ndarray: ...
    @overload
    def remove(
        self,
        image: Image.Image,
        strength: float = 1.0,
        mask: MaskSource = None,
        *,
        quality: Quality = "standard",
    ) -> Image.Image: ...
    def remove(
        self, image: Any, strength: float = 1.0, mask: MaskSource = None, *, quality: Quality = "standard"
    ) -> Any:
        """Remove the reflection from a photo.

        An array (RGB; integers, or floats in 0–1) or a PIL image comes back as the same kind and type. A path
        or a file's bytes gives a `Result`. `strength` runs from 0, unchanged, to 2. `mask` is an image with
        the photo's aspect ratio, in any of these forms, that is white where the correction applies.
        `quality` is "fast", "standard" or "best".
        """
        check_strength(strength)
        photo, restore = open_photo(image)
        result = self.separate(photo, quality=quality).adjusted(strength, mask)
        return restore(result.samples()) if restore else result

    def separate(
        self, image: Photo | File | np.ndarray | Image.Image, name: str = "", *, quality: Quality = "standard"
    ) -> Result:
        """Run the network once and return a `Result` for any type of `image`. `name` is used in errors."""
        check_quality(quality)
        if isinstance(image, np.ndarray):
            image = image.copy()  # The result renders later, when the caller may have reused the array.
        photo = image if isinstance(image, Photo) else open_photo(image, name)[0]
        photo.decode_pixels()  # Before the first use of the network, which may still be loading.
        space, orientation = photo.header.space, photo.header.orientation
        source_digest, wraps = compute_source_digest(photo), is_full_panorama(photo)
        scale = self._get_scale_factor(photo.height, photo.width, quality)
        values = photo.read_resized(*scale_size(photo.height, photo.width, min(scale, 1)))
        with wrap_decode_errors(photo.name):
            size = scale_size(*photo.upright_size, scale)
            srgb, transmission, change = self._run_network(values, photo.header, size, quality, wraps)
        if isinstance(space, CameraSpace):
            correction = fit_linear_change(values, change, space)
        elif wraps:
            correction = fit_wrapped(values, change, orientation)
        else:
            correction = LocalAffineMap.fit_change(values, change)
        return Result(photo, correction, srgb, transmission, source_digest, self.model_digest, quality)

    def get_working_size(self, height: int, width: int, quality: Quality) -> tuple[int, int]:
        """Return the size to which a `height`×`width` image is downscaled for `predict_change`."""
        return scale_size(height, width, min(self._get_scale_factor(height, width, quality), 1))

    def predict_change(self, values: np.ndarray, header: Header, quality: Quality) -> np.ndarray:
        """Return the change to working-size `values`, in the colour space and orientation of `header`."""
        height, width = to_upright(values, header.orientation).shape[:2]
        size = scale_size(height, width, self._get_scale_factor(height, width, quality))
        return self._run_network(values, header, size, quality, wraps=False)[2]

    def _get_scale_factor(self, height: int, width: int, quality: Quality) -> float:
        limit = _MAX_LONG_SIDE * self._network.working_size / max(height, width)
        return min(self._network.get_scale_factor(height, width, quality), limit)

    def _run_network(
        self, values: np.ndarray, header: Header, size: tuple[int, int], quality: Quality, wraps: bool
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Run at the upright `size`. Return the sRGB input and transmission, and the change to `values`."""
        srgb = np.ascontiguousarray(to_upright(header.space.to_srgb(values), header.orientation))
        # A small photo is upscaled for the network, and only the residual is downscaled again.
        height, width = (max(side, _MIN_SHORT_SIDE) for side in size)
        upscaled = resample_image(srgb, height, width, bicubic=True).clip(0, 1)
        predict = partial(self._network, quality=quality)
        residual = (predict_wrapped(predict, upscaled) if wraps else predict(upscaled)) - upscaled
        transmission = (srgb + resample_image(residual, *srgb.shape[:2])).clip(0, 1)
        before, after = to_stored(srgb, header.orientation), to_stored(transmission, header.orientation)
        return srgb, transmission, header.space.compute_delta(values, before, after)


@cache
def _get_cached_remover(model: Path | None, threads: int | None = None, mtime_ns: int = 0) -> Remover:
    """Cache one `Remover` per model in each process, since a pool pickles it with every task."""
    return Remover(model, threads)


@overload
def remove_reflection(
    image: File,
    strength: float = 1.0,
    mask: MaskSource = None,
    model: Model = None,
    *,
    quality: Quality = "standard",
) -> Result: ...
@overload
def remove_reflection(
    image: np.ndarray,
    strength: float = 1.0,
    mask: MaskSource = None,
    model: Model = None,
    *,
    quality: Quality = "standard",
) -> np.ndarray: ...
@overload
def remove_reflection(
    image: Image.Image,
    strength: float = 1.0,
    mask: MaskSource = None,
    model: Model = None,
    *,
    quality: Quality = "standard",
) -> Image.Image: ...
def remove_reflection(
    image: Any,
    strength: float = 1.0,
    mask: MaskSource = None,
    model: Model = None,
    *,
    quality: Quality = "standard",
) -> Any:
    """Remove the reflection from a path, a file's bytes, a NumPy array or a PIL image: see `Remover.remove`.

    The shipped model is loaded once and cached. For many photos with another `model`, create a `Remover`.
    """
    remover = _get_cached_remover(None) if model is None else Remover(model)
    return remover.remove(image, strength, mask, quality=quality)

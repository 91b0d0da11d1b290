"""Merging of a burst: clean each photo, align it, fuse it, and add the difference to the reference's result.

The fusion runs on downscaled copies. Its result is a correction of the reference, like the network's, so the
fine detail is that of one photo and at most `_WORKER_COUNT` other photos are decoded at a time.
"""

import math
import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, overload

import numpy as np
from PIL import Image

from unveil.files.errors import ImageError, UsageError
from unveil.images.colour import to_linear, to_srgb
from unveil.images.geometry import resample_image, to_stored
from unveil.images.header import RAW_MESSAGE
from unveil.images.in_memory import File, open_photo
from unveil.images.photo import Photo, wrap_decode_errors
from unveil.reflection.burst import alignment
from unveil.reflection.burst.fusion import Frame, Fusion
from unveil.reflection.inference.guided_upsampling import LocalAffineMap
from unveil.reflection.inference.provenance import combine_digests
from unveil.reflection.inference.quality import Quality
from unveil.reflection.inference.remover import Remover
from unveil.reflection.inference.result import Result

MIN_PHOTO_COUNT, MAX_PHOTO_COUNT = 2, 10
MAX_FUSION_PIXELS = 1_500_000
MIN_SHORT_SIDE, MAX_ASPECT_RATIO = 64, 10  # The optical flow needs several patches along each side.

_CLIPPING_THRESHOLD = 0.97
_WORKER_COUNT = 2  # Much of alignment and fusion is single-threaded. More workers would cost memory.

type Progress = Callable[[range], Iterable[int]]


@overload
def merge_photos(
    images: Sequence[File],
    reference: int = 0,
    *,
    quality: Quality = ...,
    remover: Remover | None = None,
    progress: Progress = ...,
) -> Result: ...
@overload
def merge_photos(
    images: Sequence[np.ndarray],
    reference: int = 0,
    *,
    quality: Quality = ...,
    remover: Remover | None = None,
    progress: Progress = ...,
) -> np.ndarray: ...
@overload
def merge_photos(
    images: Sequence[Image.Image],
    reference: int = 0,
    *,
    quality: Quality = ...,
    remover: Remover | None = None,
    progress: Progress = ...,
) -> Image.Image: ...
def merge_photos(
    images: Any,
    reference: int = 0,
    *,
    quality: Quality = "standard",
    remover: Remover | None = None,
    progress: Progress = iter,
) -> Any:
    """Make one photo without reflections from 2 to 10 hand-held shots of one view.

    `reference` is the index of the image whose geometry, exposure and metadata the result has. If it is an
    array or a PIL image, the result has the same type; a path or a file's bytes gives a `Result`. `remover`
    defaults to one with the shipped model. `progress` wraps the loop over the other images, as `tqdm` does.
    Raises `ImageError` with the names of the images that do not show the reference's view.
    """
    _check_arguments(images, reference)
    opened = {index: open_photo(image, _get_name(image, index)) for index, image in enumerate(images)}
    for index in opened:
        _check_photo(opened[index][0])
    photo, restore = opened.pop(reference)
    remover = remover or Remover()
    result = remover.separate(photo, quality=quality)
    reduced, reference_frame = _reduce_result(result)
    features, fusion = alignment.detect_features(reference_frame.transmission), Fusion(reference_frame)

    def prepare_frame(index: int) -> tuple[str, str, tuple[Frame, np.ndarray] | None]:
        # A `Photo` caches its decoded pixels, and the executor can retain an argument after its call.
        other_photo = opened.pop(index)[0]
        other = remover.separate(other_photo, quality=quality)
        aligned = _align_frame(reference_frame, features, _reduce_result(other)[1])
        return other_photo.name, other.source_digest, aligned

    digests, unmatched_names, indices = [result.source_digest], [], range(len(opened))
    with ThreadPoolExecutor(_WORKER_COUNT) as executor:
        frames = executor.map(prepare_frame, list(opened), buffersize=_WORKER_COUNT)
        for _ in progress(indices):
            name, digest, aligned = next(frames)
            digests.append(digest)
            if aligned:
                fusion.add_frame(*aligned)
            else:
                unmatched_names.append(name)
            del aligned
    if unmatched_names:
        raise ImageError(
            f"{', '.join(unmatched_names)}: cannot be aligned with the reference {photo.name}; "
            "the view is different or has too little detail"
        )
    transmission = fusion.compute_transmission()
    with wrap_decode_errors(photo.name):
        correction = _extend_correction(reduced, reference_frame.transmission, transmission)
    result = replace(
        result,
        correction=correction,
        network_input=reference_frame.blended,
        transmission=transmission,
        source_digest=combine_digests(digests),
    )
    return restore(result.samples()) if restore else result


def check_photo_count(count: int) -> None:
    if not MIN_PHOTO_COUNT <= count <= MAX_PHOTO_COUNT:
        raise UsageError(f"expected {MIN_PHOTO_COUNT} to {MAX_PHOTO_COUNT} photos to merge, got {count}")


def _check_arguments(images: Any, reference: int) -> None:
    if isinstance(images, str | bytes | bytearray | memoryview) or not isinstance(images, Sequence):
        raise UsageError(f"images must be a list or tuple of images, not {type(images).__name__}")
    check_photo_count(len(images))
    if not isinstance(reference, int | np.integer) or not 0 <= reference < len(images):
        raise UsageError(f"reference must be an index from 0 to {len(images) - 1}, got {reference!r}")


def _check_photo(photo: Photo) -> None:
    if photo.header.format == "dng":
        raise ImageError(f"{photo.name}: {RAW_MESSAGE}")
    if photo.header.depth == 32:
        raise ImageError(f"{photo.name}: floating-point samples; export as 16-bit integer")
    height, width = photo.upright_size
    if min(height, width) < max(MIN_SHORT_SIDE, max(height, width) / MAX_ASPECT_RATIO):
        raise ImageError(
            f"{photo.name}: cannot align {width}×{height} pixels; the short side must be at least "
            f"{MIN_SHORT_SIDE} pixels and 1/{MAX_ASPECT_RATIO} of the long side"
        )


def _get_name(image: object, index: int) -> str:
    return os.fspath(image) if isinstance(image, str | os.PathLike) else f"images[{index}]"


def _reduce_result(result: Result) -> tuple[Result, Frame]:
    """Downscale `result` to at most `MAX_FUSION_PIXELS`, and render its layers."""
    height, width = result.photo.upright_size
    reduced = result.reduced(int(max(height, width) * math.sqrt(MAX_FUSION_PIXELS / (height * width))))
    return reduced, Frame(reduced.photo.read_srgb(), reduced.to_array())


def _align_frame(
    reference: Frame, reference_features: alignment.Features, frame: Frame
) -> tuple[Frame, np.ndarray] | None:
    """Return `frame` aligned to `reference` and its mask of valid pixels, or None for another view."""
    features = alignment.detect_features(frame.transmission)
    homography = alignment.estimate_homography(reference_features, features)
    if homography is None:
        return None
    motion = alignment.estimate_motion(reference_features.grey, features.grey, homography)
    layers, coverage = alignment.warp_images(frame, motion, *reference.blended.shape[:2])
    gain = alignment.estimate_gain(to_linear(reference.blended), to_linear(layers[0]), coverage)
    # A clipped sample is only a lower bound: with a gain below 1 it would darken the reference's highlights.
    is_clipped = layers[0] > _CLIPPING_THRESHOLD
    for layer, reference_layer in zip(layers, reference, strict=True):
        layer[:] = to_srgb(to_linear(layer) * gain)
        np.maximum(layer, reference_layer, out=layer, where=is_clipped)
    return Frame(*layers), coverage


def _extend_correction(reduced: Result, before: np.ndarray, after: np.ndarray) -> LocalAffineMap:
    """Compose the correction of `reduced` with the one that takes its upright sRGB `before` to `after`."""
    photo, orientation = reduced.rendered(), reduced.photo.header.orientation
    values = photo.read_resized(photo.height, photo.width)
    change = photo.header.space.compute_delta(
        values, to_stored(before, orientation), to_stored(after, orientation)
    )
    second = LocalAffineMap.fit_change(values, change)
    slope, offset = (
        resample_image(array, photo.height, photo.width)
        for array in (reduced.correction.slope, reduced.correction.offset)
    )
    return LocalAffineMap(slope + second.slope * (1 + slope), offset * (1 + second.slope) + second.offset)

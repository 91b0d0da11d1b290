"""An exported network on ONNX Runtime, which maps a small sRGB image to its transmission layer."""

import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from unveil.files.errors import ModelError
from unveil.files.versions import check_version
from unveil.images.geometry import resample_image, scale_size
from unveil.reflection.inference.quality import Quality
from unveil.runtime.session import Session

FORMAT_VERSION = 2
SHIPPED_MODEL = Path(__file__).parents[1] / "weights" / "compact.onnx"

_FORMAT_1_SCALES = '{"fast": [1], "standard": [1], "best": [1, 1]}'
_MAX_AREA = 3  # In units of working_size², which bounds the run time of a panorama.


class OnnxModel:
    """Thread-safe, but usable only in the process that created it."""

    def __init__(self, path: Path, threads: int | None = None, *, prepack: bool = True) -> None:
        self.path = path
        if not path.is_file():
            cause = "is a directory; export the run to .onnx first" if path.is_dir() else "no such model file"
            raise ModelError(f"{path}: {cause}")
        self._session = Session(path, threads, prepack=prepack)
        metadata = self._session.metadata
        version, size = metadata.get("unveil.format", ""), metadata.get("unveil.working_size", "")
        if version.isdecimal():
            check_version(path, int(version), FORMAT_VERSION)
        if not (version.isdecimal() and size.isdecimal() and int(size) > 0):
            raise ModelError(f"{path}: not a reflection model from `unveil reflection export`")
        self.working_size = int(size)
        self._scales: Mapping[str, Sequence[float]] = json.loads(
            metadata.get("unveil.scales", _FORMAT_1_SCALES)
        )
        self._averaging_gain = float(metadata.get("unveil.averaging_gain", 1))

    def get_scale_factor(self, height: int, width: int, quality: Quality = "standard") -> float:
        """Return the factor that scales a `height`×`width` photo to the size of `quality`'s largest pass."""
        size = self.working_size * max(self._scales[quality])
        return size * min(1 / min(height, width), math.sqrt(_MAX_AREA / (height * width)))

    def __call__(self, srgb: np.ndarray, quality: Quality = "standard") -> np.ndarray:
        """Predict the transmission of an H×W×3 image in 0–1, as the mean of `quality`'s passes.

        An image that the first pass leaves unchanged gets no other pass.
        """
        scales, (height, width) = self._scales[quality], srgb.shape[:2]
        total = np.zeros_like(srgb)
        for index, scale in enumerate(scales):
            direction = -1 if index % 2 else 1
            image = resample_image(srgb, *scale_size(height, width, scale / max(scales)), bicubic=True).clip(
                0, 1
            )
            transmission = self.run_pass(image[:, ::direction])[:, ::direction]
            if index == 0 and np.array_equal(transmission, image):
                return srgb.clip(0, 1)  # Further passes could only add false positives of the gate.
            total += resample_image(transmission - image, height, width)
        weight = self._averaging_gain / len(scales) if len(scales) > 1 else 1
        return (srgb + weight * total).clip(0, 1)

    def run_pass(self, srgb: np.ndarray) -> np.ndarray:
        """Run the network once, at the size of `srgb`."""
        batch = np.ascontiguousarray(srgb.transpose(2, 0, 1)[None], np.float32)
        result = self._session.run("transmission", {"image": batch})
        if result.shape != batch.shape:
            raise ModelError(f"{self.path}: expected output shape {batch.shape}, got {result.shape}")
        if not np.isfinite(result).all():
            raise ModelError(f"{self.path}: the model output is not finite")
        return result[0].transpose(1, 2, 0).clip(0, 1)

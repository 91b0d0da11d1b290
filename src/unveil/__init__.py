"""Recover the scene that a photo hides.

>>> import unveil
>>> unveil.remove_reflection("window.jpg").save("clean.jpg")  # doctest: +SKIP
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from unveil.files.errors import (
    ConfigError,
    ImageError,
    MissingExtraError,
    ModelError,
    TrainingError,
    UnveilError,
    UsageError,
)

if TYPE_CHECKING:
    from unveil.metrics.method_comparison import compare_methods
    from unveil.reflection.burst.merging import merge_photos
    from unveil.reflection.inference.remover import Remover, remove_reflection
    from unveil.reflection.inference.result import Result
    from unveil.reflection.video.api import VideoResult, remove_video_reflection

__all__ = [
    "ConfigError",
    "ImageError",
    "MissingExtraError",
    "ModelError",
    "Remover",
    "Result",
    "TrainingError",
    "UnveilError",
    "UsageError",
    "VideoResult",
    "compare_methods",
    "merge_photos",
    "remove_reflection",
    "remove_video_reflection",
]

# Otherwise ONNX Runtime stores a device identifier and sends usage data to Microsoft.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
# NumPy and SciPy each bundle an OpenBLAS, whose idle threads spin for 2**28 cycles by default. They then take
# the cores from each other and from the network. This applies only to a library that is not loaded yet.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "18")

# Imported on first use, so that `unveil --help` loads neither NumPy nor ONNX Runtime.
_LAZY_MODULES = {
    "Remover": "reflection.inference.remover",
    "remove_reflection": "reflection.inference.remover",
    "Result": "reflection.inference.result",
    "compare_methods": "metrics.method_comparison",
    "merge_photos": "reflection.burst.merging",
    "VideoResult": "reflection.video.api",
    "remove_video_reflection": "reflection.video.api",
}


def __getattr__(name: str) -> Any:
    if name in _LAZY_MODULES:
        return getattr(import_module(f"unveil.{_LAZY_MODULES[name]}"), name)
    if name == "nlos":
        return import_module("unveil.nlos")
    if name == "__version__":
        return import_module("importlib.metadata").version("unveil")
    raise AttributeError(f"module 'unveil' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "nlos", "__version__"]

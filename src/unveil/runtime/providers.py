"""Selection of ONNX Runtime's execution provider."""

import os

import onnxruntime

from unveil.files.errors import UsageError

_VARIABLE = "UNVEIL_PROVIDER"
_SUFFIX = "ExecutionProvider"

# These come only with a GPU build, which the user chose to install. CoreML is in every macOS build, and
# may compute in half precision, so it must be requested.
_DEFAULT_ACCELERATORS = ("CUDA", "MIGraphX")


def select_accelerators() -> list[str]:
    """Return the providers to try before the CPU: that of `UNVEIL_PROVIDER`, or the installed GPU ones."""
    available = [name.removesuffix(_SUFFIX) for name in onnxruntime.get_available_providers()]
    if requested := os.environ.get(_VARIABLE):
        names = [name for name in available if name.lower() == requested.removesuffix(_SUFFIX).lower()]
        if not names:
            raise UsageError(f"{_VARIABLE} must be one of {', '.join(available)}, got {requested!r}")
    else:
        names = [name for name in _DEFAULT_ACCELERATORS if name in available]
    return [name + _SUFFIX for name in names if name != "CPU"]

"""Passive non-line-of-sight imaging: recover a hidden screen from a photo of the wall that it lights.

>>> from unveil import nlos
>>> model = nlos.fit("walls", "scenes", "model").model  # doctest: +SKIP
>>> scene = model.reconstruct("wall.jpg")  # doctest: +SKIP
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from unveil.images.batch import BatchResult
    from unveil.nlos.acquisition import CaptureError
    from unveil.nlos.commands.capture import capture
    from unveil.nlos.commands.demo import demo
    from unveil.nlos.commands.evaluate import Evaluation, evaluate
    from unveil.nlos.commands.export import export
    from unveil.nlos.commands.fit import FitResult, fit
    from unveil.nlos.commands.reconstruct import reconstruct
    from unveil.nlos.commands.simulate import patterns, simulate
    from unveil.nlos.commands.train_prior import train_prior
    from unveil.nlos.data.mismatch import WallMismatchError
    from unveil.nlos.model_based.solver import reconstruct_from_rig
    from unveil.nlos.physics.rig import Rig, load_rig
    from unveil.nlos.pipeline.model import Model

__all__ = [
    "BatchResult",
    "CaptureError",
    "Evaluation",
    "FitResult",
    "Model",
    "Rig",
    "WallMismatchError",
    "capture",
    "demo",
    "evaluate",
    "export",
    "fit",
    "load_rig",
    "patterns",
    "reconstruct",
    "reconstruct_from_rig",
    "simulate",
    "train_prior",
]

# Imported on first use, because SciPy takes longer to import than a model takes to reconstruct a wall.
_LAZY_MODULES = {
    "BatchResult": "images.batch",
    "CaptureError": "nlos.acquisition",
    "capture": "nlos.commands.capture",
    "demo": "nlos.commands.demo",
    "Evaluation": "nlos.commands.evaluate",
    "evaluate": "nlos.commands.evaluate",
    "FitResult": "nlos.commands.fit",
    "fit": "nlos.commands.fit",
    "reconstruct": "nlos.commands.reconstruct",
    "patterns": "nlos.commands.simulate",
    "simulate": "nlos.commands.simulate",
    "train_prior": "nlos.commands.train_prior",
    "reconstruct_from_rig": "nlos.model_based.solver",
    "Rig": "nlos.physics.rig",
    "load_rig": "nlos.physics.rig",
    "Model": "nlos.pipeline.model",
    "export": "nlos.commands.export",
    "WallMismatchError": "nlos.data.mismatch",
}


def __getattr__(name: str) -> Any:
    if name in _LAZY_MODULES:
        return getattr(import_module(f"unveil.{_LAZY_MODULES[name]}"), name)
    if name == "pairs":
        return import_module("unveil.nlos.pairs")
    raise AttributeError(f"module 'unveil.nlos' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__

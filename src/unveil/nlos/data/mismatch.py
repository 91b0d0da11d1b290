"""Reporting a wall that does not fit a calibration or a rig."""

import numpy as np

from unveil.files.errors import ImageError


class WallMismatchError(ImageError):
    """A wall that no scene explains under the calibration or the rig."""


def list_orientations(wall: np.ndarray) -> dict[str, np.ndarray]:
    """The other orientations of `wall` that have its shape, each under the fault that it undoes."""
    orientations = {
        "rotated 90° clockwise": np.rot90(wall),
        "rotated 180°": np.rot90(wall, 2),
        "rotated 90° anticlockwise": np.rot90(wall, -1),
        "mirrored left to right": wall[:, ::-1],
        "mirrored top to bottom": wall[::-1],
        "mirrored about the main diagonal": wall.swapaxes(0, 1),
        "mirrored about the antidiagonal": np.rot90(wall, 2).swapaxes(0, 1),
    }
    return {name: view for name, view in orientations.items() if view.shape == wall.shape}


def describe_orientation(name: str) -> str:
    return f"it is probably {name}. Check the camera and the photo's orientation tag"


def report_mismatch(name: object, reference: str, cause: str, force: bool) -> str:
    """Raise `WallMismatchError`, or with `force` return its message as a warning."""
    message = f"{name}: does not fit the {reference}: {cause}"
    if force:
        return message
    raise WallMismatchError(f"{message} (--force reconstructs it anyway)")

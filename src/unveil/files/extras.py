"""Checks for the `[torch]` and `[video]` extras, to run before importing their libraries."""

from importlib.util import find_spec

from unveil.files.errors import MissingExtraError


def has_torch() -> bool:
    """Whether the `[torch]` extra is installed."""
    return all(
        find_spec(package)
        for package in ("torch", "lightning", "timm", "diffusers", "spandrel", "tensorboard")
    )


def require_torch(feature: str) -> None:
    """Raise `MissingExtraError`, naming `feature`, unless the `[torch]` extra is installed."""
    if not has_torch():
        raise MissingExtraError(f'{feature} needs PyTorch: run pip install ".[torch]" in the repository')


def require_video(feature: str) -> None:
    """Raise `MissingExtraError`, naming `feature`, unless the `[video]` extra is installed."""
    if not find_spec("av"):
        raise MissingExtraError(f'{feature} needs PyAV: run pip install ".[video]" in the repository')

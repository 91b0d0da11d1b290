"""The check that a command's output file may be written."""

from pathlib import Path

from unveil.files.errors import UsageError


def check_output_file(path: Path, overwrite: bool) -> None:
    """Raise `UsageError` if `path` is a directory, or if it exists and `overwrite` is false."""
    if path.is_dir() or (path.exists() and not overwrite):
        raise UsageError(f"{path}: already exists; give another file name, or --overwrite")

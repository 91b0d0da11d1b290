"""The options, generated files and shared browser of one benchmark run."""

import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

from timing.page import PageClient, open_page


class Workspace(ExitStack):
    """A context manager. On exit, it stops the browser and deletes the files."""

    def __init__(self, model: Path | None, photo: Path, camera_directory: Path | None) -> None:
        super().__init__()
        self.model, self.photo, self.camera_directory = model, photo, camera_directory
        self.model_arguments = ["--model", model] if model else []
        self.directory = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="unveil-benchmark-")))

    @cached_property
    def page(self) -> PageClient:
        return self.enter_context(open_page(self.model_arguments, self.photo))

    def generate_once(self, name: str, write: Callable[[Path], object]) -> Path:
        """Return the file or directory `name`. `write(path)` creates it on first use."""
        path = self.directory / name
        if not path.exists():
            write(path)
        return path

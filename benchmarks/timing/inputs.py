"""Benchmark inputs, which are generated only if a selected row needs them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

import pyvips

from timing.baselines import save_image
from timing.workspace import Workspace

type Size = Literal["small", "large", "extra"]

EXAMPLE_PHOTO = Path(__file__).parents[2] / "examples" / "window.jpg"
PHOTO_DIMENSIONS: dict[Size, tuple[int, int]] = {
    "small": (640, 480),
    "large": (4032, 3024),
    "extra": (11648, 8736),
}
FORMAT_LABELS = {
    ".jpg": "JPEG",
    ".png": "PNG",
    ".tif": "16-bit TIFF",
    ".webp": "WebP",
    ".avif": "AVIF",
    ".heic": "HEIC",
    ".jxl": "JPEG XL",
}
NOISE_STD = 0.01


@dataclass(frozen=True)
class Input:
    label: str
    size: Size
    get_path: Callable[[], Path]  # A file or a directory.


def define_input(
    workspace: Workspace, label: str, size: Size, name: str, write: Callable[[Path], object]
) -> Input:
    """`write(path)` creates the file or directory. Inputs with the same `name` share it."""
    return Input(label, size, partial(workspace.generate_once, name, write))


def format_megapixels(width: int, height: int) -> str:
    megapixels = width * height / 1e6
    return f"{megapixels:.{int(megapixels < 10)}f} MP"


def render_scene(photo: Path, width: int, height: int) -> pyvips.Image:
    """Resize `photo` and add sensor noise. A model may leave a synthetic scene unchanged. Values are 0–1."""
    image = pyvips.Image.thumbnail(str(photo), width, height=height, size="force").colourspace("srgb")[:3]
    noise = pyvips.Image.gaussnoise(width, height, mean=0, sigma=NOISE_STD, seed=0)
    return (image / 255 + noise).clamp()


def write_photo(path: Path, photo: Path, width: int, height: int) -> None:
    scene = render_scene(photo, width, height)
    if path.suffix == ".tif":
        save_image((scene * 65535).cast("ushort").copy(interpretation="rgb16"), path)
    else:
        save_image((scene * 255).cast("uchar").copy(interpretation="srgb"), path)


def link_copies(source: Path, directory: Path, count: int) -> None:
    directory.mkdir(parents=True)
    for index in range(count):
        (directory / f"{index}{source.suffix}").hardlink_to(source)


def define_photo(workspace: Workspace, size: Size, suffix: str = ".jpg") -> Input:
    width, height = PHOTO_DIMENSIONS[size]
    label = f"{format_megapixels(width, height)} {FORMAT_LABELS[suffix]}"
    write = partial(write_photo, photo=workspace.photo, width=width, height=height)
    return define_input(workspace, label, size, f"{size}{suffix}", write)


def define_photos(workspace: Workspace, suffix: str = ".jpg") -> list[Input]:
    return [define_photo(workspace, size, suffix) for size in ("small", "large")]


def define_directory(workspace: Workspace, photo: Input, count: int, size: Size) -> Input:
    label = f"{count:,} × {photo.label}"
    return define_input(
        workspace, label, size, label, lambda path: link_copies(photo.get_path(), path, count)
    )

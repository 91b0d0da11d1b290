"""Ambient drift correction from the dark frames that `capture` stores, applied when a wall is read.

    corrected^γ = wall^γ − (ambient light at capture time) + (the model's reference ambient light)

Camera files are never modified, and captures from any session are normalised to the same ambient level.
The dark frames are in a hidden directory inside walls/, which scans skip. Copying the visible files leaves it
behind, so a visible marker file records that it is required.
"""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Annotated, NamedTuple
from urllib.parse import quote

import numpy as np
from pydantic import Field

from unveil.files.atomic import write_atomic
from unveil.files.config import build_config, dump_config
from unveil.files.errors import ConfigError, ImageError
from unveil.files.versions import check_version
from unveil.images.batch import format_names
from unveil.images.discovery import normalize_name
from unveil.nlos.common.transforms import blur_image
from unveil.nlos.data.walls import Crop, Framing, WallMeasurement, WallSource

REFERENCE_DIRECTORY = ".room-light"
MARKER_FILE = Path("room-light.readme")
MARKER_TEXT = (
    f"The hidden directory {REFERENCE_DIRECTORY} holds the dark frames that correct these walls for ambient\n"
    "light. Copy it along with them. To use the walls uncorrected, delete both it and this file.\n"
)
FORMAT = 1
MAX_SAMPLED_WALLS = 16  # The model's ambient light is the mean over this many walls.
SMOOTHING_SIGMA = 1.5  # In pixels of the model's grid. Suppresses dark-frame noise.

FileName = Annotated[str, Field(pattern=r"^[\w.-]+$")]


@dataclass(frozen=True)
class DarkFrameInterval:
    """Walls captured at uniform time steps between two dark frames."""

    gamma: Annotated[float, Field(gt=0)]  # The camera's, from the grey ramp.
    before: FileName
    after: FileName | None  # None if the capture was interrupted.
    walls: tuple[str, ...]  # The `get_wall_key` of each.
    format: int = FORMAT

    def save(self, directory: Path) -> None:
        write_atomic((directory / self.before).with_suffix(".json"), json.dumps(dump_config(self)))


class AmbientLight(NamedTuple):
    """The wall under a black screen, as linear light on a model's grid."""

    light: np.ndarray
    gamma: float


def get_wall_key(name: Path) -> str:
    """Return the pairing key: the relative path without extension or letter case."""
    # Percent-encoded, since a file's name need not be valid text.
    return quote(normalize_name(name.with_suffix("").as_posix()), errors="surrogateescape")


def check_dark_frames(wall_directory: Path) -> None:
    """Raise `ConfigError` if `wall_directory` is a copy of a capture that lacks its dark frames."""
    if (wall_directory / MARKER_FILE).is_file() and not (wall_directory / REFERENCE_DIRECTORY).is_dir():
        raise ConfigError(
            f"{wall_directory}: its dark frames are missing; copy the hidden directory {REFERENCE_DIRECTORY} "
            f"from the capture, or delete {MARKER_FILE} to use the walls without ambient correction"
        )


def describe_uncorrected_walls(walls: Iterable[Path]) -> list[str]:
    """Return one message that names the `walls` without dark frames, or none if there are none."""
    if not (names := [path for path in walls if not _find_interval(path)]):
        return []
    return [
        f"No dark frames in {REFERENCE_DIRECTORY} for {format_names(names)}, so ambient light is not "
        "corrected. The results are wrong unless it equals the calibration's"
    ]


def estimate_mean_ambient(framing: Framing, walls: Iterable[Path]) -> np.ndarray | None:
    """Return the mean dark frame of `walls` in camera values, or None if they have no dark frames."""
    estimates = []
    for path in islice((path for path in walls if _find_interval(path)), MAX_SAMPLED_WALLS):
        try:
            estimates.append(_interpolate_ambient(path, framing, None))
        except ImageError:  # The error is reported when the wall is read.
            continue
    values = [ambient.light ** (1 / ambient.gamma) for ambient in estimates if ambient]
    return np.stack(values).mean(0) if values else None


def read_ambient_corrected(
    framing: Framing,
    reference: np.ndarray | None,
    source: WallSource,
    crop: Crop | None = None,
    allow_black: bool = False,
) -> WallMeasurement:
    """Read a wall and shift its ambient light to `reference`. Walls without dark frames are unchanged."""
    wall = framing.read(source, crop, allow_black)
    if reference is None or isinstance(source, np.ndarray):
        return wall
    if not (ambient := _interpolate_ambient(Path(source), framing, crop)):
        return wall
    target = reference**ambient.gamma
    # Wall albedo multiplies both terms, so it is divided out before smoothing and reapplied after.
    texture = ambient.light + target + 1e-6
    drift = texture * blur_image((ambient.light - target) / texture, (SMOOTHING_SIGMA, SMOOTHING_SIGMA))
    return wall._replace(values=np.maximum(wall.values**ambient.gamma - drift, 0) ** (1 / ambient.gamma))


def _interpolate_ambient(path: Path, framing: Framing, crop: Crop | None) -> AmbientLight | None:
    if not (match := _find_interval(path)):
        return None
    directory, interval, position = match
    try:
        before, after = (
            _read_dark_frame(directory / name, directory.stat().st_mtime_ns, framing, crop) ** interval.gamma
            for name in (interval.before, interval.after or interval.before)
        )
    except ImageError as error:
        raise ImageError(f"{path}: its black reference cannot be used: {error}") from error
    fraction = (position + 1) / (len(interval.walls) + 1)
    return AmbientLight(before + (after - before) * fraction, interval.gamma)


def _find_interval(path: Path) -> tuple[Path, DarkFrameInterval, int] | None:
    """Return a wall's dark-frame directory, its interval, and its index in that interval."""
    path = path.resolve()
    for parent in path.parents:
        check_dark_frames(parent)
        if (directory := parent / REFERENCE_DIRECTORY).is_dir():
            index = _load_index(directory, directory.stat().st_mtime_ns)
            entry = index.get(get_wall_key(path.relative_to(parent)))
            return (directory, *entry) if entry else None
    return None


@lru_cache(maxsize=8)
def _load_index(directory: Path, _mtime_ns: int) -> dict[str, tuple[DarkFrameInterval, int]]:
    index: dict[str, tuple[DarkFrameInterval, int]] = {}
    for path in sorted(directory.glob("black-*.json")):  # For a recaptured wall, the last interval applies.
        try:
            values = json.loads(path.read_bytes())
            check_version(path, values["format"], FORMAT)
            interval = build_config(DarkFrameInterval, values, "its content")
        except (ValueError, TypeError, KeyError) as error:
            raise ConfigError(f"{path}: damaged ({error}); delete it to use its walls uncorrected") from error
        index |= {key: (interval, position) for position, key in enumerate(interval.walls)}
    return index


@lru_cache(maxsize=512)
def _read_dark_frame(path: Path, _mtime_ns: int, framing: Framing, crop: Crop | None) -> np.ndarray:
    return framing.read(path, crop, allow_black=True).values

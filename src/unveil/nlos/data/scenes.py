"""Scene files: pairing with wall images, and decoding."""

from pathlib import Path

import numpy as np

from unveil.files.errors import ImageError, UsageError
from unveil.images.discovery import Pairing, group_by_stem, normalize_name, pair_directories
from unveil.images.geometry import to_upright
from unveil.images.photo import Photo, wrap_decode_errors
from unveil.nlos.data.walls import ARRAY_SUFFIX
from unveil.nlos.physics.rig import Screen

MAX_SCENE_AREA = 256 * 256
MEAN_LIGHT = (0.230, 0.224, 0.205)  # Linear light in 3,000 STL-10 training photos.


def find_pairs(walls: Path, scenes: Path) -> Pairing:
    """Each pair's `first` is a wall and its `second` a scene, with the same subdirectory and stem."""
    pairing = pair_directories(walls, scenes, extra_suffixes=(ARRAY_SUFFIX,))
    if not pairing.pairs:
        raise UsageError(f"no image has the same name and subdirectory in {walls} and {scenes}")
    return pairing


def read_scene(photo: Photo, size: tuple[int, int]) -> np.ndarray:
    """Decode `photo` as upright sRGB, resized to `size` without preserving its aspect ratio."""
    values = photo.read_resized(*(size[::-1] if photo.header.orientation > 4 else size))
    with wrap_decode_errors(photo.name):
        return np.ascontiguousarray(to_upright(photo.header.space.to_srgb(values), photo.header.orientation))


def build_mean_scene(screen: Screen) -> np.ndarray:
    """The uniform scene that emits the mean light of photos."""
    return np.full((*screen.pixels, 3), np.power(MEAN_LIGHT, 1 / screen.gamma), np.float32)


class CoarseImages:
    """Another method's coarse reconstructions, under the names of their walls."""

    def __init__(self, directory: Path) -> None:
        self.directory, self.paths = directory, group_by_stem(directory)

    def read(self, name: str, size: tuple[int, int]) -> np.ndarray:
        """`name` is a wall's subdirectory and stem."""
        paths = self.paths.get(normalize_name(name), [])
        if len(paths) != 1:
            raise ImageError(f"{self.directory}: holds {len(paths)} coarse images named {name}, expected 1")
        return read_scene(Photo.open(paths[0]), size)


def find_coarse_images(directory: str | Path | None, needed: bool) -> CoarseImages | None:
    if needed and not directory:
        raise UsageError("this fine stage takes another method's coarse images; give --coarse-images DIR")
    if directory and not needed:
        raise UsageError("--coarse-images is only for a fine stage that was fitted with it")
    return CoarseImages(Path(directory)) if directory else None

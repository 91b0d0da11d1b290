"""Reconstruction from a rig's geometry alone, with unknown exposure and ambient light."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from unveil.files.errors import ConfigError, ImageError
from unveil.images.geometry import resample_image
from unveil.nlos.common.transforms import limit_area
from unveil.nlos.data.mismatch import report_mismatch
from unveil.nlos.data.walls import Crop, WallFile, WallSource, get_wall_name, has_same_aspect, parse_crop
from unveil.nlos.model_based.marginal_likelihood import Measurement
from unveil.nlos.model_based.rig_check import find_mismatch
from unveil.nlos.model_based.total_variation import solve_total_variation
from unveil.nlos.physics.rig import Rig, RigSource, load_rig

MAX_WALL_AREA = 128 * 128
TV_WEIGHT = 1.5  # In units of the prior std estimated from the photo; chosen on simulated scenes.
WHITE_QUANTILE = 0.99  # Exposure is unknown, so this quantile of the light is shown as white.
MAX_COLOUR_CAST = 2.2  # A greater ratio between two colours is the scene's own, not the camera's.


class Solution(NamedTuple):
    scene: np.ndarray  # The screen's pixels × 3, in 0–1, with the screen's gamma.
    anchor: tuple[float, float, float]  # The occluders' refined position, in metres.


def reconstruct_from_rig(
    wall: WallSource, rig: RigSource, crop: Crop | None = None, force: bool = False
) -> Solution:
    """The scene behind one wall photo, or behind an array of linear light.

    The photo, or `crop` of it, must show just the rectangle that the rig calls its wall. A wall that does
    not fit the rig raises `WallMismatchError`, unless `force` is set.
    """
    return solve_wall(wall, load_rig(rig), crop, force)[0]


def solve_wall(wall: WallSource, rig: Rig, crop: Crop | None, force: bool) -> tuple[Solution, list[str]]:
    """As `reconstruct_from_rig`, with the warning for a mismatch that `force` overrode."""
    if not rig.occluders:
        raise ConfigError("the rig has no occluders; add an [[occluders]] table, or use unveil nlos fit")
    light = _read_light(WallFile(wall), rig, parse_crop(crop))
    measurement = Measurement(light, replace(rig, wall=replace(rig.wall, pixels=light.shape[:2])))
    measurement.fit_noise(4)
    measurement.refine_position()
    mismatch = find_mismatch(light, measurement.rig)
    messages = [report_mismatch(get_wall_name(wall), "rig", mismatch, force)] if mismatch else []
    brightness, colour = (channels.prior_std for channels in measurement.channels)
    grams, projection = measurement.build_normal_equations()
    scene = solve_total_variation(grams, projection, measurement.cells, colour / brightness, TV_WEIGHT)
    if not rig.camera.white_balanced:
        scene = _balance_white(scene)
    white = float(np.quantile(scene, WHITE_QUANTILE) or scene.max() or 1)
    scene = np.minimum(scene / white, 1) ** (1 / rig.screen.gamma)
    scene = resample_image(scene, *rig.screen.pixels, bicubic=True).clip(0, 1)
    return Solution(scene, measurement.rig.anchor), messages


def _balance_white(light: np.ndarray) -> np.ndarray:
    """Make the whitest twentieth of the scene neutral, unless it is too colourful to have been white."""
    whiteness = light.min(2)
    white = light[whiteness >= np.quantile(whiteness, 0.95)].mean(0)
    return light / white if white.max() < MAX_COLOUR_CAST * white.min() else light


def _read_light(file: WallFile, rig: Rig, crop: Crop | None) -> np.ndarray:
    """Linear light in the screen's own colours, with a mean near 1."""
    region = file.resolve_crop(crop)
    size = region[3], region[2]
    metres = float(np.ptp(rig.wall.z)), float(np.ptp(rig.wall.x))
    if not (has_same_aspect(size, metres) or has_same_aspect(size, rig.wall.pixels)):
        raise ImageError(
            f"{file.name}: shows {size[1]}×{size[0]} pixels, but the rig's wall is "
            f"{metres[1]:.3g}×{metres[0]:.3g} m, a different aspect ratio; select the wall with --crop"
        )
    light = file.read(region, limit_area(size, MAX_WALL_AREA)).to_linear_light(rig.camera.gamma)
    return (light / np.abs(light).mean() @ np.linalg.inv(rig.camera.colour).T).astype(np.float32)

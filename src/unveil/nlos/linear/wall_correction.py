"""Bring a wall back to the conditions of the calibration, or reject it with the likely cause.

A wall whose evidence for a change is within the range of the held-out calibration walls is not modified.
Any other is registered, its ambient light is subtracted, and the result is tested.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from unveil.nlos.common.transforms import blur_image, shift_image
from unveil.nlos.data.mismatch import describe_orientation, list_orientations
from unveil.nlos.linear.nuisance import AmbientEstimate, NuisanceModel
from unveil.nlos.linear.ridge import LinearStage

SAMPLE_SIZE = 200  # Calibration walls that set the limits.
MAX_SHIFT = 0.04  # As a fraction of the frame. Beyond it, too much of the calibrated view is missing.
MIN_SHIFT = 0.004  # A smaller estimate is mostly its own error.
LIGHT_CHANGE = 0.03  # Of the wall's mean. A small shift alone is fitted by less ambient light than this.
ORIENTATION_EVIDENCE = 0.02  # In nats for each input of the regression.
ROUGH_DEGREE = 5  # The lowest polynomial degree that ordinary room light has little of.
MAX_IMPLAUSIBILITY = 0.012  # Chosen on simulated validation scenes; see `_is_implausible`.
MAX_SCENE_PEAK = 1.15  # A blurred estimate that is this much brighter than a white screen is overexposed.
OTHER_GEOMETRY = (
    "no scene casts these shadows. It is probably from another rig, or the screen or an occluder has moved, "
    f"or the camera by more than {MAX_SHIFT:.0%} of the frame"
)


@dataclass(frozen=True)
class WallLimits:
    """The range of the calibration's held-out walls."""

    evidence: float  # For a change of ambient light, in nats.
    residual: float  # See `_compute_relative_residual`.


class CorrectedWall(NamedTuple):
    values: np.ndarray  # H×W×3 camera values.
    shift: tuple[float, float] = (0, 0)  # The correction (down, right), as a fraction of the frame.
    mismatch: str | None = None  # Why the wall does not fit the calibration.


def calibrate_limits(stage: LinearStage, walls: np.ndarray) -> WallLimits:
    """`walls` are N×H×W×3 camera values. If the stage was fitted on pairs, they must be among them."""
    walls, model = walls[:SAMPLE_SIZE], NuisanceModel(stage, walls.shape[1:3])
    inputs = stage.compute_inputs(walls)
    held_out = stage.compute_loo_inputs(walls) if stage.config.pairs else inputs
    estimates = list(map(model.smooth.estimate_light, held_out, inputs, strict=True))
    residuals = [
        _compute_relative_residual(model, estimate, wall**stage.config.camera_gamma)
        for estimate, wall in zip(estimates, walls, strict=True)
    ]
    evidence = float(np.quantile([estimate.evidence for estimate in estimates], 0.95))
    return WallLimits(2 * max(evidence, 0) + 8, 3 * float(np.quantile(residuals, 0.95)))


def correct_wall(model: NuisanceModel, limits: WallLimits, wall: np.ndarray) -> CorrectedWall:
    """`wall` is H×W×3 camera values on the model's grid."""
    stage, gamma = model.stage, model.stage.config.camera_gamma
    light = wall**gamma
    ambient = model.estimate_ambient(light, model.smooth)
    is_familiar = _compute_relative_residual(model, ambient, light) <= limits.residual
    if not light.any() or (is_familiar and ambient.evidence <= limits.evidence):
        return CorrectedWall(wall)

    ambient = model.estimate_ambient(light, model.general)
    mismatch, shift = _check_orientation(model, light, ambient), np.zeros(2)
    if not mismatch:
        has_light_changed = bool(np.abs(ambient.light).mean() > LIGHT_CHANGE * light.mean())
        shift = model.estimate_shift(light, 2 * MAX_SHIFT, has_light_changed) / model.grid
        shift *= np.abs(shift) >= MIN_SHIFT
    if shift.any():
        light = shift_image(light, shift * model.grid)
        ambient = model.estimate_ambient(light, model.general)
    scene = _estimate_blurred_scene(stage, light - ambient.light)
    if not mismatch and _compute_relative_residual(model, ambient, light) > limits.residual:
        mismatch = "it has texture or noise that no calibration photo has. Is it another wall or camera?"
    if not mismatch and (np.abs(shift).max() > MAX_SHIFT or _is_implausible(model, scene, ambient, light)):
        mismatch = OTHER_GEOMETRY
    if (peak := float(scene.max())) > MAX_SCENE_PEAK:
        light = light / peak
        ambient = model.estimate_ambient(light, model.general)
    return CorrectedWall(np.maximum(light - ambient.light, 0) ** (1 / gamma), (shift[0], shift[1]), mismatch)


def _check_orientation(model: NuisanceModel, light: np.ndarray, ambient: AmbientEstimate) -> str | None:
    candidates = list_orientations(light)
    name = min(candidates, key=lambda name: model.estimate_ambient(candidates[name], model.smooth).cost)
    oriented = model.estimate_ambient(candidates[name], model.general)
    if ambient.cost - oriented.cost <= ORIENTATION_EVIDENCE * ambient.inputs.size:
        return None
    scene = _estimate_blurred_scene(model.stage, candidates[name] - oriented.light)
    return OTHER_GEOMETRY if _is_implausible(model, scene, oriented, light) else describe_orientation(name)


def _estimate_blurred_scene(stage: LinearStage, light: np.ndarray) -> np.ndarray:
    """The scene's light without the ringing of its edges."""
    scene = stage.predict_linear(np.maximum(light, 0)[None] ** (1 / stage.config.camera_gamma))[0]
    return blur_image(scene, (scene.shape[0] / 24, scene.shape[1] / 24))


def _compute_relative_residual(model: NuisanceModel, ambient: AmbientEstimate, light: np.ndarray) -> float:
    """The residual in units of the root of the wall's mean light, to which shot noise is proportional."""
    return model.compute_residual(ambient.inputs) / (float(light.mean()) + 1e-30) ** 0.5


def _is_implausible(
    model: NuisanceModel, scene: np.ndarray, ambient: AmbientEstimate, light: np.ndarray
) -> bool:
    """Whether the product of the scene's most negative light and the ambient light's roughness is high.

    Almost any wall is some scene plus some ambient light, so another rig's wall has a small residual. But it
    needs both of these, whereas a dark scene gives only the first and a shadow's edge only the second.
    """
    brightness, basis = scene.mean(2), model.general.basis
    negativity = max(-float(brightness.min()), 0) / (float(np.sqrt(np.square(brightness).mean())) + 1e-30)
    coefficients = basis.project_fields(ambient.light.mean(2)[None])[0] / np.sqrt(np.prod(model.grid))
    roughness = float(np.linalg.norm(coefficients[basis.degrees >= ROUGH_DEGREE]))
    return negativity * roughness > MAX_IMPLAUSIBILITY * float(light.mean())

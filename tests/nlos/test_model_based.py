from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.optimize import minimize

from unveil.files.errors import ConfigError, ImageError
from unveil.nlos import WallMismatchError, load_rig, reconstruct_from_rig
from unveil.nlos.common.transforms import OPPONENT
from unveil.nlos.data.dead_leaves import draw_pattern
from unveil.nlos.model_based.total_variation import solve_total_variation
from unveil.nlos.physics.transport import build_transport

SCENE = draw_pattern(3, (12, 12)) / 255


@pytest.fixture(scope="module")
def dense_rig(rig):
    return replace(
        rig, wall=replace(rig.wall, pixels=(48, 48)), screen=replace(rig.screen, gamma=1), tolerance=0
    )


def simulate_wall(rig, scene=SCENE):
    light = build_transport(rig)(scene)
    return light / light.mean() + np.random.default_rng(0).normal(0, 1e-3, light.shape)


def compute_correlation(scene, target=SCENE):
    return np.corrcoef(scene.ravel(), target.ravel())[0, 1]


def test_solver_is_invariant_to_exposure_and_ambient_light(dense_rig):
    wall = simulate_wall(dense_rig)
    scene = reconstruct_from_rig(wall, dense_rig).scene
    assert compute_correlation(scene) > 0.97
    y, x = np.mgrid[0:1:48j, 0:1:48j]
    ambient = (2 + x + np.exp(-2 * (y - 0.3) ** 2 - 2 * x**2))[..., None] * [1, 0.8, 0.5]
    assert compute_correlation(reconstruct_from_rig((wall + ambient) * 5e4, dense_rig).scene, scene) > 0.99


def test_solver_refines_occluder_position(dense_rig):
    error = np.array([0.004, 0, -0.004])
    wall, offset_rig = simulate_wall(dense_rig), dense_rig.translate_occluders(error)
    scene, anchor = reconstruct_from_rig(wall, replace(offset_rig, tolerance=0.003))
    assert np.linalg.norm(anchor) < 0.5 * np.linalg.norm(error)
    assert compute_correlation(scene) > compute_correlation(reconstruct_from_rig(wall, offset_rig).scene)


def test_large_tolerance_corrects_centimetre_errors(dense_rig):
    errors = np.array([[-15, 5, 10], [-7, -2, 17], [-8, -13, -2], [-17, -13, -14]]) / 1000
    anchors = [
        reconstruct_from_rig(
            simulate_wall(dense_rig, draw_pattern(index, (12, 12)) / 255),
            replace(dense_rig.translate_occluders(error), tolerance=0.012),
        ).anchor
        for index, error in enumerate(errors, 3)
    ]
    assert np.linalg.norm(anchors, axis=1).mean() < 0.25 * np.linalg.norm(errors, axis=1).mean()


def test_white_balance_removes_cast_and_preserves_saturated_colour(dense_rig):
    raw = replace(dense_rig, camera=replace(dense_rig.camera, white_balanced=False))
    block = np.zeros((12, 12, 3))
    block[3:9, 3:9] = 1
    white = (
        reconstruct_from_rig(simulate_wall(dense_rig, block) * [0.7, 1, 1.3], raw)
        .scene[4:8, 4:8]
        .mean((0, 1))
    )
    red = (
        reconstruct_from_rig(simulate_wall(dense_rig, block * [1, 0.2, 0.2]), raw)
        .scene[4:8, 4:8]
        .mean((0, 1))
    )
    assert white.min() > 0.9
    np.testing.assert_allclose(red, [1, 0.2, 0.2], atol=0.06)


def test_solver_inverts_colour_matrix(dense_rig):
    colour = ((0.6, 0.3, 0.1), (0.2, 0.6, 0.2), (0.0, 0.3, 0.4))
    mixed = replace(dense_rig, camera=replace(dense_rig.camera, colour=colour))
    assert (
        compute_correlation(
            reconstruct_from_rig(simulate_wall(dense_rig) @ np.transpose(colour), mixed).scene
        )
        > 0.95
    )


def test_solver_accepts_noiseless_greyscale_wall(dense_rig):
    grey = SCENE.mean(2, keepdims=True)
    scene = reconstruct_from_rig(build_transport(dense_rig)(grey)[..., 0], dense_rig).scene
    assert compute_correlation(scene, grey.repeat(3, 2)) > 0.97


def test_solver_refuses_rotated_wall_and_other_rig(dense_rig):
    with pytest.raises(WallMismatchError, match="rotated 90° anticlockwise"):
        reconstruct_from_rig(np.rot90(simulate_wall(dense_rig)), dense_rig)
    desk = load_rig(Path(__file__).parents[2] / "examples/rigs/desk.toml")
    wall = simulate_wall(
        replace(desk, wall=replace(desk.wall, pixels=(48, 48)), screen=replace(desk.screen, cells=(12, 12)))
    )
    with pytest.raises(WallMismatchError, match="another rig"):
        reconstruct_from_rig(wall, dense_rig)
    assert reconstruct_from_rig(wall, dense_rig, force=True).scene.shape == (12, 12, 3)


def test_solver_rejects_rig_without_occluders(dense_rig):
    with pytest.raises(ConfigError, match="no occluders"):
        reconstruct_from_rig(simulate_wall(dense_rig), replace(dense_rig, occluders=()))


def test_aspect_mismatch_requires_crop(dense_rig):
    wall = simulate_wall(dense_rig)
    frame = np.pad(wall, ((2, 3), (10, 20), (0, 0)))
    with pytest.raises(ImageError, match=r"aspect ratio.*--crop"):
        reconstruct_from_rig(frame, dense_rig)
    cropped = reconstruct_from_rig(frame, dense_rig, (10, 2, 48, 48)).scene
    np.testing.assert_allclose(cropped, reconstruct_from_rig(wall, dense_rig).scene, atol=1e-3)


def test_total_variation_matches_reference_minimum():
    noisy = np.random.default_rng(0).normal(1, 2, (3, 4, 3))

    def compute_objective(light):
        light = light.reshape(3, 4, 3)
        steps = [np.diff(light, axis=axis, append=light.take([-1], axis)) for axis in (0, 1)]
        return np.square(light - noisy).sum() / 2 + 0.7 * np.sqrt(np.square(steps).sum((0, 3)) + 1e-12).sum()

    reference = minimize(compute_objective, np.abs(noisy).ravel(), bounds=[(0, None)] * 36)
    actual = solve_total_variation([np.eye(12)] * 2, noisy.reshape(12, 3) @ OPPONENT.T, (3, 4), 1.0, 0.7)
    assert actual.min() >= 0
    assert compute_objective(actual) == pytest.approx(reference.fun, rel=1e-3)

"""Ambient light, exposure and camera shift as nuisance parameters, and walls that do not fit."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter, shift

from unveil import nlos
from unveil.metrics.fidelity import compute_psnr
from unveil.nlos.common.transforms import blur_image
from unveil.nlos.data.dead_leaves import draw_pattern
from unveil.nlos.data.scenes import find_pairs
from unveil.nlos.linear.ambient_prior import sample_ambient_light
from unveil.nlos.linear.calibration import calibrate_stage
from unveil.nlos.linear.camera_response import estimate_response
from unveil.nlos.linear.nuisance import NuisanceModel
from unveil.nlos.linear.wall_correction import calibrate_limits, correct_wall
from unveil.nlos.pairs import held_out_examples
from unveil.nlos.physics.simulator import Simulator

GRID = (32, 32)
SCENES = np.stack([draw_pattern(index, (24, 24)) for index in range(208)]) / np.float32(255)
TRAIN, TEST = SCENES[:200], SCENES[200:]


def build_rig(name="plate"):
    plate = nlos.load_rig("plate")
    wall = replace(plate.wall, pixels=GRID)
    screen = replace(plate.screen, pixels=(24, 24), cells=None)
    return replace(nlos.load_rig(name), wall=wall, screen=screen, camera=replace(plate.camera, bits=16))


def simulate_walls(scenes, rig=None, ambient=0.0, exposure=1.0):
    simulator, rng = Simulator(rig or build_rig()), np.random.default_rng(0)
    light = np.stack([simulator.simulate_measurement(scene, rng) for scene in scenes]) ** 2.2
    added = np.stack([ambient * sample_ambient_light(GRID, rng) for _ in scenes])
    return (exposure * light + added) ** (1 / 2.2)


@pytest.fixture(scope="module")
def stage():
    return calibrate_stage((simulate_walls(TRAIN), TRAIN)).stage


@pytest.fixture(scope="module")
def correct_walls(stage):
    model, limits = NuisanceModel(stage, GRID), calibrate_limits(stage, simulate_walls(TRAIN))
    return lambda walls: [correct_wall(model, limits, wall) for wall in walls]


def compute_score(stage, walls):
    return np.mean(list(map(compute_psnr, stage(np.stack(walls)), TEST, strict=True)))


def test_walls_under_calibration_conditions_are_unchanged(correct_walls):
    walls = simulate_walls(TEST)
    results = correct_walls(walls)
    np.testing.assert_array_equal([result.values for result in results], walls)
    assert not any(result.mismatch for result in results)


@pytest.mark.parametrize(("level", "max_loss"), [(0.05, 0.5), (0.2, 1.0)])
def test_ambient_light_is_removed(stage, correct_walls, level, max_loss):
    walls, expected = simulate_walls(TEST, ambient=level), compute_score(stage, simulate_walls(TEST))
    results = correct_walls(walls)
    assert compute_score(stage, walls) < expected - 3
    assert compute_score(stage, [result.values for result in results]) > expected - max_loss
    assert not any(result.mismatch for result in results)


def test_camera_shift_is_registered():
    texture = 1 + 0.1 * gaussian_filter(np.random.default_rng(0).normal(size=(*GRID, 1)), (1.5, 1.5, 0))
    train, test = (np.float32(simulate_walls(scenes) * texture) for scenes in (TRAIN, TEST))
    stage, shifted = calibrate_stage((train, TRAIN)).stage, shift(test, (0, 0, -0.8, 0), mode="nearest")
    model, limits = NuisanceModel(stage, GRID), calibrate_limits(stage, train)
    results = [correct_wall(model, limits, wall) for wall in shifted]
    assert np.median([result.shift[1] for result in results]) == pytest.approx(0.8 / GRID[1], abs=0.005)
    corrected = compute_score(stage, [result.values for result in results])
    assert compute_score(stage, shifted) + 3 < corrected > compute_score(stage, test) - 1


def test_albedo_improves_ambient_correction_on_textured_wall(stage):
    assert stage.albedo is None
    texture = np.random.default_rng(0).uniform(0.95, 1, (*GRID, 1)).astype(np.float32)
    train = simulate_walls(TRAIN) * texture
    textured = calibrate_stage((train, TRAIN)).stage
    walls, limits, scores = simulate_walls(TEST, ambient=0.1) * texture, calibrate_limits(textured, train), []
    for candidate in (textured, replace(textured, albedo=None)):
        model = NuisanceModel(candidate, GRID)
        scores.append(compute_score(textured, [correct_wall(model, limits, wall).values for wall in walls]))
    assert scores[0] > scores[1] + 1


def test_overexposed_wall_is_scaled_into_range(stage, correct_walls):
    walls = simulate_walls(TEST, exposure=4)
    corrected = [result.values for result in correct_walls(walls)]
    assert compute_score(stage, corrected) > compute_score(stage, walls) + 2


def test_mismatch_names_its_cause(correct_walls):
    walls = simulate_walls(TEST)
    assert all("rotated 90° clockwise" in r.mismatch for r in correct_walls(np.rot90(walls, -1, (1, 2))))
    assert all(
        "another rig" in r.mismatch for r in correct_walls(simulate_walls(TEST, build_rig("periscopy-chair")))
    )
    textured = walls * np.random.default_rng(0).uniform(0.95, 1, (*GRID, 1)).astype(np.float32)
    assert all("texture or noise" in result.mismatch for result in correct_walls(textured))


def test_camera_response_is_recovered_under_drifting_light():
    rng = np.random.default_rng(1)
    drift = rng.uniform(0, 0.1, (len(TRAIN), 1, 1, 1)) * sample_ambient_light(GRID, rng)
    response = estimate_response((simulate_walls(TRAIN) ** 2.2 + drift) ** (1 / 1.8), TRAIN)
    assert response.camera_gamma == pytest.approx(1.8, abs=0.06)


def test_training_examples_vary_light_except_in_validation_batch(dataset_root, model):
    pairs = find_pairs(dataset_root / "train/walls", dataset_root / "train/scenes").pairs
    steady, varied = ([*held_out_examples(model, pairs, [], 40, vary_light=flag)] for flag in (False, True))
    np.testing.assert_array_equal(steady[0].estimates, varied[0].estimates)
    differences = np.abs(steady[1].estimates - varied[1].estimates).mean((1, 2, 3))
    assert 4 <= np.count_nonzero(differences) <= 20
    scenes, is_varied = varied[1].scenes, differences > 0
    errors = [
        np.square(estimates - scenes)[is_varied].mean()
        for estimates in (varied[1].estimates, model.mean_scene)
    ]
    assert errors[0] < errors[1] / 2


def test_blur_matches_scipy():
    expected = gaussian_filter(TEST[0], (1.5, 9, 0), truncate=2.5)
    np.testing.assert_allclose(blur_image(TEST[0], (1.5, 9), truncate=2.5), expected, atol=1e-6)

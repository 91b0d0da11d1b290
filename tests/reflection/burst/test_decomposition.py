"""The two-layer decomposition, on frames that are already aligned. The prior removes nothing."""

import cv2
import numpy as np
import pytest

from unveil.images.colour import to_linear, to_srgb
from unveil.reflection.burst.decomposition import Observation, Prior, estimate_change
from unveil.reflection.burst.fusion import Frame, Fusion
from unveil.reflection.burst.layer_motion import estimate_translation, extract_detail, refine_flow
from unveil.reflection.burst.least_squares import WarpOperator
from unveil.reflection.warping import warp_image

HEIGHT, WIDTH = 72, 96
SHIFTS = (0, 0), (5, 1), (-4, 3), (2, -6), (-1, 7)
FULL_CONFIDENCE = np.ones((HEIGHT, WIDTH), np.float32)


def create_texture(seed, shift=(0, 0)):
    noise = np.random.default_rng(seed).random((24, 30, 3), np.float32)
    texture = cv2.resize(noise, (WIDTH + 20, HEIGHT + 20), interpolation=cv2.INTER_CUBIC).clip(0, 1)
    return np.ascontiguousarray(texture[10 + shift[1] :, 10 + shift[0] :][:HEIGHT, :WIDTH])


def add_reflection(scene, texture):
    return to_srgb(to_linear(scene) + 0.1 * texture**2)


def decompose_frames(frames, confidence=FULL_CONFIDENCE):
    observations = [Observation(frame, confidence) for frame in frames[1:]]
    return estimate_change(frames[0], observations, Prior(frames[0], 0.002 * FULL_CONFIDENCE))


@pytest.fixture
def scene():
    return 0.2 + 0.5 * create_texture(0)


def test_warp_operator_matches_remap_and_its_adjoint():
    rng = np.random.default_rng(0)
    flows = [rng.integers(-12, 12, (HEIGHT, WIDTH, 2)).astype(np.float32) / 4 for _ in range(2)]
    warp, image = WarpOperator(flows), create_texture(0)
    np.testing.assert_allclose(warp.apply(image), [warp_image(image, flow) for flow in flows], atol=1e-5)
    other = np.stack([create_texture(1), create_texture(2)])
    assert np.vdot(warp.apply(image), other) == pytest.approx(np.vdot(image, warp.apply_adjoint(other)), 1e-4)


def test_subpixel_flow_is_recovered():
    expected = np.full((HEIGHT, WIDTH, 2), (6.4, -3.3), np.float32)
    reference = create_texture(0)
    first, second = extract_detail(reference), extract_detail(warp_image(reference, expected))
    flow = refine_flow(
        first, second, FULL_CONFIDENCE, estimate_translation(first, second, FULL_CONFIDENCE), 8
    )
    assert np.abs(flow - expected).mean() < 0.1


def test_reflection_that_covers_every_frame_is_separated(scene):
    frames = [add_reflection(scene, create_texture(1, shift)) for shift in SHIFTS]
    transmission = frames[0] + decompose_frames(frames)
    # The standard deviation excludes a uniform veil, which motion cannot determine.
    assert np.std(transmission - scene) < 0.5 * np.std(frames[0] - scene)


def test_unrelated_reflections_keep_the_prior(scene):
    frames = [add_reflection(scene, create_texture(seed)) for seed in range(1, 6)]
    assert np.abs(decompose_frames(frames)).mean() < 0.1 * np.abs(frames[0] - scene).mean()


def test_frames_without_confidence_keep_the_prior(scene):
    frames = [add_reflection(scene, create_texture(1, shift)) for shift in SHIFTS]
    assert np.abs(decompose_frames(frames, 0 * FULL_CONFIDENCE)).max() < 1e-5


def test_fusion_adds_no_detail_from_the_estimate_of_another_frame():
    grey = np.full((HEIGHT, WIDTH, 3), 0.5, np.float32)
    striped = grey - np.float32(0.03) * (np.arange(WIDTH) // 2 % 2 == 0)[:, None]
    fusion = Fusion(Frame(grey, grey))
    fusion.add_frame(Frame(grey, striped), FULL_CONFIDENCE > 0)
    assert np.std(fusion.compute_transmission()[:, 16:-16]) < 0.05 * np.std(striped)


def test_fusion_ignores_a_dark_occluder_whose_outline_is_not_covered(scene):
    occluded, coverage = scene.copy(), FULL_CONFIDENCE > 0
    occluded[:, 20:76] = 0.02
    coverage[:, 16:24] = coverage[:, 72:80] = False  # The optical flow is discontinuous there.
    fusion = Fusion(Frame(scene, scene))
    fusion.add_frame(Frame(occluded, occluded), coverage)
    assert np.abs(fusion.compute_transmission() - scene).max() < 0.02


def test_fusion_does_not_blur_a_misaligned_texture():
    noise = np.random.default_rng(0).random((3, HEIGHT, WIDTH, 1), np.float32).repeat(3, axis=3)
    reference, *others = ((3 * cv2.GaussianBlur(image, (0, 0), 1) - 1).clip(0, 1) for image in noise)
    fusion = Fusion(Frame(reference, reference))
    for image in others:
        fusion.add_frame(Frame(image, image), FULL_CONFIDENCE > 0)
    assert np.std(fusion.compute_transmission() - reference) < 0.1 * np.std(reference)

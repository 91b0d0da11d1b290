import numpy as np

from unveil.reflection.synthesis.loading.decoding import quantize_image
from unveil.reflection.synthesis.loading.real_pairs import align_pair, extract_reflection, match_exposure


def test_alignment_removes_planted_shift_under_a_veil(create_scene):
    scene = create_scene(0, 150, 180)
    blended, transmission = quantize_image(0.8 * scene[2:, 3:] + 0.2), quantize_image(scene[:-2, :-3])
    errors = [
        np.abs(photo - (0.8 * target + 51))[4:-4, 4:-4].mean()
        for photo, target in ((blended, transmission), align_pair(blended, transmission))
    ]
    assert errors[0] > 15 and errors[1] < 1


def test_alignment_leaves_featureless_pair_unchanged():
    pair = [np.full((32, 32, 3), level, np.uint8) for level in (90, 60)]
    np.testing.assert_array_equal(align_pair(*pair), pair)


def test_exposure_matching_recovers_planted_gain_beside_reflection(create_scene):
    scene, gain = create_scene(0, 150, 180), np.array([0.7, 0.8, 0.9])
    blended = gain * scene
    blended[:, :90] += 0.1
    matched = match_exposure(quantize_image(blended), quantize_image(scene))
    np.testing.assert_allclose(matched, 255 * gain * scene, atol=2)


def test_exposure_matching_keeps_full_frame_veil(create_scene):
    scene = 0.7 * create_scene(0, 150, 180)
    target = quantize_image(scene)
    np.testing.assert_array_equal(match_exposure(quantize_image(scene + 0.2), target), target)


def test_planted_reflection_is_recovered():
    scene = np.random.default_rng(0).uniform(0.05, 0.6, (48, 48, 3))
    planted = np.broadcast_to(np.linspace(0, 0.3, 48)[None, :, None], scene.shape)
    pair = [quantize_image(light ** (1 / 2.2)) for light in (0.85 * scene + planted, scene)]
    np.testing.assert_allclose(0.3 * (extract_reflection(*pair) / 255) ** 2.2, planted, atol=0.01)
    assert extract_reflection(pair[1], pair[1]) is None

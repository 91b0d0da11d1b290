"""Quality of the shipped model on scikit-image's sample photos, with simulated reflections."""

import numpy as np
import pytest
from skimage import color, data, filters, transform

import unveil
from unveil.metrics.fidelity import compute_psnr

# The gain in dB under a reflection of the next photo. That on the motorcycle remains.
BASELINES = {
    "astronaut": 6.2,
    "coffee": 10.3,
    "chelsea": 5.4,
    "rocket": 11.3,
    "stereo_motorcycle": 0.0,
    "hubble_deep_field": 13.5,
    "immunohistochemistry": 7.2,
    "camera": 9.9,
}
TOLERANCE_DB = 0.5


def load_photo(name):
    sample = getattr(data, name)()
    image = sample[0] if isinstance(sample, tuple) else sample
    return transform.resize(color.gray2rgb(image) if image.ndim == 2 else image, (224, 288)).astype(
        np.float32
    )


@pytest.mark.parametrize("name", BASELINES)
def test_gain_on_simulated_reflection_does_not_regress(name):
    names, target = list(BASELINES), load_photo(name)
    reflection = filters.gaussian(load_photo(names[(names.index(name) + 1) % len(names)]), 2, channel_axis=-1)
    blended = np.clip(target**2.2 + 0.25 * reflection**2.2, 0, 1) ** (1 / 2.2)
    gain = compute_psnr(unveil.remove_reflection(blended), target) - compute_psnr(blended, target)
    assert gain > BASELINES[name] - TOLERANCE_DB


@pytest.mark.parametrize("name", BASELINES)
def test_reflection_free_photo_is_preserved(name):
    photo = load_photo(name)
    assert compute_psnr(unveil.remove_reflection(photo), photo) > 40

"""Fusion of aligned frames in linear light, one frame at a time.

A reflection only adds light, so at each pixel the darkest frame has the least of it. The network's estimates
are averaged with softmax weights on that darkness. The average is the prior of the two-layer decomposition.

A reflection also leaves the scene's gradients in the reference, whereas an occluder replaces them. So a frame
contributes only where it is consistent: where the reference contains the edges that the frame would add.
"""

from typing import NamedTuple

import cv2
import numpy as np

from unveil.images.colour import to_linear, to_srgb
from unveil.reflection.burst.decomposition import Observation, Prior, estimate_change, reduce_image
from unveil.reflection.burst.filters import average_channels, blur_image, compute_falloff, compute_gradient

# Lengths are in pixels at a short side of `_BASE_SIDE`, and differences are in sRGB values.
_BASE_SIDE = 400
_TEMPERATURE = 0.02  # Of the softmax.
_REFERENCE_MARGIN = 0.01  # A frame must be this much darker to outweigh the reference.
_DARKNESS_SIGMA = 2.5
_BRIGHTENING_WEIGHT = 0.5  # A change towards a brighter value is more often an error than a darker one.
_WINDOW_SIGMA = 4.0
_FEATHER_WIDTH = 8  # A frame fades out over this distance from its invalid pixels.
_DETAIL_SIGMAS = (1, 2, 4)  # The frequency bands in which the result may add no edges.
_MAX_CONTRAST_GAIN = 1.5  # In sRGB values, a reflection lowers the scene's contrast.

# Gradient magnitudes that count as consistent, so that noise in a uniform area does not reject a frame.
_WINDOW_NOISE_FLOOR, _REGION_NOISE_FLOOR = 5e-3, 1.7e-3
# Fractions of the gradient magnitude that the reference lacks: from fully consistent to rejected.
_WINDOW_RANGE, _REGION_RANGE = (0.3, 0.55), (0.2, 0.35)
_REGION_THRESHOLDS = (0.04, 0.15)  # The second separates an object from a faint reflection that it touches.
# Of the occluder and texture tests. A much narrower darker area, as under a reflected lamp, passes.
_SUPPORT_SIGMA = 10
_SHARED_EDGE_RANGE = (2e-3, 6e-3)  # Mean gradient magnitudes, from no evidence of the same scene to enough.
_UNSUPPORTED_RANGE = (0.5, 0.75)  # Fractions of the neighbourhood, from accepted to rejected.
_TEXTURE_NOISE_FLOOR, _TEXTURE_RANGE = 0.02, (0.5, 0.7)  # Like the window's, for squared gradients.


class Frame(NamedTuple):
    """H×W×3 float32 sRGB images."""

    blended: np.ndarray
    transmission: np.ndarray  # The network's estimate.


class Fusion:
    """Accumulates frames, and retains only a small copy of each for the decomposition."""

    def __init__(self, reference: Frame) -> None:
        self._reference = reference
        self._scale = max(1, min(reference.blended.shape[:2]) / _BASE_SIDE)
        self._prior = to_linear(reference.transmission)
        self._gradient = self._compute_smoothed_gradient(to_linear(reference.blended))
        self._srgb_gradient = self._compute_smoothed_gradient(reference.blended)
        self._weighted_change = np.zeros_like(self._prior)
        self._weight = np.full(self._prior.shape[:2], np.exp(_REFERENCE_MARGIN / _TEMPERATURE), np.float32)
        self._max_confidence = np.zeros_like(self._weight)
        self._squared_differences: list[np.ndarray] = []
        self._observations: list[Observation] = []

    def add_frame(self, frame: Frame, coverage: np.ndarray) -> None:
        """Add an aligned, exposure-matched `frame`. The H×W mask `coverage` marks its valid pixels."""
        distance = cv2.distanceTransform(coverage.astype(np.uint8), cv2.DIST_L2, 3)
        feather = np.minimum(distance / np.float32(_FEATHER_WIDTH * self._scale), 1)
        confidence = feather * self._estimate_consistency(frame, coverage)
        difference = self._reference.transmission - frame.transmission
        darkness = average_channels(self._reference.blended - frame.blended + difference) / 2
        darkness = blur_image(darkness, _DARKNESS_SIGMA * self._scale)
        # `trust` also scales the exponent and the change, since the exponential would outweigh it.
        trust = confidence * self._estimate_texture_match(frame)
        weight = trust * np.exp(trust * darkness / _TEMPERATURE)
        change = to_linear(frame.transmission) - self._prior
        self._weighted_change += (weight * trust)[..., None] * change
        self._weight += weight
        self._max_confidence = np.maximum(self._max_confidence, confidence)
        self._squared_differences.append(reduce_image(confidence * average_channels(difference**2)))
        self._observations.append(Observation(reduce_image(frame.blended), reduce_image(confidence)))

    def compute_transmission(self) -> np.ndarray:
        """Return the fused H×W×3 sRGB image."""
        change = _attenuate_brightening(self._weighted_change / self._weight[..., None])
        average = to_srgb(self._prior + change).clip(0, 1)
        frame_count = 1 + np.sum([observation.confidence for observation in self._observations], axis=0)
        prior = Prior(reduce_image(average), np.sum(self._squared_differences, axis=0) / (2 * frame_count))
        change = estimate_change(reduce_image(self._reference.blended), self._observations, prior)
        change = cv2.resize(change, average.shape[1::-1], interpolation=cv2.INTER_CUBIC)
        confidence = self._max_confidence[..., None]
        transmission = average + confidence * _attenuate_brightening(change)
        return (transmission - confidence * self._extract_new_detail(transmission)).clip(0, 1)

    def _extract_new_detail(self, image: np.ndarray) -> np.ndarray:
        """Return the part of each frequency band of `image` that neither layer of the reference contains."""
        excess, images = np.zeros_like(image), [image, *self._reference]
        for sigma in _DETAIL_SIGMAS:
            blurred = [blur_image(layer, sigma * self._scale) for layer in images]
            band, blended, cleaned = (layer - low for layer, low in zip(images, blurred, strict=True))
            blended *= _MAX_CONTRAST_GAIN
            lower, upper = np.minimum(blended, cleaned), np.maximum(blended, cleaned)
            excess += band - band.clip(np.minimum(lower, 0), np.maximum(upper, 0))
            images = blurred
        return excess

    def _compute_smoothed_gradient(self, image: np.ndarray) -> np.ndarray:
        return compute_gradient(blur_image(image, self._scale)) * np.float32(self._scale)

    def _estimate_consistency(self, frame: Frame, coverage: np.ndarray) -> np.ndarray:
        """Return H×W values in 0–1, which are 0 where `frame` is misaligned or something moved."""
        minimum = np.minimum(frame.blended, self._reference.blended)
        gradient = self._compute_smoothed_gradient(minimum)
        magnitude = np.sqrt(_dot_gradients(gradient, gradient)) * coverage
        gradient = self._compute_smoothed_gradient(to_linear(minimum))
        projection = _dot_gradients(gradient, self._gradient) / (_dot_gradients(gradient, gradient) + 1e-12)
        # The limits are symmetric, so that the edges of the reference's own reflection cancel on average.
        missing = magnitude * (1 - projection).clip(-1, 1)

        sigma = _WINDOW_SIGMA * self._scale
        fraction = blur_image(missing, sigma) / (blur_image(magnitude, sigma) + _WINDOW_NOISE_FLOOR)
        consistency = compute_falloff(fraction, *_WINDOW_RANGE)

        # The interior of a uniform object has no edges, so each darker region is also tested as a whole.
        darkening = average_channels(self._reference.transmission - frame.transmission)
        darkening = blur_image(darkening, self._scale)
        consistency = np.minimum(consistency, self._estimate_support(darkening, magnitude - abs(missing)))
        darkening *= coverage
        kernel = np.ones((2 * round(2 * self._scale) + 1,) * 2, np.uint8)
        for threshold in _REGION_THRESHOLDS:
            regions = cv2.dilate((darkening > threshold).astype(np.uint8), kernel)
            labels = np.asarray(cv2.connectedComponents(regions)[1], np.int32)
            totals = np.bincount(labels.ravel(), magnitude.ravel() + _REGION_NOISE_FLOOR)
            fractions = np.bincount(labels.ravel(), missing.ravel()) / (totals + 1e-12)
            fractions[0] = 0  # The background label.
            consistency = np.minimum(consistency, compute_falloff(fractions, *_REGION_RANGE)[labels])
        return blur_image(cv2.erode(consistency, kernel), 1.5 * self._scale)

    def _estimate_texture_match(self, frame: Frame) -> np.ndarray:
        """Return H×W values in 0–1, which are 0 where `frame` has a dense texture that the reference lacks.

        The minimum of two misaligned copies of foliage passes as consistent, but their average is blurred.
        """
        gradient = self._compute_smoothed_gradient(frame.transmission)
        energy = _dot_gradients(gradient, gradient)
        unshared = energy - _dot_gradients(gradient, self._srgb_gradient)
        unshared, energy = (blur_image(x, _SUPPORT_SIGMA * self._scale) for x in (unshared, energy))
        return compute_falloff(unshared / (energy + _TEXTURE_NOISE_FLOOR**2), *_TEXTURE_RANGE)

    def _estimate_support(self, darkening: np.ndarray, shared_edges: np.ndarray) -> np.ndarray:
        """Return H×W values in 0–1, which are 0 in and around a wide darker area without `shared_edges`.

        A dark, uniform occluder adds no edges, and its outline can be lost among those of a textured scene.
        """
        sigma = _SUPPORT_SIGMA * self._scale
        extent = blur_image((darkening > _REGION_THRESHOLDS[-1]).astype(np.float32), sigma)
        unsupported = extent * compute_falloff(blur_image(shared_edges, sigma), *_SHARED_EDGE_RANGE)
        kernel = np.ones((2 * round(2 * sigma) + 1,) * 2, np.uint8)
        return cv2.erode(compute_falloff(unsupported, *_UNSUPPORTED_RANGE), kernel)


def _attenuate_brightening(change: np.ndarray) -> np.ndarray:
    return np.minimum(change, _BRIGHTENING_WEIGHT * change)


def _dot_gradients(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.einsum("ahwc,ahwc->hw", first, second)

"""Two-layer decomposition of frames that are aligned on the scene.

In linear light, frame k is I_k = T + V_k R: the scene T, and the reference's reflection R under a warp
V_k. T cancels in I_k − I_0, which leaves linear equations in R. They determine neither a
uniform veil nor an edge along the motion, so a prior from the network supplies those. The prior also remains
where the model does not explain the frames. Estimates of the motions, the weights and R alternate, from
coarse to fine.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import cv2
import numpy as np

from unveil.images.geometry import scale_size
from unveil.reflection.burst.filters import average_channels, blur_image, compute_falloff, is_inside
from unveil.reflection.burst.layer_motion import estimate_translation, extract_detail, refine_flow
from unveil.reflection.burst.least_squares import WarpOperator, solve_reflection
from unveil.reflection.warping import create_grid

LEVEL_SIDES = (88, 176, 352)  # The square root of each pyramid level's pixel count.

_GAMMAS = (1.3, 2.3)  # Candidates for the camera's tone curve. The one with the lower residual is used.
_BLACK_OFFSET = 0.04  # Keeps the slope of the tone curve finite.
_COARSE_ITERATION_COUNT = 3

# Lengths are in pixels of the coarsest level, and standard deviations are in sRGB values.
_FLOW_SIGMA = 8
_NOISE_STD = 0.001
_RESIDUAL_SIGMA = 3  # In pixels of the current level.
# The prior's standard deviation grows with the light that it removes and with the spread of its estimates.
_PRIOR_STD, _PRIOR_STD_PER_REMOVAL, _PRIOR_STD_PER_SPREAD = 0.007, 0.15, 1.2
_PRIOR_SMOOTHNESS = 10
_EXPOSURE_RIDGE = 1e4
# The RMS residual as a fraction of the RMS frame difference: from a valid model to a rejected one.
_MISFIT_RANGE = (0.3, 0.7)
_MISFIT_SIGMA = 5


class Observation(NamedTuple):
    blended: np.ndarray  # H×W×3 sRGB, aligned with the reference.
    confidence: np.ndarray  # H×W in 0–1.


class Prior(NamedTuple):
    transmission: np.ndarray  # H×W×3 sRGB.
    variance: np.ndarray  # H×W: the spread of the network's estimates.


@dataclass(frozen=True)
class _Estimate:
    change: np.ndarray  # H×W×3: the sRGB transmission minus the prior.
    flows: list[np.ndarray]  # Of the reflection, for each observation.
    exposures: np.ndarray  # K×1×1×3 residual factors of each observation.
    cost: float = math.inf  # The mean logarithm of the local residual energy.


def reduce_image(image: np.ndarray, side: int = LEVEL_SIDES[-1]) -> np.ndarray:
    """Downscale `image` to at most `side`² pixels."""
    height, width = image.shape[:2]
    height, width = scale_size(height, width, min(1, side / math.sqrt(height * width)))
    return cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)


def estimate_change(reference: np.ndarray, observations: Sequence[Observation], prior: Prior) -> np.ndarray:
    """Return the H×W×3 sRGB difference between the scene and `prior`. All inputs have one size."""
    candidates = []
    for gamma in _GAMMAS:
        level = _Level(reference, observations, prior, LEVEL_SIDES[0], gamma)
        estimate = level.create_estimate()
        for index in range(_COARSE_ITERATION_COUNT):
            estimate = level.refine_estimate(estimate, is_initial=index == 0)
        candidates.append((estimate, gamma, level))
    estimate, gamma, level = min(candidates, key=lambda candidate: candidate[0].cost)
    validity = cv2.resize(level.compute_validity(estimate), reference.shape[1::-1])
    for side in LEVEL_SIDES[1:]:
        if estimate.change.shape != reference.shape:
            level = _Level(reference, observations, prior, side, gamma)
            estimate = level.refine_estimate(level.upscale_estimate(estimate))
    # Reflected light cannot be negative, and the solver's penalty is only a soft bound.
    return validity[..., None] * np.minimum(estimate.change, np.maximum(reference - prior.transmission, 0))


class _Level:
    """One pyramid level, in the linear light of one tone curve."""

    def __init__(
        self,
        reference: np.ndarray,
        observations: Sequence[Observation],
        prior: Prior,
        side: int,
        gamma: float,
    ) -> None:
        reference, self._prior = reduce_image(reference, side), reduce_image(prior.transmission, side)
        self._gamma, self._scale = gamma, math.sqrt(reference[..., 0].size) / LEVEL_SIDES[0]
        self._reference, transmission = self._decode_srgb(reference), self._decode_srgb(self._prior)
        self._prior_reflection = self._reference - transmission
        self._frames = np.stack([self._decode_srgb(reduce_image(image, side)) for image, _ in observations])
        kernel = np.ones((3, 3), np.uint8)
        self._confidences = [cv2.erode(reduce_image(weight, side), kernel) for _, weight in observations]
        self._slope = self._compute_slope(self._reference)
        self._frame_variances = self._compute_slope(self._frames) ** 2 + self._slope**2
        self._smooth_slope = blur_image(self._slope, 4 * self._scale)

        removal = blur_image(average_channels((reference - self._prior) ** 2), 4 * self._scale)
        spread = blur_image(reduce_image(prior.variance, side), 2 * self._scale)
        std = _PRIOR_STD + _PRIOR_STD_PER_REMOVAL * np.sqrt(removal) + _PRIOR_STD_PER_SPREAD * np.sqrt(spread)
        self._prior_weight = 1 / (std[..., None] * blur_image(self._compute_slope(transmission), 1)) ** 2

    def create_estimate(self) -> _Estimate:
        """Start from the prior, with a translation of the reflection for each frame."""
        # A reflection that the prior retains would correlate at zero shift. The minimum excludes most of it.
        transmission = self._reference - self._prior_reflection
        for frame, confidence in zip(self._frames, self._confidences, strict=True):
            transmission = np.minimum(transmission, frame + (1 - confidence[..., None]))
        first = self._extract_detail(self._reference - transmission)
        flows = []
        for frame, confidence in zip(self._frames, self._confidences, strict=True):
            second = self._extract_detail(frame - transmission)
            flow = estimate_translation(first, second, confidence)
            flows.append(refine_flow(first, second, confidence, flow, _FLOW_SIGMA * self._scale))
        return _Estimate(np.zeros_like(self._prior), flows, np.ones((len(flows), 1, 1, 3), np.float32))

    def upscale_estimate(self, estimate: _Estimate) -> _Estimate:
        size = self._prior.shape[1::-1]
        factors = np.array(size, np.float32) / np.array(estimate.change.shape[1::-1], np.float32)
        flows = [cv2.resize(flow, size) * factors for flow in estimate.flows]
        return replace(
            estimate, change=cv2.resize(estimate.change, size, interpolation=cv2.INTER_CUBIC), flows=flows
        )

    def refine_estimate(self, estimate: _Estimate, is_initial: bool = False) -> _Estimate:
        """Update the flows, weights, exposures and reflection. `is_initial` keeps flows and exposures."""
        transmission = self._decode_srgb(self._prior + estimate.change)
        reflection, frames = self._reference - transmission, self._frames / estimate.exposures
        flows, exposures = estimate.flows, estimate.exposures
        if not is_initial:
            first, sigma = self._extract_detail(reflection), _FLOW_SIGMA * self._scale
            flows = [
                refine_flow(first, self._extract_detail(frame - transmission), confidence, flow, sigma)
                for frame, confidence, flow in zip(frames, self._confidences, flows, strict=True)
            ]
        warp = WarpOperator(flows)
        residuals = frames - transmission - warp.apply(reflection)
        weights, cost = self._compute_weights(residuals, flows, warp)
        if not is_initial:
            covariance, energy = (
                (weights * frames * x).sum((1, 2), keepdims=True) for x in (residuals, frames)
            )
            factors = 1 + covariance / (energy + _EXPOSURE_RIDGE)
            exposures, frames = exposures * factors, frames / factors
        reflection = solve_reflection(
            reflection,
            self._prior_reflection,
            frames - self._reference,
            warp,
            weights,
            self._prior_weight,
            _PRIOR_SMOOTHNESS * self._scale,
        )
        change = self._encode_srgb(self._reference - reflection) - self._prior
        return _Estimate(change, flows, exposures, cost)

    def compute_validity(self, estimate: _Estimate) -> np.ndarray:
        """Return H×W values in 0–1, which are 0 where a moving reflection does not explain the frames."""
        transmission = self._decode_srgb(self._prior + estimate.change)
        warped = WarpOperator(estimate.flows).apply(self._reference - transmission)
        frames = self._frames / estimate.exposures
        weights = self._compute_masks(estimate.flows)[..., None] / self._frame_variances
        residual, difference = (
            blur_image(average_channels((weights * error**2).sum(0)), _MISFIT_SIGMA) + 1e-7
            for error in (frames - transmission - warped, frames - self._reference)
        )
        return compute_falloff(np.sqrt(residual / difference), *_MISFIT_RANGE)

    def _compute_masks(self, flows: list[np.ndarray]) -> np.ndarray:
        """Return the K×H×W confidences, which are 0 where the reference lacks a frame's reflection."""
        height, width = self._prior.shape[:2]
        return np.stack(self._confidences) * is_inside(
            create_grid(height, width) + np.stack(flows), height, width
        )

    def _compute_weights(
        self, residuals: np.ndarray, flows: list[np.ndarray], warp: WarpOperator
    ) -> tuple[np.ndarray, float]:
        """Return the inverse local variances of the K×H×W×3 `residuals`, and the cost."""
        weights = 1 / (self._frame_variances + warp.apply(self._slope**2))  # Converts to sRGB values.
        cost = 0.0
        for weight, residual, mask in zip(weights, residuals, self._compute_masks(flows), strict=True):
            energy = (
                blur_image(average_channels(weight * residual**2) * mask, _RESIDUAL_SIGMA) + _NOISE_STD**2
            )
            weight *= (mask / energy)[..., None]
            cost += float((mask * np.log(energy)).sum() / (mask.sum() + 1))
        return weights, cost / len(flows)

    def _extract_detail(self, light: np.ndarray) -> np.ndarray:
        return extract_detail(light / self._smooth_slope)

    def _decode_srgb(self, srgb: np.ndarray) -> np.ndarray:
        return ((srgb.clip(0, 1) + _BLACK_OFFSET) / (1 + _BLACK_OFFSET)) ** self._gamma

    def _encode_srgb(self, light: np.ndarray) -> np.ndarray:
        return np.maximum(np.maximum(light, 0) ** (1 / self._gamma) * (1 + _BLACK_OFFSET) - _BLACK_OFFSET, 0)

    def _compute_slope(self, light: np.ndarray) -> np.ndarray:
        """Return the derivative of `light` with respect to its sRGB value."""
        return self._gamma * light ** (1 - 1 / self._gamma)

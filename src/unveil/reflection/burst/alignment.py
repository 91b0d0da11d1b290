"""Geometric and photometric alignment of a frame to the reference.

Motion is estimated on the network's cleaned copies, so that it follows the scene and not the reflection.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np

from unveil.images.geometry import scale_size
from unveil.reflection.burst.filters import blur_image, compute_gradient, is_inside
from unveil.reflection.warping import create_grid

MOTION_LONG_SIDE = 800  # Pixels. Motion is estimated at this size or smaller.
MIN_INLIER_COUNT = 15
MIN_OVERLAP = 0.4  # The fraction of the reference that a frame must cover.

_MAX_FEATURE_COUNT = 2000
_MAX_DISTANCE_RATIO = 0.8  # Lowe's ratio test.
_INLIER_THRESHOLD = 0.004  # In units of the long side.
_MAX_AREA_RATIO = 4
_MAX_STRAIN = 0.2  # A higher one marks a depth edge or a wrong match, where the warp is unreliable.
_PATCH_SIZE = 12
_FLOW_SIGMA = 0.015  # In units of the long side.


class Features(NamedTuple):
    grey: np.ndarray  # uint8, at most `MOTION_LONG_SIDE`.
    points: np.ndarray  # N×2 pixel coordinates in `grey`.
    descriptors: np.ndarray | None


class Motion(NamedTuple):
    positions: np.ndarray  # H×W×2: each reference pixel in the frame, as fractions of its width and height.
    strain: np.ndarray  # H×W: the norm of the optical flow's Jacobian.


def detect_features(srgb: np.ndarray) -> Features:
    height, width = srgb.shape[:2]
    height, width = scale_size(height, width, min(1, MOTION_LONG_SIDE / max(height, width)))
    grey = cv2.resize(cv2.cvtColor(srgb, cv2.COLOR_RGB2GRAY), (width, height), interpolation=cv2.INTER_AREA)
    grey = cv2.normalize(grey, None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)
    keypoints, descriptors = cv2.SIFT.create(_MAX_FEATURE_COUNT, 3, 0.02).detectAndCompute(grey, None)
    return Features(grey, np.array([keypoint.pt for keypoint in keypoints], np.float32), descriptors)


def estimate_homography(reference: Features, frame: Features) -> np.ndarray | None:
    """Return the 3×3 map from `reference` to `frame` coordinates, or None if they show different views."""
    if min(len(reference.points), len(frame.points)) < MIN_INLIER_COUNT:
        return None
    assert reference.descriptors is not None and frame.descriptors is not None  # Both have keypoints.
    candidates = cv2.BFMatcher().knnMatch(reference.descriptors, frame.descriptors, k=2)
    # One match for each point of `frame`: many-to-one matches are inliers of a degenerate homography.
    matches = {
        best.trainIdx: best.queryIdx
        for best, second in candidates
        if best.distance < _MAX_DISTANCE_RATIO * second.distance
    }
    if len(matches) < MIN_INLIER_COUNT:
        return None
    source, target = reference.points[list(matches.values())], frame.points[list(matches)]
    threshold = _INLIER_THRESHOLD * max(frame.grey.shape)
    homography, inliers = cv2.findHomography(source, target, cv2.RANSAC, threshold)
    if homography is None or inliers.sum() < MIN_INLIER_COUNT:
        return None
    height, width = reference.grey.shape
    corners = np.array([[[0, 0], [width, 0], [width, height], [0, height]]], np.float32)
    outline = cv2.perspectiveTransform(corners, homography)[0]
    area_ratio = cv2.contourArea(outline, oriented=True) / frame.grey.size
    if not cv2.isContourConvex(outline) or not 1 / _MAX_AREA_RATIO < area_ratio < _MAX_AREA_RATIO:
        return None
    positions = cv2.perspectiveTransform(create_grid(height, width), homography)
    return homography if is_inside(positions, *frame.grey.shape).mean() >= MIN_OVERLAP else None


def estimate_motion(reference: np.ndarray, frame: np.ndarray, homography: np.ndarray) -> Motion:
    """Refine `homography` with optical flow between two uint8 images, which accounts for parallax."""
    grid = create_grid(*reference.shape)
    positions = cv2.perspectiveTransform(grid, homography)
    warped = cv2.remap(frame, positions, None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
    warped = np.where(is_inside(positions, *frame.shape), warped, reference)
    solver = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    solver.setFinestScale(0)
    solver.setPatchSize(_PATCH_SIZE)
    solver.setPatchStride(_PATCH_SIZE // 3)
    no_initial_flow: Any = None  # OpenCV's type stubs omit None.
    flow = _regularize_flow(solver.calc(reference, warped, no_initial_flow), reference, warped)
    positions = cv2.perspectiveTransform(grid + flow, homography)
    strain = np.sqrt((compute_gradient(flow) ** 2).sum((0, 3)))
    return Motion((positions + 0.5) / np.array(frame.shape[::-1], np.float32), strain)


def _regularize_flow(flow: np.ndarray, reference: np.ndarray, frame: np.ndarray) -> np.ndarray:
    """Keep `flow` where it matches strong texture, and interpolate it elsewhere.

    Where the scene has no texture, optical flow follows the residual reflection.
    """
    warped = cv2.remap(frame, create_grid(*frame.shape) + flow, None, cv2.INTER_LINEAR)
    first, second = (compute_gradient(image.astype(np.float32)) for image in (reference, warped))
    energy = blur_image((first**2 + second**2).sum(0), 3)
    error = blur_image(((first - second) ** 2).sum(0), 3)
    weight = (energy / (error + 4)) ** 2  # 4 is the gradient energy of noise, in squared 8-bit levels.
    weighted = np.dstack([flow * weight[..., None], weight])
    sigma = _FLOW_SIGMA * max(frame.shape)
    total = blur_image(weighted, sigma) + 0.3 * blur_image(weighted, 4 * sigma)
    return total[..., :2] / (total[..., 2:] + 1e-3)


def warp_images(
    images: Sequence[np.ndarray], motion: Motion, height: int, width: int
) -> tuple[list[np.ndarray], np.ndarray]:
    """Warp a frame's `images` to the `height`×`width` reference. Also return the mask of valid pixels."""
    positions, is_reliable = motion.positions, cv2.resize(motion.strain, (width, height)) < _MAX_STRAIN
    # Interpolating the displacement keeps the border exact, where `resize` repeats the last sample.
    size = np.array(positions.shape[1::-1], np.float32)
    displacement = cv2.resize(positions - (create_grid(*positions.shape[:2]) + 0.5) / size, (width, height))
    positions = displacement + (create_grid(height, width) + 0.5) / np.array([width, height], np.float32)
    positions = positions * np.array(images[0].shape[1::-1], np.float32) - 0.5
    warped = (
        cv2.remap(image, positions, None, cv2.INTER_CUBIC, None, cv2.BORDER_REPLICATE) for image in images
    )
    return [image.clip(0, 1) for image in warped], is_reliable & is_inside(positions, *images[0].shape[:2])


def estimate_gain(reference: np.ndarray, frame: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return the three factors that match the exposure and white balance of an aligned linear `frame`.

    They are ratios of edge contrast within `mask`, which an added reflection does not change.
    """
    step = max(1, round(max(mask.shape) / 400))
    images = [blur_image(image, 1.5 * step)[::step, ::step] for image in (reference, frame)]
    first, second = map(compute_gradient, images)
    product, first_energy, second_energy = (first * second).sum(0), (first**2).sum(0), (second**2).sum(0)
    is_edge = (product > 0.98 * np.sqrt(first_energy * second_energy)) & mask[::step, ::step, None]
    is_edge &= (np.maximum(*images) < 0.9) & (product > 1e-10)
    gain = np.ones(3, np.float32)
    for channel in np.flatnonzero(is_edge.any((0, 1))):
        index = is_edge[..., channel], channel
        ratios = np.sqrt(first_energy[index] / second_energy[index])
        gain[channel] = np.quantile(ratios, 0.5, weights=np.sqrt(product[index]), method="inverted_cdf")
    return gain

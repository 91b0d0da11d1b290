"""Alignment, exposure and reflection layers of real pairs. Images are uint8 H×W×3 sRGB."""

import cv2
import numpy as np

GAMMA = 2.2
MAX_SHIFT = 0.05  # Of the short side. A fit that moves a corner further has diverged.
BORDER = 6 / 448  # Of the short side. Alignment leaves it without valid pixels.
MIN_LAYER_LEVEL = 0.12  # Of the scene's mean light. Alignment error dominates a fainter layer.
EXPOSURE_QUANTILE, MIN_EXPOSURE_GAIN = 0.2, 0.5


def align_pair(blended: np.ndarray, transmission: np.ndarray) -> list[np.ndarray]:
    """Warp `transmission` onto `blended`, since glass shifts the view slightly, and crop the border."""
    homography, flags = _fit_homography(blended, transmission), cv2.INTER_LANCZOS4 | cv2.WARP_INVERSE_MAP
    height, width = blended.shape[:2]
    warped = cv2.warpPerspective(
        transmission, homography, (width, height), flags=flags, borderMode=cv2.BORDER_REFLECT
    )
    border = round(BORDER * min(height, width))
    return [image[border : height - border, border : width - border].copy() for image in (blended, warped)]


def _fit_homography(blended: np.ndarray, transmission: np.ndarray) -> np.ndarray:
    """ECC (Evangelidis and Psarakis 2008) on band-passed luma, coarse to fine; the identity if it fails."""
    identity = np.eye(3, dtype=np.float32)
    homography: np.ndarray = identity.copy()
    lumas = [image.mean(2, dtype=np.float32) for image in (blended, transmission)]
    criteria = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 12, 1e-4
    mask = np.ones(blended.shape[:2], np.uint8)
    for sigma in (2.5, 1.0):
        template, moving = (_blur_image(luma, sigma) - _blur_image(luma, 3 * sigma) for luma in lumas)
        try:
            _, homography = cv2.findTransformECC(
                template, moving, homography, cv2.MOTION_HOMOGRAPHY, criteria, mask, 1
            )
        except cv2.error:  # The images have no correlated edges.
            return identity
    height, width = blended.shape[:2]
    corners = np.array([[[0, 0], [width, 0], [0, height], [width, height]]], np.float32)
    shift = np.abs(cv2.perspectiveTransform(corners, homography) - corners).max()
    return homography if shift <= MAX_SHIFT * min(height, width) else identity


def match_exposure(blended: np.ndarray, transmission: np.ndarray) -> np.ndarray:
    """Darken `transmission` to the exposure of `blended`, which auto-exposure lowered for the reflection.

    A reflection only adds light, so a low quantile of the images' ratio is each channel's gain.
    """
    sigma = min(blended.shape[:2]) / 100
    mixture, scene = (
        _blur_image(image / np.float32(255), sigma)[::4, ::4].reshape(-1, 3) + 0.01
        for image in (blended, transmission)
    )
    gain = np.quantile(mixture / scene, EXPOSURE_QUANTILE, axis=0, weights=scene**2, method="inverted_cdf")
    return np.rint(transmission * gain.clip(MIN_EXPOSURE_GAIN, 1)).astype(np.uint8)


def extract_reflection(blended: np.ndarray, transmission: np.ndarray) -> np.ndarray | None:
    """The gamma-encoded reflection layer, scaled to full range; None if it is below `MIN_LAYER_LEVEL`."""
    mixture, scene = ((image / np.float32(255)) ** GAMMA for image in (blended, transmission))
    # The blur comes first, so that small misalignments cancel and are not rectified into edges.
    layer = np.maximum(_blur_image(mixture - _estimate_transmittance(mixture, scene) * scene, 1.0), 0)
    if layer.mean() <= MIN_LAYER_LEVEL * scene.mean():
        return None
    peak = max(float(np.quantile(layer, 0.999)), 1e-6)
    return np.rint(255 * np.minimum(layer / peak, 1) ** (1 / GAMMA)).astype(np.uint8)


def _estimate_transmittance(mixture: np.ndarray, scene: np.ndarray) -> np.ndarray:
    """Each channel's gain on the edges of `scene` in `mixture`, both float32 linear light.

    The reflection's edges are uncorrelated with the scene's, so they do not bias it.
    """
    mixture_edges, scene_edges = (image - _blur_image(image, 3) for image in (mixture, scene))
    return ((mixture_edges * scene_edges).sum((0, 1)) + 1e-3) / ((scene_edges**2).sum((0, 1)) + 1e-3)


def _blur_image(image: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(image, (0, 0), sigma)

"""The camera's gamma and colour response, from pairs alone.

In linear light a smoothly weighted mean of the wall is M · (a weighted mean of the scene) + ambient light.
The right gammas make that regression fit best, and its coefficients then factor into the weights and M. The
wall's weights are chosen to fit best too, which makes them orthogonal to ambient light that drifts.
"""

from typing import NamedTuple

import numpy as np

from unveil.nlos.common.transforms import compute_dct

SCREEN_GAMMAS = (2.2, 1.0)
CAMERA_GAMMAS = np.arange(0.6, 3.61, 0.05).round(2)
WALL_MODE_COUNTS = (1, 3, 4)  # Along each side, for 1, 2 and 3 modes along each side of the scene.


class CameraResponse(NamedTuple):
    screen_gamma: float
    camera_gamma: float
    unmix: np.ndarray  # About M⁻¹, up to scale.


def estimate_response(
    walls: np.ndarray, scenes: np.ndarray, camera_gamma: float | None = None
) -> CameraResponse:
    """Walls and scenes are N×H×W×3 stored values. `camera_gamma` is given where it is known."""
    mode_count = min(3 if len(walls) >= 100 else 2 if len(walls) >= 40 else 1, *scenes.shape[1:3])
    step = max(1, min(walls.shape[1:3]) // 16)
    pixels = walls[:, ::step, ::step]
    gammas = [camera_gamma] if camera_gamma else CAMERA_GAMMAS.tolist()
    wall_modes = (WALL_MODE_COUNTS[mode_count - 1],) * 2
    modes = np.stack([compute_dct(pixels**gamma, wall_modes) for gamma in gammas]).astype(float)
    modes -= modes.mean(1, keepdims=True)
    fits = []
    for screen_gamma in SCREEN_GAMMAS:
        light = np.concatenate(
            [compute_dct(scene[None] ** screen_gamma, (mode_count, mode_count)) for scene in scenes]
        )
        light = (light - light.mean(0)).reshape(len(scenes), -1).astype(float)
        inverse = np.linalg.pinv(light, rtol=1e-4)
        colours = np.stack([_select_projection(each, light, inverse) for each in modes])
        coefficients = inverse @ colours
        residual = np.square(colours - light @ coefficients).sum((1, 2))
        residual /= np.square(colours).sum((1, 2)) + 1e-300
        best = int(residual.argmin())
        # Binary scenes fit every screen gamma equally, so the cost is biased towards 2.2.
        cost = residual[best] * (1 if screen_gamma == 2.2 else 1.2)
        fits.append((cost, screen_gamma, gammas[best], coefficients[best]))
    _, screen_gamma, gamma, coefficients = min(fits, key=lambda fit: fit[0])
    return CameraResponse(
        screen_gamma, gamma, _compute_unmixing(coefficients.reshape(3, mode_count * mode_count, 3))
    )


def _select_projection(modes: np.ndarray, light: np.ndarray, inverse: np.ndarray) -> np.ndarray:
    """The combination of N × 3 × K wall `modes` that `light` predicts best: their first canonical variate."""
    rows = modes.reshape(-1, modes.shape[2])
    predicted = (light @ (inverse @ modes.reshape(len(modes), -1))).reshape(rows.shape)
    whitening = np.linalg.pinv(np.linalg.qr(rows, mode="r"), rtol=1e-6)
    direction = np.linalg.svd(predicted @ whitening, full_matrices=False)[2][0]
    return modes @ (whitening @ direction)


def _compute_unmixing(coefficients: np.ndarray) -> np.ndarray:
    """Estimate M⁻¹ from `coefficients`: scene colour × mode × wall colour."""
    mixing = np.linalg.svd(coefficients.transpose(1, 2, 0).reshape(-1, 9))[2][0].reshape(3, 3)
    mixing *= np.sign(mixing.sum()) or 1
    # Grey scenes or a monochrome camera leave M singular, in which case the identity is used.
    return np.linalg.inv(mixing) if np.linalg.cond(mixing) < 30 else np.eye(3)

"""The linear stage: ridge regression from the wall's cosine modes to the scene's, then a tone curve.

    x = unmix · DCT(wall^q)[chosen modes],   y = DCT(scene^p),   ŷ = x V (Λ + λ)⁻¹ Vᵀ Xᵀ Y

where XᵀX = V Λ Vᵀ. Both sides are in opponent colours. The transport is the same for every colour, so
each pair gives three rows of one regression. The penalty λ differs between brightness and colour, and
between bands of the scene's frequencies. Keeping V and Λ allows leave-one-out prediction after loading.
"""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt

from unveil.nlos.common.transforms import OPPONENT, compute_dct, compute_frequencies, compute_idct
from unveil.nlos.linear.tone_curve import TERMS, apply_tone

WALL_MODES = 1500
SCENE_MODES = 40  # Along each side.
BAND_WIDTH, BANDS = 4, 10

Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]


@dataclass(frozen=True)
class LinearConfig:
    scene_size: tuple[PositiveInt, PositiveInt]
    camera_gamma: Positive  # q
    scene_power: Positive  # p
    pairs: NonNegativeInt  # 0 for a stage that was derived from a rig.

    @property
    def scene_modes(self) -> tuple[int, int]:
        return min(self.scene_size[0], SCENE_MODES), min(self.scene_size[1], SCENE_MODES)

    @property
    def bands(self) -> np.ndarray:
        """The band of each of the scene's modes."""
        return np.minimum(compute_frequencies(self.scene_modes) // BAND_WIDTH, BANDS - 1).astype(int)


@dataclass
class LinearStage:
    """Walls are N×H×W×3 camera values on the model's grid; scenes are N×H×W×3 in 0–1."""

    config: LinearConfig
    modes: np.ndarray  # P flat indices into the wall's DCT
    unmix: np.ndarray  # 3 × 3, from the camera's colours to the screen's opponent ones
    wall_mean: np.ndarray  # 3 × P
    scene_mean: np.ndarray  # 3 × Q
    eigenvectors: np.ndarray  # V: P × P
    eigenvalues: np.ndarray  # Λ: P
    weights: np.ndarray  # VᵀXᵀY: P × Q
    ridge_lambdas: np.ndarray  # λ: (brightness, colour) × BANDS
    tone: np.ndarray  # TERMS × 3
    error_variance: np.ndarray | None = None  # H × W. Format 1 has none.
    albedo: np.ndarray | None = None  # The wall's fine texture on its grid, if it has any.

    def __post_init__(self) -> None:
        p, q = len(self.modes), len(self.config.bands)
        expected: dict[str, tuple[int, ...]] = {"ridge_lambdas": (2, BANDS)}
        expected |= {"unmix": (3, 3), "wall_mean": (3, p), "scene_mean": (3, q), "tone": (TERMS, 3)}
        expected |= {"eigenvectors": (p, p), "eigenvalues": (p,), "weights": (p, q)}
        expected |= {} if self.error_variance is None else {"error_variance": self.config.scene_size}
        for name, shape in expected.items():
            if getattr(self, name).shape != shape:
                raise ValueError(f"{name} has shape {getattr(self, name).shape}, expected {shape}")

    @property
    def noise_lambdas(self) -> np.ndarray:
        """The penalty that stands for the noise in each opponent colour: the least over the bands."""
        return self.ridge_lambdas.min(1)[[0, 1, 1]]

    def __call__(self, walls: np.ndarray) -> np.ndarray:
        return apply_tone(self.predict_linear(walls), self.tone)

    def predict_linear(self, walls: np.ndarray, held_out: np.ndarray | None = None) -> np.ndarray:
        """Estimate scene^p; leave-one-out if `held_out` gives the walls' ground-truth scenes."""
        inputs, bands = self.compute_inputs(walls), self.config.bands
        targets = None if held_out is None else self.compute_targets(held_out)
        modes = np.empty((len(walls), 3, len(bands)), np.float32)
        for channels, ridge_lambdas in zip((slice(0, 1), slice(1, 3)), self.ridge_lambdas, strict=True):
            for penalty in np.unique(ridge_lambdas):
                selected = np.flatnonzero(ridge_lambdas[bands] == penalty)
                if targets is None:
                    scaled = inputs[:, channels] / (self.eigenvalues + penalty)
                    predicted = multiply_rows(scaled, self.weights[:, selected])
                else:
                    errors = self.compute_loo_errors(inputs, targets, penalty, selected)
                    predicted = (targets[..., selected] - errors)[:, channels]
                modes[:, channels, selected] = predicted
        rgb_modes = OPPONENT.T @ (modes + self.scene_mean)
        return compute_idct(rgb_modes, self.config.scene_modes, self.config.scene_size)

    def compute_inputs(self, walls: np.ndarray) -> np.ndarray:
        """x V, centred: N × 3 × P."""
        return self.project_light(walls**self.config.camera_gamma)

    def project_light(self, light: np.ndarray) -> np.ndarray:
        """`compute_inputs` for walls in linear light."""
        centred = self.unmix @ compute_dct(light, light.shape[1:3])[..., self.modes] - self.wall_mean
        return multiply_rows(centred, self.eigenvectors)

    def compute_loo_inputs(self, walls: np.ndarray) -> np.ndarray:
        """(I − H)⁻¹ x V: inputs of training walls, with the residual that they would have if left out."""
        inputs = self.compute_inputs(walls)
        outputs = [self._invert_leverage(inputs, penalty) @ inputs for penalty in self.noise_lambdas[:2]]
        return np.concatenate([outputs[0][:, :1], outputs[1][:, 1:]], 1)

    def compute_targets(self, scenes: np.ndarray) -> np.ndarray:
        """y, centred: N × 3 × Q."""
        return project_scenes(scenes, self.config) - self.scene_mean

    def compute_loo_errors(
        self,
        inputs: np.ndarray,
        targets: np.ndarray,
        penalty: float,
        selected: np.ndarray | slice = slice(None),
    ) -> np.ndarray:
        """(I − H)⁻¹ (y − ŷ) for the `selected` modes, where H is the 3×3 leverage of a pair's three rows."""
        scaled = inputs / (self.eigenvalues + np.float32(penalty))
        residual = targets[..., selected] - multiply_rows(scaled, self.weights[:, selected])
        return self._invert_leverage(inputs, penalty) @ residual

    def _invert_leverage(self, inputs: np.ndarray, penalty: float) -> np.ndarray:
        leverage = inputs / (self.eigenvalues + np.float32(penalty)) @ inputs.mT
        return np.linalg.pinv((1 - 1 / self.config.pairs) * np.eye(3, dtype=np.float32) - leverage)


def project_walls(walls: np.ndarray, config: LinearConfig, unmix: np.ndarray) -> np.ndarray:
    return unmix @ compute_dct(walls**config.camera_gamma, walls.shape[1:3])


def project_scenes(scenes: np.ndarray, config: LinearConfig) -> np.ndarray:
    return OPPONENT @ compute_dct(scenes**config.scene_power, config.scene_modes)


def multiply_rows(rows: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """rows @ matrix as one large product; NumPy would make a small one for each image."""
    return (rows.reshape(-1, rows.shape[-1]) @ matrix).reshape(*rows.shape[:-1], -1)


def solve_stage(
    config: LinearConfig,
    modes: np.ndarray,
    unmix: np.ndarray,
    means: tuple[np.ndarray, np.ndarray],
    gram: np.ndarray,
    cross: np.ndarray,
    scale: np.ndarray,
) -> LinearStage:
    """The stage for XᵀX = `gram` and XᵀY = `cross`, with its penalties and tone curve still to be set.

    A wall mode with a small `scale` is penalised more.
    """
    eigenvalues, eigenvectors = np.linalg.eigh(gram * np.outer(scale, scale))
    eigenvectors *= scale[:, None]
    placeholders = np.ones((2, BANDS)), np.zeros((TERMS, 3))
    arrays = unmix, *means, eigenvectors, np.maximum(eigenvalues, 0), eigenvectors.T @ cross, *placeholders
    return LinearStage(config, modes, *(np.ascontiguousarray(array, np.float32) for array in arrays))

"""Ambient light and camera shift as nuisance parameters of the linear stage.

The stage's inputs z = x V have covariance proportional to Λ + λ under the calibration's conditions. A change
of ambient light adds B c, where B is a polynomial basis times the wall's texture. The coefficients c are
their posterior mean under whichever prior and amplitude have the highest marginal likelihood, with the scale
of the covariance profiled out. Subtracting B c and then regressing equals regressing with B c as noise.

Walls are H×W×3 linear light.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from unveil.nlos.common.transforms import build_dct_matrix, shift_image
from unveil.nlos.linear.ambient_prior import SMOOTH_DEGREE, AmbientBasis
from unveil.nlos.linear.ridge import LinearStage

PRIOR_VARIANCES = 10 ** np.arange(-2, 13, 0.5)  # Times the leading eigenvalue of a prior's whitened Gram.
TEMPERATURE = 2.5  # Of the likelihood. A covariance from few pairs mistakes part of a new scene for light.
EDGE_PENALTY = 6.0  # In nats. There are many edge priors, so one of them fits any wall by chance.
SHIFT_ITERATIONS = 8
MIN_SHIFT_EVIDENCE = 20.0  # In nats. With less, the iterations drift along a shift of the scene.
DENOISING_FACTOR = 3  # Times the noise's penalty. The derivative of a shift must not contain the noise.


class AmbientEstimate(NamedTuple):
    light: np.ndarray  # H×W×3, relative to the calibration's ambient light.
    inputs: np.ndarray  # z without that light: 3 × P.
    evidence: float  # The log likelihood ratio against no change, in nats.
    cost: float  # −log p(z), up to a constant of the stage.


class AmbientEstimator:
    """Estimates the change of ambient light under a set of priors on `basis`."""

    def __init__(self, stage: LinearStage, basis: AmbientBasis, with_edges: bool) -> None:
        self.basis, self._mixing = basis, np.linalg.inv(stage.unmix)
        rows, columns = np.divmod(stage.modes, basis.grid[1])
        row_modes, column_modes = (p @ build_dct_matrix(p.shape[1]).T for p in (basis.rows, basis.columns))
        modes = row_modes[basis.row_degrees][:, rows] * column_modes[basis.column_degrees][:, columns]
        self._albedo = np.float32(1) if stage.albedo is None else stage.albedo[..., None]
        if stage.albedo is not None:  # The fields are then not separable.
            fields = basis.rows[basis.row_degrees, :, None] * basis.columns[basis.column_degrees, None]
            row_dct, column_dct = map(build_dct_matrix, basis.grid)
            modes = (row_dct @ (fields * stage.albedo) @ column_dct.T)[:, rows, columns]
        self._operator = (modes @ stage.eigenvectors).astype(float)  # Bᵀ: K × P
        self._precision = 1 / (stage.eigenvalues + stage.noise_lambdas[:, None]).astype(float)
        grams = [(self._operator * precision) @ self._operator.T for precision in self._precision[:2]]
        priors = [(prior, 0.0) for prior in basis.build_smooth_priors()]
        priors += [(prior, EDGE_PENALTY) for prior in basis.build_edge_priors()] if with_edges else []
        self._priors = [([_diagonalise_prior(f, gram) for gram in grams], penalty) for f, penalty in priors]

    def estimate_light(self, inputs: np.ndarray, fitted_inputs: np.ndarray | None = None) -> AmbientEstimate:
        """For a training wall, `inputs` are leave-one-out, and `fitted_inputs` are the ordinary ones."""
        weighted = inputs * self._precision
        energies = np.maximum(
            (weighted * (inputs if fitted_inputs is None else fitted_inputs)).sum(1), 1e-300
        )
        scores = weighted @ self._operator.T
        best_evidence, best_coefficients, count = -np.inf, scores, inputs.shape[1] / TEMPERATURE
        for (brightness, colour), penalty in self._priors:
            evidence, coefficients = -penalty, []
            for prior, score, energy in zip((brightness, colour, colour), scores, energies, strict=True):
                projected = score @ prior.factor
                remainder = np.maximum(1 - prior.gains @ projected**2 / energy, 1e-12)
                evidences = -(count * np.log(remainder) + prior.log_determinants) / 2
                evidence += evidences.max()
                coefficients.append(prior.factor @ (prior.gains[evidences.argmax()] * projected))
            if evidence > best_evidence:
                best_evidence, best_coefficients = evidence, np.stack(coefficients)
        light = self.basis.render_light(self._mixing @ best_coefficients) * self._albedo
        cost = float(count / 2 * np.log(energies).sum() - best_evidence)
        corrected = inputs - best_coefficients @ self._operator
        return AmbientEstimate(light, corrected, float(best_evidence), cost)

    def whiten_brightness(self, inputs: np.ndarray) -> np.ndarray:
        """Whiten N × P brightness `inputs`, and remove all that the basis could explain."""
        whitened = inputs * np.sqrt(self._precision[0])
        return whitened - whitened @ self._span @ self._span.T

    @cached_property
    def _span(self) -> np.ndarray:
        return np.linalg.qr((self._operator * np.sqrt(self._precision[0])).T)[0]


class _DiagonalPrior(NamedTuple):
    factor: np.ndarray  # F U, where Fᵀ Bᵀ W B F = U D Uᵀ.
    gains: np.ndarray  # σ² / (1 + σ² D), for each variance σ².
    log_determinants: np.ndarray  # log |I + σ² D|, for each variance.


def _diagonalise_prior(factor: np.ndarray, gram: np.ndarray) -> _DiagonalPrior:
    eigenvalues, eigenvectors = np.linalg.eigh(factor.T @ gram @ factor)
    variances = PRIOR_VARIANCES[:, None] / (eigenvalues[-1] + 1e-300)
    ratios = variances * np.maximum(eigenvalues, 0)
    return _DiagonalPrior(factor @ eigenvectors, variances / (1 + ratios), np.log1p(ratios).sum(1))


class NuisanceModel:
    """The estimators are built on first use, since a wall under unchanged conditions needs only `smooth`."""

    def __init__(self, stage: LinearStage, grid: tuple[int, int]) -> None:
        self.stage, self.grid = stage, grid
        self._dct = build_dct_matrix(grid[0]), build_dct_matrix(grid[1])

    @cached_property
    def smooth(self) -> AmbientEstimator:
        return AmbientEstimator(self.stage, AmbientBasis(self.grid, SMOOTH_DEGREE), with_edges=False)

    @cached_property
    def general(self) -> AmbientEstimator:
        return AmbientEstimator(self.stage, AmbientBasis(self.grid), with_edges=True)

    def estimate_ambient(self, wall: np.ndarray, estimator: AmbientEstimator) -> AmbientEstimate:
        return estimator.estimate_light(self.stage.project_light(wall[None])[0])

    def compute_residual(self, inputs: np.ndarray) -> float:
        """The RMS brightness that no combination of calibration walls explains, for 3 × P `inputs`."""
        penalty = self.stage.noise_lambdas[0]
        return float(np.sqrt(np.mean(np.square(inputs[0] * penalty / (self.stage.eigenvalues + penalty)))))

    def estimate_shift(self, wall: np.ndarray, max_shift: float, has_light_changed: bool) -> np.ndarray:
        """The (down, right) pixels that align `wall`, up to `max_shift` of the frame, by Gauss–Newton.

        A direct search would minimise the noise instead, which interpolation changes more than the signal.
        Light beyond the smooth basis is fitted only if `has_light_changed`, since it absorbs part of a shift.
        """
        shift, limit = np.zeros(2), max_shift * np.array(self.grid)
        for iteration in range(SHIFT_ITERATIONS):
            inputs = self.stage.project_light(shift_image(wall, shift)[None])[0]
            inputs = (self.general.estimate_light(inputs).inputs if has_light_changed else inputs)[0]
            gradients = np.stack(np.gradient(self._denoise_brightness(inputs)))
            modes = self._dct[0] @ gradients @ self._dct[1].T
            derivatives = modes.reshape(2, -1)[:, self.stage.modes] @ self.stage.eigenvectors
            whitened = self.smooth.whiten_brightness(np.vstack([derivatives, inputs]))
            step = np.linalg.lstsq(whitened[:2].T, whitened[2])[0]
            evidence = np.square(step @ whitened[:2]).sum() / (2 * np.square(whitened[2]).mean())
            if not iteration and evidence < MIN_SHIFT_EVIDENCE:
                break
            shift = np.clip(shift + step, -limit, limit)
            if np.abs(step / self.grid).max() < 3e-4:
                break
        return shift

    def _denoise_brightness(self, inputs: np.ndarray) -> np.ndarray:
        """The H×W brightness of the part of `inputs` that the calibration's walls span."""
        stage, modes = self.stage, np.zeros(self.grid[0] * self.grid[1], np.float32)
        gains = stage.eigenvalues / (stage.eigenvalues + DENOISING_FACTOR * stage.noise_lambdas[0])
        centred = stage.eigenvectors @ (inputs * gains).astype(np.float32) / self._squared_scales
        modes[stage.modes] = centred + stage.wall_mean[0]
        return self._dct[0].T @ modes.reshape(self.grid) @ self._dct[1]

    @cached_property
    def _squared_scales(self) -> np.ndarray:
        """V is an orthogonal matrix with scaled rows."""
        return np.square(self.stage.eigenvectors).sum(1)

"""Marginal-likelihood estimation of noise, scene prior and occluder position from one wall photo.

In a basis of modes on the wall, y = A s + e. The scene s is Gaussian, with independent differences
between neighbouring cells. The error e is Gaussian with a variance for each mode: sensor noise is
flat, ambient light and the wall's texture fall with frequency, and rig model errors scale with the
signal. The variances and the position maximise the likelihood of y, with s integrated out.
Brightness and colour are fitted separately, because a wall's texture is nearly grey.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.linalg import cho_solve, cholesky, solve_triangular

from unveil.files.errors import ConfigError
from unveil.nlos.common import transforms
from unveil.nlos.physics.rig import Rig
from unveil.nlos.physics.transport import Transport, build_transport

MAX_CELLS = 1100  # Time grows with the square of this, and a wall photo rarely determines more.
MAX_BASIS_SIZE = 2500
BORDER = 2  # Pixels excluded at each edge, which has resampling and demosaicing artefacts.
AMBIENT_ORDER = 3  # Light that is a polynomial of lower degree in x and in z is ignored exactly.
NOISE_FLOOR = 1e-4  # The least error variance, as a fraction of the signal's. Keeps float32 stable.
LIKELIHOOD_TEMPERATURE = 80.0  # Model errors correlate between modes, so the likelihood is overconfident.
COARSE_TEMPERATURE = 10.0  # Far from the true position, the fitted noise absorbs much of the residual.
FINE_SEARCH_STD = 0.004  # Metres. A wider search for the position is followed by a narrower one.


@cache
def _build_wall_basis(size: int) -> np.ndarray:
    """An orthonormal basis that is polynomial at low order and cosine-like above: mode × position.

    Unlike cosines, it leaks little of a slope at the photo's edge into high frequencies.
    """
    border = min(BORDER, size // 32)
    basis = np.linalg.svd(np.diff(np.eye(size - 2 * border), AMBIENT_ORDER, axis=0))[2][::-1]
    return np.pad(basis, ((0, 0), (border, border))).astype(np.float32)


class Posterior(NamedTuple):
    whitened: np.ndarray  # The operator, from unit prior to unit noise.
    factor: np.ndarray  # The lower Cholesky factor of the scene's precision.
    mean: np.ndarray
    residual: np.ndarray
    cost: float  # −log p(y), without the terms that depend on the noise alone.


class GaussianChannelModel:
    """Colour channels that share one error spectrum and one prior std. `values` is modes × channels."""

    def __init__(self, values: np.ndarray, signal: np.ndarray, frequency: np.ndarray) -> None:
        self.values, self.signal = values, signal
        power = np.square(values).mean(1, dtype=float) + 1e-14
        self.prior_std = float(np.sqrt(np.median((power / signal)[:200])))
        model_errors = [signal * frequency**slope for slope in (0, 2, 4)]
        self.noise_basis = np.stack([*model_errors, *(frequency**-slope for slope in (0, 2, 4, 6, 9))])
        self.noise_weights = 0.05 * np.quantile(power / self.noise_basis, 0.2, axis=1)

    @property
    def variance(self) -> np.ndarray:
        return self.noise_weights @ self.noise_basis + NOISE_FLOOR * self.signal * self.prior_std**2

    def whiten(self, operator: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        scale = self.variance[:, None] ** -0.5
        return operator * (scale * self.prior_std).astype(np.float32), self.values * scale.astype(np.float32)

    def compute_posterior(self, operator: np.ndarray) -> Posterior:
        whitened, values = self.whiten(operator)
        precision = whitened.T @ whitened
        precision[np.diag_indices_from(precision)] += 1
        factor = cholesky(precision.T, lower=True, overwrite_a=True, check_finite=False)
        mean = cho_solve((factor, True), whitened.T @ values, check_finite=False)
        residual = values - whitened @ mean
        squared_error = np.square(residual).sum(dtype=float) + np.square(mean).sum(dtype=float)
        log_determinant = values.shape[1] * np.log(factor.diagonal()).sum(dtype=float)
        return Posterior(whitened, factor, mean, residual, squared_error / 2 + log_determinant)

    def update_variances(self, operator: np.ndarray) -> None:
        """One of MacKay's fixed-point updates of the prior std, and many of the error's spectrum."""
        whitened, factor, mean, residual, _ = self.compute_posterior(operator)
        leverage = np.square(solve_triangular(factor, whitened.T, lower=True, check_finite=False)).sum(0)
        # Each mode's error when predicted from all the others, and how much of it the scene accounts for.
        complement = np.maximum(1 - leverage, 1e-4)
        loo_squared_error = np.square(residual).mean(1) * self.variance / complement**2 + 1e-14
        uncertainty = self.variance * leverage / complement
        for _ in range(30):
            total = self.variance + uncertainty
            numerator = self.noise_basis @ (loo_squared_error / total**2)
            self.noise_weights *= np.sqrt(numerator / (self.noise_basis @ (1 / total)))
        self.prior_std *= max(float(np.sqrt(np.square(mean).mean(1).sum() / leverage.sum())), 0.3)


class Measurement:
    """A wall in linear light with a mean near 1, reduced to the modes that the rig's scenes excite most."""

    def __init__(
        self, wall: np.ndarray, rig: Rig, max_cells: int = MAX_CELLS, max_modes: int = MAX_BASIS_SIZE
    ) -> None:
        self.rig = rig
        self.cells = rows, columns = transforms.limit_area(rig.screen.cells or rig.screen.pixels, max_cells)
        self._oversampling = 1
        self._basis = _build_wall_basis(wall.shape[0]), _build_wall_basis(wall.shape[1])
        # The scene's cosines, each scaled by this, have a unit Gaussian prior.
        laplacian = np.add.outer(*(4 * np.sin(np.pi * np.arange(n) / (2 * n)) ** 2 for n in self.cells))
        self._spectrum = (laplacian.ravel() + 1 / (rows * columns)).astype(np.float32) ** -0.5

        transport = self._build_transport(rig)
        z, x = (factor.transpose(1, 0, 2) for factor in (transport.vertical, transport.horizontal))
        power = (z @ z.mT).reshape(len(z), -1) @ (x @ x.mT).reshape(len(x), -1).T
        power[:AMBIENT_ORDER, :AMBIENT_ORDER] = 0
        self._indices = np.argsort(-power, axis=None)[: min(max_modes, np.count_nonzero(power > 0))]
        if not len(self._indices):
            raise ConfigError("the rig's wall has too few pixels, or its occluders let no light reach it")
        self._operator = self._build_operator(transport)
        self._frequency = 1 + transforms.compute_frequencies(power.shape)[self._indices]
        self.set_wall(wall)

    def set_wall(self, wall: np.ndarray) -> None:
        """Replace the wall by one of the same shape, and reset the noise model."""
        projected = transforms.apply_separable(wall @ transforms.OPPONENT.T, *self._basis)
        parts = np.split(projected.reshape(-1, 3)[self._indices], [1], 1)
        signal = np.square(self._operator).sum(1)
        self.channels = [GaussianChannelModel(part, signal, self._frequency) for part in parts]

    def fit_brightness(self, iterations: int) -> tuple[float, np.ndarray]:
        """Return −log p of the wall's brightness for each mode, and the scene's posterior mean brightness."""
        brightness = self.channels[0]
        for _ in range(iterations):
            brightness.update_variances(self._operator)
        posterior = brightness.compute_posterior(self._operator)
        cost = (posterior.cost + np.log(brightness.variance).sum() / 2) / len(self._indices)
        rows, columns = map(transforms.build_dct_matrix, self.cells)
        return float(cost), rows.T @ (posterior.mean[:, 0] * self._spectrum).reshape(self.cells) @ columns

    def fit_noise(self, iterations: int) -> None:
        for channels in self.channels * iterations:
            channels.update_variances(self._operator)

    def refine_position(self) -> None:
        """Move the occluders to their posterior mean, along one direction at a time."""
        screen, std = self.rig.screen, self.rig.tolerance
        direction = self.rig.boxes.mean((0, 2)) - [np.mean(screen.x), 0, np.mean(screen.z)]
        while std:
            if std > FINE_SEARCH_STD or self._oversampling > 1:
                # Piecewise-constant cells make the likelihood oscillate with position, which gives a coarse
                # search false minima. Oversampled cosines do not.
                self._oversampling = 2 if std > FINE_SEARCH_STD else 1
                self._refit_noise()
            self._search_line(np.array([std, 0, 0]), 9)
            self._search_line(np.array([0, 0, std]), 9)
            self._search_line(std * direction / direction[1], 3)  # Scales the shadow about its centre.
            self._refit_noise()
            std = std / 2 if std > FINE_SEARCH_STD else 0

    def build_normal_equations(self) -> tuple[list[np.ndarray], np.ndarray]:
        """AᵀN⁻¹A for brightness and for colour, and AᵀN⁻¹y: on cells, in units of each one's prior std."""
        dct = np.kron(*map(transforms.build_dct_matrix, self.cells))
        operator = self._operator @ (dct / self._spectrum[:, None])
        parts = [channels.whiten(operator) for channels in self.channels]
        return [a.T @ a for a, _ in parts], np.hstack([a.T @ y for a, y in parts])

    def _refit_noise(self) -> None:
        self._operator = self._build_operator(self._build_transport(self.rig))
        self.fit_noise(2)

    def _search_line(self, axis: np.ndarray, trial_count: int) -> None:
        """One step along `axis`, whose length is the prior's standard deviation."""
        radius = 2.2
        if axis[1]:  # Stay clear of the screen and the wall.
            depths = self.rig.boxes[:, 1]
            radius = min(radius, min(depths.min(), self.rig.wall.distance - depths.max()) / axis[1] / 2)
        steps, grid = np.linspace(-radius, radius, trial_count), np.linspace(-radius, radius, 101)
        rigs = (self.rig.translate_occluders(step * axis) for step in steps)
        operators = (self._build_operator(self._build_transport(rig)) for rig in rigs)
        nll = [sum(part.compute_posterior(operator).cost for part in self.channels) for operator in operators]
        temperature = LIKELIHOOD_TEMPERATURE if self._oversampling == 1 else COARSE_TEMPERATURE
        costs = CubicSpline(steps, nll)(grid) / temperature + grid**2 / 2
        self.rig = self.rig.translate_occluders(np.average(grid, weights=np.exp(costs.min() - costs)) * axis)

    def _build_transport(self, rig: Rig) -> Transport:
        """From the scene's cosines to the wall's modes."""
        factor = self._oversampling
        cells = factor * self.cells[0], factor * self.cells[1]
        transport = build_transport(rig, cells).compose_left(*self._basis)
        rows, columns = (transforms.build_dct_matrix(factor * n)[:n] / factor**0.5 for n in self.cells)
        return Transport(transport.vertical @ rows.T, transport.horizontal @ columns.T)

    def _build_operator(self, transport: Transport) -> np.ndarray:
        return transport.to_dense_rows(self._indices) * self._spectrum

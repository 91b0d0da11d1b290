"""Gaussian priors for a change of ambient light, in an orthonormal polynomial basis on the wall.

A prior is a matrix F, for coefficients c = σ F u with standard normal u. The smooth priors describe lamps
and daylight. Each edge prior adds the soft edge of a shadow that crosses the wall in one direction.
"""

from functools import cache

import numpy as np

MAX_DEGREE = 24
SMOOTH_DEGREE = 8  # Light up to this total degree says almost nothing about the scene.
SPECTRA = ((0.7, 1.3), (1.2, 1.3), (1.8, 1.3), (2.6, 1.3), (3.2, 2.0), (4.2, 2.0))  # exp(−(degree / a)^b)
EDGE_DIRECTIONS = 20
EDGE_MODES, EDGE_DECAY = 18, 0.72  # Cosines across an edge, and the ratio of consecutive amplitudes.
EDGE_CURVATURE = 0.4  # The relative amplitude of each further power of the position along the edge.


class AmbientBasis:
    """Products of discrete Legendre polynomials on `grid`, in order of total degree."""

    def __init__(self, grid: tuple[int, int], max_degree: int = MAX_DEGREE) -> None:
        self.grid = grid
        self.rows, self.columns = (_build_polynomials(size, max_degree) for size in grid)
        indices = np.indices((len(self.rows), len(self.columns))).reshape(2, -1)
        indices = indices[:, np.argsort(indices.sum(0), kind="stable")]
        self.row_degrees, self.column_degrees = indices[:, indices.sum(0) <= max_degree]
        self.degrees = self.row_degrees + self.column_degrees

    def project_fields(self, fields: np.ndarray) -> np.ndarray:
        """N×H×W fields to N×K coefficients."""
        return (self.rows @ fields @ self.columns.T)[:, self.row_degrees, self.column_degrees]

    def render_light(self, coefficients: np.ndarray) -> np.ndarray:
        """3×K coefficients to H×W×3 light."""
        table = np.zeros((3, len(self.rows), len(self.columns)), np.float32)
        table[:, self.row_degrees, self.column_degrees] = coefficients
        return np.moveaxis(self.rows.T @ table @ self.columns, 0, -1)

    def build_smooth_priors(self) -> list[np.ndarray]:
        spectra = (np.exp(-((self.degrees / width) ** power)) for width, power in SPECTRA)
        return [np.diag(spectrum)[:, spectrum > 1e-5] for spectrum in spectra]

    def build_edge_priors(self) -> list[np.ndarray]:
        y, x = _build_coordinates(self.grid) - 0.5
        frequencies = np.arange(EDGE_MODES, dtype=np.float32)[:, None, None]
        smooth, priors = 0.2 * self.build_smooth_priors()[1][:, :28], []
        for angle in np.arange(EDGE_DIRECTIONS, dtype=np.float32) * np.pi / EDGE_DIRECTIONS:
            across, along = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
            profiles = np.cos(np.pi * frequencies * (across / 1.5 + 0.5)) * EDGE_DECAY**frequencies
            fields = np.concatenate([profiles * (EDGE_CURVATURE * along) ** power for power in range(3)])
            priors.append(np.hstack([smooth, self.project_fields(fields).T / x.size**0.5]))
        return priors


def sample_ambient_light(grid: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    """Random H×W×3 light with a peak of 1: a tinted gradient with a lamp's glow or a shadow's soft edge."""
    y, x = _build_coordinates(grid)
    angle, (centre_y, centre_x, slope_y, slope_x) = rng.uniform(0, 2 * np.pi), rng.random(4)
    if rng.random() < 0.5:
        feature = np.exp(-rng.uniform(2, 8) * ((y - centre_y) ** 2 + (x - centre_x) ** 2))
    else:
        distance = (x - centre_x) * np.cos(angle) + (y - centre_y) * np.sin(angle)
        feature = (1 + np.tanh(rng.uniform(3, 8) * distance)) / 2
    field = (1 + (slope_y - 0.5) * y + (slope_x - 0.5) * x) * (rng.uniform(0.5, 2) + feature)
    light = field[..., None] * rng.uniform(0.6, 1, 3)
    return (light / light.max()).astype(np.float32)


def _build_coordinates(grid: tuple[int, int]) -> np.ndarray:
    """The (y, x) of each pixel's centre in 0–1: 2×H×W."""
    return ((np.indices(grid) + 0.5) / np.reshape(grid, (2, 1, 1))).astype(np.float32)


@cache
def _build_polynomials(size: int, max_degree: int) -> np.ndarray:
    """Degree × position. The degree is limited on a small grid, so that most modes remain for the scene."""
    vandermonde = np.polynomial.legendre.legvander(np.linspace(-1, 1, size), min(max_degree, size // 3))
    return np.linalg.qr(vandermonde)[0].T.astype(np.float32)

"""The linear step of the decomposition, with fixed motions and weights."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from unveil.reflection.burst.filters import compute_gradient
from unveil.reflection.warping import create_grid

_ITERATION_COUNT = 12
_BOUND_WEIGHT = 10  # Of the penalty on negative light, relative to the prior.


class WarpOperator:
    """Bilinear sampling of one H×W×3 image under K flows, as a sparse matrix, which has an exact adjoint."""

    def __init__(self, flows: Sequence[np.ndarray]) -> None:
        height, width = self._size = flows[0].shape[:2]
        positions = (np.stack(flows) + create_grid(height, width)).reshape(-1, 2)
        x, y = positions[:, 0].clip(0, width - 1), positions[:, 1].clip(0, height - 1)
        left, top = np.minimum(np.floor(x), width - 2), np.minimum(np.floor(y), height - 2)
        x, y = x - left, y - top
        weights = np.stack([(1 - x) * (1 - y), x * (1 - y), (1 - x) * y, x * y], axis=1)
        columns = (top * width + left).astype(np.int32)[:, None] + np.array(
            [0, 1, width, width + 1], np.int32
        )
        row_starts = np.arange(0, weights.size + 1, 4, dtype=np.int32)
        self._matrix = sparse.csr_array(
            (weights.ravel(), columns.ravel(), row_starts), (len(x), height * width)
        )

    def apply(self, image: np.ndarray) -> np.ndarray:
        """Map H×W×3 to K×H×W×3."""
        return (self._matrix @ image.reshape(-1, 3)).reshape(-1, *self._size, 3)

    def apply_adjoint(self, images: np.ndarray) -> np.ndarray:
        """Map K×H×W×3 to H×W×3."""
        return (self._matrix.T @ images.reshape(-1, 3)).reshape(*self._size, 3)


def solve_reflection(
    initial: np.ndarray,
    prior: np.ndarray,
    differences: np.ndarray,
    warp: WarpOperator,
    data_weights: np.ndarray,
    prior_weight: np.ndarray,
    smoothness: float,
) -> np.ndarray:
    """Take preconditioned conjugate-gradient steps from `initial` towards the H×W×3 minimiser R of

        Σ data_weights · (warp(R) − R − differences)²
            + Σ prior_weight · ((R − prior)² + smoothness · |∇(R − prior)|²)

    `differences` and `data_weights` are K×H×W×3. Where `initial` is negative and below `prior`, a penalty
    raises R. `prior` itself may be negative, since glass also absorbs light.
    """
    edge_weight = np.float32(smoothness) * prior_weight
    bound = np.minimum(prior, 0)
    bound_weight = _BOUND_WEIGHT * prior_weight * (initial < bound)

    def apply_prior(image: np.ndarray) -> np.ndarray:
        vertical, horizontal = compute_gradient(image) * edge_weight
        total = prior_weight * image - vertical - horizontal
        total[1:] += vertical[:-1]
        total[:, 1:] += horizontal[:, :-1]
        return total

    def backproject_residuals(residuals: np.ndarray) -> np.ndarray:
        weighted = data_weights * residuals
        return warp.apply_adjoint(weighted) - weighted.sum(0)

    def apply_normal_matrix(vector: np.ndarray) -> np.ndarray:
        image = vector.reshape(prior.shape)
        product = backproject_residuals(warp.apply(image) - image) + apply_prior(image)
        return (product + bound_weight * image).ravel()

    residuals = differences + initial - warp.apply(initial)
    right_side = backproject_residuals(residuals) + apply_prior(prior - initial)
    right_side += bound_weight * (bound - initial)
    diagonal = data_weights.sum(0) + warp.apply_adjoint(data_weights) + prior_weight + 4 * edge_weight
    diagonal += bound_weight
    matrix = LinearOperator((prior.size, prior.size), apply_normal_matrix, dtype=np.float32)
    preconditioner = sparse.diags_array(1 / diagonal.ravel())
    step, _ = cg(matrix, right_side.ravel(), maxiter=_ITERATION_COUNT, M=preconditioner)
    return initial + step.reshape(prior.shape)

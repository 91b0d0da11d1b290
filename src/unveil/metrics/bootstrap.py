"""Paired bootstrap intervals for differences between methods' mean scores."""

import numpy as np

CONFIDENCE = 0.95
RESAMPLE_COUNT = 10_000


def resample_means(scores: np.ndarray, seed: int) -> np.ndarray:
    """Return RESAMPLE_COUNT×… means of `scores`, whose first axis indexes the images.

    All columns share each resample of the images, so differences between columns are paired.
    """
    rng, count = np.random.default_rng(seed), len(scores)
    return np.stack([scores[rng.integers(count, size=count)].mean(axis=0) for _ in range(RESAMPLE_COUNT)])


def compute_interval(resampled: np.ndarray) -> tuple[float, float]:
    """Return the percentile interval of a resampled statistic."""
    low, high = np.quantile(resampled, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    return float(low), float(high)

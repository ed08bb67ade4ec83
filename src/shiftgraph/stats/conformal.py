"""Split conformal quantiles (Lei et al., JASA 2018)."""

import math

import numpy as np


def compute_min_calibration_size(exceedance_rate: float) -> int:
    """Return the smallest sample size for which the conformal quantile is finite."""
    return math.ceil(1 / exceedance_rate - 1)


def compute_conformal_quantile(
    scores: np.ndarray,
    exceedance_rate: float,
    *,
    weights: np.ndarray | None = None,
    sample_size: float | None = None,
    interpolate: bool = False,
) -> float | None:
    """Return the threshold that the score of a new sample exceeds at `exceedance_rate`.

    The threshold is the order statistic of rank (1 - exceedance_rate) * (sample_size + 1).

    Args:
        scores: Calibration scores, shape (n_samples,).
        exceedance_rate: Between 0 and 1.
        weights: Positive, shape (n_samples,). Equal by default.
        sample_size: The effective sample size. `n_samples` by default.
        interpolate: Interpolate a fractional rank, which meets the rate on average. By default
            the rank is rounded up, which makes the rate an upper bound.

    Returns:
        The threshold, or None if the rank exceeds `sample_size`.
    """
    sample_size = len(scores) if sample_size is None else sample_size
    if exceedance_rate * (sample_size + 1) < 1:
        return None
    level = min((1 - exceedance_rate) * (sample_size + 1) / sample_size, 1)
    weights = np.ones(len(scores)) if weights is None else weights
    if not interpolate:
        return float(np.quantile(scores, level, weights=weights, method="inverted_cdf"))
    order = np.argsort(scores)
    return float(np.interp(level, np.cumsum(weights[order]) / weights.sum(), scores[order]))

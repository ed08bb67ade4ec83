import numpy as np
import pytest

from shiftgraph.stats.conformal import compute_conformal_quantile, compute_min_calibration_size


def test_conformal_quantile_is_the_order_statistic():
    scores = np.random.default_rng(0).normal(size=50)
    assert compute_conformal_quantile(scores, 0.1) == np.sort(scores)[46 - 1]  # ceil(0.9 * 51)
    interpolated = compute_conformal_quantile(scores, 0.1, interpolate=True)
    assert interpolated == pytest.approx(np.quantile(scores, 0.9, method="weibull"))


def test_conformal_quantile_treats_weights_as_repetitions():
    scores, weights = np.arange(10.0), np.arange(1, 11)
    weighted = compute_conformal_quantile(scores, 0.3, weights=weights, sample_size=55)
    assert weighted == compute_conformal_quantile(scores.repeat(weights), 0.3)


def test_conformal_quantile_is_none_below_the_minimum_size():
    size = compute_min_calibration_size(0.03)
    assert compute_conformal_quantile(np.arange(size - 1.0), 0.03) is None
    assert compute_conformal_quantile(np.arange(float(size)), 0.03) == size - 1

import numpy as np
import pytest

from shiftgraph.stats.kernel_ridge import (
    compute_nystrom_features,
    predict_leave_group_out,
    predict_leave_group_out_dual,
)


@pytest.mark.parametrize("feature_count", [6, 70])
def test_leave_group_out_equals_refitting(feature_count):
    rng = np.random.default_rng(0)
    features, targets = rng.normal(size=(40, feature_count)), np.eye(3)[rng.integers(3, size=40)]
    groups = np.array([0] * 12 + [1, 2, 3] * 4 + list(range(4, 20)))  # one has over 6 samples
    actual = np.full((40, 3), np.nan)
    for indices, predictions in predict_leave_group_out(features, targets, groups, 0.7):
        actual[indices] = predictions
    for group in np.unique(groups):
        train = features[groups != group]
        gram = train.T @ train + 0.7 * np.eye(feature_count)
        weights = np.linalg.solve(gram, train.T @ targets[groups != group])
        assert actual[groups == group] == pytest.approx(features[groups == group] @ weights)
    dual = predict_leave_group_out_dual(features @ features.T, targets[:, 0], groups, 0.7)
    assert dual == pytest.approx(actual[:, 0])


def test_nystrom_features_reproduce_the_kernel_when_every_sample_is_a_landmark():
    points = np.random.default_rng(0).normal(size=(12, 5))
    kernel = np.exp(points @ points.T / 5)
    features = compute_nystrom_features(kernel, np.arange(12), jitter=1e-10)
    assert features @ features.T == pytest.approx(kernel, abs=1e-6)

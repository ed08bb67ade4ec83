import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge

from shiftgraph.stats.ridge import RidgeOperator


@pytest.fixture(params=[12, 80], ids=["dual", "primal"])
def problem(request):
    rng, sample_count = np.random.default_rng(0), request.param
    features, targets = rng.normal(size=(sample_count, 20)), rng.normal(size=(sample_count, 3))
    return features, targets, rng.uniform(0.1, 2, sample_count)


def fit_reference(features, targets, weights):
    return Ridge(alpha=0.7, fit_intercept=False).fit(features, targets, weights).coef_.T


def test_operator_equals_weighted_ridge_regression(problem):
    features, targets, weights = problem
    operator = RidgeOperator.from_features(features, 0.7, weights)
    assert_allclose(operator.matrix @ targets, fit_reference(*problem), atol=1e-9)


def test_remove_samples_equals_refit(problem):
    features, targets, weights = problem
    operator = RidgeOperator.from_features(features, 0.7, weights)
    removed = np.arange(0, len(features), 3)  # fewer samples than features, or more
    coefficients = operator.remove_samples(operator.matrix @ targets, removed, targets[removed])
    expected = fit_reference(*(np.delete(array, removed, axis=0) for array in problem))
    assert_allclose(coefficients, expected, atol=1e-9)

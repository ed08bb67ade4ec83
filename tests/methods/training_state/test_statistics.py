"""Sufficient statistics, and the tests of which samples they summarise."""

import numpy as np
import pytest
from helpers import SyntheticDomains
from scipy.spatial.distance import cdist

from shiftgraph.methods.training_state import SufficientStatistics
from shiftgraph.methods.training_state.membership import (
    is_membership_conclusive,
    is_new_batch,
    is_superset,
    may_contain,
)


def summarise(samples):
    return SufficientStatistics.from_samples(samples.x.astype(np.float32), samples.y)


def test_synthetic_samples_have_same_statistics_and_are_no_real_sample():
    samples = SyntheticDomains(feature_count=30).draw(6, a="ABC")
    expected = summarise(samples)
    features, labels = expected.generate_synthetic_samples()
    actual = SufficientStatistics.from_samples(features, labels)
    np.testing.assert_allclose(actual.means, expected.means, atol=1e-3)
    np.testing.assert_allclose(actual.compute_scatter(), expected.compute_scatter(), atol=1e-3)
    assert cdist(features, samples.x).min() > 1


@pytest.mark.parametrize(("feature_count", "is_conclusive"), [(200, True), (10, False)])
def test_may_contain_accepts_every_member(feature_count, is_conclusive):
    domains = SyntheticDomains(feature_count)
    members, others = domains.draw(20, a="ABC"), domains.draw(20, a="ABC")
    statistics = summarise(members)
    assert may_contain(statistics, members.x).all()
    assert is_membership_conclusive(statistics) == is_conclusive
    assert may_contain(statistics, others.x).any() != is_conclusive


@pytest.mark.parametrize("feature_count", [8, 32, 128])
@pytest.mark.parametrize("class_size", [10, 30, 300])
def test_is_superset_rejects_independent_samples_of_any_size(feature_count, class_size):
    domains = SyntheticDomains(feature_count)
    subset = domains.draw(class_size, a="ABC")
    assert is_superset(summarise(subset + domains.draw(1, a="AB")), summarise(subset))
    for other_size in (class_size, class_size + 2, 2 * class_size, 20 * class_size):
        assert not is_superset(summarise(domains.draw(other_size, a="ABC")), summarise(subset))


def test_is_new_batch_rejects_the_members_furthest_from_their_class_means():
    """These pass the sign test, and are the samples that a user is most likely to relabel."""
    members = SyntheticDomains(feature_count=32).draw(30, a="ABC")
    statistics = summarise(members)
    residuals = members.x - statistics.means[np.searchsorted(statistics.labels, members.y)]
    leverages = np.vecdot(residuals @ np.linalg.inv(statistics.compute_scatter()), residuals)
    assert not is_new_batch(statistics, members.x[np.argsort(leverages)[-30:]])

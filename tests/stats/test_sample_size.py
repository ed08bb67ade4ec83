import numpy as np
import pytest

from shiftgraph.stats.sample_size import compute_effective_sample_size, compute_kish_sample_size


def test_kish_sample_size_matches_the_formula():
    weights = np.array([1.0, 1, 2, 4])
    assert compute_kish_sample_size(weights) == pytest.approx(8**2 / 22)
    assert compute_kish_sample_size(weights, np.array([-7, -7, -7, 3])) == pytest.approx(2)


def test_effective_sample_size_counts_duplicates_once():
    values = np.random.default_rng(0).normal(size=20).repeat(5)
    weights, cluster_ids = np.ones(100), np.arange(20).repeat(5)
    assert compute_effective_sample_size(weights, cluster_ids, values) == pytest.approx(20)
    assert compute_effective_sample_size(weights, np.arange(100), values) == pytest.approx(100)

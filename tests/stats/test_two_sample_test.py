import numpy as np
import pytest
from scipy.stats import fisher_exact

from shiftgraph.stats.proportions import Proportion
from shiftgraph.stats.two_sample_test import ReferenceSet


def test_proportion_p_value_is_fishers():
    expected = fisher_exact([[9, 31], [10, 190]], alternative="greater").pvalue
    actual = Proportion(9 / 40, 40).compute_p_value(Proportion(10 / 200, 200))
    assert actual == pytest.approx(expected)


def test_proportion_counts_each_cluster_once():
    proportion = Proportion.from_samples(np.array([1, 1, 1, 0]), np.array([-5, -5, -5, 2]))
    assert (proportion.value, proportion.sample_size) == pytest.approx((0.5, 2))


def test_ranks_do_not_depend_on_the_sign_of_reference_group_ids():
    rng = np.random.default_rng(0)
    reference, test = rng.normal(size=(100, 16)), rng.normal(size=(30, 16))
    positive, negative = (
        ReferenceSet(reference, np.zeros(100, int), group_ids).run_test(test, np.arange(30))
        for group_ids in (np.arange(100), -1 - np.arange(100))
    )
    assert negative.ranks == pytest.approx(positive.ranks)


def test_tolerance_cancels_a_displacement_of_its_norm_and_not_a_larger_one():
    rng = np.random.default_rng(0)
    reference, test = rng.normal(100, size=(300, 16)), rng.normal(100, size=(50, 16))
    reference_set = ReferenceSet(reference, np.zeros(300, int), np.arange(300))

    def compute_mean_rank(relative_displacement, tolerance):
        displaced = test * (1 + relative_displacement)
        return reference_set.run_test(displaced, np.arange(50), tolerance).ranks.mean()

    assert compute_mean_rank(0.01, tolerance=0) > 0.95
    assert compute_mean_rank(0.01, tolerance=0.01) == pytest.approx(0.5, abs=0.15)
    assert compute_mean_rank(0.02, tolerance=0.01) > 0.95

import numpy as np
import pytest
from scipy.stats import binom, binomtest, norm

from shiftgraph.stats.intervals import (
    CONFIDENCE_LEVEL,
    compute_auc_interval,
    compute_lower_bound,
    compute_proportion_interval,
    compute_required_sample_size,
    compute_wilson_interval,
)


@pytest.mark.parametrize("success_count", [0, 1, 4, 10])
def test_proportion_interval_of_independent_samples_is_wilsons(success_count):
    expected = binomtest(success_count, 10).proportion_ci(method="wilson")
    actual = compute_proportion_interval(np.arange(10) < success_count, np.arange(10))
    assert actual == pytest.approx((success_count / 10, expected.low, expected.high))


@pytest.mark.parametrize("success_count", [0, 7, 10])
def test_intervals_do_not_narrow_with_duplicates(success_count):
    outcomes, group_ids = np.arange(10) < success_count, 1000 * np.arange(10)
    duplicated = compute_proportion_interval(outcomes.repeat(8), group_ids.repeat(8))
    assert duplicated == pytest.approx(compute_wilson_interval(success_count / 10, 10))
    is_positive, scores = np.arange(10) % 2 == 0, np.arange(10.0) % (success_count + 2)
    duplicated = compute_auc_interval(is_positive.repeat(8), scores.repeat(8), group_ids.repeat(8))
    assert duplicated == pytest.approx(compute_auc_interval(is_positive, scores, group_ids))


def test_auc_interval_matches_the_pairwise_formula():
    is_positive, group_ids = np.arange(60) < 20, np.arange(60) // 2
    scores = (np.random.default_rng(0).normal(size=60) + is_positive).round(1)  # with ties
    wins = np.array([[(p > n) + (p == n) / 2 for n in scores[20:]] for p in scores[:20]])
    auc = wins.mean()
    influences = [*((wins.mean(1) - auc) / 20), *((wins.mean(0) - auc) / 40)]
    variance = sum((influences[i] + influences[i + 1]) ** 2 for i in range(0, 60, 2))
    sample_size = (auc * (1 - auc) + 1 / 10) / (variance + 1 / 10**2)  # 10 positive groups
    expected = compute_wilson_interval(auc, sample_size)
    assert compute_auc_interval(is_positive, scores, group_ids) == pytest.approx(expected)


def test_intervals_are_none_when_undefined():
    assert compute_proportion_interval(np.empty(0, bool), np.empty(0, int)) is None
    assert compute_auc_interval(np.ones(3, bool), np.arange(3.0), np.arange(3)) is None


@pytest.mark.parametrize("true_value", [0.7, 0.95])
def test_intervals_cover_the_true_value_with_correlated_errors(true_value):
    rng, is_covered = np.random.default_rng(0), []
    for _ in range(200):
        group_ids = np.repeat(np.arange(30), rng.geometric(1 / 8, 30))
        noise = 0.9 * rng.normal(size=30)[group_ids] + 0.19**0.5 * rng.normal(size=len(group_ids))
        outcomes, is_positive = noise < norm.ppf(true_value), group_ids % 3 == 0
        scores = noise + is_positive * 2**0.5 * norm.ppf(true_value)
        estimates = (
            compute_proportion_interval(outcomes, group_ids),
            compute_auc_interval(is_positive, scores, group_ids),
            compute_proportion_interval(outcomes, np.arange(len(group_ids))),
        )
        is_covered.append([low <= true_value <= high for _, low, high in estimates])
    proportion_coverage, auc_coverage, ungrouped_coverage = np.mean(is_covered, axis=0)
    assert min(proportion_coverage, auc_coverage) >= 0.92
    assert ungrouped_coverage < 0.7


@pytest.mark.parametrize(("success_count", "trial_count"), [(45, 50), (200, 200), (3, 10)])
def test_lower_bound_inverts_the_binomial_test(success_count, trial_count):
    bound = compute_lower_bound(success_count / trial_count, trial_count)
    assert binom.sf(success_count - 1, trial_count, bound) == pytest.approx(1 - CONFIDENCE_LEVEL)


def test_required_sample_size_is_the_smallest_that_reaches_the_bound():
    sample_size = compute_required_sample_size(0.9)
    assert compute_lower_bound(1, sample_size - 1) < 0.9 <= compute_lower_bound(1, sample_size)

"""Confidence intervals and bounds for proportions and AUCs of grouped samples.

The samples of a group, such as the frames of one burst, are correlated. Each two-sided interval
is therefore Wilson's score interval (Wilson, JASA 1927) at the effective sample size.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv

from shiftgraph.stats.sample_size import compute_clustered_variance, compute_kish_sample_size

CONFIDENCE_LEVEL = 0.95
Z_95 = 1.959964  # the standard normal quantile of a two-sided 95% interval

_MIN_PROPORTION = 1e-9  # the beta distribution needs a positive number of successes


class IntervalEstimate(NamedTuple):
    """A point estimate and its 95% confidence interval."""

    value: float
    low: float
    high: float


def compute_wilson_interval(proportion: float, sample_size: float) -> IntervalEstimate:
    """Return Wilson's score interval for a `proportion` of `sample_size` independent trials."""
    shrinkage = Z_95**2 / sample_size
    centre = (proportion + shrinkage / 2) / (1 + shrinkage)
    half_width = np.sqrt(shrinkage * proportion * (1 - proportion) + shrinkage**2 / 4)
    half_width /= 1 + shrinkage
    low = 0.0 if proportion == 0 else centre - half_width
    high = 1.0 if proportion == 1 else centre + half_width
    return IntervalEstimate(float(proportion), float(low), float(high))


def compute_proportion_interval(
    outcomes: np.ndarray, group_ids: np.ndarray
) -> IntervalEstimate | None:
    """Return the proportion of true `outcomes` with its interval, or None if there are none.

    Both arrays have shape (n_samples,).
    """
    sample_count = len(outcomes)
    if not sample_count:
        return None
    proportion = float(outcomes.mean())
    variance = compute_clustered_variance((outcomes - proportion) / sample_count, group_ids)
    sample_size = _infer_sample_size(proportion, variance, _count_effective_groups(group_ids))
    return compute_wilson_interval(proportion, min(sample_size, sample_count))


def compute_auc_interval(
    is_positive: np.ndarray, scores: np.ndarray, group_ids: np.ndarray
) -> IntervalEstimate | None:
    """Return the area under the ROC curve with its interval, or None if only one class occurs.

    The variance is that of DeLong et al. (Biometrics 1988), summed within each group before it is
    squared. All arrays have shape (n_samples,).
    """
    positive_count, negative_count = is_positive.sum(), (~is_positive).sum()
    if not positive_count or not negative_count:
        return None
    positive_placements, negative_placements = _compute_placements(
        scores[is_positive], scores[~is_positive]
    )
    auc = float(positive_placements.mean())
    influences = np.empty(len(scores))
    influences[is_positive] = (positive_placements - auc) / positive_count
    influences[~is_positive] = (negative_placements - auc) / negative_count
    group_count = min(
        _count_effective_groups(group_ids[is_positive]),
        _count_effective_groups(group_ids[~is_positive]),
    )
    variance = compute_clustered_variance(influences, group_ids)
    return compute_wilson_interval(auc, _infer_sample_size(auc, variance, group_count))


def compute_lower_bound(
    proportion: np.ndarray | float,
    sample_size: np.ndarray | float,
    confidence_level: float = CONFIDENCE_LEVEL,
) -> np.ndarray:
    """Return the one-sided Clopper-Pearson lower bound of a measured `proportion`.

    `sample_size` may be fractional. The arguments broadcast.
    """
    success_count = np.clip(proportion, _MIN_PROPORTION, 1) * sample_size
    return betaincinv(success_count, sample_size - success_count + 1, 1 - confidence_level)


def compute_required_sample_size(lower_bound: float) -> int:
    """Return the fewest trials for which `compute_lower_bound` reaches `lower_bound`.

    That sample size suffices only if every trial succeeds.
    """
    return int(np.ceil(np.log(1 - CONFIDENCE_LEVEL) / np.log(lower_bound)))


def _compute_placements(
    positive_scores: np.ndarray, negative_scores: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the fraction of negatives below each positive, and of positives above each negative.

    A tie counts as one half. Only the positives are sorted, because with many classes each
    one-versus-rest problem has few.
    """
    sorted_positives = np.sort(positive_scores)
    below_counts = sorted_positives.searchsorted(negative_scores, "left")
    below_or_tied_counts = sorted_positives.searchsorted(negative_scores, "right")
    doubled_win_counts = np.bincount(
        np.concatenate([below_counts, below_or_tied_counts]), minlength=len(sorted_positives)
    ).cumsum()
    positive_ranks = sorted_positives.searchsorted(positive_scores)
    return (
        doubled_win_counts[positive_ranks] / (2 * len(negative_scores)),
        1 - (below_counts + below_or_tied_counts) / (2 * len(positive_scores)),
    )


def _infer_sample_size(proportion: float, variance: float, group_count: float) -> float:
    """Return the number of independent trials with this `variance`, at least `group_count`.

    A few errors do not show whether errors are correlated within groups. One wholly wrong
    pseudo-group is added, so that a sample without errors counts only as its groups.
    """
    bernoulli_variance = proportion * (1 - proportion) + 1 / group_count
    return max(bernoulli_variance / (variance + 1 / group_count**2), group_count)


def _count_effective_groups(group_ids: np.ndarray) -> float:
    """Return the effective sample size if all samples of a group have the same outcome."""
    return compute_kish_sample_size(np.ones(len(group_ids)), group_ids)

"""Tests of whether given samples are among those that some sufficient statistics summarise.

A .site file names no image, so these tests are the only protection against counting an image
twice. They rest on leverage: the squared Mahalanobis distance of a sample from its class mean
under the scatter matrix, which is at most 1 for every summarised sample.
"""

import numpy as np
import scipy

from shiftgraph.methods.training_state.statistics import SufficientStatistics
from shiftgraph.methods.training_state.vocabulary import encode_names

# Two encodings of one image differ by less than this fraction of the total variance.
ENCODING_TOLERANCE = 0.02
_MAX_LEVERAGE = 2  # twice the exact bound, to allow for a different encoding
# At a mean leverage h, a new sample's expected leverage is h / (1 - h): here 2 * _MAX_LEVERAGE.
_MIN_CONCLUSIVE_LEVERAGE = 0.8
_MAX_MEAN_SHIFT_RATIO = 3  # of the observed to the expected squared shift of the class means
_MAX_OVERLAP_FRACTION = 2 / 3  # the null hypothesis of `is_new_batch`
_SIGNIFICANCE_LEVEL = 0.01
_MIN_RIDGE = 1e-12
_BLOCK_SIZE = 4096  # samples


def may_contain(statistics: SufficientStatistics, features: np.ndarray) -> np.ndarray:
    """Return a mask that is False for the samples that are certainly in no class of `statistics`.

    True is a reliable sign of membership only if `is_membership_conclusive`.
    """
    return _compute_leverages(statistics, features) < _MAX_LEVERAGE


def find_probable_members(statistics: SufficientStatistics, features: np.ndarray) -> np.ndarray:
    """Return the mask of the samples whose leverage is under half that expected of a new sample.

    It serves statistics that are somewhat too large for `is_membership_conclusive`, and may miss a
    sample that was encoded differently. It is all False if that threshold is below the exact bound.
    """
    mean_leverage = min(_compute_mean_leverage(statistics), _MIN_CONCLUSIVE_LEVERAGE)
    threshold = mean_leverage / (1 - mean_leverage) / 2
    if threshold < 1:
        return np.zeros(len(features), bool)
    return _compute_leverages(statistics, features) < threshold


def is_membership_conclusive(statistics: SufficientStatistics) -> bool:
    """Return whether `may_contain` rejects a typical new sample.

    That requires fewer summarised samples than their embeddings have effective dimensions.
    """
    return _compute_mean_leverage(statistics) >= _MIN_CONCLUSIVE_LEVERAGE


def is_new_batch(statistics: SufficientStatistics, features: np.ndarray) -> bool:
    """Return whether samples that `may_contain` accepts are, as a batch, not in `statistics`.

    Two tests must pass. The first is exact: summarised samples cannot together scatter more than
    `statistics` does in any direction. The second is a sign test. About half of the summarised
    samples lie below their mean leverage, so too few such samples reject the hypothesis that the
    overlap is `_MAX_OVERLAP_FRACTION` of the smaller set. A small overlap cannot be detected.

    Args:
        statistics: The summary of a .site file.
        features: Shape (n_samples, n_features).
    """
    if is_membership_conclusive(statistics) or find_probable_members(statistics, features).any():
        return False
    residuals = _compute_whitened_residuals(statistics, features)
    if np.linalg.norm(residuals, 2) ** 2 < _MAX_LEVERAGE:
        return False
    summarised_count = int(statistics.counts.sum())
    total_leverage = _compute_mean_leverage(statistics) * statistics.degrees_of_freedom
    low_count = (np.square(residuals).sum(axis=1) <= total_leverage / summarised_count).sum()
    overlap_count = int(_MAX_OVERLAP_FRACTION * min(summarised_count, len(features)))
    return bool(scipy.stats.binom.cdf(low_count, overlap_count, 0.5) < _SIGNIFICANCE_LEVEL)


def is_superset(candidate: SufficientStatistics, subset: SufficientStatistics) -> bool:
    """Return whether `candidate` demonstrably summarises every sample that `subset` does.

    It is False if the test is inconclusive: a large independent sample of the same classes has
    a scatter matrix that dominates that of `subset` just as a true superset's does.
    """
    class_indices = encode_names(subset.labels, candidate.labels)
    if (class_indices < 0).any() or (candidate.counts[class_indices] < subset.counts).any():
        return False
    cholesky = _factorise_regularised_scatter(candidate)
    if np.linalg.norm(_whiten(subset.scatter_factor, cholesky), 2) ** 2 >= _MAX_LEVERAGE:
        return False
    if is_membership_conclusive(candidate):
        return True

    extra_counts = candidate.counts[class_indices] - subset.counts
    if extra_counts.sum() >= candidate.feature_count:
        return False
    # In units of the total variance. Independent samples would shift each mean by more than 1.
    expected_shifts = extra_counts / candidate.counts[class_indices]
    max_shift = (ENCODING_TOLERANCE + _MAX_MEAN_SHIFT_RATIO * expected_shifts).sum()
    return _compute_mean_shift(subset, candidate) <= max_shift * subset.total_variance


def has_same_cells(statistics: SufficientStatistics, other: SufficientStatistics) -> bool:
    """Return whether every class of `statistics` has the same samples in `other`."""
    if not statistics.class_counts.items() <= other.class_counts.items():
        return False
    max_shift = ENCODING_TOLERANCE * len(statistics.labels) * statistics.total_variance
    return _compute_mean_shift(statistics, other) <= max_shift


def has_same_samples(statistics: SufficientStatistics, other: SufficientStatistics) -> bool:
    return statistics.class_counts == other.class_counts and has_same_cells(statistics, other)


def _compute_leverages(statistics: SufficientStatistics, features: np.ndarray) -> np.ndarray:
    """Return each sample's leverage with respect to its nearest class mean."""
    return np.square(_compute_whitened_residuals(statistics, features)).sum(axis=1)


def _compute_whitened_residuals(
    statistics: SufficientStatistics, features: np.ndarray
) -> np.ndarray:
    """Return each sample's offset from its nearest class mean, whitened by the scatter matrix."""
    cholesky = _factorise_regularised_scatter(statistics)
    whitened_means = _whiten(statistics.means, cholesky)
    residuals = np.zeros(features.shape, np.float32)
    for start in range(0, len(features), _BLOCK_SIZE):
        block = slice(start, start + _BLOCK_SIZE)
        whitened = _whiten(features[block], cholesky)
        distances = scipy.spatial.distance.cdist(whitened, whitened_means, "sqeuclidean")
        residuals[block] = whitened - whitened_means[distances.argmin(axis=1)]
    return residuals


def _compute_mean_leverage(statistics: SufficientStatistics) -> float:
    """Return the summarised samples' leverage per degree of freedom, from 0 to 1."""
    if not statistics.degrees_of_freedom:
        return 1.0
    cholesky = _factorise_regularised_scatter(statistics)
    total_leverage = np.square(_whiten(statistics.scatter_factor, cholesky)).sum()
    return float(total_leverage / statistics.degrees_of_freedom)


def _compute_mean_shift(statistics: SufficientStatistics, other: SufficientStatistics) -> float:
    """Return the count-weighted squared distance of the class means from those in `other`."""
    other_means = other.means[encode_names(statistics.labels, other.labels)]
    return float(np.square(statistics.means - other_means).sum(axis=1) @ statistics.counts)


def _factorise_regularised_scatter(statistics: SufficientStatistics) -> np.ndarray:
    ridge = ENCODING_TOLERANCE * statistics.total_variance or _MIN_RIDGE
    identity = np.eye(statistics.feature_count)
    return np.linalg.cholesky(statistics.compute_scatter() + ridge * identity)


def _whiten(vectors: np.ndarray, cholesky: np.ndarray) -> np.ndarray:
    return scipy.linalg.solve_triangular(cholesky, vectors.T.astype(np.float64), lower=True).T

"""A classifier two-sample test that ignores changes of the class prior.

A ridge regression learns to separate test samples from reference samples, and scores each sample
with its cluster of correlated samples left out (Lopez-Paz and Oquab, ICLR 2017). The reference is
reweighted to the class prior of the test samples. Under the null hypothesis, the rank of a test
sample's score among the reference scores is then uniform, so rank tests apply.
"""

from dataclasses import dataclass

import numpy as np
import scipy
from scipy.special import ndtr

from shiftgraph.stats.kernel_ridge import predict_leave_group_out_dual
from shiftgraph.stats.proportions import Proportion
from shiftgraph.stats.sample_size import compute_kish_sample_size

_MAX_REFERENCE_SAMPLES = 400  # in one test, whose cost is cubic in this number
# The upper tails of the reference scores that are tested. A small tail detects a few very
# different samples, and a large tail many slightly different ones.
_TAIL_FRACTIONS = (0.01, 0.05, 0.15)
_OUTLIER_TAIL_FRACTION = 0.05
# Relative to a sample's variance. It is small because camera changes lie in directions of low
# variance.
_RIDGE_PENALTY = 0.1
# Two samples are in one cluster if their squared distance is below this fraction of the mean
# within-class squared distance. Consecutive test samples have the larger limit.
_CLUSTER_DISTANCE_RATIO = 0.25
_CONSECUTIVE_CLUSTER_DISTANCE_RATIO = 0.5
# They are also in one cluster if it is below this fraction of both their squared distances to
# their neighbour of this rank.
_NEIGHBOUR_DISTANCE_RATIO = 2 / 3
_NEIGHBOUR_RANK = 8
# This many consecutive test samples are left out together, since they may share a patient or lot.
_BLOCK_SIZE = 4
# Similar samples raise each other's scores, which inflates the variance of the rank statistics.
_VARIANCE_INFLATION = 2
_SUM_CONSTRAINT_WEIGHT = 100  # of the least-squares equation that makes the class prior sum to 1
_INTERCEPT_VARIANCE = 100  # added to the kernel, large so that the intercept is barely penalised
_EPSILON = 1e-12


@dataclass(frozen=True)
class TwoSampleTestResult:
    """The scores of the test samples against a reference set.

    Attributes:
        ranks: The weighted fraction of reference samples with a lower score, shape (n_test,).
        cluster_indices: Equal for one burst, group or set of duplicates, shape (n_test,).
        is_distant: Whether the sample is farther from the reference set than any reference sample
            is from the others, shape (n_test,).
        class_prior: The prior over the reference classes that best matches the test samples.
        reference_size: The effective sample size of the weighted reference set.
    """

    ranks: np.ndarray
    cluster_indices: np.ndarray
    is_distant: np.ndarray
    class_prior: np.ndarray
    reference_size: float

    @property
    def is_outlier(self) -> np.ndarray:
        """Whether each test sample's score is in the upper tail of the reference scores."""
        return self.ranks > 1 - _OUTLIER_TAIL_FRACTION

    def compute_rank_sum_p_value(self, max_sample_size: int) -> float:
        """Return the p-value of the rank-sum test, counting at most `max_sample_size` samples."""
        mean_rank = Proportion.from_samples(self.ranks, self.cluster_indices)
        test_size = min(mean_rank.sample_size, max_sample_size)
        variance = _VARIANCE_INFLATION * (1 / test_size + 1 / self.reference_size) / 12
        return float(ndtr((0.5 - mean_rank.value) / np.sqrt(variance)))

    def compute_tail_p_value(self) -> float:
        """Return the Bonferroni-corrected p-value of the number of samples in the upper tails."""
        p_values = []
        for tail_fraction in _TAIL_FRACTIONS:
            in_tail = Proportion.from_samples(self.ranks > 1 - tail_fraction, self.cluster_indices)
            in_tail = Proportion(in_tail.value, in_tail.sample_size / _VARIANCE_INFLATION)
            p_values.append(in_tail.compute_p_value(Proportion(tail_fraction, self.reference_size)))
        return len(p_values) * min(p_values)


class ReferenceSet:
    """Standardised reference samples, against which other samples are tested.

    Args:
        features: Shape (n_samples, n_features).
        class_indices: Every value from 0 to the maximum must occur, shape (n_samples,).
        group_ids: Any integers that are equal within a group, shape (n_samples,).
    """

    def __init__(
        self, features: np.ndarray, class_indices: np.ndarray, group_ids: np.ndarray
    ) -> None:
        deviations = features.std(axis=0)
        # The added tenth of the mean keeps a nearly constant feature from dominating.
        deviations = deviations + deviations.mean() / 10 + _EPSILON
        self._centre = features.mean(axis=0)
        self._scale = deviations * np.float32(np.sqrt(features.shape[1]))
        self._features = (features - self._centre) / self._scale
        self._class_indices = class_indices
        self._group_indices = np.unique(group_ids, return_inverse=True)[1]
        self._class_counts = np.bincount(class_indices)
        class_count = len(self._class_counts)
        self._class_means = np.stack(
            [self._features[class_indices == index].mean(axis=0) for index in range(class_count)]
        )
        residual_sum = np.square(self._features - self._class_means[class_indices]).sum()
        # The mean squared distance between two samples of one class.
        self._within_class_distance = 2 * residual_sum / max(len(features) - class_count, 1)

    def run_test(
        self, features: np.ndarray, group_indices: np.ndarray, tolerance: float = 0.0
    ) -> TwoSampleTestResult:
        """Score test samples against the reference set.

        Args:
            features: In order of time if that is known, shape (n_test, n_features).
            group_indices: Non-negative and equal within a group, shape (n_test,).
            tolerance: The minimum effect size, relative to the norm of the reference mean. Each
                test score is reduced by the most that a displacement of this norm can add to it.
        """
        test_features, test_count = (features - self._centre) / self._scale, len(features)
        class_prior = self._match_class_prior(test_features.mean(axis=0))
        reference_indices, reference_weights = self._sample_reference(class_prior)
        pooled = np.concatenate([test_features, self._features[reference_indices]], dtype=float)
        is_test = np.arange(len(pooled)) < test_count

        gram = pooled @ pooled.T
        distances = np.add.outer(gram.diagonal(), gram.diagonal()) - 2 * gram  # squared
        group_ids = np.concatenate([-1 - group_indices, self._group_indices[reference_indices]])
        clusters = _assign_clusters(distances, group_ids, test_count, self._within_class_distance)
        variance = max(distances.mean() / 2, _EPSILON)
        kernel = gram / variance + _INTERCEPT_VARIANCE
        scores = _score_out_of_cluster(kernel, is_test, clusters)
        if tolerance:
            coefficients = np.linalg.solve(kernel + _RIDGE_PENALTY * np.eye(len(kernel)), is_test)
            gradient = coefficients @ pooled / (variance * self._scale)  # of the score by features
            scores[is_test] -= tolerance * np.linalg.norm(self._centre) * np.linalg.norm(gradient)
        exceeds_reference = (1 + np.sign(np.subtract.outer(scores[is_test], scores[~is_test]))) / 2

        distances[np.equal.outer(clusters, clusters) & ~is_test[:, None]] = np.inf
        nearest_distances = distances[:, ~is_test].min(axis=1)
        return TwoSampleTestResult(
            ranks=exceeds_reference @ reference_weights,
            cluster_indices=clusters[is_test],
            is_distant=nearest_distances[is_test] > nearest_distances[~is_test].max(),
            class_prior=class_prior,
            reference_size=compute_kish_sample_size(reference_weights, clusters[~is_test]),
        )

    def _match_class_prior(self, test_mean: np.ndarray) -> np.ndarray:
        """Return the convex combination of the class means that is closest to `test_mean`."""
        sum_constraint = np.full(len(self._class_means), _SUM_CONSTRAINT_WEIGHT)
        prior, _ = scipy.optimize.nnls(
            np.vstack([self._class_means.T, sum_constraint]),
            np.append(test_mean, _SUM_CONSTRAINT_WEIGHT),
        )
        return prior / prior.sum()

    def _sample_reference(self, class_prior: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices of a subsample, and weights that give it the `class_prior`.

        Priority sampling favours the classes with a high prior, and excludes no class.
        """
        sample_count = len(self._class_indices)
        sampling_weights = (class_prior / self._class_counts)[self._class_indices]
        uniform_draws = np.random.default_rng(0).random(sample_count)
        priorities = (sampling_weights + 1 / sample_count) / uniform_draws
        indices = np.argsort(-priorities)[:_MAX_REFERENCE_SAMPLES]
        class_indices = self._class_indices[indices]
        weights = class_prior[class_indices] / np.bincount(class_indices)[class_indices]
        return indices, weights / weights.sum()


def _score_out_of_cluster(
    kernel: np.ndarray, is_test: np.ndarray, clusters: np.ndarray
) -> np.ndarray:
    """Return each sample's regression estimate of `is_test`, fitted without its cluster."""
    # A cluster's index is that of its first sample, and the test samples come first.
    blocks = np.where(clusters < is_test.sum(), clusters - clusters % _BLOCK_SIZE, clusters)
    return predict_leave_group_out_dual(kernel, is_test, blocks, _RIDGE_PENALTY)


def _assign_clusters(
    distances: np.ndarray, group_ids: np.ndarray, test_count: int, within_class_distance: float
) -> np.ndarray:
    """Return, for each sample, the index of the first sample in its cluster of correlated samples.

    Without clusters, the frames of one burst would leak their target to each other.
    `distances` are squared, and the first `test_count` samples are the test samples.
    """
    neighbour_distances = np.partition(distances, _NEIGHBOUR_RANK, axis=1)[:, _NEIGHBOUR_RANK]
    local_scale = np.minimum.outer(neighbour_distances, neighbour_distances)
    is_linked = np.equal.outer(group_ids, group_ids)
    is_linked |= distances <= _CLUSTER_DISTANCE_RATIO * within_class_distance
    is_linked |= distances < _NEIGHBOUR_DISTANCE_RATIO * local_scale
    # Blur reduces all distances between test samples, which must not make them one cluster.
    test_distance = min(within_class_distance, np.median(distances[:test_count, :test_count]))
    consecutive_limit = _CONSECUTIVE_CLUSTER_DISTANCE_RATIO * test_distance

    clusters = np.full(len(group_ids), -1)
    for index in range(len(group_ids)):
        if clusters[index] < 0:
            joins_previous_cluster = (
                0 < index < test_count and distances[index - 1, index] < consecutive_limit
            )
            clusters[is_linked[index] & (clusters < 0)] = (
                clusters[index - 1] if joins_previous_cluster else index
            )
    return clusters

"""The prevalence of each class in one domain, corrected for the classifier's errors.

Counting predicted labels is biased when the class prior has shifted. Expectation-maximisation (EM;
Saerens et al., 2002) removes that bias, but amplifies noise and miscalibration. The estimate is
therefore the count, moved towards the EM estimate as far as the domain's labels support.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from shiftgraph.analysis.recalibration import Recalibration
from shiftgraph.stats.class_priors import estimate_class_counts
from shiftgraph.stats.intervals import Z_95, compute_wilson_interval
from shiftgraph.stats.sample_size import compute_kish_sample_size
from shiftgraph.utils.indexing import sum_by_index

_PSEUDO_COUNT = 0.5  # for each class that has labels, as in Jeffreys' prior
_UNLABELLED_PSEUDO_COUNT = 1e-3  # negligible, but EM cannot leave a count of exactly 0
_EM_TOLERANCE, _MAX_EM_ITERATIONS = 1e-4, 200
_CONFUSION_PSEUDO_COUNT = 20  # the weight of the confusion that the model itself expects
_UNIFORM_PRIOR_WEIGHT = 0.1  # in the prior at which errors are measured, so that no class has 0
_MIN_SHIFT_TO_NOISE_RATIO = 2  # noise alone often exceeds its expected value, and seldom twice that
_EPSILON = 1e-9


@dataclass(frozen=True)
class ScoredSamples:
    """Samples of one domain. Every array but the first has shape (n_samples,).

    Attributes:
        log_likelihoods: Up to a constant per sample, shape (n_samples, n_classes).
        class_indices: The true class. It is ignored where `is_labelled` is false.
        is_labelled: Whether the true class is known.
        weights: Positive.
        cluster_ids: Equal for samples that are not independent.
    """

    log_likelihoods: np.ndarray
    class_indices: np.ndarray
    is_labelled: np.ndarray
    weights: np.ndarray
    cluster_ids: np.ndarray


class PrevalenceEstimate(NamedTuple):
    """Each class's prevalence and 95% confidence interval, shape (n_classes,).

    `memberships` divides each sample among the classes, shape (n_samples, n_classes). Its weighted
    mean is `prevalence`.
    """

    prevalence: np.ndarray
    low: np.ndarray
    high: np.ndarray
    memberships: np.ndarray


def estimate_prevalence(
    samples: ScoredSamples,
    counted_memberships: np.ndarray,
    calibration: ScoredSamples,
    missing_cell_error_rate: float,
) -> PrevalenceEstimate:
    """Estimate the class prevalence of `samples`, taking their labelled ones as known.

    The labelled samples enter EM with their true class, and all others with their own likelihoods.
    That is valid whenever labelling depends only on the image, as when review selects the least
    confident predictions.

    Args:
        samples: The samples to count.
        counted_memberships: What each sample adds to the uncorrected count, which is one-hot for a
            labelled sample. Shape (n_samples, n_classes).
        calibration: The domain's out-of-fold predictions, all labelled. There may be none.
        missing_cell_error_rate: How often a class without calibration samples is misclassified.
            It only widens the intervals.
    """
    class_count = samples.log_likelihoods.shape[1]
    is_calibrated = np.bincount(calibration.class_indices, minlength=class_count) > 0
    recalibration = Recalibration.fit(calibration.log_likelihoods, calibration.class_indices)
    likelihoods = recalibration.compute_likelihoods(samples.log_likelihoods)
    weights = samples.weights / samples.weights.sum()
    sample_size = compute_kish_sample_size(weights, samples.cluster_ids)
    unlabelled_fraction = min(float(weights @ ~samples.is_labelled), 1)

    posteriors = _run_expectation_maximisation(
        np.where(samples.is_labelled[:, None], counted_memberships, likelihoods),
        weights * sample_size,
        is_calibrated,
    )
    em_prevalence = weights @ posteriors
    # A class with neither calibration samples nor predictions has no confusions to measure.
    is_present = is_calibrated | (samples.weights @ posteriors >= 1)
    is_present[em_prevalence.argmax()] = True
    calibration_likelihoods = recalibration.compute_likelihoods(calibration.log_likelihoods)
    variances = _compute_em_variances(
        em_prevalence, is_present, samples, likelihoods, calibration, calibration_likelihoods
    )
    sampling_variances = em_prevalence * (1 - em_prevalence) / sample_size
    error_variances = unlabelled_fraction * (variances - sampling_variances).clip(0)

    em_weight = _compute_shift_weight(
        em_prevalence, float((error_variances + sampling_variances).sum()), calibration
    ) * _compute_coverage_weight(em_prevalence, weights @ counted_memberships, is_calibrated)
    memberships = counted_memberships + em_weight * (posteriors - counted_memberships)
    prevalence = (weights @ memberships).clip(0, 1)

    low, high = _compute_intervals(prevalence, sample_size, error_variances)
    low, high = _widen_for_uncalibrated_classes(
        prevalence, low, high, is_calibrated, missing_cell_error_rate * unlabelled_fraction
    )
    return PrevalenceEstimate(prevalence, low.clip(0, 1), high.clip(0, 1), memberships)


def _run_expectation_maximisation(
    likelihoods: np.ndarray, weights: np.ndarray, is_calibrated: np.ndarray
) -> np.ndarray:
    """Return the posteriors under the estimated prior. `weights` are in independent samples."""
    pseudo_counts = np.where(is_calibrated, _PSEUDO_COUNT, _UNLABELLED_PSEUDO_COUNT)
    class_counts = estimate_class_counts(
        likelihoods,
        pseudo_counts[None],
        weights=weights,
        tolerance=_EM_TOLERANCE,
        max_iterations=_MAX_EM_ITERATIONS,
    )
    return _compute_posteriors(likelihoods, class_counts[0])


def _compute_shift_weight(
    em_prevalence: np.ndarray, em_variance: float, calibration: ScoredSamples
) -> float:
    """Return the fraction of the apparent prior shift that noise does not explain.

    This is a positive-part James-Stein factor for the difference between `em_prevalence` and
    the prevalence of the labels. Without a shift, counting needs no correction.
    """
    if not len(calibration.weights):
        return 0
    label_weights = np.bincount(calibration.class_indices, calibration.weights, len(em_prevalence))
    label_prevalence = label_weights / label_weights.sum()
    group_count = len(np.unique(calibration.cluster_ids))
    noise = em_variance + label_prevalence @ (1 - label_prevalence) / group_count
    squared_shift = np.square(em_prevalence - label_prevalence).sum()
    return max(1 - _MIN_SHIFT_TO_NOISE_RATIO * noise / (squared_shift + _EPSILON), 0)


def _compute_coverage_weight(
    em_prevalence: np.ndarray, counted_prevalence: np.ndarray, is_calibrated: np.ndarray
) -> float:
    """Return the fraction of EM's correction that exceeds the uncalibrated classes' prevalence.

    No label shows how those classes are confused, so they alone could cause the remainder.
    """
    uncalibrated_prevalence = max(
        em_prevalence @ ~is_calibrated, counted_prevalence @ ~is_calibrated
    )
    total_variation = np.abs(em_prevalence - counted_prevalence).sum() / 2
    return max(1 - uncalibrated_prevalence / (total_variation + _EPSILON), 0)


def _compute_em_variances(
    prevalence: np.ndarray,
    is_present: np.ndarray,
    samples: ScoredSamples,
    likelihoods: np.ndarray,
    calibration: ScoredSamples,
    calibration_likelihoods: np.ndarray,
) -> np.ndarray:
    """Return the variance of each class's estimate by the delta method, shape (n_classes,).

    The mean posterior of `samples` equals the prevalence times a soft confusion matrix. The
    residuals of `samples` and of `calibration` are propagated through that matrix's inverse, and
    summed within clusters. Classes that are not present get 0.
    """
    present = np.flatnonzero(is_present)
    class_count, weights = len(present), samples.weights / samples.weights.sum()
    true_indices = np.searchsorted(present, calibration.class_indices)
    prior = (1 - _UNIFORM_PRIOR_WEIGHT) * prevalence[present] + _UNIFORM_PRIOR_WEIGHT / class_count
    posteriors = _compute_posteriors(likelihoods[:, present], prior)
    calibration_posteriors = _compute_posteriors(calibration_likelihoods[:, present], prior)

    expected_confusion = posteriors.T * weights @ posteriors
    expected_confusion /= expected_confusion.sum(axis=1, keepdims=True)
    label_counts = np.bincount(true_indices, minlength=class_count)
    confusion = sum_by_index(calibration_posteriors, true_indices, class_count)
    confusion += _CONFUSION_PSEUDO_COUNT * expected_confusion
    confusion /= (label_counts + _CONFUSION_PSEUDO_COUNT)[:, None]
    inverse_confusion = np.linalg.pinv(confusion)

    sample_residuals = weights[:, None] * (posteriors - weights @ posteriors)
    label_influences = (prevalence[present] / label_counts.clip(1))[true_indices, None]
    calibration_residuals = label_influences * (calibration_posteriors - confusion[true_indices])
    variances = np.zeros(len(prevalence))
    for residuals, cluster_ids in (
        (sample_residuals, samples.cluster_ids),
        (calibration_residuals, calibration.cluster_ids),
    ):
        clusters, cluster_indices = np.unique(cluster_ids, return_inverse=True)
        cluster_residuals = sum_by_index(residuals, cluster_indices, len(clusters))
        variances[present] += np.square(cluster_residuals @ inverse_confusion).sum(axis=0)
    return variances


def _compute_intervals(
    prevalence: np.ndarray, sample_size: float, error_variances: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Add the classification error to Wilson's sampling interval, in quadrature."""
    _, low, high = np.array([compute_wilson_interval(value, sample_size) for value in prevalence]).T
    error_half_widths = Z_95 * np.sqrt(error_variances)
    return (
        prevalence - np.hypot(prevalence - low, error_half_widths),
        prevalence + np.hypot(high - prevalence, error_half_widths),
    )


def _widen_for_uncalibrated_classes(
    prevalence: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    is_calibrated: np.ndarray,
    error_rate: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Allow for the uncalibrated classes losing samples to the others, or gaining some."""
    uncalibrated_prevalence = prevalence @ ~is_calibrated
    misclassified_fraction = uncalibrated_prevalence * error_rate / (1 - error_rate)
    contamination = min(misclassified_fraction / max(1 - uncalibrated_prevalence, _EPSILON), 1)
    return (
        low * np.where(is_calibrated, 1 - contamination, 1 - error_rate),
        high / np.where(is_calibrated, 1 - uncalibrated_prevalence * error_rate, 1 - error_rate),
    )


def _compute_posteriors(likelihoods: np.ndarray, prior: np.ndarray) -> np.ndarray:
    return likelihoods * prior / (likelihoods @ prior)[:, None]

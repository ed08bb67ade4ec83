"""Open-set rejection: the thresholds beyond which a sample is `unknown`, and its score."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit, log_expit, stdtrit

from shiftgraph.methods.network import SavedArrays, saved_array
from shiftgraph.methods.prototype.classifier import PrototypeClassifier, mask_scores
from shiftgraph.methods.prototype.folds import FoldPlan
from shiftgraph.methods.prototype.unlabelled import UnlabelledAnalysis
from shiftgraph.stats.conformal import compute_conformal_quantile

_UNREACHABLE_THRESHOLD = 2.0  # above any cosine and any PU score


@dataclass(frozen=True, eq=False)
class UpperThresholds:
    """For each domain, the value of a statistic that known samples exceed at a given rate.

    Attributes:
        thresholds: Shape (n_domains,).
        deviations: The standard deviation of the statistic among known samples, shape (n_domains,).
    """

    thresholds: np.ndarray
    deviations: np.ndarray

    @classmethod
    def fit(
        cls,
        values: np.ndarray,
        domain_indices: np.ndarray,
        domain_count: int,
        exceedance_rate: float,
        min_deviation: float,
    ) -> Self:
        """Fit a location and a scale for each domain, and one tail quantile for all of them.

        A domain's location and scale shrink towards the pooled ones when it has few `values`.
        With fewer than two values in total, the thresholds reject nothing.
        """
        if len(values) < 2:
            thresholds = np.full(domain_count, _UNREACHABLE_THRESHOLD, np.float32)
            return cls(thresholds, np.ones(domain_count, np.float32))
        counts = np.bincount(domain_indices, minlength=domain_count)
        sums = np.bincount(domain_indices, values, minlength=domain_count)
        means = (sums + values.mean()) / (counts + 1)
        # A new value is as far from its domain's mean as these are from a mean that omits them.
        residuals = (values - means[domain_indices]) * (1 + 1 / counts[domain_indices])
        pseudo_count = 1 / math.sqrt(exceedance_rate)
        squared_sums = np.bincount(domain_indices, np.square(residuals), minlength=domain_count)
        variances = (squared_sums + pseudo_count * residuals.var(ddof=1)) / (counts + pseudo_count)
        deviations = np.maximum(np.sqrt(variances), min_deviation)
        quantile = _estimate_upper_quantile(residuals / deviations[domain_indices], exceedance_rate)
        thresholds = means + deviations * quantile
        return cls(thresholds.astype(np.float32), deviations.astype(np.float32))


@dataclass(frozen=True, eq=False)
class RejectionRule(SavedArrays):
    """Computes `unknown_score`, which is 0.5 at the calibrated thresholds.

    Attributes:
        min_cosines: A sample whose highest cosine is lower is unusual, shape (n_domains,).
        cosine_deviations: The standard deviation of known samples' highest cosines, (n_domains,).
        min_imputed_cosines: The lenient thresholds of missing cells, shape (n_domains, n_classes).
        is_observed: Which cells have labels, shape (n_domains, n_classes).
        expects_new_domains: A scalar. If true, a sample whose domain is not given may come from a
            new domain, and the lenient thresholds apply to all its classes.
    """

    min_cosines: np.ndarray = saved_array("least_cosine")
    cosine_deviations: np.ndarray = saved_array("cosine_spread")
    min_imputed_cosines: np.ndarray = saved_array("least_guessed")
    is_observed: np.ndarray = saved_array("observed")
    expects_new_domains: np.ndarray = saved_array("expects_new_sites")

    def compute_unknown_score(
        self,
        cosines: np.ndarray,
        domain_indices: np.ndarray,
        domain_is_given: np.ndarray,
        knn_scores: np.ndarray | None = None,
        labelled_unknown_cosines: np.ndarray | None = None,
    ) -> np.ndarray:
        """Return the sigmoid of the largest of three novelty scores, shape (n_samples,).

        Each score is in standard deviations of the known samples, and is zero at its threshold.

        Args:
            cosines: To the prototypes, shape (n_samples, n_classes).
            domain_indices: Shape (n_samples,), like the remaining arguments.
            domain_is_given: False where the domain was inferred.
            knn_scores: From `KnnReferenceSet`. Exactly zero means that a sample has no neighbours.
            labelled_unknown_cosines: The highest cosine to a cluster of samples labelled `unknown`.
        """
        deviations, max_cosines = self.cosine_deviations[domain_indices], cosines.max(axis=1)
        strict_scores = (self.min_cosines[domain_indices] - max_cosines) / deviations
        may_be_new = ~domain_is_given & self.expects_new_domains
        is_imputed = ~self.is_observed[domain_indices] | may_be_new[:, None]
        imputed_margins = mask_scores(
            cosines - self.min_imputed_cosines[domain_indices], is_imputed
        )
        lenient_scores = -imputed_margins.max(axis=1) / deviations
        # The log-sigmoid keeps a sample that only an imputed prototype accepts just below zero.
        scores = np.maximum(np.minimum(strict_scores, lenient_scores), log_expit(strict_scores))
        if knn_scores is not None:
            scores = np.where(knn_scores == 0, scores, np.maximum(scores, knn_scores))
        if labelled_unknown_cosines is not None:
            scores = np.maximum(scores, (labelled_unknown_cosines - max_cosines) / deviations)
        return expit(scores)


def fit_rejection_rule(
    plan: FoldPlan,
    max_cosines: np.ndarray,
    is_synthetic: np.ndarray,
    analysis: UnlabelledAnalysis,
    median_bias_coordinate: float,
    false_positive_rate: float,
    expects_new_domains: bool,
) -> RejectionRule:
    """Set the cosine thresholds so that known samples fall below them at `false_positive_rate`.

    Args:
        plan: The cross-validation folds.
        max_cosines: Each exemplar's highest out-of-fold cosine, NaN if it was not scored.
        is_synthetic: Which exemplars were generated from a domain's shared statistics.
        analysis: Supplies the classifier, and the samples of missing classes.
        median_bias_coordinate: See `compute_imputed_thresholds`.
        false_positive_rate: The target rate among the out-of-fold labelled samples.
        expects_new_domains: See `RejectionRule`.
    """
    samples, classifier = plan.samples, analysis.classifier
    hyperparameters = classifier.hyperparameters

    def fit_lower_thresholds(mask: np.ndarray, rate: float) -> tuple[np.ndarray, np.ndarray]:
        negated = UpperThresholds.fit(
            -max_cosines[mask],
            samples.domain_indices[mask],
            samples.domain_count,
            rate,
            hyperparameters.min_score_deviation,
        )
        return -negated.thresholds, negated.deviations

    def find_domains_with(mask: np.ndarray) -> np.ndarray:
        return np.bincount(samples.domain_indices[mask], minlength=samples.domain_count) > 0

    def compute_model_thresholds(match: float) -> np.ndarray:
        return compute_imputed_thresholds(classifier, median_bias_coordinate, match)

    min_imputed_cosines = compute_model_thresholds(hyperparameters.min_match)
    # With one label per cell, a held-out sample's cell is missing, but its cosine is needed too.
    is_calibration = plan.has_cell_score | plan.is_reported
    min_cosines, deviations = fit_lower_thresholds(is_calibration, false_positive_rate)
    if is_calibration.sum() < 2:
        min_cosines = compute_model_thresholds(0).min(axis=1)
    # Synthetic samples lack the heavy tails and group effects of real ones, so a domain that has
    # no others gets a threshold that is one standard deviation lower.
    is_synthetic_domain = find_domains_with(plan.has_cell_score & is_synthetic)
    is_synthetic_domain &= ~find_domains_with(plan.has_cell_score & ~is_synthetic)
    min_cosines = np.where(is_synthetic_domain, min_cosines - deviations, min_cosines)

    # Unlabelled samples that match a missing class calibrate the thresholds in place of labels.
    is_matched = analysis.in_missing_class & ~np.isnan(max_cosines)
    # The k-NN test has the other half of the error rate.
    matched_rate = hyperparameters.imputation_error_rate / 2
    matched_thresholds, _ = fit_lower_thresholds(is_matched, matched_rate)
    max_thresholds = compute_model_thresholds(hyperparameters.max_match).max(axis=1)
    matched_thresholds = np.minimum(matched_thresholds, max_thresholds)
    has_matches = find_domains_with(is_matched)
    min_imputed_cosines[has_matches] = np.minimum(
        min_imputed_cosines[has_matches], matched_thresholds[has_matches, None]
    )
    has_only_matches = has_matches & ~classifier.has_labels
    min_cosines = np.where(has_only_matches, matched_thresholds, min_cosines)
    if (pseudo_labelled := analysis.update.pseudo_labelled) is not None:
        is_self_trained = has_only_matches[:, None] & pseudo_labelled.get_observed_cells()
        min_imputed_cosines = np.where(
            is_self_trained, matched_thresholds[:, None], min_imputed_cosines
        )
    return RejectionRule(
        min_cosines=min_cosines,
        cosine_deviations=deviations,
        min_imputed_cosines=np.where(
            classifier.is_allowed, min_imputed_cosines, _UNREACHABLE_THRESHOLD
        ),
        is_observed=classifier.is_observed,
        expects_new_domains=np.array(expects_new_domains),
    )


def compute_imputed_thresholds(
    classifier: PrototypeClassifier, median_bias_coordinate: float, match: float
) -> np.ndarray:
    """Return cosine thresholds from the model alone, for cells that no label can calibrate.

    A threshold lies `match` of the way from a novel sample's cosine to the expected cosine. A
    novel sample's cosine is the product of the prototype's bias coordinate and the samples'
    `median_bias_coordinate`. The result has shape (n_domains, n_classes).
    """
    prototypes = classifier.prototypes
    novel_cosines = prototypes.vectors[prototypes.vector_indices, -1] * median_bias_coordinate
    return novel_cosines + match * (prototypes.expected_cosines - novel_cosines)


def _estimate_upper_quantile(standardised: np.ndarray, exceedance_rate: float) -> float:
    """Return the conformal quantile, or Student's prediction bound if there are too few values."""
    quantile = compute_conformal_quantile(standardised, exceedance_rate, interpolate=True)
    if quantile is not None:
        return quantile
    count = len(standardised)
    prediction_bound = -stdtrit(count - 1, exceedance_rate)
    return float(max(standardised.max(), prediction_bound))

"""Positive-unlabelled (PU) outlier detection within a domain that has labels.

A sample of a class that its domain has no labels for has mostly unlabelled neighbours. Held-out
labelled samples give the null distribution of that fraction (Blanchard, Lee and Scott, 2010).
"""

import math
from itertools import product

import numpy as np
from scipy.special import ndtri

from shiftgraph.methods.dataset import UNLABELLED_INDEX, TrainingSet
from shiftgraph.methods.prototype.classifier import mask_scores
from shiftgraph.methods.prototype.cross_validation import CrossValidationScores
from shiftgraph.stats.knn_graph import centre_and_normalise, compute_edge_weights
from shiftgraph.stats.sample_size import compute_kish_sample_size
from shiftgraph.utils.array_math import normalise_l1


def compute_pu_scores(
    cv_scores: CrossValidationScores, is_observed: np.ndarray, domains: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Return how much more unlabelled each sample's neighbourhood is than a labelled sample's.

    The baseline is computed for each class, so that a majority class among the unlabelled samples
    does not look novel.

    Args:
        cv_scores: The supervised cross-validation. Neighbours come from other folds.
        is_observed: Which cells have labels, shape (n_domains, n_classes).
        domains: The indices of the samples to score, one array for each domain.

    Returns:
        The PU scores, shape (n_folds + 1, n_samples). Row i omits fold i from the neighbours, and
        the last row omits none. A sample that is not scored has NaN.
        Also each sample's best class among those observed in its domain, shape (n_samples,).
    """
    plan, samples = cv_scores.plan, cv_scores.plan.samples
    is_included = np.stack(
        [*(~fold.is_held_out for fold in plan.folds), np.ones(len(samples), bool)]
    )
    fractions = np.full(is_included.shape, np.nan, np.float32)
    top_class_indices = np.zeros(len(samples), np.int64)
    if not domains:
        return fractions, top_class_indices
    is_allowed = is_observed[samples.domain_indices[plan.is_scored]]
    top_class_indices[plan.is_scored] = mask_scores(cv_scores.cosines, is_allowed).argmax(axis=1)

    for indices, fold_model in product(domains, cv_scores.fold_models):
        is_held_out = fold_model.fold.is_held_out[indices]
        is_query, references = is_held_out & plan.is_scored[indices], indices[~is_held_out]
        unit_features = centre_and_normalise(fold_model.whitening.apply(samples.features[indices]))
        edge_weights = compute_edge_weights(unit_features[~is_held_out] @ unit_features[is_query].T)
        is_unlabelled = (samples.class_indices[references] == UNLABELLED_INDEX).astype(np.float32)
        reference_weights = normalise_l1(is_included[:, references].astype(np.float32))
        # Folds differ in their fraction of unlabelled samples, so each row is centred.
        residuals = is_unlabelled - (reference_weights @ is_unlabelled)[:, None]
        weighted_sums = (reference_weights * residuals) @ edge_weights
        total_weights = reference_weights @ edge_weights
        fractions[:, indices[is_query]] = np.divide(
            weighted_sums, total_weights, out=np.zeros_like(weighted_sums), where=total_weights > 0
        )
    baselines = [_compute_baselines(row, top_class_indices, samples) for row in fractions]
    return fractions - np.array(baselines, np.float32), top_class_indices


def detect_pu_outliers(
    pu_scores: np.ndarray,
    class_indices: np.ndarray,
    top_class_indices: np.ndarray,
    duplicate_counts: np.ndarray,
    false_positive_rate: float,
    density_ratio: float,
) -> np.ndarray:
    """Return which of one domain's unlabelled samples its labels do not explain.

    The threshold maximises the fraction of unlabelled samples above it minus `density_ratio` times
    the fraction of labelled ones. There are no outliers unless a two-proportion z-test is
    significant at a threshold where that difference is positive.

    Args:
        pu_scores: From `compute_pu_scores`. All four arrays have shape (n_samples,).
        class_indices: The labels, with `UNLABELLED_INDEX` for the unlabelled samples.
        top_class_indices: From `compute_pu_scores`.
        duplicate_counts: Near-duplicate cluster sizes. A cluster counts as one observation.
        false_positive_rate: The significance level over all thresholds.
        density_ratio: The cost of a labelled sample above the threshold.
    """
    is_labelled = (class_indices >= 0) & ~np.isnan(pu_scores)
    is_unlabelled = (class_indices == UNLABELLED_INDEX) & ~np.isnan(pu_scores)
    # Reweight the labelled samples to the predicted class frequencies of the unlabelled ones.
    labels = class_indices[is_labelled]
    predicted_counts = np.bincount(
        top_class_indices[is_unlabelled], minlength=class_indices.max() + 1
    )
    weights = predicted_counts[labels] / np.bincount(labels)[labels]
    if not weights.any():
        return np.zeros_like(is_unlabelled)
    design_effect = np.average(duplicate_counts[is_labelled], weights=np.square(weights))
    labelled_size = compute_kish_sample_size(weights) / design_effect
    unlabelled_count = int(is_unlabelled.sum())
    unlabelled_size = unlabelled_count / duplicate_counts[is_unlabelled].mean()

    # Every unlabelled score is a candidate threshold.
    thresholds = np.sort(pu_scores[is_unlabelled])
    order = np.argsort(pu_scores[is_labelled])
    labelled_cdf = np.concatenate([[0], weights[order].cumsum()]) / weights.sum()
    labelled_below = labelled_cdf[np.searchsorted(pu_scores[is_labelled][order], thresholds)]
    labelled_above = labelled_size * (1 - labelled_below) + 1  # The 1 is the conformal correction.
    unlabelled_above = unlabelled_count - np.searchsorted(thresholds, thresholds)
    expected_rates = labelled_above / (labelled_size + 1)
    observed_rates = unlabelled_above / unlabelled_count

    pooled_rates = (labelled_above + unlabelled_above) / (labelled_size + 1 + unlabelled_count)
    variances = pooled_rates * (1 - pooled_rates) * (1 / labelled_size + 1 / unlabelled_size)
    # The thresholds are nested, so the Bonferroni correction counts one test for each halving.
    critical_value = -ndtri(false_positive_rate / math.log2(unlabelled_count + 1))
    margins = critical_value * np.sqrt(np.maximum(variances, 0))
    gains = observed_rates - density_ratio * expected_rates
    if not ((observed_rates - expected_rates > margins) & (gains > 0)).any():
        return np.zeros_like(is_unlabelled)
    return is_unlabelled & (pu_scores >= thresholds[gains.argmax()])


def _compute_baselines(
    fractions: np.ndarray, top_class_indices: np.ndarray, samples: TrainingSet
) -> np.ndarray:
    """Return the mean fraction of the other labelled samples with the same domain and top class."""
    is_reference = samples.has_class & ~np.isnan(fractions)
    cell_keys = samples.domain_indices * samples.class_count + top_class_indices
    own_fractions = np.where(is_reference, fractions, 0)
    other_sums = np.bincount(cell_keys, own_fractions)[cell_keys] - own_fractions
    other_counts = np.bincount(cell_keys, is_reference)[cell_keys] - is_reference
    return other_sums / np.maximum(other_counts, 1)

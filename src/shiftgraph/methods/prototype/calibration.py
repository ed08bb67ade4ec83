"""Turns scores into probabilities: temperature scaling (Guo et al., 2017) and class priors."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy  # loads scipy.optimize on first use, which inference never does

from shiftgraph.methods.network import SavedArrays, saved_array
from shiftgraph.methods.prototype.classifier import mask_scores
from shiftgraph.methods.prototype.cross_validation import CrossValidationScores
from shiftgraph.methods.prototype.label_grid import LabelGrid
from shiftgraph.stats.class_priors import estimate_class_counts
from shiftgraph.stats.sample_size import compute_kish_sample_size
from shiftgraph.utils.array_math import compute_softmax, normalise_l1
from shiftgraph.utils.indexing import group_indices

_ABSENT_CLASS_LOGIT = -1e4  # gives a probability of exactly zero, yet stays finite in arithmetic
_MIN_RELATIVE_LOGIT = -30  # lower ones give subnormal floats, whose arithmetic is very slow
_LOG_TEMPERATURE_TOLERANCE = 1e-3


@dataclass(frozen=True, eq=False)
class OutOfFoldScores:
    """Labelled samples, with their scores from folds that were not trained on them.

    Attributes:
        class_indices: Shape (n_samples,), like `domain_indices` and `group_ids`.
        scores: Class scores, shape (n_samples, n_classes).
    """

    class_indices: np.ndarray
    domain_indices: np.ndarray
    group_ids: np.ndarray
    scores: np.ndarray


@dataclass(frozen=True, eq=False)
class LogitTransform(SavedArrays):
    """The part of a `Calibration` that inference needs.

    Attributes:
        temperature: A scalar that multiplies the scores.
        logit_offsets: The missing-cell offsets and log class priors, shape (n_domains, n_classes).
        logit_adjustments: Added to the logits only to choose the top class, with the same shape.
    """

    temperature: np.ndarray = saved_array("temperature")
    logit_offsets: np.ndarray = saved_array("prior")
    logit_adjustments: np.ndarray = saved_array("lean")

    def compute_logits(self, scores: np.ndarray, domain_indices: np.ndarray) -> np.ndarray:
        """Return calibrated logits for `scores`, shape (n_samples, n_classes)."""
        return self.temperature * scores + self.logit_offsets[domain_indices]


@dataclass(frozen=True, eq=False)
class Calibration:
    """The fitted calibration parameters.

    Attributes:
        temperature: The factor from scores to logits. Higher values give sharper probabilities.
        missing_cell_offsets: From `compute_missing_cell_offsets`, shape (n_domains,).
        grid: The label counts.
        class_counts: The unnormalised class prior of the probabilities: (n_domains, n_classes).
    """

    temperature: float
    missing_cell_offsets: np.ndarray
    grid: LabelGrid
    class_counts: np.ndarray

    @classmethod
    def fit(
        cls, cv_scores: CrossValidationScores, grid: LabelGrid, informs_prior: np.ndarray
    ) -> Self:
        """Calibrate on out-of-fold scores.

        `informs_prior` marks the unlabelled exemplars that count towards their domain's prior.
        """
        plan, samples = cv_scores.plan, cv_scores.plan.samples
        out_of_fold = OutOfFoldScores(
            samples.class_indices[plan.has_cell_score],
            samples.domain_indices[plan.has_cell_score],
            plan.group_ids[plan.has_cell_score],
            cv_scores.scores[plan.has_cell_score[plan.is_scored]],
        )
        temperature = fit_temperature(out_of_fold, grid, samples.features.shape[1])
        offsets = compute_missing_cell_offsets(out_of_fold, grid)

        domain_indices = samples.domain_indices[informs_prior & plan.is_scored]
        cell_offsets = offsets[:, None] * grid.missingness
        scores = cv_scores.scores[informs_prior[plan.is_scored]] + cell_offsets[domain_indices]
        logits = np.where(grid.is_allowed[domain_indices], temperature * scores, -np.inf)
        class_counts = estimate_class_counts(
            compute_softmax(logits),
            grid.impute_class_counts(),
            domain_indices,
            tolerance=grid.hyperparameters.prior_tolerance,
            max_iterations=grid.hyperparameters.prior_max_iterations,
        )
        return cls(temperature, offsets, grid, class_counts)

    def build_transform(self) -> LogitTransform:
        """Return the transform from scores to logits."""
        cell_offsets = self.missing_cell_offsets[:, None] * self.grid.missingness
        log_prior = np.log(self.class_counts)
        logit_offsets = self.temperature * cell_offsets + log_prior
        unlabelled_counts = self.class_counts - self.grid.impute_class_counts()
        return LogitTransform(
            temperature=np.array(self.temperature, np.float32),
            logit_offsets=np.where(self.grid.is_allowed, logit_offsets, _ABSENT_CLASS_LOGIT),
            logit_adjustments=self.grid.compute_log_decision_prior(unlabelled_counts) - log_prior,
        )


def compute_missing_cell_offsets(out_of_fold: OutOfFoldScores, grid: LabelGrid) -> np.ndarray:
    """Return each domain's additive score offset for the classes that it has no labels for.

    Imputed prototypes score lower than fitted ones. The offset compensates, up to a fraction of
    the domain's mean out-of-fold margin between its best observed and best missing class.

    Returns:
        Offsets, shape (n_domains,). Zero for a domain with no missing class or no labels.
    """
    hyperparameters, domain_indices = grid.hyperparameters, out_of_fold.domain_indices
    is_observed, is_missing = grid.coverage == 1, grid.missingness > 0
    observed_scores = mask_scores(out_of_fold.scores, is_observed[domain_indices])
    missing_scores = mask_scores(out_of_fold.scores, is_missing[domain_indices])
    margins = observed_scores.max(axis=1) - missing_scores.max(axis=1)
    is_correct = observed_scores.argmax(axis=1) == out_of_fold.class_indices
    is_usable = is_observed[domain_indices, out_of_fold.class_indices]
    is_usable &= np.any(is_missing, axis=1)[domain_indices]
    # An offset that costs accuracy on the observed classes needs more evidence than a prior does.
    occurrence = grid.estimate_occurrence(2 * hyperparameters.missing_fraction_threshold)

    offsets = np.zeros(len(is_observed), np.float32)
    for domain_index, indices in group_indices(domain_indices, is_usable).items():
        max_offset = hyperparameters.max_offset_fraction * max(float(margins[indices].mean()), 0)
        # An offset below this quantile costs almost no accuracy. A sample that is already
        # misclassified cannot be lost, so it does not limit the offset.
        correct_margins = np.where(is_correct[indices], margins[indices], max_offset)
        quantile = float(np.quantile(correct_margins, hyperparameters.imputation_error_rate))
        offset = max(min(quantile, max_offset), occurrence[domain_index] * max_offset)
        # Missing classes that outnumber the observed ones share the offset, since each of them
        # has a chance to take a sample.
        competition = max(is_missing[domain_index].sum() / is_observed[domain_index].sum(), 1)
        offsets[domain_index] = offset / competition
    return offsets * grid.label_sufficiency.astype(np.float32)


def fit_temperature(out_of_fold: OutOfFoldScores, grid: LabelGrid, feature_count: int) -> float:
    """Return the temperature that minimises the Brier score, with a floor for few groups.

    Unlike the log loss, the Brier score is bounded, so a few wrong labels cannot dominate it. Only
    the classes that a sample's domain has labels for compete.
    """
    hyperparameters, label_counts = grid.hyperparameters, grid.counts
    # At the first value, the cosine of two random directions is one unit of logit. In few
    # dimensions the second is larger: it gives the Gaussian log-likelihood near the domain offset.
    default_temperature = max(math.sqrt(feature_count + 1), hyperparameters.bias_scale**2)
    class_indices, domain_indices = out_of_fold.class_indices, out_of_fold.domain_indices
    is_candidate = (label_counts > 0)[domain_indices]
    candidate_counts = is_candidate.sum(axis=1, dtype=np.float32)
    is_informative = candidate_counts > 1
    if not is_informative.any():
        return default_temperature

    weights = grid.compute_sample_weights(class_indices, domain_indices)
    with np.errstate(divide="ignore"):
        log_priors = np.log(label_counts)[domain_indices]
    # Label smoothing of 1 / (n_samples + 2) keeps the temperature finite on separable data.
    smoothing = 1 / (len(class_indices) + 2)
    targets = smoothing * (is_candidate / candidate_counts[:, None])
    targets[np.arange(len(targets)), class_indices] += 1 - smoothing

    def compute_brier_score(log_temperature: float) -> float:
        logits = math.exp(log_temperature) * out_of_fold.scores + log_priors
        logits -= logits.max(axis=1, keepdims=True)
        errors = normalise_l1(np.exp(np.maximum(logits, _MIN_RELATIVE_LOGIT)))
        errors -= targets
        return float(np.vecdot(errors, errors).astype(np.float64) @ weights)

    # The Brier score plateaus once the softmax saturates, so bracket the minimum by grid search.
    candidates = range(hyperparameters.min_log_temperature, hyperparameters.max_log_temperature + 1)
    start = min(candidates, key=compute_brier_score)
    optimum = scipy.optimize.minimize_scalar(
        compute_brier_score,
        bounds=(start - 1, start + 1),
        method="bounded",
        options={"xatol": _LOG_TEMPERATURE_TOLERANCE},
    )

    # The floor is the posterior mean under a prior at the default, were the estimate zero.
    group_count = compute_kish_sample_size(
        weights[is_informative], out_of_fold.group_ids[is_informative]
    )
    prior_group_count = hyperparameters.temperature_prior_groups
    min_temperature = default_temperature * prior_group_count / (prior_group_count + group_count)
    return max(math.exp(optimum.x), min_temperature)

"""Adapts the discriminant to each domain's unlabelled samples, by one round of self-training.

A ridge regression within the domain learns to move the scores towards soft pseudo-labels. It fits
the errors that the domain's similar samples share, and averages out those of single samples.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from shiftgraph.methods.dataset import UNKNOWN_INDEX, UNLABELLED_INDEX, TrainingSet
from shiftgraph.methods.prototype.classifier import mask_scores
from shiftgraph.methods.prototype.discriminant import Discriminant, encode_one_hot
from shiftgraph.methods.prototype.folds import FoldPlan
from shiftgraph.methods.prototype.label_grid import LabelGrid
from shiftgraph.methods.prototype.unlabelled import UnlabelledAnalysis
from shiftgraph.stats.ridge import RidgeOperator
from shiftgraph.utils.array_math import compute_softmax
from shiftgraph.utils.indexing import group_indices


class _Correction(NamedTuple):
    """What one domain adds to the discriminant's scores of some classes."""

    class_indices: np.ndarray  # (n_adapted_classes,)
    vectors: np.ndarray  # (n_adapted_classes, feature_count + 2)
    out_of_fold_values: np.ndarray  # (n_samples, n_adapted_classes)


def adapt_discriminant(
    discriminant: Discriminant,
    plan: FoldPlan,
    scores: np.ndarray,
    analysis: UnlabelledAnalysis,
    grid: LabelGrid,
) -> tuple[Discriminant, np.ndarray]:
    """Add a correction for each domain that has more unlabelled samples than one neighbourhood.

    Args:
        discriminant: The discriminant that all domains share.
        plan: The exemplars and their folds.
        scores: The out-of-fold scores of the samples in `plan.is_scored`: (n_scored, n_classes).
        analysis: Supplies the prototype classifier, and the reliability of the pseudo-labels.
        grid: The label counts.

    Returns:
        The adapted discriminant, and `scores` with the out-of-fold corrections.
    """
    hyperparameters, samples = grid.hyperparameters, plan.samples
    score_rows = np.cumsum(plan.is_scored) - 1
    is_usable = plan.is_scored & (samples.class_indices != UNKNOWN_INDEX)
    scores, vector_indices = scores.copy(), discriminant.vector_indices.copy()
    vector_blocks, vector_count = [discriminant.vectors], len(discriminant)

    for domain_index, indices in group_indices(samples.domain_indices, is_usable).items():
        unlabelled_count = (samples.class_indices[indices] == UNLABELLED_INDEX).sum()
        rate = _compute_adaptation_rate(domain_index, analysis, grid)
        if unlabelled_count <= hyperparameters.neighbour_count or rate == 0:
            continue
        rows = score_rows[indices]
        fold_masks = [fold.is_held_out[indices] for fold in plan.folds]
        domain_samples = samples[indices]
        # All the labels give the best pseudo-labels, but a labelled sample needs a held-out score.
        domain_scores = np.where(
            domain_samples.has_class[:, None],
            scores[rows],
            discriminant.blend_scores(
                analysis.classifier.compute_scores(domain_samples),
                domain_samples.features,
                domain_samples.domain_indices,
            ),
        )
        correction = _fit_correction(discriminant, domain_samples, domain_scores, fold_masks, grid)

        class_indices = correction.class_indices
        vector_blocks.append(discriminant.vectors[class_indices] + rate * correction.vectors)
        vector_indices[domain_index, class_indices] = vector_count + np.arange(len(class_indices))
        vector_count += len(class_indices)
        score_weight = rate * discriminant.domain_weights[domain_index]
        scores[np.ix_(rows, class_indices)] += score_weight * correction.out_of_fold_values

    vectors = np.concatenate(vector_blocks)
    return replace(discriminant, vectors=vectors, vector_indices=vector_indices), scores


def _compute_adaptation_rate(
    domain_index: int, analysis: UnlabelledAnalysis, grid: LabelGrid
) -> float:
    """Return the fraction of its correction that a domain gets."""
    if analysis.balance.is_dominated[domain_index]:
        return 0
    if grid.has_labels[domain_index]:
        # Pseudo-labels add little to sufficient labels, and bias the estimate of the class prior.
        return float(1 - grid.label_sufficiency[domain_index])
    reliability = analysis.update.reliabilities.get(domain_index, 0)
    return min(reliability / grid.hyperparameters.min_reliability, 1)


def _fit_correction(
    discriminant: Discriminant,
    samples: TrainingSet,
    scores: np.ndarray,
    fold_masks: list[np.ndarray],
    grid: LabelGrid,
) -> _Correction:
    """Regress labels and soft pseudo-labels minus `scores` on one domain's centred `samples`."""
    hyperparameters, has_class = grid.hyperparameters, samples.has_class
    allowed_scores = mask_scores(scores, grid.is_allowed[samples.domain_indices[0]])
    targets = compute_softmax(hyperparameters.pseudo_label_temperature * allowed_scores)
    targets[has_class] = encode_one_hot(samples.class_indices[has_class], samples.class_count)
    # No more classes than samples are adapted, so many domains and classes keep a model small.
    class_indices = np.argsort(-targets.sum(axis=0), kind="stable")[: len(samples)]
    residuals = (targets - scores)[:, class_indices]
    # Without an intercept, a class that dominates the samples gains nothing from its frequency.
    residuals -= residuals.mean(axis=0)

    regressors = discriminant.compute_regressors(samples.features, samples.domain_indices)
    centre = regressors.mean(axis=0)
    regressors -= centre
    operator = RidgeOperator.from_features(regressors, hyperparameters.adaptation_penalty)
    coefficients = operator.matrix @ residuals

    out_of_fold_values = np.zeros_like(residuals)
    for indices in map(np.flatnonzero, fold_masks):
        fold_coefficients = operator.remove_samples(coefficients, indices, residuals[indices])
        out_of_fold_values[indices] = regressors[indices] @ fold_coefficients
    coefficients[-1] -= centre @ coefficients
    return _Correction(class_indices, coefficients.T, out_of_fold_values)

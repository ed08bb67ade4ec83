"""Fits the discriminant to all labels and in each fold, and blends it into the fold scores."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from shiftgraph.methods.prototype.cross_validation import CrossValidationScores
from shiftgraph.methods.prototype.discriminant import Discriminant, DiscriminantRegression
from shiftgraph.methods.prototype.domain_adaptation import adapt_discriminant
from shiftgraph.methods.prototype.label_grid import LabelGrid
from shiftgraph.methods.prototype.unlabelled import UnlabelledAnalysis
from shiftgraph.methods.prototype.whitening import WhiteningTransform


class DiscriminantFit(NamedTuple):
    """The result of `fit_discriminant`.

    Attributes:
        discriminant: Fitted to all the labels, and adapted to the unlabelled samples.
        cv_scores: The cross-validation, whose `scores` now include the discriminant.
        unadapted_scores: The same without the adaptation to unlabelled samples.
        fold_regressions: One for each of `cv_scores.fold_models`.
    """

    discriminant: Discriminant
    cv_scores: CrossValidationScores
    unadapted_scores: CrossValidationScores
    fold_regressions: list[DiscriminantRegression]


def fit_discriminant(
    cv_scores: CrossValidationScores, analysis: UnlabelledAnalysis, grid: LabelGrid
) -> DiscriminantFit:
    """Fit the discriminant with the domain offsets of the prototype classifiers.

    A single class has nothing to discriminate, so its discriminant is empty.
    """
    plan, samples, classifier = cv_scores.plan, cv_scores.plan.samples, analysis.classifier
    if samples.class_count == 1:
        return DiscriminantFit(Discriminant.create_empty(), cv_scores, cv_scores, [])

    scores, fold_regressions = cv_scores.scores.copy(), []
    for fold_model in cv_scores.fold_models:
        fold = fold_model.fold
        regression = DiscriminantRegression.fit(
            samples[samples.has_class & ~fold.is_held_out],
            replace(grid, counts=fold.cells.to_count_grid(*samples.grid_shape)),
            build_template(fold_model.whitening, fold_model.domain_offsets, analysis, grid),
        )
        fold_regressions.append(regression)
        held_out = samples[fold.is_held_out & plan.is_scored]
        score_rows = fold.is_held_out[plan.is_scored]
        scores[score_rows] = regression.build_discriminant().blend_scores(
            scores[score_rows], held_out.features, held_out.domain_indices
        )

    domain_offsets = classifier.prototypes.domain_offsets
    template = build_template(classifier.whitening, domain_offsets, analysis, grid)
    regression = DiscriminantRegression.fit(samples[samples.has_class], grid, template)
    discriminant, adapted_scores = adapt_discriminant(
        regression.build_discriminant(), plan, scores, analysis, grid
    )
    return DiscriminantFit(
        discriminant,
        replace(cv_scores, scores=adapted_scores),
        replace(cv_scores, scores=scores),
        fold_regressions,
    )


def build_template(
    whitening: WhiteningTransform,
    domain_offsets: np.ndarray,
    analysis: UnlabelledAnalysis,
    grid: LabelGrid,
) -> Discriminant:
    """Return a discriminant without vectors, which standardises as `whitening` does.

    A domain's centre is its whitened offset in `domain_offsets`. With few labels that is noisy, so
    it moves towards the mean of the domain's unlabelled samples, where `analysis` has one.
    """
    hyperparameters = grid.hyperparameters
    domain_count, class_count = grid.counts.shape

    def compute_prior_weights(pseudo_count: float) -> np.ndarray:
        return (pseudo_count / (pseudo_count + grid.labels_per_cell)).astype(np.float32)

    centres = whitening.invert(domain_offsets)
    mean_weights = compute_prior_weights(hyperparameters.unlabelled_mean_pseudo_count)
    for domain_index, mean in analysis.balance.means.items():
        centres[domain_index] += mean_weights[domain_index] * (mean - centres[domain_index])
    relative_weights = compute_prior_weights(hyperparameters.discriminant_pseudo_count)
    return replace(
        Discriminant.create_empty(),
        domain_centres=centres,
        feature_scales=whitening.feature_scales,
        domain_weights=hyperparameters.max_discriminant_weight * relative_weights,
        vector_indices=np.tile(np.arange(class_count), (domain_count, 1)),
    )

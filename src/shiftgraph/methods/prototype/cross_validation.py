"""Out-of-fold scores of the prototype classifier, and selection of the shrinkage."""

from dataclasses import dataclass

import numpy as np

from shiftgraph.methods.dataset import TrainingSet
from shiftgraph.methods.prototype.classifier import (
    PrototypeClassifier,
    SelfTrainingUpdate,
    fit_whitening,
    mask_scores,
)
from shiftgraph.methods.prototype.folds import Fold, FoldPlan
from shiftgraph.methods.prototype.hyperparameters import Hyperparameters
from shiftgraph.methods.prototype.whitening import WhiteningTransform, normalise_with_bias


@dataclass(frozen=True, eq=False)
class FoldModel:
    """The feature space of one fold's classifier. The prototypes are large, and are not kept."""

    fold: Fold
    whitening: WhiteningTransform
    domain_offsets: np.ndarray

    def compute_unit_features(self, samples: TrainingSet) -> np.ndarray:
        """Return unit vectors in the fold's space, shape (n_samples, feature_count + 1)."""
        whitened = self.whitening.apply(samples.features)
        return normalise_with_bias(whitened - self.domain_offsets[samples.domain_indices])


@dataclass(frozen=True, eq=False)
class CrossValidationScores:
    """The result of `cross_validate`.

    Attributes:
        fold_models: One for each of `plan.folds`.
        cosines: For the samples in `plan.is_scored`, shape (n_scored, n_classes).
        scores: `cosines` plus the sample-size offsets. `fit_discriminant` blends its own in.
        is_correct: Which samples in `plan.has_cell_score` have their own class as the best of
            their domain's observed classes, shape (n_samples,).
    """

    plan: FoldPlan
    shrinkage: float
    fold_models: list[FoldModel]
    cosines: np.ndarray
    scores: np.ndarray
    is_correct: np.ndarray

    def compute_accuracy(self) -> float:
        """Return the accuracy on the tested samples, or 1 if there are none."""
        has_cell_score = self.plan.has_cell_score
        return float(self.is_correct[has_cell_score].mean()) if has_cell_score.any() else 1

    def compute_max_cosines(self) -> np.ndarray:
        """Return each sample's highest cosine, or NaN if it is not scored: shape (n_samples,)."""
        return self._compute_row_maxima(self.cosines)

    def compute_max_scores(self) -> np.ndarray:
        """Return each sample's highest score, or NaN if it is not scored: shape (n_samples,)."""
        return self._compute_row_maxima(self.scores)

    def _compute_row_maxima(self, values: np.ndarray) -> np.ndarray:
        maxima = np.full(len(self.plan.samples), np.nan, np.float32)
        maxima[self.plan.is_scored] = values.max(axis=1)
        return maxima


def cross_validate(
    plan: FoldPlan,
    shrinkage: float,
    hyperparameters: Hyperparameters,
    update: SelfTrainingUpdate,
    whitenings: list[WhiteningTransform] | None = None,
) -> CrossValidationScores:
    """Fit a classifier for each fold of `plan`, and score the fold's held-out samples.

    `whitenings` supplies each fold's transform, if an earlier call has already fitted it.
    """
    samples, is_scored = plan.samples, plan.is_scored
    cosines, scores = np.empty((2, is_scored.sum(), samples.class_count), np.float32)
    is_correct = np.zeros(len(samples), bool)
    fold_models = []
    for fold_index, fold in enumerate(plan.folds):
        fold_update = update.exclude_fold(samples.fold_hashes[fold.is_held_out])
        if whitenings is None:
            whitening = fit_whitening(fold.cells, fold.scatter, shrinkage, hyperparameters, update)
        else:
            whitening = whitenings[fold_index]
        classifier = PrototypeClassifier.fit(
            fold.cells, whitening, plan.is_allowed, hyperparameters, fold_update
        )
        fold_models.append(FoldModel(fold, whitening, classifier.prototypes.domain_offsets))

        held_out = samples[fold.is_held_out & is_scored]
        fold_cosines = classifier.compute_cosines(held_out)
        fold_scores = fold_cosines + classifier.sample_size_offsets[held_out.domain_indices]
        cosines[fold.is_held_out[is_scored]] = fold_cosines
        scores[fold.is_held_out[is_scored]] = fold_scores
        observed_scores = mask_scores(fold_scores, classifier.is_observed[held_out.domain_indices])
        is_correct[fold.is_held_out & is_scored] = (
            observed_scores.argmax(axis=1) == held_out.class_indices
        )
    is_correct &= plan.has_cell_score
    return CrossValidationScores(plan, shrinkage, fold_models, cosines, scores, is_correct)


def select_shrinkage(plan: FoldPlan, hyperparameters: Hyperparameters) -> CrossValidationScores:
    """Return the scores of the strongest shrinkage that is about as accurate as the best one.

    Stronger shrinkage transfers better to other domains. The comparison is paired, like the
    one-standard-error rule (Breiman et al., 1984) with `shrinkage_tolerance` standard errors.
    """
    no_update = SelfTrainingUpdate()
    if len(plan.folds) > 1:
        first_fold = plan.select_first_fold()
        if first_fold.has_cell_score.sum() > hyperparameters.single_fold_sample_count:
            shrinkage = select_shrinkage(first_fold, hyperparameters).shrinkage
            return cross_validate(plan, shrinkage, hyperparameters, no_update)

    candidates = [
        cross_validate(plan, shrinkage, hyperparameters, no_update)
        for shrinkage in sorted(hyperparameters.shrinkage_candidates)
    ]
    best = max(candidates, key=lambda candidate: candidate.is_correct.sum())

    def is_within_tolerance(candidate: CrossValidationScores) -> bool:
        extra_errors = best.is_correct.sum() - candidate.is_correct.sum()
        standard_error = np.sqrt((best.is_correct != candidate.is_correct).sum())
        return bool(extra_errors <= hyperparameters.shrinkage_tolerance * standard_error)

    return next(filter(is_within_tolerance, reversed(candidates)))


def apply_self_training(
    supervised: CrossValidationScores, update: SelfTrainingUpdate, hyperparameters: Hyperparameters
) -> CrossValidationScores:
    """Repeat the `supervised` cross-validation with what the unlabelled samples add."""
    if update.is_empty:
        return supervised
    whitenings = None
    if not update.scatter_sample_count:
        whitenings = [fold_model.whitening for fold_model in supervised.fold_models]
    return cross_validate(
        supervised.plan, supervised.shrinkage, hyperparameters, update, whitenings
    )

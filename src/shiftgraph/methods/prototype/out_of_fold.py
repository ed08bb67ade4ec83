"""Out-of-fold predictions: each fold's scores, with the final calibration and thresholds."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from shiftgraph.methods.dataset import UNKNOWN_INDEX
from shiftgraph.methods.out_of_fold import OutOfFoldPredictions
from shiftgraph.methods.prototype.calibration import Calibration
from shiftgraph.methods.prototype.cell_masking import CellMask, iterate_cell_masks
from shiftgraph.methods.prototype.classifier import PrototypeClassifier
from shiftgraph.methods.prototype.cross_validation import CrossValidationScores
from shiftgraph.methods.prototype.discriminant import DiscriminantRegression
from shiftgraph.methods.prototype.discriminant_fitting import build_template
from shiftgraph.methods.prototype.hyperparameters import Hyperparameters
from shiftgraph.methods.prototype.network import PrototypeNetwork
from shiftgraph.methods.prototype.rejection import compute_imputed_thresholds
from shiftgraph.methods.prototype.unlabelled import UnlabelledAnalysis
from shiftgraph.stats.clustering import cluster_novel_samples
from shiftgraph.utils.array_math import normalise_l1


class _SampleScores(NamedTuple):
    """The scores of some exemplars. The fields are those of `OutOfFoldPredictions`."""

    sample_indices: np.ndarray
    cell_in_train: np.ndarray
    logits: np.ndarray
    logit_adjustment: np.ndarray
    unknown_score: np.ndarray


@dataclass(frozen=True, eq=False)
class OutOfFoldPredictor:
    """Predicts the labelled exemplars as if the final model had not been fitted to them.

    Attributes:
        cv_scores: The cross-validation that includes self-training and the discriminant.
        fold_regressions: The discriminant of each fold.
        analysis: What the unlabelled samples added to the labels.
        calibration: The final model's calibration.
        network: The final model.
        knn_scores: Each exemplar's out-of-fold k-NN novelty score.
        median_bias_coordinate: See `compute_imputed_thresholds`.
    """

    cv_scores: CrossValidationScores
    fold_regressions: list[DiscriminantRegression]
    analysis: UnlabelledAnalysis
    calibration: Calibration
    network: PrototypeNetwork
    knn_scores: np.ndarray
    median_bias_coordinate: float
    hyperparameters: Hyperparameters

    def predict(self) -> OutOfFoldPredictions:
        """Return the predictions for the observed cells, with those for masked cells attached."""
        label_counts = self.calibration.grid.counts
        masks = iterate_cell_masks(self.cv_scores, label_counts, self.hyperparameters)
        masked = None
        if masked_scores := [self._score_masked_cells(mask) for mask in masks]:
            columns = (np.concatenate(parts) for parts in zip(*masked_scores, strict=True))
            masked = self._build_predictions(_SampleScores(*columns))
        return replace(
            self._build_predictions(self._score_observed_cells()),
            near_duplicate_count=self.cv_scores.plan.near_duplicate_count,
            masked=masked,
        )

    def _score_observed_cells(self) -> _SampleScores:
        plan, transform = self.cv_scores.plan, self.network.logit_transform
        indices = np.flatnonzero(plan.is_reported)
        domain_indices = plan.samples.domain_indices[indices]
        score_rows = plan.is_reported[plan.is_scored]
        return _SampleScores(
            sample_indices=indices,
            cell_in_train=plan.has_cell_score[indices],
            logits=transform.compute_logits(self.cv_scores.scores[score_rows], domain_indices),
            logit_adjustment=transform.logit_adjustments[domain_indices],
            unknown_score=self.network.rejection_rule.compute_unknown_score(
                self.cv_scores.cosines[score_rows],
                domain_indices,
                domain_is_given=np.ones(len(indices), bool),
                knn_scores=self.knn_scores[indices],
                labelled_unknown_cosines=self._compute_labelled_unknown_cosines()[indices],
            ),
        )

    def _score_masked_cells(self, mask: CellMask) -> _SampleScores:
        """Refit a fold without the masked cells, and score those cells' samples."""
        plan, fold_model = self.cv_scores.plan, self.cv_scores.fold_models[mask.fold_index]
        fold, queries = fold_model.fold, plan.samples[mask.sample_indices]
        domain_indices = queries.domain_indices
        classifier = PrototypeClassifier.fit(
            fold.cells[~mask.is_masked[fold.cells.domain_indices, fold.cells.class_indices]],
            fold_model.whitening,
            plan.is_allowed,
            self.hyperparameters,
            self.analysis.update.exclude_fold(plan.samples.fold_hashes[fold.is_held_out]),
        )
        corrections = self._compute_masking_corrections(classifier, mask.is_masked)
        cosines = classifier.compute_cosines(queries) * corrections[domain_indices]

        calibration = self._mask_calibration(mask.is_masked)
        domain_offsets = classifier.prototypes.domain_offsets
        template = build_template(
            fold_model.whitening, domain_offsets, self.analysis, calibration.grid
        )
        regression = replace(self.fold_regressions[mask.fold_index], template=template)
        scores = regression.build_discriminant(mask.is_masked).blend_scores(
            cosines + classifier.sample_size_offsets[domain_indices],
            queries.features,
            domain_indices,
        )
        transform = calibration.build_transform()
        min_imputed_cosines = compute_imputed_thresholds(
            classifier, self.median_bias_coordinate, self.hyperparameters.min_match
        )
        rejection_rule = replace(
            self.network.rejection_rule,
            is_observed=classifier.is_observed,
            min_imputed_cosines=min_imputed_cosines,
        )
        return _SampleScores(
            sample_indices=mask.sample_indices,
            cell_in_train=np.zeros(len(queries), bool),
            logits=transform.compute_logits(scores, domain_indices),
            logit_adjustment=transform.logit_adjustments[domain_indices],
            unknown_score=rejection_rule.compute_unknown_score(
                cosines,
                domain_indices,
                domain_is_given=np.ones(len(queries), bool),
                knn_scores=self.knn_scores[mask.sample_indices],
            ),
        )

    def _mask_calibration(self, is_masked: np.ndarray) -> Calibration:
        """Return the calibration that the model would have without the masked cells' labels."""
        grid = self.calibration.grid.remove_cells(is_masked)
        # A domain without missing cells has no offset of its own, so it takes the others' mean.
        offsets = self.calibration.missing_cell_offsets
        mean_offset = offsets[offsets > 0].mean() if (offsets > 0).any() else 0
        return Calibration(
            temperature=self.calibration.temperature,
            missing_cell_offsets=np.where(offsets > 0, offsets, mean_offset),
            grid=grid,
            class_counts=grid.impute_class_counts(),
        )

    def _compute_masking_corrections(
        self, classifier: PrototypeClassifier, is_masked: np.ndarray
    ) -> np.ndarray:
        """Return factors that raise the masked cells' cosines to those of real missing cells.

        A masked cell's class is observed in one domain fewer, which weakens its prototype. The
        factor is at most sqrt(n / (n - 1)), the gain from averaging n domains instead of n - 1.
        """
        is_observed, is_missing = (
            self.analysis.classifier.is_observed,
            self.analysis.classifier.is_missing,
        )
        missing_cell_cosine = self.network.prototypes.expected_cosines[is_missing].mean()
        factors = np.maximum(missing_cell_cosine / classifier.prototypes.expected_cosines, 1)
        domain_counts = is_observed.sum(axis=0, dtype=np.float32)
        max_factors = np.sqrt(domain_counts / np.maximum(domain_counts - 1, 1))
        return np.where(is_masked, np.minimum(factors, max_factors), 1)

    def _compute_labelled_unknown_cosines(self) -> np.ndarray:
        """Return each exemplar's highest cosine to the other folds' clusters labelled `unknown`."""
        samples = self.cv_scores.plan.samples
        parameters = replace(self.hyperparameters.novel_clustering, min_cluster_size=1)
        max_cosines = np.full(len(samples), -np.inf, np.float32)
        for fold_model in self.cv_scores.fold_models:
            is_held_out = fold_model.fold.is_held_out
            is_labelled_unknown = ~is_held_out & (samples.class_indices == UNKNOWN_INDEX)
            if not is_labelled_unknown.any():
                continue
            unit_features = fold_model.compute_unit_features(samples)
            is_known = ~is_held_out & samples.has_class
            centroids = cluster_novel_samples(
                unit_features[is_labelled_unknown],
                unit_features[is_known],
                samples.class_indices[is_known],
                parameters,
            )
            max_cosines[is_held_out] = (unit_features[is_held_out] @ centroids.T).max(axis=1)
        return max_cosines

    def _build_predictions(self, scores: _SampleScores) -> OutOfFoldPredictions:
        samples, grid = self.cv_scores.plan.samples, self.calibration.grid
        class_indices = samples.class_indices[scores.sample_indices]
        domain_indices = samples.domain_indices[scores.sample_indices]
        return OutOfFoldPredictions(
            **scores._asdict(),
            class_indices=class_indices,
            domain_indices=domain_indices,
            fold_hashes=samples.fold_hashes[scores.sample_indices],
            weights=grid.compute_sample_weights(class_indices, domain_indices),
            label_counts=grid.counts,
            class_prior=normalise_l1(self.calibration.class_counts),
        )

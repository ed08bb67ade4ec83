"""The stages of a fit of the default method, from pooled statistics to a predictor."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from shiftgraph.methods.dataset import UNKNOWN_INDEX, TrainingSet
from shiftgraph.methods.inference import DomainClassifier, Predictor
from shiftgraph.methods.out_of_fold import OutOfFoldPredictions
from shiftgraph.methods.prototype.calibration import Calibration
from shiftgraph.methods.prototype.cross_validation import apply_self_training, select_shrinkage
from shiftgraph.methods.prototype.discriminant_fitting import fit_discriminant
from shiftgraph.methods.prototype.folds import build_fold_plan
from shiftgraph.methods.prototype.hyperparameters import Hyperparameters
from shiftgraph.methods.prototype.knn_novelty import fit_knn_reference_set
from shiftgraph.methods.prototype.label_grid import LabelGrid
from shiftgraph.methods.prototype.network import PrototypeNetwork
from shiftgraph.methods.prototype.out_of_fold import OutOfFoldPredictor
from shiftgraph.methods.prototype.pooling import PooledStatistics
from shiftgraph.methods.prototype.rejection import fit_rejection_rule
from shiftgraph.methods.prototype.unlabelled import UnlabelledAnalysis, analyse_unlabelled
from shiftgraph.stats.clustering import cluster_novel_samples, compute_cluster_centroids


@dataclass(frozen=True, eq=False)
class FitDiagnostics:
    """What cross-validation measured during a fit. It is saved, but inference never reads it."""

    shrinkage: float
    out_of_fold: OutOfFoldPredictions

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays under their keys in a model file."""
        return {"shrinkage": np.array(self.shrinkage, np.float64), **self.out_of_fold.to_arrays()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        """Invert `to_arrays`."""
        return cls(float(arrays["shrinkage"]), OutOfFoldPredictions.from_arrays(arrays))


def fit_prototype_model(
    pooled: PooledStatistics,
    hyperparameters: Hyperparameters,
    false_unknown_rate: float,
    expects_new_domains: bool,
) -> tuple[Predictor, FitDiagnostics]:
    """Fit the default method. The result is a deterministic function of the arguments.

    Args:
        pooled: The training state, pooled over domains.
        hyperparameters: The constants of the algorithm.
        false_unknown_rate: The fraction of known samples that may be rejected as `unknown`.
        expects_new_domains: Whether a sample without a given domain may come from a new one.
    """
    # The cosine test and the k-NN test each get half of the false positive budget.
    false_positive_rate = false_unknown_rate / 2

    # 1. Assign folds, keeping groups and near-duplicates together.
    plan = build_fold_plan(pooled, hyperparameters)
    samples = plan.samples

    # 2. Choose the whitening shrinkage by cross-validation on the labels alone.
    cv_scores = select_shrinkage(plan, hyperparameters)

    # 3. Fit the classifier, with self-training on the unlabelled samples, and cross-validate it.
    analysis = analyse_unlabelled(pooled, cv_scores, false_positive_rate, hyperparameters)
    classifier = analysis.classifier
    cv_scores = apply_self_training(cv_scores, analysis.update, hyperparameters)

    # 4. Fit the discriminant, and adapt it to the unlabelled samples.
    label_counts = pooled.cells.to_count_grid(*samples.grid_shape)
    grid = LabelGrid(label_counts, pooled.is_allowed, pooled.is_declared, hyperparameters)
    discriminant_fit = fit_discriminant(cv_scores, analysis, grid)
    cv_scores = discriminant_fit.cv_scores

    # 5. Calibrate the probabilities.
    calibration = Calibration.fit(cv_scores, grid, analysis.informs_prior)

    # 6. Cluster the novel samples, and set the thresholds for `unknown`.
    feature_summary = _summarise_unit_features(samples, analysis, hyperparameters)
    max_cosines = cv_scores.compute_max_cosines()
    rejection_rule = fit_rejection_rule(
        plan,
        max_cosines,
        pooled.is_synthetic,
        analysis,
        feature_summary.median_bias_coordinate,
        false_positive_rate,
        expects_new_domains,
    )
    is_rejected_by_cosine = max_cosines < rejection_rule.min_cosines[samples.domain_indices]
    knn_references, knn_scores = fit_knn_reference_set(
        discriminant_fit.unadapted_scores, analysis, is_rejected_by_cosine, false_positive_rate
    )

    # 7. Assemble the predictor.
    network = PrototypeNetwork(
        neighbour_count=hyperparameters.neighbour_count,
        whitening=classifier.whitening,
        prototypes=classifier.prototypes,
        sample_size_offsets=classifier.sample_size_offsets,
        discriminant=discriminant_fit.discriminant,
        logit_transform=calibration.build_transform(),
        rejection_rule=rejection_rule,
        knn_references=knn_references,
        unknown_centroids=feature_summary.unknown_centroids,
    )
    domain_classifier = DomainClassifier.fit(
        pooled.cells, samples[~samples.has_class], hyperparameters.domain_k_means
    )
    predictor = Predictor(network, domain_classifier, feature_summary.cluster_centroids)

    # 8. Predict the labelled samples out of fold, for accuracy estimates, policies and counts.
    out_of_fold = OutOfFoldPredictor(
        cv_scores=cv_scores,
        fold_regressions=discriminant_fit.fold_regressions,
        analysis=analysis,
        calibration=calibration,
        network=network,
        knn_scores=knn_scores,
        median_bias_coordinate=feature_summary.median_bias_coordinate,
        hyperparameters=hyperparameters,
    ).predict()
    return predictor, FitDiagnostics(cv_scores.shrinkage, out_of_fold)


class _UnitFeatureSummary(NamedTuple):
    median_bias_coordinate: float  # of the exemplars
    unknown_centroids: np.ndarray  # of the samples labelled `unknown`, which reject similar samples
    cluster_centroids: np.ndarray  # which assign a rejected sample to a cluster


def _summarise_unit_features(
    samples: TrainingSet, analysis: UnlabelledAnalysis, hyperparameters: Hyperparameters
) -> _UnitFeatureSummary:
    """Compute everything that needs the exemplars' unit features, which are too large to keep."""
    unit_features = analysis.classifier.compute_unit_features(samples)
    known_features = unit_features[samples.has_class]
    known_classes = samples.class_indices[samples.has_class]
    is_labelled_unknown = samples.class_indices == UNKNOWN_INDEX
    parameters = hyperparameters.novel_clustering
    return _UnitFeatureSummary(
        median_bias_coordinate=float(np.quantile(unit_features[:, -1], 0.5, method="lower")),
        unknown_centroids=cluster_novel_samples(
            unit_features[is_labelled_unknown],
            known_features,
            known_classes,
            replace(parameters, min_cluster_size=1),
        ),
        cluster_centroids=compute_cluster_centroids(
            unit_features[analysis.is_novel | is_labelled_unknown],
            known_features,
            known_classes,
            parameters,
        ),
    )

"""Sorts the unlabelled samples into observed classes, missing classes and novel classes."""

from dataclasses import dataclass

import numpy as np

from shiftgraph.methods.dataset import UNKNOWN_INDEX, UNLABELLED_INDEX, TrainingSet
from shiftgraph.methods.prototype.classifier import (
    PrototypeClassifier,
    SelfTrainingUpdate,
    fit_whitening,
)
from shiftgraph.methods.prototype.cross_validation import CrossValidationScores
from shiftgraph.methods.prototype.hyperparameters import Hyperparameters
from shiftgraph.methods.prototype.pool_balance import PoolBalance, assess_pool_balance
from shiftgraph.methods.prototype.pooling import PooledStatistics
from shiftgraph.methods.prototype.pseudo_labels import (
    CandidatePool,
    assign_pseudo_labels,
    estimate_initial_update,
)
from shiftgraph.methods.prototype.pu_learning import compute_pu_scores, detect_pu_outliers
from shiftgraph.stats.clustering import cluster_novel_samples
from shiftgraph.utils.indexing import group_indices


@dataclass(frozen=True, eq=False)
class UnlabelledAnalysis:
    """The result of `analyse_unlabelled`. The last axis of each array is the pooled exemplars.

    Attributes:
        classifier: Fitted to all the labels and `update`.
        update: What self-training adds to the labels.
        pu_scores: From `compute_pu_scores`.
        match_margins: From `assign_pseudo_labels`. NaN for samples that were not candidates.
        is_novel: The unlabelled samples that are of no known class.
        informs_prior: The unlabelled samples from which their domain's class prior is estimated.
        balance: Whether each domain's unlabelled samples mix the classes.
    """

    classifier: PrototypeClassifier
    update: SelfTrainingUpdate
    pu_scores: np.ndarray
    match_margins: np.ndarray
    is_novel: np.ndarray
    informs_prior: np.ndarray
    balance: PoolBalance

    @property
    def in_missing_class(self) -> np.ndarray:
        """The unlabelled samples that match a class that their domain has no labels for."""
        return self.match_margins >= 0


def analyse_unlabelled(
    pooled: PooledStatistics,
    supervised: CrossValidationScores,
    false_positive_rate: float,
    hyperparameters: Hyperparameters,
) -> UnlabelledAnalysis:
    """Fit the final classifier, with self-training on the samples that the labels do not explain.

    Args:
        pooled: The training statistics.
        supervised: The cross-validation on the labels alone, which also gives the shrinkage.
        false_positive_rate: The significance level of each domain's PU test.
        hyperparameters: The constants.
    """
    samples = supervised.plan.samples

    def fit_classifier(update: SelfTrainingUpdate) -> PrototypeClassifier:
        whitening = fit_whitening(
            pooled.cells, pooled.scatter, supervised.shrinkage, hyperparameters, update
        )
        return PrototypeClassifier.fit(
            pooled.cells, whitening, pooled.is_allowed, hyperparameters, update
        )

    update = SelfTrainingUpdate()
    classifier = fit_classifier(update)
    is_observed = classifier.is_observed
    balance = assess_pool_balance(samples, classifier)
    is_outlier, pu_scores = _find_outliers(
        supervised, is_observed, false_positive_rate, hyperparameters
    )
    # In a domain that has labels for every class, an outlier can only be novel.
    is_novel = is_outlier & ~np.any(classifier.is_missing, axis=1)[samples.domain_indices]
    candidates = group_indices(samples.domain_indices, is_outlier & ~is_novel)
    pools = [CandidatePool(key, indices, samples[indices]) for key, indices in candidates.items()]

    match_margins = np.full(len(samples), np.nan, np.float32)
    if pools:
        update = estimate_initial_update(pools, classifier, balance, supervised.compute_accuracy())
        if update.scatter_sample_count:
            classifier = fit_classifier(update)
        elif update.domain_means:
            classifier = classifier.refit(update)
        novel_centroids = _cluster_novel_outliers(samples, is_novel, classifier)
        classifier, update, match_margins = assign_pseudo_labels(
            pools, classifier, update, novel_centroids, samples
        )
    is_novel |= match_margins < 0

    is_reliable = classifier.has_labels.copy()
    for domain_index, reliability in update.reliabilities.items():
        is_reliable[domain_index] |= reliability > hyperparameters.min_reliability
    is_unlabelled = samples.class_indices == UNLABELLED_INDEX
    informs_prior = is_unlabelled & ~is_novel & is_reliable[samples.domain_indices]
    return UnlabelledAnalysis(
        classifier, update, pu_scores, match_margins, is_novel, informs_prior, balance
    )


def _find_outliers(
    supervised: CrossValidationScores,
    is_observed: np.ndarray,
    false_positive_rate: float,
    hyperparameters: Hyperparameters,
) -> tuple[np.ndarray, np.ndarray]:
    """Return which unlabelled samples their domain's labels do not explain, and the PU scores.

    In a domain without labels all are outliers. A domain with no more unlabelled samples than one
    neighbourhood has none, because so few cannot show a structure.
    """
    plan, samples = supervised.plan, supervised.plan.samples
    is_unlabelled = samples.class_indices == UNLABELLED_INDEX
    unlabelled_counts = np.bincount(
        samples.domain_indices[is_unlabelled], minlength=samples.domain_count
    )
    in_large_domain = (unlabelled_counts > hyperparameters.neighbour_count)[samples.domain_indices]
    in_labelled_domain = np.any(is_observed, axis=1)[samples.domain_indices]
    is_outlier = is_unlabelled & in_large_domain & ~in_labelled_domain

    is_compared = in_large_domain & in_labelled_domain & (samples.class_indices != UNKNOWN_INDEX)
    domains = list(group_indices(samples.domain_indices, is_compared).values())
    pu_scores, top_class_indices = compute_pu_scores(supervised, is_observed, domains)
    for indices in domains:
        is_outlier[indices] = detect_pu_outliers(
            pu_scores[-1, indices],
            samples.class_indices[indices],
            top_class_indices[indices],
            plan.duplicate_counts[indices],
            false_positive_rate,
            hyperparameters.pu_density_ratio,
        )
    return is_outlier, pu_scores


def _cluster_novel_outliers(
    samples: TrainingSet, is_novel: np.ndarray, classifier: PrototypeClassifier
) -> np.ndarray:
    """Return the unit centroids of the clusters among the samples in `is_novel`."""
    novel_features = classifier.compute_unit_features(samples[is_novel])
    if not len(novel_features):
        return novel_features
    labelled = samples[samples.has_class]
    return cluster_novel_samples(
        novel_features,
        classifier.compute_unit_features(labelled),
        labelled.class_indices,
        classifier.hyperparameters.novel_clustering,
    )

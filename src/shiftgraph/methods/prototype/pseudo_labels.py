"""Self-training: outliers are pseudo-labelled with the classes that their domain has no labels for.

A sample's *match* is the cosine of its graph-smoothed features to the best such class, relative to
the best-matching sample of that class. Samples with a low match are of a novel class.
"""

from dataclasses import dataclass, replace

import numpy as np

from shiftgraph.methods.dataset import UNLABELLED_INDEX, TrainingSet
from shiftgraph.methods.prototype.classifier import (
    PrototypeClassifier,
    SelfTrainingUpdate,
    mask_scores,
)
from shiftgraph.methods.prototype.hyperparameters import Hyperparameters
from shiftgraph.methods.prototype.pool_balance import PoolBalance
from shiftgraph.methods.prototype.whitening import normalise_with_bias
from shiftgraph.stats.knn_graph import KnnGraph
from shiftgraph.utils.array_math import normalise_l2


@dataclass(frozen=True, eq=False)
class CandidatePool:
    """A domain's pseudo-label candidates: its PU outliers, or all its samples if it lacks labels.

    Attributes:
        domain_index: The domain.
        indices: The candidates' indices among the pooled exemplars.
        samples: The candidates.
    """

    domain_index: int
    indices: np.ndarray
    samples: TrainingSet

    def build_graph(self, classifier: PrototypeClassifier) -> KnnGraph:
        """Return the candidates' k-NN graph in the classifier's whitened space."""
        return KnnGraph.from_features(
            classifier.whitening.apply(self.samples.features),
            self.samples.fold_hashes,
            classifier.hyperparameters.neighbour_count,
        )


def estimate_initial_update(
    pools: list[CandidatePool],
    classifier: PrototypeClassifier,
    balance: PoolBalance,
    cv_accuracy: float,
) -> SelfTrainingUpdate:
    """Return what the pools show without pseudo-labels: reliabilities, domain means and scatter.

    A domain's reliability is `cv_accuracy` times the agreement between each candidate's predicted
    class and its neighbours', or 0 if one class dominates its unlabelled samples.
    """
    domain_means = {
        domain_index: mean
        for domain_index, mean in balance.means.items()
        if not classifier.has_labels[domain_index]
    }
    reliabilities, residuals = {}, []
    for pool in pools:
        samples, graph = pool.samples, pool.build_graph(classifier)
        is_missing = classifier.is_missing[pool.domain_index]
        whitened = classifier.whitening.apply(samples.features)
        centred_cosines = classifier.prototypes.compute_cosines(
            normalise_with_bias(whitened - whitened.mean(axis=0)), samples.domain_indices
        )
        agreement = compute_neighbour_kappa(mask_scores(centred_cosines, is_missing), graph)
        is_dominated = balance.is_dominated[pool.domain_index]
        reliabilities[pool.domain_index] = 0 if is_dominated else cv_accuracy * agreement
        if reliabilities[pool.domain_index] > classifier.hyperparameters.min_reliability:
            residuals.append(samples.features - graph.smooth(samples.features))
    if not residuals:
        return SelfTrainingUpdate(domain_means, reliabilities)
    stacked = np.concatenate(residuals)
    return SelfTrainingUpdate(domain_means, reliabilities, stacked.T @ stacked, len(stacked))


def assign_pseudo_labels(
    pools: list[CandidatePool],
    classifier: PrototypeClassifier,
    update: SelfTrainingUpdate,
    novel_centroids: np.ndarray,
    samples: TrainingSet,
) -> tuple[PrototypeClassifier, SelfTrainingUpdate, np.ndarray]:
    """Pseudo-label the candidates that clearly match a missing class, refit, and repeat.

    Args:
        pools: The candidates.
        classifier: The classifier with the initial `update`.
        update: From `estimate_initial_update`.
        novel_centroids: Unit centroids of clusters that are known to be of no class.
        samples: All the pooled exemplars.

    Returns:
        The final classifier, the update with its pseudo-labels, and each exemplar's match margin:
        1 for the best match, 0 at the threshold for a novel class, and NaN outside the pools.
    """
    hyperparameters = classifier.hyperparameters
    graphs = [pool.build_graph(classifier) for pool in pools]
    reliabilities = [_get_reliability(pool, classifier, update) for pool in pools]
    # This is decided before self-training can move a prototype towards the candidates.
    novel_masks = [
        find_candidates_near_novel_clusters(pool, graph, classifier, novel_centroids)
        for pool, graph in zip(pools, graphs, strict=True)
    ]
    matches_by_round = []
    for _ in range(hyperparameters.self_training_rounds):
        matches = np.full(len(samples), np.nan, np.float32)
        pseudo_labels = np.full(len(samples), UNLABELLED_INDEX)
        for pool, graph, reliability, is_novel in zip(
            pools, graphs, reliabilities, novel_masks, strict=True
        ):
            top_class_indices, pool_matches = _match_missing_classes(pool, graph, classifier)
            matches[pool.indices] = np.where(is_novel, 0, pool_matches)
            if reliability >= hyperparameters.min_reliability:
                pseudo_labels[pool.indices] = top_class_indices
        matches_by_round.append(matches)
        is_selected = (pseudo_labels >= 0) & (matches > hyperparameters.min_pseudo_label_match)
        if not is_selected.any():
            break
        pseudo_labelled = replace(samples, class_indices=pseudo_labels)[is_selected]
        update = replace(update, pseudo_labelled=pseudo_labelled)
        classifier = classifier.refit(update)

    # The first round is free of pseudo-label errors and the last fits the domain best: average.
    match_margins = np.mean(matches_by_round, axis=0)
    for pool, reliability in zip(pools, reliabilities, strict=True):
        threshold = _compute_match_threshold(reliability, hyperparameters)
        match_margins[pool.indices] = (match_margins[pool.indices] - threshold) / (1 - threshold)
    return classifier, update, match_margins


def find_candidates_near_novel_clusters(
    pool: CandidatePool,
    graph: KnnGraph,
    classifier: PrototypeClassifier,
    novel_centroids: np.ndarray,
) -> np.ndarray:
    """Return which candidates are nearer to a novel cluster than to any missing class."""
    is_missing = classifier.is_missing[pool.domain_index]
    if not len(novel_centroids) or not classifier.has_labels[pool.domain_index]:
        return np.zeros(len(pool.samples), bool)
    smoothed = graph.smooth(classifier.compute_unit_features(pool.samples))
    class_cosines = classifier.prototypes.compute_cosines(smoothed, pool.samples.domain_indices)
    novel_cosines = smoothed @ novel_centroids.T
    return novel_cosines.max(axis=1) > mask_scores(class_cosines, is_missing).max(axis=1)


def compute_neighbour_kappa(scores: np.ndarray, graph: KnnGraph) -> float:
    """Return Cohen's kappa between each sample's top class and its neighbours', clipped at 0."""
    if graph.is_isolated.all():
        return 0
    top_classes = scores[~graph.is_isolated].argmax(axis=1)
    neighbour_classes = graph.smooth(scores)[~graph.is_isolated].argmax(axis=1)
    top_class_counts, neighbour_counts = (
        np.bincount(classes, minlength=scores.shape[1])
        for classes in (top_classes, neighbour_classes)
    )
    observed_agreement = float((top_classes == neighbour_classes).mean())
    chance_agreement = float(top_class_counts @ neighbour_counts) / len(top_classes) ** 2
    if observed_agreement <= chance_agreement:
        return 0
    return (observed_agreement - chance_agreement) / (1 - chance_agreement)


def _get_reliability(
    pool: CandidatePool, classifier: PrototypeClassifier, update: SelfTrainingUpdate
) -> float:
    """A domain with labels always qualifies: its outliers may be one class, whose kappa is 0."""
    if classifier.has_labels[pool.domain_index]:
        return classifier.hyperparameters.min_reliability
    return update.reliabilities[pool.domain_index]


def _compute_match_threshold(reliability: float, hyperparameters: Hyperparameters) -> float:
    """Return the match below which a sample is novel. Low reliability makes it more lenient."""
    return hyperparameters.min_match * (1 + reliability)


def _match_missing_classes(
    pool: CandidatePool, graph: KnnGraph, classifier: PrototypeClassifier
) -> tuple[np.ndarray, np.ndarray]:
    """Return each candidate's top missing class, and its match.

    Each class's cosines are divided by their maximum, so that a class that transfers weakly to
    the domain still gets its samples. A floor on the divisor keeps an absent class from matching.
    """
    hyperparameters, prototypes = classifier.hyperparameters, classifier.prototypes
    domain_indices = pool.samples.domain_indices
    is_missing = classifier.is_missing[pool.domain_index]
    unit_features = classifier.compute_unit_features(pool.samples)
    smoothed = normalise_l2(graph.smooth(unit_features, hyperparameters.self_training_rounds))
    smoothed_cosines = prototypes.compute_cosines(smoothed, domain_indices)

    has_labels = classifier.has_labels[pool.domain_index]
    floor_reliability = hyperparameters.min_reliability if has_labels else 0
    relative_floor = _compute_match_threshold(floor_reliability, hyperparameters)
    floors = relative_floor * prototypes.expected_cosines[pool.domain_index]
    divisors = np.maximum(smoothed_cosines.max(axis=0), floors)
    matches = mask_scores(smoothed_cosines / divisors, is_missing).max(axis=1)
    if not has_labels:
        # Most of a whole domain is of known classes, so its upper quartile is a typical match.
        upper_half = matches[matches >= np.quantile(matches, 0.5, method="lower")]
        upper_quartile = float(np.quantile(upper_half, 0.5, method="lower"))
        matches /= max(upper_quartile, _compute_match_threshold(1, hyperparameters))
    cosines = prototypes.compute_cosines(unit_features, domain_indices)
    return mask_scores(cosines, is_missing).argmax(axis=1), matches

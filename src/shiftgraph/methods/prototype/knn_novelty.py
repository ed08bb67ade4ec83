"""The k-NN novelty score: the mean novelty of a sample's nearest exemplars in its domain."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from shiftgraph.methods.dataset import TrainingSet
from shiftgraph.methods.network import SavedArrays, saved_array
from shiftgraph.methods.prototype.cross_validation import CrossValidationScores
from shiftgraph.methods.prototype.match_novelty import fit_match_novelty
from shiftgraph.methods.prototype.rejection import UpperThresholds
from shiftgraph.methods.prototype.unlabelled import UnlabelledAnalysis
from shiftgraph.methods.prototype.whitening import WhiteningTransform
from shiftgraph.stats.knn_graph import average_neighbours, centre_and_normalise, find_neighbours
from shiftgraph.utils.array_math import is_symbolic, normalise_l2
from shiftgraph.utils.indexing import apply_by_key, group_indices

SCORE_SLOPES_KEY = "knn_score_slopes"


@dataclass(frozen=True, eq=False)
class KnnReferenceSet(SavedArrays):
    """The exemplars of the domains that have outliers, sorted by domain.

    Attributes:
        domain_indices: Shape (n_references,).
        unit_features: Whitened, centred by domain and normalised: (n_references, feature_count).
        novelty_scores: In standard deviations above the threshold, shape (n_references,).
        domain_centres: The mean whitened exemplar, shape (n_domains, feature_count).
        score_slopes: A sample's best class score times this is subtracted, shape (n_domains,).
    """

    domain_indices: np.ndarray = saved_array("voter_site")
    unit_features: np.ndarray = saved_array("voter_unit")
    novelty_scores: np.ndarray = saved_array("voter_value")
    domain_centres: np.ndarray = saved_array("voter_centre")
    score_slopes: np.ndarray = saved_array(SCORE_SLOPES_KEY)

    @classmethod
    def from_samples(
        cls,
        samples: TrainingSet,
        novelty_scores: np.ndarray,
        score_slopes: np.ndarray,
        whitening: WhiteningTransform,
    ) -> Self:
        """Build the reference set from `samples`, which must be sorted by domain."""
        features = whitening.apply(samples.features)
        domain_centres = np.zeros((samples.domain_count, features.shape[1]), np.float32)
        for domain_index, indices in group_indices(samples.domain_indices).items():
            domain_centres[domain_index] = features[indices].mean(axis=0)
            features[indices] = centre_and_normalise(features[indices])
        return cls(samples.domain_indices, features, novelty_scores, domain_centres, score_slopes)

    def __len__(self) -> int:
        return len(self.domain_indices)

    def compute_scores(
        self,
        whitened: np.ndarray,
        class_scores: np.ndarray,
        domain_indices: np.ndarray,
        neighbour_count: int,
    ) -> np.ndarray:
        """Return each sample's k-NN novelty score, or exactly 0 if it has no neighbours."""
        means = self._average_neighbours(whitened, domain_indices, neighbour_count)
        class_score_terms = self.score_slopes[domain_indices] * class_scores.max(axis=1)
        return np.where(means == 0, means, means - class_score_terms)

    def _average_neighbours(
        self, whitened: np.ndarray, domain_indices: np.ndarray, neighbour_count: int
    ) -> np.ndarray:
        queries = normalise_l2(whitened - self.domain_centres[domain_indices])
        if is_symbolic(queries):  # An ONNX graph cannot loop over the domains in a batch.
            is_same_domain = self.domain_indices == domain_indices[:, None]
            cosines = np.where(is_same_domain, queries @ self.unit_features.T, 0)
            return average_neighbours(cosines, self.novelty_scores, neighbour_count)

        def score_domain(domain_queries: np.ndarray, domain_index: int) -> np.ndarray:
            start, end = np.searchsorted(self.domain_indices, [domain_index, domain_index + 1])
            cosines = domain_queries @ self.unit_features[start:end].T
            return average_neighbours(cosines, self.novelty_scores[start:end], neighbour_count)

        return apply_by_key(score_domain, queries, domain_indices)


def fit_knn_reference_set(
    cv_scores: CrossValidationScores,
    analysis: UnlabelledAnalysis,
    is_rejected_by_cosine: np.ndarray,
    false_positive_rate: float,
) -> tuple[KnnReferenceSet, np.ndarray]:
    """Give the exemplars novelty scores whose k-NN mean is positive at `false_positive_rate`.

    The rate is over the labelled exemplars outside the mask `is_rejected_by_cosine`.

    Returns:
        The reference set, and each exemplar's out-of-fold k-NN score (0 where it has none).
    """
    samples, classifier = cv_scores.plan.samples, analysis.classifier
    hyperparameters, domain_indices = classifier.hyperparameters, samples.domain_indices
    domains_with_outliers = domain_indices[analysis.is_novel | analysis.in_missing_class]
    pu_scores = np.where(np.isin(domain_indices, domains_with_outliers), analysis.pu_scores, np.nan)
    neighbours = _OutOfFoldNeighbours.find(
        cv_scores, ~np.isnan(pu_scores[-1]), hyperparameters.neighbour_count
    )
    is_accepted = ~is_rejected_by_cosine[neighbours.query_indices]
    pu_thresholds = UpperThresholds.fit(
        neighbours.average(pu_scores)[is_accepted],
        domain_indices[neighbours.query_indices][is_accepted],
        samples.domain_count,
        false_positive_rate,
        hyperparameters.min_score_deviation,
    )
    pu_margins = pu_scores - pu_thresholds.thresholds[domain_indices]
    pu_novelty = pu_margins / pu_thresholds.deviations[domain_indices]
    # An outlier that matches a missing class counts against novelty. Where the PU scores are
    # extreme it must count as strongly, or one novel neighbour would outvote all the others.
    matched_novelty = pu_novelty[:, analysis.in_missing_class]
    excess_novelty = matched_novelty - hyperparameters.extreme_novelty
    novelty_penalty = np.maximum(
        excess_novelty * analysis.match_margins[analysis.in_missing_class],
        hyperparameters.missing_class_margin,
    )
    pu_novelty[:, analysis.in_missing_class] = np.minimum(matched_novelty, -novelty_penalty)
    # A domain without labels has no PU scores, so it uses the prototype match score.
    match_novelty = fit_match_novelty(
        cv_scores, analysis, is_rejected_by_cosine, false_positive_rate
    )
    in_labelled_domain = classifier.has_labels[domain_indices]
    novelty_scores = np.where(in_labelled_domain, pu_novelty[-1], match_novelty.novelty_scores)

    is_reference = ~np.isnan(novelty_scores)
    reference_set = KnnReferenceSet.from_samples(
        samples[is_reference],
        novelty_scores[is_reference],
        match_novelty.score_slopes,
        classifier.whitening,
    )
    out_of_fold_scores = np.zeros(len(samples), np.float32)
    out_of_fold_scores[neighbours.query_indices] = neighbours.average(pu_novelty)
    return reference_set, out_of_fold_scores


@dataclass(frozen=True, eq=False)
class _OutOfFoldNeighbours:
    """Each labelled reference sample's nearest references in its domain's other folds."""

    query_indices: np.ndarray  # (n_queries,)
    fold_indices: np.ndarray  # (n_queries,)
    neighbour_indices: np.ndarray  # (n_queries, neighbour_count)
    weights: np.ndarray  # (n_queries, neighbour_count)

    @classmethod
    def find(
        cls, cv_scores: CrossValidationScores, is_reference: np.ndarray, neighbour_count: int
    ) -> Self:
        samples = cv_scores.plan.samples
        has_class = samples.has_class
        fold_indices = np.zeros(len(samples), np.int64)
        # A query with too few neighbours is padded with its own index at zero weight.
        neighbour_indices = np.repeat(np.arange(len(samples))[:, None], neighbour_count, axis=1)
        weights = np.zeros(neighbour_indices.shape, np.float32)
        for indices in group_indices(samples.domain_indices, is_reference).values():
            for fold_index, fold_model in enumerate(cv_scores.fold_models):
                is_held_out = fold_model.fold.is_held_out[indices]
                is_query = is_held_out & has_class[indices]
                if not is_query.any():
                    continue
                whitened = fold_model.whitening.apply(samples.features[indices])
                unit_features = centre_and_normalise(whitened)
                nearest, nearest_weights = find_neighbours(
                    unit_features[is_query] @ unit_features[~is_held_out].T, neighbour_count
                )
                queries, columns = indices[is_query], slice(nearest.shape[1])
                neighbour_indices[queries, columns] = indices[~is_held_out][nearest]
                weights[queries, columns] = nearest_weights
                fold_indices[queries] = fold_index
        queries = np.flatnonzero(is_reference & has_class)
        return cls(queries, fold_indices[queries], neighbour_indices[queries], weights[queries])

    def average(self, values: np.ndarray) -> np.ndarray:
        """Return each query's weighted mean of `values`, which has a row for each fold.

        A query reads the row that omits its own fold, because a labelled sample lowers the PU
        scores of its neighbours.
        """
        neighbour_values = values[self.fold_indices[:, None], self.neighbour_indices]
        return (self.weights * neighbour_values).sum(axis=1)

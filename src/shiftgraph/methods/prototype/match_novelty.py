"""Novelty scores in a domain without labels, where no label can calibrate a threshold.

A sample's match is its smoothed cosine to the best imputed prototype, scaled so that a novel sample
has about 0 and a class member about 1. Its match margin is negative below the novelty threshold.
A sample's score is the mean match margin of its neighbours, plus a term for its own best class
score. The threshold follows the match where pseudo-labels are reliable, and the domain's own
samples where they are not.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from shiftgraph.methods.prototype.cross_validation import CrossValidationScores
from shiftgraph.methods.prototype.hyperparameters import Hyperparameters
from shiftgraph.methods.prototype.unlabelled import UnlabelledAnalysis
from shiftgraph.stats.knn_graph import KnnGraph
from shiftgraph.utils.indexing import group_indices


class MatchNovelty(NamedTuple):
    """The parameters of `KnnReferenceSet` for the domains without labels.

    Attributes:
        novelty_scores: One per exemplar, shape (n_samples,). NaN in the other domains.
        score_slopes: Shape (n_domains,). Zero in the other domains.
    """

    novelty_scores: np.ndarray
    score_slopes: np.ndarray


def fit_match_novelty(
    cv_scores: CrossValidationScores,
    analysis: UnlabelledAnalysis,
    is_rejected_by_cosine: np.ndarray,
    false_positive_rate: float,
) -> MatchNovelty:
    """Fit the novelty scores of each domain that has unlabelled samples and no labels.

    Args:
        cv_scores: Supplies the exemplars and their out-of-fold class scores.
        analysis: Supplies the match margins and the reliabilities.
        is_rejected_by_cosine: Which exemplars the cosine test rejects, shape (n_samples,).
        false_positive_rate: The budget of the cosine test, and again of this one.
    """
    samples, classifier = cv_scores.plan.samples, analysis.classifier
    hyperparameters = classifier.hyperparameters
    max_scores = cv_scores.compute_max_scores()
    novelty_scores = np.full(len(samples), np.nan, np.float32)
    score_slopes = np.zeros(samples.domain_count, np.float32)
    is_candidate = ~classifier.has_labels[samples.domain_indices]
    is_candidate &= ~np.isnan(analysis.match_margins)

    for domain_index, indices in group_indices(samples.domain_indices, is_candidate).items():
        margins = analysis.match_margins[indices]
        reliability = analysis.update.reliabilities[domain_index]
        # The best match is as far below the threshold as a typical labelled sample is.
        scores = margins * float(ndtri(false_positive_rate))
        scores -= _compute_closed_set_shift(margins, reliability, hyperparameters)

        # Below this reliability one class may dominate, and its outliers be rare known classes.
        matched_scores = max_scores[indices[(margins >= 0) & cv_scores.plan.is_scored[indices]]]
        if reliability > hyperparameters.min_outlier_reliability and len(matched_scores) > 1:
            deviation = max(float(matched_scores.std()), hyperparameters.min_score_deviation)
            slope = score_slopes[domain_index] = hyperparameters.own_score_weight / deviation
            # The class-score term is zero at the lower quartile, so it lowers most scores.
            scores += slope * np.quantile(matched_scores, 0.25)

            graph = KnnGraph.from_features(
                classifier.whitening.apply(samples.features[indices]),
                samples.fold_hashes[indices],
                hyperparameters.neighbour_count,
            )
            predicted_scores = graph.smooth(scores) - slope * max_scores[indices]
            predicted_scores[is_rejected_by_cosine[indices]] = np.nanmax(np.abs(predicted_scores))
            # Novel samples score above known ones, so rejecting a fraction of all the samples
            # rejects at most that fraction of the known ones. An unreliable match may reject none.
            unreliability = min((1 - reliability) / (1 - hyperparameters.min_reliability), 1)
            min_rejection_rate = 2 * false_positive_rate * unreliability
            scores -= min(np.nanquantile(predicted_scores, 1 - min_rejection_rate), 0)
        novelty_scores[indices] = scores
    return MatchNovelty(novelty_scores, score_slopes)


def _compute_closed_set_shift(
    match_margins: np.ndarray, reliability: float, hyperparameters: Hyperparameters
) -> float:
    """Return how far the threshold rises because the domain may have no novel class.

    If a reliable match rejects few samples, those are more probably hard samples of known classes.
    A low prior for novel classes raises the threshold, as in Bayes' rule.
    """
    novel_prior = min((match_margins < 0).mean() / hyperparameters.typical_novel_fraction, 1)
    match_weight = reliability**hyperparameters.match_weight_exponent
    return float(hyperparameters.max_closed_set_shift * match_weight * (1 - novel_prior))

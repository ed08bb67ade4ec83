"""Every constant that affects a fit of the default method.

A model file stores them, so `adapt` and `forget` refit with the values of the original fit.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import Any, Self

import numpy as np

from shiftgraph.stats.clustering import KMeansParameters, NovelClusteringParameters
from shiftgraph.stats.near_duplicates import NearDuplicateParameters


@dataclass(frozen=True)
class Hyperparameters:
    """The constants of the default method, in the order of the stages that use them."""

    # Cross-validation
    # Each out-of-fold score comes from three quarters of the labels, at the cost of four fits.
    fold_count: int = 4
    # The cap on scored samples times classes, so that many classes cost no more than many samples.
    max_score_count: int = 2**23
    # At least this many samples are scored, which keeps the temperature and the estimate stable.
    min_scored_samples: int = 1024
    near_duplicates: NearDuplicateParameters = field(default_factory=NearDuplicateParameters)

    # Whitening
    # Pseudo-samples per feature that shrink the covariance towards the identity. Cross-validation
    # chooses among this value, 1 and its reciprocal.
    min_shrinkage: float = 0.25
    # A stronger shrinkage is preferred if it is within this many standard errors of the best.
    shrinkage_tolerance: float = 0.5
    # One fold is enough to choose the shrinkage if it tests more samples than this.
    single_fold_sample_count: int = 4096
    # The bias coordinate, in within-cell standard deviations. Within about this distance from the
    # domain offset a sample's position matters, and beyond it only its direction does.
    bias_scale: float = 3.0

    # Random-effects model
    # The domain variance over the class variance, where the labelled cells cannot identify it.
    default_domain_variance_ratio: float = 0.25
    # A floor on each variance component, relative to the variance of the cell means.
    min_relative_variance: float = 1e-3

    # Unlabelled samples
    # Large enough for a stable mean, and smaller than a typical cell.
    neighbour_count: int = 15
    # One class dominates a domain's unlabelled samples if it is the top class of this fraction.
    dominant_fraction: float = 0.75
    # Unlabelled samples are outliers where they are this many times as dense as labels predict.
    pu_density_ratio: float = 2.0
    # Rounds of self-training, and steps of graph smoothing. More rounds accumulate errors.
    self_training_rounds: int = 3
    # A domain without labels self-trains only if its pseudo-labels are more often right than
    # wrong. A domain of one class, or of classes that the encoder confuses, stays below this.
    min_reliability: float = 0.5
    # The weight of a pseudo-labelled cell's class-domain interaction. The rest may be label noise.
    pseudo_label_interaction_weight: float = 0.25
    # Relative to the expected cosine to an imputed prototype, a novel-class sample scores about 0
    # and a class member about 1. One sample is noisy, so the threshold is well below one half.
    # A neighbourhood needs up to twice this value.
    min_match: float = 0.35
    # The match that a pseudo-label needs. A wrong one would attract more samples of its kind.
    min_pseudo_label_match: float = 0.75

    # Discriminant
    # The cap on the exemplars in the regression, divided equally among the classes.
    max_discriminant_samples: int = 8192
    # A sample's weight is (cell size + pseudo-count) ** -exponent. The exponent is between equal
    # samples (0) and equal cells (1), and the pseudo-count limits the weight of a single label.
    cell_pseudo_count: float = 2.0
    cell_balancing_exponent: float = 0.75
    # The ridge penalty, for features of unit length.
    discriminant_penalty: float = 0.11
    # The discriminant's weight in the scores of a domain without labels. It halves when the domain
    # has the pseudo-count of labels in each cell.
    max_discriminant_weight: float = 0.45
    discriminant_pseudo_count: float = 25.0
    # The mean of a domain's unlabelled samples is worth this many labels in each cell. It is less
    # noisy than a few labels, but depends on the unknown class frequencies.
    unlabelled_mean_pseudo_count: float = 2.0

    # Adaptation of the discriminant to a domain's unlabelled samples
    # The factor from scores to the logits of the soft pseudo-labels, which are nearly one-hot.
    pseudo_label_temperature: float = 20.0
    # The ridge penalty, for features of unit length.
    adaptation_penalty: float = 0.5

    # Calibration
    # The range of the grid search for the natural logarithm of the temperature.
    min_log_temperature: int = -1
    max_log_temperature: int = 8
    # The strength of the prior on the temperature, in groups. Few groups may all be misclassified
    # by chance, and a temperature near zero would leave every decision to the class prior.
    temperature_prior_groups: float = 5.0
    # When a smaller fraction of all cells is missing, a missing class is more probably absent
    # from its domain than unlabelled there.
    missing_fraction_threshold: float = 0.25
    # A cell is treated as partly missing until it has this fraction of a typical cell's labels.
    sparse_cell_fraction: float = 0.1
    # The score offset of a missing class is at most this fraction of the mean margin over it.
    max_offset_fraction: float = 0.4
    # With this many labels in each cell, a domain's missing classes get half of that offset.
    sufficient_cell_count: float = 10.0
    # A floor on the probability that a missing class occurs, so that it can always be predicted.
    min_occurrence: float = 0.05
    # The top class is chosen under the label frequencies to this power: 0 is uniform.
    decision_prior_exponent: float = 0.25
    # The fraction of a domain's known samples that an offset or a threshold may misclassify where
    # no label can validate it.
    imputation_error_rate: float = 0.01
    # The stopping criteria of the expectation-maximisation of the class prior.
    prior_tolerance: float = 1e-3
    prior_max_iterations: int = 100

    # Open-set rejection
    # A floor on the standard deviation of a novelty statistic, which identical samples make zero.
    min_score_deviation: float = 1e-4
    # An outlier that matches a missing class stays this many deviations below the threshold.
    missing_class_margin: float = 0.5
    # It is lower by as much as its PU score exceeds this many deviations.
    extreme_novelty: float = 10.0
    # A threshold that unlabelled samples calibrate is at most this fraction of the way from a novel
    # sample's cosine to the expected one. Self-training makes their cosines optimistic.
    max_match: float = 0.7
    # In a domain without labels, the weight of the match is the reliability to this power, which is
    # near 1 only where the pseudo-labels are nearly all correct.
    match_weight_exponent: float = 4.0
    # If a smaller fraction of such a domain looks novel, its threshold rises by up to this shift.
    typical_novel_fraction: float = 0.3
    max_closed_set_shift: float = 4.5
    # The weight of a sample's own standardised class score, relative to its neighbours' match.
    own_score_weight: float = 0.5
    # At a lower reliability only the match can reject a sample, and not its rank in the domain.
    min_outlier_reliability: float = 0.3
    novel_clustering: NovelClusteringParameters = field(default_factory=NovelClusteringParameters)

    # Cell masking, which estimates the accuracy on missing cells
    # The cells are divided among this many rounds. Masking more at once would leave less
    # information than the missing cells really have.
    masking_rounds: int = 12
    # The cap on cells times rounds in each fold. A large grid runs only some of the rounds.
    max_masking_cell_count: int = 2**12
    # A masked cell must leave its domain and its class this many groups each,
    min_remaining_groups: int = 5
    # and its class this fraction of its groups.
    min_remaining_class_fraction: float = 0.25

    # Domain classifier
    domain_k_means: KMeansParameters = field(default_factory=KMeansParameters)

    @property
    def shrinkage_candidates(self) -> tuple[float, ...]:
        """The shrinkage values that cross-validation compares."""
        return self.min_shrinkage, 1.0, 1 / self.min_shrinkage

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return each value as a float64 scalar array under its saved key."""
        return {
            key: np.array(attrgetter(path)(self), np.float64) for path, key in _SAVED_KEYS.items()
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        """Invert `to_arrays`. A key that an older model file lacks keeps its default."""
        hyperparameters = cls()
        for path, key in _SAVED_KEYS.items():
            if key in arrays:
                hyperparameters = _replace_nested(hyperparameters, path, arrays[key])
        return hyperparameters


def _replace_nested(parameters: Any, path: str, value: np.ndarray) -> Any:
    """Return `parameters` with `value` at the dotted `path`, converted to the type found there."""
    name, _, remaining_path = path.partition(".")
    current = getattr(parameters, name)
    if remaining_path:
        return replace(parameters, **{name: _replace_nested(current, remaining_path, value)})
    return replace(parameters, **{name: type(current)(value)})


# Attribute path -> key in a model file. Release 0.3.0 saved only the first twelve.
_SAVED_KEYS = {
    "fold_count": "folds",
    "min_shrinkage": "least_shrinkage",
    "bias_scale": "lift",
    "default_domain_variance_ratio": "site_effect",
    "missing_fraction_threshold": "complete_enough",
    "imputation_error_rate": "guess_cost",
    "neighbour_count": "neighbours",
    "self_training_rounds": "rounds",
    "min_reliability": "enough_trust",
    "pseudo_label_interaction_weight": "peculiar_kept",
    "min_match": "least_match",
    "min_pseudo_label_match": "clear_match",
    "max_score_count": "max_score_count",
    "min_scored_samples": "min_scored_samples",
    "shrinkage_tolerance": "shrinkage_tolerance",
    "single_fold_sample_count": "single_fold_sample_count",
    "min_relative_variance": "min_relative_variance",
    "pu_density_ratio": "pu_density_ratio",
    "min_log_temperature": "min_log_temperature",
    "max_log_temperature": "max_log_temperature",
    "temperature_prior_groups": "temperature_prior_groups",
    "sparse_cell_fraction": "sparse_cell_fraction",
    "max_offset_fraction": "max_offset_fraction",
    "prior_tolerance": "prior_tolerance",
    "prior_max_iterations": "prior_max_iterations",
    "min_score_deviation": "min_score_deviation",
    "missing_class_margin": "missing_class_margin",
    "masking_rounds": "masking_rounds",
    "max_masking_cell_count": "max_masking_cell_count",
    "min_remaining_groups": "min_remaining_groups",
    "min_remaining_class_fraction": "min_remaining_class_fraction",
    "max_discriminant_samples": "max_discriminant_samples",
    "cell_pseudo_count": "cell_pseudo_count",
    "cell_balancing_exponent": "cell_balancing_exponent",
    "discriminant_penalty": "discriminant_penalty",
    "max_discriminant_weight": "max_discriminant_weight",
    "discriminant_pseudo_count": "discriminant_pseudo_count",
    "unlabelled_mean_pseudo_count": "unlabelled_mean_pseudo_count",
    "pseudo_label_temperature": "pseudo_label_temperature",
    "adaptation_penalty": "adaptation_penalty",
    "sufficient_cell_count": "sufficient_cell_count",
    "min_occurrence": "min_occurrence",
    "decision_prior_exponent": "decision_prior_exponent",
    "extreme_novelty": "extreme_novelty",
    "min_outlier_reliability": "min_outlier_reliability",
    "max_match": "max_match",
    "match_weight_exponent": "match_weight_exponent",
    "typical_novel_fraction": "typical_novel_fraction",
    "max_closed_set_shift": "max_closed_set_shift",
    "own_score_weight": "own_score_weight",
    "dominant_fraction": "dominant_fraction",
    "near_duplicates.strict_max_linkage": "near_duplicates.strict_max_linkage",
    "near_duplicates.strict_min_separation": "near_duplicates.strict_min_separation",
    "near_duplicates.relaxed_max_linkage": "near_duplicates.relaxed_max_linkage",
    "near_duplicates.relaxed_min_separation": "near_duplicates.relaxed_min_separation",
    "near_duplicates.common_fraction": "near_duplicates.common_fraction",
    "near_duplicates.max_relative_size": "near_duplicates.max_relative_size",
    "near_duplicates.max_link_count": "near_duplicates.max_link_count",
    "near_duplicates.min_effective_dimension": "near_duplicates.min_effective_dimension",
    "near_duplicates.min_relative_variance": "near_duplicates.min_relative_variance",
    "near_duplicates.max_block_size": "near_duplicates.max_block_size",
    "novel_clustering.max_sample_count": "novel_clustering.max_sample_count",
    "novel_clustering.min_cluster_size": "novel_clustering.min_cluster_size",
    "novel_clustering.relative_similarity": "novel_clustering.relative_similarity",
    "domain_k_means.centroid_count": "domain_k_means.centroid_count",
    "domain_k_means.max_sample_count": "domain_k_means.max_sample_count",
    "domain_k_means.tolerance": "domain_k_means.tolerance",
}

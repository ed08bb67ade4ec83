"""`PrototypeClassifier`: a whitening transform and prototypes, before calibration."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from shiftgraph.methods.dataset import TrainingSet
from shiftgraph.methods.prototype.hyperparameters import Hyperparameters
from shiftgraph.methods.prototype.random_effects import Prototypes, VarianceComponents
from shiftgraph.methods.prototype.whitening import WhiteningTransform
from shiftgraph.stats.cell_statistics import CellStatistics

_CHUNK_SIZE = 2048  # samples that are whitened at a time
_MASKED_SCORE = -2  # lower than any cosine


@dataclass(frozen=True, eq=False)
class SelfTrainingUpdate:
    """What the unlabelled samples add to the labels. The default adds nothing.

    Attributes:
        domain_means: For domains without labels, the mean of the raw features. The domain offset
            moves towards it in proportion to the domain's reliability.
        reliabilities: The estimated reliability of each domain's pseudo-labels, from 0 to 1.
        scatter: The scatter of the samples around the means of their neighbours, which
            approximates within-class scatter.
        scatter_sample_count: The number of samples in `scatter`.
        pseudo_labelled: Samples that were assigned a class that their domain has no labels for.
    """

    domain_means: dict[int, np.ndarray] = field(default_factory=dict)
    reliabilities: dict[int, float] = field(default_factory=dict)
    scatter: np.ndarray | float = 0
    scatter_sample_count: int = 0
    pseudo_labelled: TrainingSet | None = None

    @property
    def is_empty(self) -> bool:
        """Whether the update leaves a classifier unchanged."""
        return not (self.domain_means or self.scatter_sample_count or self.pseudo_labelled)

    def exclude_fold(self, fold_hashes: np.ndarray) -> Self:
        """Return the update without the pseudo-labelled samples that have one of `fold_hashes`."""
        if self.pseudo_labelled is None:
            return self
        in_fold = np.isin(self.pseudo_labelled.fold_hashes, fold_hashes)
        return replace(self, pseudo_labelled=self.pseudo_labelled[~in_fold])


@dataclass(frozen=True, eq=False)
class PrototypeClassifier:
    """Scores a sample by its cosine to the prototype of each class in its domain.

    Attributes:
        cells: The labelled cells, before whitening.
        is_observed: Which cells have labels, shape (n_domains, n_classes).
        is_allowed: False where a class is declared absent from a domain, with the same shape.
    """

    cells: CellStatistics
    is_observed: np.ndarray
    is_allowed: np.ndarray
    whitening: WhiteningTransform
    prototypes: Prototypes
    hyperparameters: Hyperparameters

    @classmethod
    def fit(
        cls,
        cells: CellStatistics,
        whitening: WhiteningTransform,
        is_allowed: np.ndarray,
        hyperparameters: Hyperparameters,
        update: SelfTrainingUpdate,
    ) -> Self:
        """Fit prototypes to the labelled `cells` and `update`, in the space of `whitening`."""
        grid_shape = len(is_allowed), is_allowed.shape[1]
        is_observed = cells.to_count_grid(*grid_shape) > 0
        all_cells = cells
        if update.pseudo_labelled is not None:
            all_cells = cells.merge(update.pseudo_labelled.compute_cell_statistics())
        all_cells = replace(all_cells, means=whitening.apply(all_cells.means))

        noise_variance = whitening.noise_variance
        variances = VarianceComponents.estimate(all_cells, noise_variance, hyperparameters)
        interaction_weights = np.where(
            is_observed[all_cells.domain_indices, all_cells.class_indices],
            1,
            hyperparameters.pseudo_label_interaction_weight,
        )
        prototypes = Prototypes.fit(
            all_cells, noise_variance, variances, grid_shape, interaction_weights
        ).restrict_to(is_allowed)
        for domain_index in update.domain_means.keys() - set(all_cells.domain_indices.tolist()):
            offset = prototypes.domain_offsets[domain_index]
            whitened_mean = whitening.apply(update.domain_means[domain_index])
            offset += update.reliabilities[domain_index] * (whitened_mean - offset)
        return cls(cells, is_observed, is_allowed, whitening, prototypes, hyperparameters)

    def refit(self, update: SelfTrainingUpdate) -> Self:
        """Return the classifier with another `update` and the same whitening transform."""
        return self.fit(self.cells, self.whitening, self.is_allowed, self.hyperparameters, update)

    @cached_property
    def has_labels(self) -> np.ndarray:
        """Which domains have a label, shape (n_domains,)."""
        return np.any(self.is_observed, axis=1)

    @cached_property
    def is_missing(self) -> np.ndarray:
        """Which cells may have samples but have no labels, shape (n_domains, n_classes)."""
        return self.is_allowed & ~self.is_observed

    def compute_unit_features(self, samples: TrainingSet) -> np.ndarray:
        """Return unit vectors in the prototypes' space, shape (n_samples, feature_count + 1)."""
        unit_features = np.empty((len(samples), samples.features.shape[1] + 1), np.float32)
        for start in range(0, len(samples), _CHUNK_SIZE):
            chunk = slice(start, start + _CHUNK_SIZE)
            unit_features[chunk] = self.prototypes.compute_unit_features(
                self.whitening.apply(samples.features[chunk]), samples.domain_indices[chunk]
            )
        return unit_features

    def compute_cosines(self, samples: TrainingSet) -> np.ndarray:
        """Return the cosines to the prototypes, shape (n_samples, n_classes)."""
        unit_features = self.compute_unit_features(samples)
        return self.prototypes.compute_cosines(unit_features, samples.domain_indices)

    def compute_scores(self, samples: TrainingSet) -> np.ndarray:
        """Return the cosines plus `sample_size_offsets`, shape (n_samples, n_classes)."""
        return self.compute_cosines(samples) + self.sample_size_offsets[samples.domain_indices]

    @cached_property
    def sample_size_offsets(self) -> np.ndarray:
        """Cosine offsets for prototypes fitted to few samples, shape (n_domains, n_classes).

        They put the boundary between two prototypes halfway between their expected cosines.
        """
        expected_cosines = self.prototypes.expected_cosines * self.is_observed
        shortfalls = expected_cosines.max(axis=1, keepdims=True) - expected_cosines
        return shortfalls * self.is_observed / 2


def fit_whitening(
    cells: CellStatistics,
    scatter: np.ndarray,
    shrinkage: float,
    hyperparameters: Hyperparameters,
    update: SelfTrainingUpdate,
) -> WhiteningTransform:
    """Fit a whitening transform to the within-cell `scatter` plus the scatter in `update`."""
    degrees_of_freedom = float(cells.counts.sum()) - len(cells) + update.scatter_sample_count
    return WhiteningTransform.fit(
        cells, scatter + update.scatter, degrees_of_freedom, shrinkage, hyperparameters.bias_scale
    )


def mask_scores(scores: np.ndarray, is_allowed: np.ndarray) -> np.ndarray:
    """Return `scores`, with a value below any cosine where `is_allowed` is false."""
    return np.where(is_allowed, scores, _MASKED_SCORE)

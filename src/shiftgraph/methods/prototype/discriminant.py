"""A linear discriminant that all domains share: ridge regression on one-hot labels.

A prototype depends on its own class alone. The regression also learns which directions separate
the classes in every domain, so it transfers better to a domain with few labels or none. A class's
score is a weighted mean of the two, which moves to the prototypes as its domain gains labels.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from shiftgraph.methods.dataset import TrainingSet
from shiftgraph.methods.network import SavedArrays, saved_array
from shiftgraph.methods.prototype.label_grid import LabelGrid
from shiftgraph.methods.prototype.random_effects import multiply_by_cell_vectors
from shiftgraph.methods.prototype.whitening import normalise_with_bias
from shiftgraph.stats.ridge import RidgeOperator
from shiftgraph.utils.indexing import sum_by_index


@dataclass(frozen=True, eq=False)
class Discriminant(SavedArrays):
    """An affine function of the standardised, normalised features, for each class in each domain.

    The features are not whitened: whitening amplifies the directions in which the labelled domains
    hardly vary, and a new domain may vary in those.

    Attributes:
        domain_centres: Each domain's offset in raw features, shape (n_domains, feature_count).
        feature_scales: Multiplies the centred features, shape (feature_count,).
        domain_weights: The discriminant's weight in each domain's scores, shape (n_domains,).
        vectors: One for each class, then one for each cell that was adapted to unlabelled samples.
            Shape (n_vectors, feature_count + 2). The last column is the intercept.
        vector_indices: Each cell's row of `vectors`, shape (n_domains, n_classes).
    """

    domain_centres: np.ndarray = saved_array("discriminant_centres")
    feature_scales: np.ndarray = saved_array("discriminant_scales")
    domain_weights: np.ndarray = saved_array("discriminant_weights")
    vectors: np.ndarray = saved_array("discriminant_vectors")
    vector_indices: np.ndarray = saved_array("discriminant_indices")

    @classmethod
    def create_empty(cls) -> Self:
        """Return the discriminant of a model that has none, such as one saved by release 0.3.0."""
        empty = np.empty(0, np.float32)
        return cls(empty, empty, empty, empty, np.empty(0, np.int64))

    def __len__(self) -> int:
        return len(self.vectors)

    def compute_regressors(self, features: np.ndarray, domain_indices: np.ndarray) -> np.ndarray:
        """Return unit vectors followed by a constant 1, shape (n_samples, feature_count + 2)."""
        standardised = (features - self.domain_centres[domain_indices]) * self.feature_scales
        unit_features = normalise_with_bias(standardised)
        return np.concatenate([unit_features, np.ones_like(unit_features[:, :1])], axis=1)

    def blend_scores(
        self,
        prototype_scores: np.ndarray,
        features: np.ndarray,
        domain_indices: np.ndarray,
        *,
        adapted: bool = True,
    ) -> np.ndarray:
        """Return the weighted mean of `prototype_scores` and its own: (n_samples, n_classes).

        With `adapted` false, every domain uses the shared vectors.
        """
        regressors = self.compute_regressors(features, domain_indices)
        if adapted:
            own_scores = multiply_by_cell_vectors(
                regressors, self.vectors, self.vector_indices, domain_indices
            )
        else:
            own_scores = regressors @ self.vectors[: self.vector_indices.shape[1]].T
        weights = self.domain_weights[domain_indices][:, None]
        return prototype_scores + weights * (own_scores - prototype_scores)


@dataclass(frozen=True, eq=False)
class DiscriminantRegression:
    """The solved regression, from which cells can be removed without solving it again.

    Attributes:
        template: The discriminant without its `vectors`.
        operator: Over some labelled exemplars, whose cells the next two arrays give.
        coefficients: Shape (feature_count + 2, n_classes).
    """

    template: Discriminant
    operator: RidgeOperator
    class_indices: np.ndarray
    domain_indices: np.ndarray
    coefficients: np.ndarray

    @classmethod
    def fit(cls, labelled: TrainingSet, grid: LabelGrid, template: Discriminant) -> Self:
        """Regress the one-hot classes of `labelled` on the regressors that `template` computes.

        `labelled` has exemplars that all have a class, and `grid` counts the labels they represent.
        """
        hyperparameters, class_count = grid.hyperparameters, labelled.class_count
        samples_per_class = max(hyperparameters.max_discriminant_samples // class_count, 1)
        labelled = labelled.subsample_by_class(samples_per_class)
        class_indices, domain_indices = labelled.class_indices, labelled.domain_indices

        cell_sizes = grid.counts[domain_indices, class_indices] + hyperparameters.cell_pseudo_count
        weights = grid.compute_sample_weights(class_indices, domain_indices)
        weights /= cell_sizes**hyperparameters.cell_balancing_exponent
        operator = RidgeOperator.from_features(
            template.compute_regressors(labelled.features, domain_indices),
            hyperparameters.discriminant_penalty,
            weights,
        )
        # This is `operator.matrix` times the one-hot targets, without the dense targets.
        class_sums = sum_by_index(operator.matrix.T, class_indices, class_count)
        coefficients = class_sums.T.astype(np.float32)
        return cls(template, operator, class_indices, domain_indices, coefficients)

    def build_discriminant(self, is_masked: np.ndarray | None = None) -> Discriminant:
        """Return the discriminant, fitted without the cells that are true in `is_masked`."""
        coefficients = self.coefficients
        if is_masked is not None:
            indices = np.flatnonzero(is_masked[self.domain_indices, self.class_indices])
            targets = encode_one_hot(self.class_indices[indices], coefficients.shape[1])
            coefficients = self.operator.remove_samples(coefficients, indices, targets)
        vectors = coefficients.T.copy()
        # The penalty shrinks the slope of a rare class most. Equal norms remove that bias.
        slopes = vectors[:, :-1]
        norms = np.linalg.norm(slopes, axis=1, keepdims=True)
        slopes *= np.divide(norms.mean(), norms, out=np.zeros_like(norms), where=norms > 0)
        return replace(self.template, vectors=vectors)


def encode_one_hot(class_indices: np.ndarray, class_count: int) -> np.ndarray:
    """Return float32 indicators, shape (n_samples, class_count)."""
    return (class_indices[:, None] == np.arange(class_count)).astype(np.float32)

"""A two-way random-effects model: cell mean = overall mean + class + domain + interaction.

The effects are isotropic Gaussians whose variances are estimated from the data. The posterior, or
best linear unbiased predictor (Henderson, 1975), gives a prototype for every cell, including the
cells without labels, and the cosine that the cell's samples are expected to have to it.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from shiftgraph.methods.network import SavedArrays, saved_array
from shiftgraph.methods.prototype.hyperparameters import Hyperparameters
from shiftgraph.methods.prototype.whitening import normalise_with_bias
from shiftgraph.stats.cell_statistics import CellStatistics
from shiftgraph.utils.array_math import is_symbolic
from shiftgraph.utils.indexing import apply_by_key, sum_by_index

# With fewer prototype elements, one product with all prototypes is faster than one per domain.
_MAX_SINGLE_PRODUCT_SIZE = 2**18
_WEIGHT_TOLERANCE = 1e-9  # a smaller sum of pair weights is rounding error
_FLAT_PRIOR_FACTOR = 1e6  # the prior variance of the overall mean, relative to all the others


@dataclass(frozen=True)
class VarianceComponents:
    """The expected squared length of each kind of effect vector."""

    class_variance: float
    domain_variance: float
    interaction_variance: float

    @classmethod
    def estimate(
        cls, cells: CellStatistics, noise_variance: float, hyperparameters: Hyperparameters
    ) -> Self:
        """Estimate the components by the method of moments, from whitened `cells`.

        The semivariance of two cells (half their squared distance) is the sum of the variances of
        the effects that they do not share. Pairs may share a domain, a class or neither.
        """
        all_pairs, domain_pairs, class_pairs = _sum_pair_semivariances(
            cells,
            noise_variance,
            [np.zeros_like(cells.class_indices), cells.domain_indices, cells.class_indices],
        )
        unrelated, same_domain, same_class = (
            float(total / weight) if weight > _WEIGHT_TOLERANCE else None
            for total, weight in (all_pairs - domain_pairs - class_pairs, domain_pairs, class_pairs)
        )
        total_variance = float(cells.means.var(axis=0).sum())
        relative_floor = hyperparameters.min_relative_variance
        floor = relative_floor * (total_variance + relative_floor * noise_variance)
        if (cells.class_indices == cells.class_indices[0]).all():
            return cls(floor, max(total_variance, floor), floor)

        default_ratio = hyperparameters.default_domain_variance_ratio
        if same_domain is None:
            same_domain = (unrelated or total_variance) / (1 + default_ratio)
        # The cell means are never known more precisely than their sampling noise allows.
        same_domain = max(same_domain, noise_variance / float(cells.counts.sum()), floor)
        domain_variance = max(
            default_ratio * same_domain if unrelated is None else unrelated - same_domain, floor
        )
        if same_class is None:  # No class is in two domains, so the interaction is not identified.
            interaction_variance = min(domain_variance, same_domain / 2)
        else:
            interaction_variance = same_class - domain_variance
        max_interaction_variance = same_domain * (1 - 1 / len(cells))
        interaction_variance = min(max(interaction_variance, floor), max_interaction_variance)
        class_variance = max(same_domain - interaction_variance, floor)
        return cls(class_variance, domain_variance, interaction_variance)


@dataclass(frozen=True, eq=False)
class Prototypes(SavedArrays):
    """A prototype for each class in each domain, in the whitened space.

    Attributes:
        domain_offsets: The overall mean plus each domain's effect: (n_domains, feature_count).
        vectors: Unit vectors from `normalise_with_bias`: one for each class, which its missing
            cells use, then one for each fitted cell: (n_classes + n_cells, feature_count + 1).
        vector_indices: Each cell's row of `vectors`, shape (n_domains, n_classes).
        expected_cosines: The expected cosine between a cell's samples and its prototype, shape
            (n_domains, n_classes).
    """

    domain_offsets: np.ndarray = saved_array("origin")
    vectors: np.ndarray = saved_array("vectors")
    vector_indices: np.ndarray = saved_array("slot")
    expected_cosines: np.ndarray = saved_array("expected")

    @classmethod
    def fit(
        cls,
        cells: CellStatistics,
        noise_variance: float,
        variances: VarianceComponents,
        grid_shape: tuple[int, int],
        interaction_weights: np.ndarray | float = 1,
    ) -> Self:
        """Compute the posterior prototypes.

        Args:
            cells: Whitened cell statistics.
            noise_variance: The expected squared distance of a sample from its cell mean.
            variances: The prior variances of the effects.
            grid_shape: (n_domains, n_classes).
            interaction_weights: The fraction of each cell's posterior interaction to include.
        """
        domain_count, class_count = grid_shape
        counts = cells.counts.astype(np.float64)
        precisions = 1 / (variances.interaction_variance + noise_variance / counts)
        class_factor = _Factor(cells.class_indices, class_count, variances.class_variance)
        domain_factor = _Factor(cells.domain_indices, domain_count, variances.domain_variance)
        mean_variance = _FLAT_PRIOR_FACTOR * (
            variances.class_variance + variances.domain_variance + noise_variance
        )
        if class_count >= domain_count:
            class_effects, domain_effects, overall_mean = _solve_mixed_model_equations(
                cells.means, precisions, class_factor, domain_factor, mean_variance
            )
        else:
            domain_effects, class_effects, overall_mean = _solve_mixed_model_equations(
                cells.means, precisions, domain_factor, class_factor, mean_variance
            )
        domain_offsets = domain_effects.means + overall_mean

        # A fitted cell's vector is its class effect plus a shrunk fraction of its residual.
        class_vectors = class_effects.means[cells.class_indices]
        cell_vectors = cells.means - domain_offsets[cells.domain_indices] - class_vectors
        fractions = interaction_weights * variances.interaction_variance * precisions
        cell_vectors *= fractions.astype(np.float32)[:, None]
        cell_vectors += class_vectors
        vectors = normalise_with_bias(np.concatenate([class_effects.means, cell_vectors]))
        vector_indices = np.tile(np.arange(class_count), (domain_count, 1))
        cell_vector_indices = class_count + np.arange(len(cells))
        vector_indices[cells.domain_indices, cells.class_indices] = cell_vector_indices

        # The expected cosine follows from the variance that the posterior mean explains.
        signal_variance = variances.class_variance + variances.interaction_variance
        explained_by_class = np.maximum(variances.class_variance - class_effects.variances, 0)
        prior_variances = signal_variance - explained_by_class[cells.class_indices]
        explained_by_cell = signal_variance - 1 / (1 / prior_variances + counts / noise_variance)
        explained = np.concatenate([explained_by_class, explained_by_cell])
        # Each 1 is the squared bias coordinate.
        expected_cosines = np.sqrt((explained + 1) / (signal_variance + noise_variance + 1))
        return cls(
            domain_offsets,
            vectors,
            vector_indices,
            expected_cosines.astype(np.float32)[vector_indices],
        )

    def restrict_to(self, is_allowed: np.ndarray) -> Self:
        """Give the other cells a zero vector, to which every sample's cosine is zero."""
        if is_allowed.all():
            return self
        return replace(
            self,
            vectors=np.concatenate([self.vectors, np.zeros_like(self.vectors[:1])]),
            vector_indices=np.where(is_allowed, self.vector_indices, len(self.vectors)),
        )

    def compute_unit_features(self, whitened: np.ndarray, domain_indices: np.ndarray) -> np.ndarray:
        """Subtract each sample's domain offset, and apply `normalise_with_bias`."""
        return normalise_with_bias(whitened - self.domain_offsets[domain_indices])

    def compute_cosines(self, unit_features: np.ndarray, domain_indices: np.ndarray) -> np.ndarray:
        """Return the cosines to the prototypes of each sample's domain: (n_samples, n_classes)."""
        return multiply_by_cell_vectors(
            unit_features, self.vectors, self.vector_indices, domain_indices
        )


def multiply_by_cell_vectors(
    features: np.ndarray,
    vectors: np.ndarray,
    vector_indices: np.ndarray,
    domain_indices: np.ndarray,
) -> np.ndarray:
    """Return each sample's dot product with the vector of each class in its domain.

    Args:
        features: Shape (n_samples, dimension).
        vectors: Shape (n_vectors, dimension).
        vector_indices: Each cell's row of `vectors`, shape (n_domains, n_classes).
        domain_indices: Shape (n_samples,).

    Returns:
        Shape (n_samples, n_classes).
    """
    if is_symbolic(features) or vectors.size < _MAX_SINGLE_PRODUCT_SIZE:
        return np.take_along_axis(features @ vectors.T, vector_indices[domain_indices], axis=1)

    def multiply_in_domain(domain_features: np.ndarray, domain_index: int) -> np.ndarray:
        return domain_features @ vectors[vector_indices[domain_index]].T

    return apply_by_key(multiply_in_domain, features, domain_indices)


class _Factor(NamedTuple):
    """The class factor or the domain factor of the model."""

    level_indices: np.ndarray  # each cell's class or domain
    level_count: int
    prior_variance: float


class _Posterior(NamedTuple):
    """The posterior of a factor's effects."""

    means: np.ndarray  # (level_count, feature_count)
    variances: np.ndarray  # (level_count,)


def _solve_mixed_model_equations(
    cell_means: np.ndarray,
    precisions: np.ndarray,
    large_factor: _Factor,
    small_factor: _Factor,
    mean_variance: float,
) -> tuple[_Posterior, _Posterior, np.ndarray]:
    """Return the posteriors of both factors, and the posterior mean of the overall mean.

    A cell has one level of each factor, so each factor's block of the equations is diagonal.
    Eliminating `large_factor` leaves a Schur complement with one row for each level of
    `small_factor` and a last row for the overall mean, whose prior variance is `mean_variance`.
    """
    large_sums, small_sums = (
        sum_by_index(cell_means, factor.level_indices, factor.level_count, precisions)
        for factor in (large_factor, small_factor)
    )
    small_sums = np.concatenate([small_sums, small_sums.sum(axis=0, keepdims=True)])
    coupling = np.zeros((large_factor.level_count, small_factor.level_count + 1))
    coupling[large_factor.level_indices, small_factor.level_indices] = precisions
    coupling[:, -1] = coupling.sum(axis=1)
    large_diagonal = coupling[:, -1] + 1 / large_factor.prior_variance

    total_precisions = coupling.sum(axis=0)
    small_block = np.diag(total_precisions)
    small_block[-1, :] = small_block[:, -1] = total_precisions
    prior_variances = [small_factor.prior_variance] * small_factor.level_count + [mean_variance]
    small_block += np.diag(1 / np.array(prior_variances))

    multipliers = coupling / large_diagonal[:, None]
    covariance = np.linalg.inv(small_block - coupling.T @ multipliers)
    small_means = covariance @ (small_sums - multipliers.T @ large_sums)
    large_means = large_sums / large_diagonal[:, None] - multipliers @ small_means
    large_variances = 1 / large_diagonal + np.vecdot(multipliers @ covariance, multipliers)
    return (
        _Posterior(large_means.astype(np.float32), large_variances),
        _Posterior(small_means[:-1].astype(np.float32), covariance.diagonal()[:-1]),
        small_means[-1].astype(np.float32),
    )


def _sum_pair_semivariances(
    cells: CellStatistics, noise_variance: float, groupings: list[np.ndarray]
) -> list[np.ndarray]:
    """Sum over the ordered pairs of distinct cells that share a key, in linear time.

    A pair's weight reflects the precision of both means, so that a cell of one outlying sample
    cannot determine the result.

    Returns:
        For each array of keys in `groupings`: the weighted sum of the pairs' semivariances, less
        their sampling noise, and the sum of the weights.
    """
    counts = cells.counts.astype(np.float64)
    squared_norms = np.einsum("ij,ij->i", cells.means, cells.means, dtype=np.float64)
    fractions = counts / counts.sum()
    overall_mean = sum_by_index(cells.means, np.zeros_like(cells.class_indices), 1, fractions)[0]
    between_variance = max(fractions @ squared_norms - overall_mean @ overall_mean, 0)
    error_variances = noise_variance / counts
    weights = 1 / np.square(between_variance + error_variances)
    weights /= weights.max()

    sums = []
    for keys in groupings:
        key_weights = np.bincount(keys, weights)
        key_sums = sum_by_index(cells.means, keys, len(key_weights), weights)
        own_terms = key_weights[keys] * (squared_norms - error_variances)
        total = weights @ (own_terms + weights * error_variances) - np.vdot(key_sums, key_sums)
        sums.append(np.array([total, weights @ (key_weights[keys] - weights)]))
    return sums

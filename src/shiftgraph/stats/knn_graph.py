"""Weighted k-nearest-neighbour (k-NN) graphs under cosine similarity."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from shiftgraph.utils.array_math import find_top_k, normalise_l1, normalise_l2

_CHUNK_SIZE = 512  # rows of the similarity matrix that are searched at a time


def centre_and_normalise(features: np.ndarray) -> np.ndarray:
    """Subtract the mean row from `features`, and scale each row to unit length."""
    return normalise_l2(features - features.mean(axis=0))


def compute_edge_weights(cosines: np.ndarray) -> np.ndarray:
    """Return the square of each positive cosine similarity, and zero for the others."""
    return np.square(np.maximum(cosines, 0))


def find_neighbours(cosines: np.ndarray, neighbour_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices and weights of each query's most similar references.

    Args:
        cosines: Shape (n_queries, n_references).
        neighbour_count: k. It is reduced to n_references if there are fewer.

    Returns:
        Two arrays of shape (n_queries, k). A query's weights sum to 1, or are all zero if none of
        its cosines is positive.
    """
    top_cosines, indices = find_top_k(cosines, min(neighbour_count, cosines.shape[1]))
    return indices, normalise_l1(compute_edge_weights(top_cosines))


def average_neighbours(cosines: np.ndarray, values: np.ndarray, neighbour_count: int) -> np.ndarray:
    """Return each query's weighted mean of `values`, shape (n_references,), over its neighbours."""
    indices, weights = find_neighbours(cosines, neighbour_count)
    return (weights * values[indices]).sum(axis=1)


@dataclass(frozen=True, eq=False)
class KnnGraph:
    """A directed k-NN graph.

    Attributes:
        transition: The row-normalised sparse adjacency matrix, shape (n_samples, n_samples).
        is_isolated: Which samples have no neighbour. Each of them has a self-loop instead.
    """

    transition: csr_array
    is_isolated: np.ndarray

    @classmethod
    def from_features(
        cls, features: np.ndarray, group_ids: np.ndarray, neighbour_count: int
    ) -> Self:
        """Connect each sample to its nearest neighbours, by the cosine of the centred features.

        No edge joins samples with equal `group_ids`: they are similar regardless of their class.
        """
        sample_count = len(features)
        unit_features = centre_and_normalise(features)
        cosines = unit_features @ unit_features.T
        cosines *= group_ids[:, None] != group_ids
        chunks = [
            find_neighbours(cosines[start : start + _CHUNK_SIZE], neighbour_count)
            for start in range(0, sample_count, _CHUNK_SIZE)
        ]
        indices, weights = (np.concatenate(parts) for parts in zip(*chunks, strict=True))
        is_isolated = weights.sum(axis=1) == 0
        indices[is_isolated, 0] = np.flatnonzero(is_isolated)
        weights[is_isolated, 0] = 1
        row_pointers = np.arange(sample_count + 1) * indices.shape[1]
        transition = csr_array(
            (weights.ravel(), indices.ravel(), row_pointers), shape=(sample_count, sample_count)
        )
        return cls(transition, is_isolated)

    def smooth(self, values: np.ndarray, step_count: int = 1) -> np.ndarray:
        """Replace each row of `values` by its neighbours' weighted mean, `step_count` times."""
        for _ in range(step_count):
            values = self.transition @ values
        return values

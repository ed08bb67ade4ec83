"""The count and mean of each cell, where a cell is one class in one domain."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from shiftgraph.utils.indexing import mean_by_index

_CHUNK_SIZE = 8192  # samples whose residuals are held in memory at a time


@dataclass(frozen=True, eq=False)
class CellStatistics:
    """One record for each cell that has samples, sorted by domain and then by class.

    Attributes:
        domain_indices: Shape (n_cells,).
        class_indices: Shape (n_cells,).
        counts: The number of samples, float32, shape (n_cells,).
        means: float32, shape (n_cells, feature_count).
    """

    domain_indices: np.ndarray
    class_indices: np.ndarray
    counts: np.ndarray
    means: np.ndarray

    @classmethod
    def from_samples(
        cls,
        features: np.ndarray,
        class_indices: np.ndarray,
        domain_indices: np.ndarray,
        weights: np.ndarray | None = None,
    ) -> Self:
        """Aggregate labelled samples.

        Args:
            features: Shape (n_samples, feature_count).
            class_indices: Non-negative, shape (n_samples,).
            domain_indices: Shape (n_samples,).
            weights: The number of samples that each row represents. A negative weight subtracts.
                The mean of a cell whose weights sum to zero is meaningless.
        """
        keys, cell_indices = np.unique(
            _compute_cell_keys(class_indices, domain_indices), return_inverse=True
        )
        counts = np.bincount(cell_indices, weights, minlength=len(keys))
        means = mean_by_index(features, cell_indices, len(keys), weights)
        return cls(
            domain_indices=keys >> 32,
            class_indices=keys & 0xFFFFFFFF,
            counts=counts.astype(np.float32),
            means=means.astype(np.float32),
        )

    @classmethod
    def concatenate(cls, parts: Sequence["CellStatistics"]) -> Self:
        """Return the records of all `parts` in order, so a cell may occur more than once."""
        return cls(
            np.concatenate([part.domain_indices for part in parts]),
            np.concatenate([part.class_indices for part in parts]),
            np.concatenate([part.counts for part in parts]),
            np.concatenate([part.means for part in parts]),
        )

    def merge(self, *others: "CellStatistics") -> Self:
        """Return the statistics of all the samples together. Negative counts subtract."""
        parts = self.concatenate([self, *others])
        return self.from_samples(
            parts.means, parts.class_indices, parts.domain_indices, parts.counts
        )

    def compute_scatter(
        self,
        features: np.ndarray,
        class_indices: np.ndarray,
        domain_indices: np.ndarray,
        weights: np.ndarray | None = None,
    ) -> np.ndarray:
        """Return the sum of the outer products of the samples' residuals from their cell means.

        The arguments are those of `from_samples`, and every sample's cell must be in this object.
        The result is float32, with shape (feature_count, feature_count).
        """
        cell_indices = np.searchsorted(
            _compute_cell_keys(self.class_indices, self.domain_indices),
            _compute_cell_keys(class_indices, domain_indices),
        )
        scatter = np.zeros((features.shape[1], features.shape[1]), np.float32)
        for start in range(0, len(features), _CHUNK_SIZE):
            chunk = slice(start, start + _CHUNK_SIZE)
            residuals = features[chunk] - self.means[cell_indices[chunk]]
            if weights is None:
                scatter += residuals.T @ residuals
            else:
                scatter += residuals.T @ (residuals * weights[chunk, None].astype(np.float32))
        return scatter

    def compute_between_scatter(self, parts: "CellStatistics") -> np.ndarray:
        """Return the scatter of the means of `parts` around the means of these cells.

        The scatter of merged samples is the sum of each part's own scatter and this term
        (Chan, Golub and LeVeque, 1979).
        """
        return self.compute_scatter(
            parts.means, parts.class_indices, parts.domain_indices, parts.counts
        )

    def to_count_grid(self, domain_count: int, class_count: int) -> np.ndarray:
        """Return the counts with shape (domain_count, class_count). A missing cell has zero."""
        grid = np.zeros((domain_count, class_count), np.float32)
        grid[self.domain_indices, self.class_indices] = self.counts
        return grid

    def __len__(self) -> int:
        return len(self.counts)

    def __getitem__(self, selection: np.ndarray) -> "CellStatistics":
        return CellStatistics(
            self.domain_indices[selection],
            self.class_indices[selection],
            self.counts[selection],
            self.means[selection],
        )


def _compute_cell_keys(class_indices: np.ndarray, domain_indices: np.ndarray) -> np.ndarray:
    """Return an integer for each (domain, class) pair that sorts by domain and then by class."""
    return domain_indices.astype(np.int64) << 32 | class_indices

"""Proportions of clustered samples, and Fisher's exact test between two of them."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy

from shiftgraph.stats.sample_size import compute_kish_sample_size


@dataclass(frozen=True)
class Proportion:
    """A proportion and the effective number of independent samples behind it."""

    value: float
    sample_size: float

    @classmethod
    def from_samples(
        cls, values: np.ndarray, cluster_ids: np.ndarray, weights: np.ndarray | None = None
    ) -> Self:
        """Return the weighted mean of `values`. All arrays have shape (n_samples,).

        Without `weights`, every cluster has the same total weight.
        """
        if weights is None:
            _, clusters, sizes = np.unique(cluster_ids, return_inverse=True, return_counts=True)
            weights = 1 / sizes[clusters]
        mean = float(np.average(values, weights=weights))
        return cls(mean, compute_kish_sample_size(weights, cluster_ids))

    def compute_p_value(self, reference: "Proportion") -> float:
        """Return the one-sided p-value of Fisher's exact test that this exceeds `reference`."""
        size, reference_size = round(self.sample_size), round(reference.sample_size)
        successes = round(self.value * size)
        reference_successes = int(reference.value * reference_size)
        reference_failures = max(reference_size - reference_successes, 1)
        return float(
            scipy.stats.betabinom.sf(
                successes - 1, size, reference_successes + 1, reference_failures
            )
        )

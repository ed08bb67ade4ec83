"""Ridge regression on explicit features, with closed-form removal of samples.

The identities are those of Hastie et al., The Elements of Statistical Learning, section 7.10.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from shiftgraph.stats.linear_algebra import invert_cholesky_factor


@dataclass(frozen=True, eq=False)
class RidgeOperator:
    """The linear map from targets to the coefficients that minimise a weighted ridge objective.

    The objective is sum_i weights[i] * |targets[i] - features[i] @ B|^2 + penalty * |B|^2.

    Attributes:
        features: Shape (n_samples, feature_count).
        matrix: B = matrix @ targets. Shape (feature_count, n_samples).
    """

    features: np.ndarray
    matrix: np.ndarray

    @classmethod
    def from_features(
        cls, features: np.ndarray, penalty: float, weights: np.ndarray | None = None
    ) -> Self:
        """Solve the primal or the dual system, whichever is smaller. `weights` default to 1."""
        scales = np.ones(len(features)) if weights is None else np.sqrt(weights)
        scales = scales.astype(features.dtype)
        scaled = features * scales[:, None]
        is_dual = len(scaled) < scaled.shape[1]
        gram = scaled @ scaled.T if is_dual else scaled.T @ scaled
        gram[np.diag_indices_from(gram)] += penalty
        inverse_factor = invert_cholesky_factor(gram)
        inverse = inverse_factor.T @ inverse_factor
        matrix = scaled.T @ inverse if is_dual else inverse @ scaled.T
        return cls(features, matrix * scales)

    def remove_samples(
        self, coefficients: np.ndarray, indices: np.ndarray, targets: np.ndarray
    ) -> np.ndarray:
        """Return the coefficients of a fit without the samples at `indices`.

        Args:
            coefficients: Those of the fit to all samples, shape (feature_count, n_targets).
            indices: Shape (n_removed,).
            targets: Those of the removed samples, shape (n_removed, n_targets).
        """
        features, matrix = self.features[indices], self.matrix[:, indices]
        residuals = targets - features @ coefficients
        # The push-through identity gives two equivalent systems, so solve the smaller one.
        identity = np.eye(min(features.shape), dtype=matrix.dtype)
        if len(features) < features.shape[1]:
            return coefficients - matrix @ np.linalg.solve(identity - features @ matrix, residuals)
        return coefficients - np.linalg.solve(identity - matrix @ features, matrix @ residuals)

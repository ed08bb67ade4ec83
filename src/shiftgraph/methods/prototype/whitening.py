"""Whitening by the shrunk within-cell covariance, so that variation within a class counts little.

This is the metric of regularised discriminant analysis (Friedman, 1989).
"""

import math
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from shiftgraph.methods.network import SavedArrays, saved_array
from shiftgraph.stats.cell_statistics import CellStatistics
from shiftgraph.stats.linear_algebra import invert_cholesky_factor
from shiftgraph.utils.array_math import normalise_l2
from shiftgraph.utils.indexing import mean_by_index

_MIN_TOTAL_LEVERAGE = 1e-6  # keeps the noise variance positive when all samples are identical
_MAX_FLOAT32_CONDITION = 1e5  # up to which float32, at twice the speed, is precise enough


@dataclass(frozen=True, eq=False)
class WhiteningTransform(SavedArrays):
    """An affine map to the space in which samples are compared.

    Attributes:
        centre: Shape (feature_count,).
        matrix: Shape (feature_count, feature_count).
        noise_variance: The expected squared distance of a new whitened sample from its cell mean.
            Like the next two attributes, only fitting needs it, so it is not saved.
        feature_scales: Standardises the features without decorrelating them, to the same unit as
            `matrix`. Shape (feature_count,).
        covariance: The inverse of `matrix @ matrix.T`.
    """

    centre: np.ndarray = saved_array("centre")
    matrix: np.ndarray = saved_array("whitener")
    noise_variance: float = math.nan
    feature_scales: np.ndarray = field(default_factory=lambda: np.empty(0, np.float32))
    covariance: np.ndarray = field(default_factory=lambda: np.empty((0, 0), np.float32))

    @classmethod
    def fit(
        cls,
        cells: CellStatistics,
        scatter: np.ndarray,
        degrees_of_freedom: float,
        shrinkage: float,
        bias_scale: float,
    ) -> Self:
        """Fit the transform.

        Args:
            cells: The labelled cells.
            scatter: The within-cell scatter matrix, shape (feature_count, feature_count).
            degrees_of_freedom: The number of independent residuals in `scatter`.
            shrinkage: Pseudo-samples per feature that have identity covariance.
            bias_scale: This many standard deviations become one unit.
        """
        feature_count = len(scatter)
        diagonal = np.diag_indices(feature_count)
        scatter = scatter.astype(np.float64)
        scatter[diagonal] += _estimate_prior_variances(cells, degrees_of_freedom)
        sample_count = degrees_of_freedom + 1

        deviations = _estimate_deviations(scatter.diagonal() / sample_count, sample_count)
        scatter /= deviations
        scatter /= deviations[:, None]
        pseudo_count = shrinkage * feature_count
        mean_variance = max(float(scatter.diagonal().mean()), 0) / sample_count
        ridge = pseudo_count * (mean_variance or 1)
        scatter[diagonal] += ridge
        if scatter.trace() < _MAX_FLOAT32_CONDITION * ridge:  # bounds the condition number
            scatter = scatter.astype(np.float32)
        inverse_factor = invert_cholesky_factor(scatter)

        # If the training samples have mean leverage h, a new sample has h / (1 - h).
        inverse_trace = np.vecdot(inverse_factor, inverse_factor).sum(dtype=np.float64)
        total_leverage = feature_count - ridge * float(inverse_trace)
        leverage = max(total_leverage, _MIN_TOTAL_LEVERAGE) / sample_count
        squared_scale = (sample_count + pseudo_count) / bias_scale**2
        noise_variance = squared_scale * leverage / max(1 - leverage, 1 / sample_count)
        scales = (math.sqrt(squared_scale) / deviations).astype(scatter.dtype)
        inverse_factor *= scales
        scatter /= scales
        scatter /= scales[:, None]
        return cls(
            centre=cells.means.mean(axis=0),
            matrix=inverse_factor.astype(np.float32, copy=False).T,
            noise_variance=noise_variance,
            feature_scales=(1 / (bias_scale * deviations)).astype(np.float32),
            covariance=scatter.astype(np.float32, copy=False),
        )

    def apply(self, features: np.ndarray) -> np.ndarray:
        """Whiten `features`, whose last axis has length feature_count."""
        return (features - self.centre) @ self.matrix

    def invert(self, whitened: np.ndarray) -> np.ndarray:
        """Return the features that `apply` maps to `whitened`, shape (n_samples, feature_count)."""
        return whitened @ self.matrix.T @ self.covariance + self.centre


def normalise_with_bias(whitened: np.ndarray) -> np.ndarray:
    """Append a constant coordinate of 1 to each row, and scale the row to unit length.

    In many dimensions the constant is negligible and dot products are cosines, which ignore how
    strongly an image shows its class. The constant preserves position where it matters: in few
    dimensions, for a class that lies between two others, and for a single class.
    """
    bias = np.ones_like(whitened[:, :1])
    return normalise_l2(np.concatenate([whitened, bias], axis=1))


def _estimate_prior_variances(cells: CellStatistics, degrees_of_freedom: float) -> np.ndarray:
    """Return each feature's variance in one pseudo-sample, which makes one label a cell enough."""
    classes, class_codes = np.unique(cells.class_indices, return_inverse=True)
    if degrees_of_freedom > 0 or len(classes) == len(cells):
        return cells.means.var(axis=0) / len(cells)
    # No cell has a residual, so take the variation of a class between domains to be noise.
    residuals = cells.means - mean_by_index(cells.means, class_codes, len(classes))[class_codes]
    return np.square(residuals).sum(axis=0) / (len(cells) - len(classes))


def _estimate_deviations(variances: np.ndarray, sample_count: float) -> np.ndarray:
    """Return each feature's standard deviation, shrunk towards their geometric mean."""
    if not (variances > 0).any():
        return np.ones_like(variances)
    weight = sample_count / (sample_count + len(variances))
    # The floor keeps a feature that was nearly constant in training from dominating later.
    min_variance = np.quantile(variances[variances > 0], (1 - weight) / 2)
    log_variances = np.log(np.maximum(variances, min_variance))
    return np.exp((weight * log_variances + (1 - weight) * log_variances.mean()) / 2)

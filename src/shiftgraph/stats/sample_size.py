"""Effective sample sizes of weighted and clustered samples (Kish, Survey Sampling, 1965)."""

import numpy as np
import pandas as pd


def compute_kish_sample_size(weights: np.ndarray, cluster_ids: np.ndarray | None = None) -> float:
    """Return Kish's effective sample size: the squared sum of `weights` over their sum of squares.

    Args:
        weights: Non-negative and not all zero, shape (n_samples,).
        cluster_ids: Shape (n_samples,). If given, the samples of a cluster are assumed to be
            perfectly correlated, so each cluster is one sample with the sum of their weights.
    """
    weights = np.asarray(weights, np.float64)
    if cluster_ids is not None:
        weights = np.bincount(pd.factorize(cluster_ids)[0], weights)
    return float(weights.sum() ** 2 / (weights @ weights))


def compute_effective_sample_size(
    weights: np.ndarray, cluster_ids: np.ndarray, values: np.ndarray
) -> float:
    """Return Kish's effective sample size of `weights`, divided by the design effect.

    The design effect is the cluster-robust variance of the weighted mean of `values` over its
    variance under independence, and is at least 1. All arrays have shape (n_samples,).
    """
    residuals = weights * (values - np.average(values, weights=weights))
    independent_variance = residuals @ residuals
    if not independent_variance:
        return compute_kish_sample_size(weights)
    design_effect = compute_clustered_variance(residuals, cluster_ids) / independent_variance
    return compute_kish_sample_size(weights) / max(float(design_effect), 1)


def compute_clustered_variance(influences: np.ndarray, cluster_ids: np.ndarray) -> float:
    """Return the cluster-robust variance of a statistic, from each sample's influence on it."""
    cluster_influences = np.bincount(pd.factorize(cluster_ids)[0], influences)
    return float(cluster_influences @ cluster_influences)

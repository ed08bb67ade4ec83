"""Estimation of class priors from unlabelled samples."""

import numpy as np
from scipy.sparse import csr_array


def estimate_class_counts(
    likelihoods: np.ndarray,
    pseudo_counts: np.ndarray,
    domain_indices: np.ndarray | None = None,
    weights: np.ndarray | None = None,
    *,
    tolerance: float,
    max_iterations: int,
) -> np.ndarray:
    """Return `pseudo_counts` plus the expected number of samples of each class in each domain.

    This is expectation-maximisation (Saerens, Latinne and Decaestecker, 2002) with a Dirichlet
    prior. Normalising a row of the result gives that domain's class prior.

    Args:
        likelihoods: p(sample | class), up to a factor for each sample.
            Shape (n_samples, n_classes).
        pseudo_counts: The positive prior counts, which are also the initial estimate.
            Shape (n_domains, n_classes).
        domain_indices: Shape (n_samples,). By default every sample is in domain 0.
        weights: The number of samples that each row represents. The default is 1.
        tolerance: Iteration stops when no count changes by more than this fraction of itself.
        max_iterations: Iteration also stops after this many updates.

    Returns:
        Shape (n_domains, n_classes).
    """
    sample_count = len(likelihoods)
    if domain_indices is None:
        domain_indices = np.zeros(sample_count, np.int64)
    if weights is None:
        weights = np.ones(sample_count, likelihoods.dtype)
    domain_weights = csr_array(
        (weights, (domain_indices, np.arange(sample_count))),
        shape=(len(pseudo_counts), sample_count),
    )
    counts = pseudo_counts
    for _ in range(max_iterations):
        posteriors = likelihoods * counts[domain_indices]
        posteriors /= posteriors.sum(axis=1, keepdims=True)
        previous_counts, counts = counts, pseudo_counts + domain_weights @ posteriors
        if np.allclose(counts, previous_counts, rtol=tolerance):
            break
    return counts

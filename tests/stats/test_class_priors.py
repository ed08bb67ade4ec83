import numpy as np
import pytest

from shiftgraph.stats.class_priors import estimate_class_counts


def test_estimate_class_counts_maximises_posterior_in_each_domain():
    likelihoods = np.exp(np.random.default_rng(0).normal([0.7, 0], size=(400, 2)))
    pseudo_counts, domain_indices = np.array([[3.0, 5.0], [40.0, 90.0]]), np.arange(400) % 2
    counts = estimate_class_counts(
        likelihoods, pseudo_counts, domain_indices, tolerance=1e-6, max_iterations=1000
    )
    fractions = np.linspace(0.01, 0.99, 981)
    priors = np.stack([fractions, 1 - fractions])
    for domain_index, domain_counts in enumerate(counts):
        log_likelihoods = np.log(likelihoods[domain_indices == domain_index] @ priors).sum(axis=0)
        log_posteriors = log_likelihoods + pseudo_counts[domain_index] @ np.log(priors)
        expected = fractions[log_posteriors.argmax()]
        assert domain_counts[0] / domain_counts.sum() == pytest.approx(expected, abs=0.002)

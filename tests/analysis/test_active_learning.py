import numpy as np
import pandas as pd
import pytest
from helpers import SyntheticDomains

from shiftgraph.analysis.active_learning import (
    _NOISE_VARIANCE,
    LABEL_BUDGET,
    SimilarityKernel,
    compute_acquisition_weights,
    select_samples_to_label,
)


def test_selection_minimises_the_weighted_posterior_variance_at_each_step():
    features, _, domains = SyntheticDomains(noise=1.5).draw(5, a="ABC", b="ABC")
    weights = np.random.default_rng(0).random(len(features))
    similarity = SimilarityKernel(
        features.astype(np.float32), domains, np.arange(len(features)) < 4
    )
    kernel, labelled = similarity.kernel.astype(float), [0, 1, 2, 3]

    def compute_remaining_variance(indices):
        noisy_kernel = kernel[np.ix_(indices, indices)] + _NOISE_VARIANCE * np.eye(len(indices))
        explained = kernel[:, indices] @ np.linalg.inv(noisy_kernel) @ kernel[indices]
        return weights[4:] @ np.diag(kernel - explained)[4:]

    for _ in range(8):
        candidates = [index for index in range(len(features)) if index not in labelled]
        labelled.append(min(candidates, key=lambda i: compute_remaining_variance([*labelled, i])))
    assert similarity.select_by_variance_reduction(weights, 8).tolist() == labelled[4:]


def test_clusters_are_pure_span_domains_and_avoid_labelled_classes():
    features, labels, domains = SyntheticDomains().draw(8, a="ABCD", b="ABCD")
    is_labelled = (labels == "A") & (domains == "a")
    similarity = SimilarityKernel(features.astype(np.float32), domains, is_labelled)
    clusters = similarity.select_clusters(~is_labelled, 3, 18)
    assert sorted("".join(set(labels[members])) for members in clusters) == ["B", "C", "D"]
    assert all(len(members) > 10 and set(domains[members]) == {"a", "b"} for members in clusters)


@pytest.mark.parametrize("count", [1, 5])
def test_selection_handles_identical_samples(count):
    similarity = SimilarityKernel(np.ones((count, 4), "f4"), np.zeros(count), np.zeros(count, bool))
    assert sorted(similarity.select_by_variance_reduction(np.ones(count), 9)) == list(range(count))
    clusters = similarity.select_clusters(np.ones(count, bool), 9, 18)
    assert sorted(np.concatenate(clusters)) == list(range(count))


def test_acquisition_weights_rise_with_uncertainty_and_rarity():
    top_classes, confidence = np.array(["a", "a", "b"]), np.array([0.2, 0.9, 0.9])
    weights = compute_acquisition_weights(top_classes, confidence, ["a", "a"])
    assert weights[0] > weights[1] and weights[2] > weights[1]


def test_selection_favours_missing_cells():
    features, labels, domains = SyntheticDomains().draw(20, a="ABCD", b="ABCD")
    predictions = pd.DataFrame({"domain": domains, "closest": labels, "confidence": 0.9})
    observed_cells = {(domain, name) for domain in "ab" for name in "ABCD"} - {("b", "D")}
    indices = select_samples_to_label(predictions, features.astype(np.float32), observed_cells)
    assert len(set(indices)) == LABEL_BUDGET
    assert ((domains[indices] == "b") & (labels[indices] == "D")).sum() > 2 * LABEL_BUDGET / 8

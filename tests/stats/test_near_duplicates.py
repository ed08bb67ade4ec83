import numpy as np
import pandas as pd
import pytest
from helpers import SyntheticDomains
from sklearn.metrics import adjusted_rand_score

from shiftgraph.stats.near_duplicates import (
    NearDuplicateParameters,
    find_near_duplicate_clusters,
    merge_groups,
)


def find_clusters(samples, **parameters):
    class_indices, domain_indices = pd.factorize(samples.y)[0], pd.factorize(samples.domain)[0]
    return find_near_duplicate_clusters(
        samples.x, class_indices, domain_indices, NearDuplicateParameters(**parameters)
    )


def make_bursts(samples, frame_count):
    """Return noisy copies of each sample, and the index of the sample behind each copy."""
    source_indices = np.repeat(np.arange(len(samples.y)), frame_count)
    frames = samples[source_indices]
    frames.x += np.random.default_rng(frame_count).normal(size=frames.x.shape)
    return frames, source_indices


@pytest.mark.parametrize("frame_count", [2, 8, 40])
def test_clusters_equal_bursts(frame_count):
    frames, expected = make_bursts(SyntheticDomains(noise=5).draw(8, a="AB", b="AB"), frame_count)
    assert adjusted_rand_score(expected, find_clusters(frames)) == 1


def test_large_cell_is_searched_in_blocks():
    frames, expected = make_bursts(SyntheticDomains(noise=5).draw(80, a="A"), 8)
    assert adjusted_rand_score(expected, find_clusters(frames, max_block_size=200)) > 0.8


@pytest.mark.parametrize(("feature_count", "noise"), [(6, 1), (48, 0.01), (48, 1)])
def test_independent_samples_are_not_clustered(feature_count, noise):
    source = SyntheticDomains(feature_count, noise=noise)
    samples = source.draw(200, a="ABC") + source.draw(30, a="ABCDEF").without_labels()
    assert len(set(find_clusters(samples))) >= 0.99 * len(samples.y)


@pytest.mark.parametrize("feature_count", [1, 2, 3, 4])
def test_chance_proximity_in_low_dimensions_is_not_clustered(feature_count):
    features = np.random.default_rng(0).normal(size=(120, feature_count))
    cluster_ids = find_near_duplicate_clusters(features, np.arange(120) % 6, np.zeros(120, int))
    assert len(set(cluster_ids)) >= 118


def test_merge_groups_is_transitive_and_ignores_none():
    groups = np.array(["p", "p", "q", "q", None, None], object)
    clusters = np.array([0, 1, 1, 3, 4, 5])
    assert list(merge_groups(groups, clusters)) == [0, 0, 0, 0, 1, 2]

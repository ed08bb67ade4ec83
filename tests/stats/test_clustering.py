import numpy as np
from numpy.testing import assert_allclose
from scipy.cluster.vq import kmeans

from shiftgraph.stats.clustering import (
    KMeansParameters,
    NovelClusteringParameters,
    cluster_novel_samples,
    compute_k_means,
)
from shiftgraph.utils.array_math import normalise_l2


def test_k_means_equals_scipy_from_same_start():
    features = np.random.default_rng(0).normal(size=(300, 5))
    tolerance = 0.01 * np.linalg.norm(features - features.mean(axis=0), axis=1).mean()
    expected, _ = kmeans(features, features[::38], thresh=tolerance)
    assert_allclose(compute_k_means(features, KMeansParameters(centroid_count=8)), expected)


def test_cluster_novel_samples_sorts_by_size_and_drops_small_clusters():
    rng = np.random.default_rng(0)

    def draw_near_axes(axes):
        return normalise_l2(np.eye(8)[axes] + rng.normal(0, 0.05, (len(axes), 8)))

    class_indices = np.arange(20) % 2
    novel = draw_near_axes(np.repeat([2, 3, 4], [5, 2, 9]))
    centroids = cluster_novel_samples(
        novel, draw_near_axes(class_indices), class_indices, NovelClusteringParameters()
    )
    assert_allclose(centroids, np.eye(8)[[4, 2]], atol=0.1)

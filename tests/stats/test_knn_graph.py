import numpy as np
from numpy.testing import assert_allclose
from sklearn.metrics.pairwise import cosine_similarity

from shiftgraph.stats.knn_graph import KnnGraph


def test_smooth_averages_nearest_samples_of_other_groups():
    rng = np.random.default_rng(0)
    features, values, groups = (
        rng.normal(size=(30, 5)),
        rng.normal(size=(30, 4)),
        np.arange(30) // 3,
    )
    smoothed = KnnGraph.from_features(features, groups, 4).smooth(values)
    cosines = cosine_similarity(features - features.mean(axis=0))
    for index in range(30):
        candidates = np.flatnonzero(groups != groups[index])
        nearest = candidates[np.argsort(cosines[index, candidates])[-4:]]
        expected = np.average(values[nearest], axis=0, weights=cosines[index, nearest] ** 2)
        assert_allclose(smoothed[index], expected)


def test_smooth_preserves_isolated_samples():
    features = np.random.default_rng(0).normal(size=(6, 3))
    graph = KnnGraph.from_features(features, np.zeros(6, int), 15)
    assert graph.is_isolated.all()
    assert_allclose(graph.smooth(features, 2), features)

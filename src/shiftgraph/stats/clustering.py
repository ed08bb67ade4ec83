"""Agglomerative clustering of novel-class samples, and k-means."""

from dataclasses import dataclass

import numpy as np
import scipy

from shiftgraph.utils.array_math import normalise_l2
from shiftgraph.utils.indexing import mean_by_index


@dataclass(frozen=True)
class NovelClusteringParameters:
    """The constants of `cluster_novel_samples`.

    Attributes:
        max_sample_count: Larger inputs are subsampled, because linkage takes quadratic time.
        min_cluster_size: Smaller clusters are discarded.
        relative_similarity: Clusters merge while their mean cosine exceeds this fraction of the
            mean cosine within a known class.
    """

    max_sample_count: int = 2000
    min_cluster_size: int = 3
    relative_similarity: float = 0.75


@dataclass(frozen=True)
class KMeansParameters:
    """The constants of `compute_k_means`.

    Attributes:
        centroid_count: The maximum number of centroids.
        max_sample_count: Larger inputs are subsampled.
        tolerance: Iteration stops when the mean distance to the nearest centroid improves by less
            than this fraction of the mean distance to the overall mean.
    """

    centroid_count: int = 32
    max_sample_count: int = 4096
    tolerance: float = 0.01


def cluster_novel_samples(
    novel_features: np.ndarray,
    known_features: np.ndarray,
    class_indices: np.ndarray,
    parameters: NovelClusteringParameters,
) -> np.ndarray:
    """Cluster samples by average linkage, at the granularity of the known classes.

    Args:
        novel_features: The samples to cluster, shape (n_novel, feature_count).
        known_features: Unit-length labelled samples, shape (n_known, feature_count).
        class_indices: Their classes, shape (n_known,).
        parameters: The size limits and the linkage threshold.

    Returns:
        Unit-length centroids, largest cluster first, shape (n_clusters, feature_count).
    """
    unit_features = normalise_l2(_subsample(novel_features, parameters.max_sample_count))
    if len(unit_features) < 2:
        return unit_features[: len(unit_features) // parameters.min_cluster_size]
    # The squared length of a mean of unit vectors is their mean pairwise cosine.
    class_means = _compute_class_means(known_features, class_indices)
    within_class_cosine = np.quantile(np.vecdot(class_means, class_means), 0.5, method="lower")
    max_distance = 1 - parameters.relative_similarity * float(within_class_cosine)
    distances = np.maximum(1 - unit_features @ unit_features.T, 0)
    dendrogram = scipy.cluster.hierarchy.linkage(
        scipy.spatial.distance.squareform(distances, checks=False), "average"
    )
    cluster_indices = scipy.cluster.hierarchy.fcluster(dendrogram, max_distance, "distance") - 1
    sizes = np.bincount(cluster_indices)
    largest_first = np.argsort(-sizes, kind="stable")
    selected = largest_first[sizes[largest_first] >= parameters.min_cluster_size]
    return normalise_l2(_compute_class_means(unit_features, cluster_indices)[selected])


def compute_cluster_centroids(
    novel_features: np.ndarray,
    known_features: np.ndarray,
    class_indices: np.ndarray,
    parameters: NovelClusteringParameters,
) -> np.ndarray:
    """Return the centroids from `cluster_novel_samples`, followed by those of the known classes.

    A rejected sample that resembles no novel cluster is thus grouped by its nearest class.
    """
    novel_centroids = cluster_novel_samples(
        novel_features, known_features, class_indices, parameters
    )
    class_centroids = normalise_l2(_compute_class_means(known_features, class_indices))
    return np.concatenate([novel_centroids, class_centroids])


def compute_k_means(features: np.ndarray, parameters: KMeansParameters) -> np.ndarray:
    """Return centroids by Lloyd's algorithm, started from evenly spaced rows of `features`.

    scikit-learn's `KMeans` changes the thread limit of the whole process while it runs, and SciPy's
    `kmeans` starts a second BLAS thread pool, which competes with NumPy's.
    """
    if len(features) <= parameters.centroid_count:
        return features
    features = _subsample(features, parameters.max_sample_count)
    overall_mean = features.mean(axis=0)
    centred = features - overall_mean
    squared_norms = np.vecdot(centred, centred)
    min_improvement = parameters.tolerance * np.sqrt(squared_norms).mean()
    centroids = _subsample(centred, parameters.centroid_count)
    previous_distortion = np.inf
    while True:
        partial_distances = np.vecdot(centroids, centroids) - 2 * (centred @ centroids.T)
        squared_distances = np.maximum(squared_norms + partial_distances.min(axis=1), 0)
        distortion = np.sqrt(squared_distances).mean()
        assignments = np.unique(partial_distances.argmin(axis=1), return_inverse=True)[1]
        centroids = _compute_class_means(centred, assignments)
        if not previous_distortion - distortion > min_improvement:
            return overall_mean + centroids
        previous_distortion = distortion


def _subsample(features: np.ndarray, max_count: int) -> np.ndarray:
    """Return at most `max_count` evenly spaced rows."""
    return features[:: len(features) // max_count + 1]


def _compute_class_means(features: np.ndarray, class_indices: np.ndarray) -> np.ndarray:
    class_count = int(class_indices.max(initial=-1)) + 1
    return mean_by_index(features, class_indices, class_count).astype(features.dtype)

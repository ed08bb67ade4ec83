"""Detection of near-duplicates, such as the frames of one camera burst, from their embeddings.

A distance threshold is not sufficient, because different objects under a fixed camera are close
too. Near-duplicates are a single-linkage cluster within one cell (one class in one domain) that is
both compact and well separated from every other sample. All distances here are squared.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy
from scipy.sparse import coo_array

from shiftgraph.utils.indexing import group_indices


@dataclass(frozen=True)
class NearDuplicateParameters:
    """The constants of `find_near_duplicate_clusters`.

    Attributes:
        strict_max_linkage: The maximum for a cluster's longest link, as a fraction of the typical
            distance within a cell.
        strict_min_separation: The minimum for the distance to the nearest other sample divided by
            the longest link, raised to the power of the number of links. Chance often separates
            two samples from the rest, but seldom five.
        relaxed_max_linkage: Replaces `strict_max_linkage` once near-duplicates prove common.
        relaxed_min_separation: Replaces `strict_min_separation` in the same case.
        common_fraction: Near-duplicates are common when more than this fraction of the samples
            meets the strict criteria.
        max_relative_size: A cluster that meets only the relaxed criteria may be at most this many
            times as large as the median strict cluster.
        max_link_count: The cap on the exponent of the separation. Without it, every large cluster
            would qualify.
        min_effective_dimension: Below this effective dimension the criteria are tightened, because
            many samples are then close by chance.
        min_relative_variance: A floor on each feature's variance, relative to the median, so that
            a nearly constant feature cannot dominate the distances.
        max_block_size: Larger cells are split into blocks, because linkage takes quadratic time.
    """

    strict_max_linkage: float = 0.2
    strict_min_separation: float = 8.0
    relaxed_max_linkage: float = 0.4
    relaxed_min_separation: float = 1.3
    common_fraction: float = 0.1
    max_relative_size: int = 3
    max_link_count: int = 4
    min_effective_dimension: int = 8
    min_relative_variance: float = 0.1
    max_block_size: int = 4096


_DEFAULT_PARAMETERS = NearDuplicateParameters()


def find_near_duplicate_clusters(
    features: np.ndarray,
    class_indices: np.ndarray,
    domain_indices: np.ndarray,
    parameters: NearDuplicateParameters = _DEFAULT_PARAMETERS,
) -> np.ndarray:
    """Return, for each sample, the index of the first sample of its near-duplicate cluster.

    Args:
        features: Shape (n_samples, feature_count).
        class_indices: Shape (n_samples,). The samples of a domain that have the same negative
            index, such as its unlabelled ones, are searched together.
        domain_indices: Shape (n_samples,).
        parameters: The criteria.
    """
    features = np.asarray(features, np.float32)
    cluster_ids = np.arange(len(features))
    is_labelled = class_indices >= 0
    cell_keys = domain_indices.astype(np.int64) * 2**32 + class_indices
    labelled_cells = list(group_indices(cell_keys, is_labelled).values())
    unlabelled_cells = list(group_indices(cell_keys, ~is_labelled).values())
    variation = _measure_variation(features, labelled_cells, parameters.min_relative_variance)
    if variation is None:
        return cluster_ids
    feature_scales, effective_dimension = variation
    power = max(parameters.min_effective_dimension / effective_dimension, 1)
    strict = parameters.strict_max_linkage**power, parameters.strict_min_separation**power
    relaxed = parameters.relaxed_max_linkage**power, parameters.relaxed_min_separation**power

    for in_subset, cells in ((is_labelled, labelled_cells), (~is_labelled, unlabelled_cells)):
        dendrograms = list(_build_dendrograms(features, feature_scales, cells, parameters))
        for dendrogram in dendrograms:
            cluster_ids[dendrogram.indices] = dendrogram.cut(dendrogram.test_merges(*strict))
        cluster_sizes = np.bincount(cluster_ids)[cluster_ids]
        is_duplicate = (cluster_sizes > 1) & in_subset
        if is_duplicate.sum() <= parameters.common_fraction * in_subset.sum():
            continue
        median_size = np.quantile(cluster_sizes[is_duplicate], 0.5, method="lower")
        max_size = parameters.max_relative_size * median_size
        for dendrogram in dendrograms:
            is_probable = dendrogram.test_merges(*relaxed) & (dendrogram.sizes <= max_size)
            is_accepted = dendrogram.test_merges(*strict) | is_probable
            cluster_ids[dendrogram.indices] = dendrogram.cut(is_accepted)
    return cluster_ids


def match_near_duplicates(
    features: np.ndarray,
    class_indices: np.ndarray,
    reference_features: np.ndarray,
    reference_class_indices: np.ndarray,
    reference_domain_indices: np.ndarray,
    parameters: NearDuplicateParameters = _DEFAULT_PARAMETERS,
) -> np.ndarray:
    """Return which samples are near-duplicates of a labelled reference sample of their class.

    Each sample is searched in the domain of the nearest reference sample of its class.
    """
    domain_indices = np.full(len(features), -1)
    references_by_class = group_indices(reference_class_indices)
    for class_index, indices in group_indices(class_indices).items():
        if class_index not in references_by_class:
            continue
        references = references_by_class[class_index]
        class_mean = reference_features[references].mean(axis=0)
        centred_references = reference_features[references] - class_mean
        half_norms = np.vecdot(centred_references, centred_references) / 2
        for start in range(0, len(indices), parameters.max_block_size):
            block = indices[start : start + parameters.max_block_size]
            products = (features[block] - class_mean) @ centred_references.T
            nearest = references[(products - half_norms).argmax(axis=1)]
            domain_indices[block] = reference_domain_indices[nearest]
    cluster_ids = find_near_duplicate_clusters(
        np.concatenate([reference_features, features]),
        np.concatenate([reference_class_indices, class_indices]),
        np.concatenate([reference_domain_indices, domain_indices]),
        parameters,
    )
    reference_count = len(reference_features)
    return cluster_ids[reference_count:] < reference_count


def merge_groups(*groupings: np.ndarray) -> np.ndarray:
    """Return the connected component of each sample, numbered from 0 by first occurrence.

    Each grouping has a key for each sample, or None. Samples that share a key in any grouping are
    linked, and links are transitive: a near-duplicate that spans two groups merges them.
    """
    sample_count = len(groupings[0])
    edges = []
    for keys in groupings:
        codes = pd.factorize(keys)[0]
        members = np.flatnonzero(codes >= 0)
        first_members = members[np.unique(codes[members], return_index=True)[1]]
        edges.append([members, first_members[codes[members]]])
    sources, targets = np.hstack(edges)
    graph = coo_array((np.ones(len(sources)), (sources, targets)), shape=(sample_count,) * 2)
    return scipy.sparse.csgraph.connected_components(graph, directed=False)[1].astype(np.int64)


@dataclass(frozen=True, eq=False)
class _Dendrogram:
    """A single-linkage dendrogram, with heights relative to the typical distance in its cell."""

    indices: np.ndarray  # the sample index of each leaf
    merges: np.ndarray  # SciPy's linkage matrix
    max_link_count: int

    @property
    def sizes(self) -> np.ndarray:
        """The size of the cluster that each merge creates."""
        return self.merges[:, 3]

    def test_merges(self, max_linkage: float, min_separation: float) -> np.ndarray:
        """Return which merges create a cluster that is compact and separated enough."""
        leaf_count, heights = len(self.indices), self.merges[:, 2]
        parent_heights = np.zeros(2 * leaf_count - 1)
        parent_heights[self.merges[:, :2].astype(int)] = heights[:, None]
        min_ratios = min_separation ** (1 / np.minimum(self.sizes - 1, self.max_link_count))
        return (heights < max_linkage) & (parent_heights[leaf_count:] > heights * min_ratios)

    def cut(self, is_accepted: np.ndarray) -> np.ndarray:
        """Return, for each leaf, the first sample index in its largest accepted cluster."""
        leaf_count, children = len(self.indices), self.merges[:, :2].astype(int)
        roots = np.arange(2 * leaf_count - 1)
        for merge_index in reversed(range(leaf_count - 1)):
            node = leaf_count + merge_index
            if is_accepted[merge_index] or roots[node] != node:
                roots[children[merge_index]] = roots[node]
        _, first_leaves, clusters = np.unique(
            roots[:leaf_count], return_index=True, return_inverse=True
        )
        return self.indices[first_leaves[clusters]]


def _build_dendrograms(
    features: np.ndarray,
    feature_scales: np.ndarray,
    cells: list[np.ndarray],
    parameters: NearDuplicateParameters,
) -> Iterator[_Dendrogram]:
    """Yield a dendrogram for each block of a cell in which two samples are close enough."""
    for cell in cells:
        if len(cell) < 3:  # A pair has no third sample to be separated from.
            continue
        for indices in _split_into_blocks(features, cell, parameters.max_block_size):
            distances = _compute_pairwise_distances(features[indices] * feature_scales)
            # Unlabelled samples span many classes, so their median would make one class look
            # compact. The scales make the mean distance within a labelled cell 1.
            typical_distance = min(float(np.median(distances)), 1)
            if distances.min() < parameters.relaxed_max_linkage * typical_distance:
                merges = scipy.cluster.hierarchy.linkage(distances / typical_distance, "single")
                yield _Dendrogram(indices, merges, parameters.max_link_count)


def _compute_pairwise_distances(features: np.ndarray) -> np.ndarray:
    """Return the squared Euclidean distances in SciPy's condensed form."""
    centred = features - features.mean(axis=0)
    distances = centred @ centred.T
    squared_norms = distances.diagonal().copy()
    distances *= -2
    distances += squared_norms
    distances += squared_norms[:, None]
    return np.maximum(scipy.spatial.distance.squareform(distances, checks=False), 0)


def _measure_variation(
    features: np.ndarray, cells: list[np.ndarray], min_relative_variance: float
) -> tuple[np.ndarray, float] | None:
    """Measure the variation within `cells`, or return None if there is none.

    Returns:
        A scale for each feature that makes the mean squared distance within a cell 1, and the
        effective dimension (participation ratio) of the scaled residuals.
    """
    blocks = (features[indices] for indices in cells if len(indices) > 1)
    residuals = np.concatenate([features[:0], *(block - block.mean(axis=0) for block in blocks)])
    if not residuals.any():
        return None
    degrees_of_freedom = sum(len(indices) - 1 for indices in cells)
    covariance = (residuals.T @ residuals).astype(np.float64) / degrees_of_freedom
    variances = covariance.diagonal()
    median_variance = np.quantile(variances[variances > 0], 0.5, method="lower")
    precisions = 1 / np.maximum(variances, min_relative_variance * median_variance)
    total_variance = precisions @ variances
    effective_dimension = total_variance**2 / (precisions @ np.square(covariance) @ precisions)
    feature_scales = np.sqrt(precisions / (2 * total_variance))
    return feature_scales.astype(np.float32), float(effective_dimension)


def _split_into_blocks(
    features: np.ndarray, indices: np.ndarray, max_block_size: int
) -> Iterator[np.ndarray]:
    """Bisect `indices` along a direction of high variance, which seldom splits a close pair."""
    if len(indices) <= max_block_size:
        yield indices
        return
    centred = features[indices] - features[indices].mean(axis=0)
    projections = centred @ centred[np.vecdot(centred, centred).argmax()]
    for half in np.array_split(indices[np.argsort(projections, kind="stable")], 2):
        yield from _split_into_blocks(features, np.sort(half), max_block_size)

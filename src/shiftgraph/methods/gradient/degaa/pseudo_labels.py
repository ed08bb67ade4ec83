"""Stage 2: the local outlier factor (LOF) marks unknown targets, and centroids label the rest."""

import torch
from sklearn.neighbors import LocalOutlierFactor
from torch import Tensor
from torch.nn.functional import normalize

from shiftgraph.methods.gradient.dataset import TensorDataset, sample_per_key
from shiftgraph.methods.gradient.layers import compute_means_by_key

# Few, so that the sources are no denser than the seeds, which would bias LOF against the targets.
_MAX_SOURCES_PER_CLASS = 20
_SEED_FRACTION = 0.3  # of the median number of a domain's targets that are nearest one centroid
_MAX_NEIGHBOUR_CANDIDATES = 4096
_NEIGHBOUR_BATCH_SIZE = 1024


def assign_pseudo_labels(
    dataset: TensorDataset,
    lof_reference: str,
    neighbour_count: int,
    min_outlier_vote: float,
    generator: torch.Generator,
) -> Tensor:
    """Return a class index for each unlabelled sample, or `class_count` for an outlier.

    Args:
        dataset: Sources and targets in the common feature space.
        lof_reference: What LOF is fitted on: the "targets", as in the paper; the "sources"; or
            "seeded", which adds to the sources the targets nearest each class centroid.
        neighbour_count: The neighbourhood size of LOF and of the vote.
        min_outlier_vote: The `compute_neighbour_votes` at which a target is an outlier. 0 uses
            the target's own LOF flag.
        generator: For subsampling.
    """
    sources, targets = dataset[dataset.has_class], dataset[dataset.is_unlabelled]
    source_features, target_features = normalize(sources.features), normalize(targets.features)
    centroids = normalize(compute_means_by_key(source_features, sources.class_indices))
    similarities, nearest_classes = (target_features @ centroids.T).max(1)

    if lof_reference == "targets":
        is_outlier = _detect_outliers(target_features, neighbour_count)
    else:
        source_indices = sample_per_key(sources.class_indices, _MAX_SOURCES_PER_CLASS, generator)
        reference = source_features[source_indices]
        if lof_reference == "seeded":
            seed_indices = _select_seeds(similarities, nearest_classes, targets.domain_indices)
            reference = torch.cat([reference, target_features[seed_indices]])
        is_outlier = _detect_novelties(target_features, reference, neighbour_count)

    if min_outlier_vote > 0:
        votes = compute_neighbour_votes(
            target_features, is_outlier, targets.domain_indices, neighbour_count, generator
        )
        is_outlier = votes >= min_outlier_vote
    return torch.where(is_outlier, dataset.class_count, nearest_classes)


def compute_neighbour_votes(
    features: Tensor,
    is_flagged: Tensor,
    domain_indices: Tensor,
    neighbour_count: int,
    generator: torch.Generator,
) -> Tensor:
    """Return the flagged fraction of each sample's neighbours' neighbours, within its domain.

    The samples of an unknown class are flagged together. Atypical samples of a known class lie
    next to typical ones, so few samples around them are flagged.

    Args:
        features: Unit vectors, shape (n_samples, width).
        is_flagged: Shape (n_samples,). A domain's only sample keeps its own flag.
        domain_indices: Shape (n_samples,).
        neighbour_count: The number of neighbours, if the domain has that many other samples.
        generator: For subsampling the neighbours in a large domain.
    """
    votes = is_flagged.double()
    for domain_index in domain_indices.unique():
        members = (domain_indices == domain_index).nonzero()[:, 0]
        if len(members) > 1:
            neighbours = _find_neighbours(features[members], neighbour_count, generator)
            one_hop_votes = votes[members][neighbours].mean(1)
            votes[members] = one_hop_votes[neighbours].mean(1)
    return votes


def _find_neighbours(features: Tensor, neighbour_count: int, generator: torch.Generator) -> Tensor:
    """Return the indices of each unit vector's nearest others, among a bounded random subset."""
    candidates = torch.randperm(len(features), generator=generator)[:_MAX_NEIGHBOUR_CANDIDATES]
    neighbour_count = min(neighbour_count, len(candidates) - 1)
    neighbours = []
    for batch in torch.arange(len(features)).split(_NEIGHBOUR_BATCH_SIZE):
        similarities = features[batch] @ features[candidates].T
        similarities.masked_fill_(batch[:, None] == candidates, -torch.inf)
        neighbours.append(candidates[similarities.topk(neighbour_count).indices])
    return torch.cat(neighbours)


def split_by_two_means(values: Tensor) -> Tensor:
    """Return the mask of the upper cluster in the optimal two-means split of `values`."""
    count = len(values)
    if count < 2:
        return torch.zeros_like(values, dtype=torch.bool)
    sorted_values = values.double().sort().values
    lower_sizes = torch.arange(1, count)
    lower_deviations = (sorted_values - sorted_values.mean()).cumsum(0)[:-1]
    between_variances = lower_deviations.square() / (lower_sizes * (count - lower_sizes))
    return values > sorted_values[between_variances.argmax()]


def _select_seeds(similarities: Tensor, nearest_classes: Tensor, domain_indices: Tensor) -> Tensor:
    """Return the targets nearest each centroid in each domain, which stand for known samples."""
    seed_indices = []
    for domain_index in domain_indices.unique():
        is_in_domain = domain_indices == domain_index
        class_indices, counts = nearest_classes[is_in_domain].unique(return_counts=True)
        max_seed_count = max(1, int(_SEED_FRACTION * counts.median()))
        for class_index in class_indices:
            members = (is_in_domain & (nearest_classes == class_index)).nonzero()[:, 0]
            nearest = similarities[members].topk(min(max_seed_count, len(members))).indices
            seed_indices.append(members[nearest])
    return torch.cat(seed_indices)


def _detect_novelties(features: Tensor, reference: Tensor, neighbour_count: int) -> Tensor:
    """Flag the upper two-means cluster of the outlier factors relative to `reference`."""
    detector = LocalOutlierFactor(min(neighbour_count, len(reference) - 1), novelty=True)
    factors = torch.from_numpy(-detector.fit(reference.numpy()).score_samples(features.numpy()))
    # The reciprocal is bounded, so a few extreme outliers cannot form the upper cluster alone.
    return split_by_two_means(-1 / factors.clamp(min=1))


def _detect_outliers(features: Tensor, neighbour_count: int) -> Tensor:
    """Flag the outliers among `features` themselves, with scikit-learn's default threshold."""
    if len(features) < 2:
        return torch.zeros(len(features), dtype=torch.bool)
    detector = LocalOutlierFactor(min(neighbour_count, len(features) - 1))
    return torch.from_numpy(detector.fit_predict(features.numpy()) < 0)

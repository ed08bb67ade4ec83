"""Whether each domain's unlabelled samples mix the classes, or are mostly of one.

Centring on the samples, self-training and outlier rejection all assume a mixture. If one class
dominates, they would erase that class, split it, or reject the rare ones.
"""

from typing import NamedTuple

import numpy as np

from shiftgraph.methods.dataset import UNLABELLED_INDEX, TrainingSet
from shiftgraph.methods.prototype.classifier import PrototypeClassifier
from shiftgraph.methods.prototype.whitening import normalise_with_bias
from shiftgraph.utils.indexing import group_indices


class PoolBalance(NamedTuple):
    """The result of `assess_pool_balance`.

    Attributes:
        means: The mean raw features of the unlabelled samples, for each domain where centring on
            them raises the samples' best cosines.
        is_dominated: The other domains in which most unlabelled samples have the same top class.
            Shape (n_domains,).
    """

    means: dict[int, np.ndarray]
    is_dominated: np.ndarray


def assess_pool_balance(samples: TrainingSet, classifier: PrototypeClassifier) -> PoolBalance:
    """Assess each domain that has more unlabelled `samples` than one neighbourhood."""
    hyperparameters, prototypes = classifier.hyperparameters, classifier.prototypes
    means, is_dominated = {}, np.zeros(samples.domain_count, bool)
    is_unlabelled = samples.class_indices == UNLABELLED_INDEX
    for domain_index, indices in group_indices(samples.domain_indices, is_unlabelled).items():
        if len(indices) <= hyperparameters.neighbour_count:
            continue
        features, domain_indices = samples.features[indices], samples.domain_indices[indices]
        whitened = classifier.whitening.apply(features)
        centred_cosines, cosines = (
            prototypes.compute_cosines(normalise_with_bias(whitened - centre), domain_indices)
            for centre in (whitened.mean(axis=0), prototypes.domain_offsets[domain_index])
        )
        if centred_cosines.max(axis=1).mean() > cosines.max(axis=1).mean():
            means[domain_index] = features.mean(axis=0)
        else:
            top_class_fraction = np.bincount(cosines.argmax(axis=1)).max() / len(indices)
            is_dominated[domain_index] = top_class_fraction > hyperparameters.dominant_fraction
    return PoolBalance(means, is_dominated)

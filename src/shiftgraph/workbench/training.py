"""Builds the training set, allowing for how its labels were collected, and fits a model on it."""

from dataclasses import replace

import numpy as np
import pandas as pd

from shiftgraph.data.embedded_samples import EmbeddedSamples
from shiftgraph.data.names import UNKNOWN
from shiftgraph.methods.predictions import mask_unseen_domains
from shiftgraph.model.fitting import add_patch_detector, fit_samples
from shiftgraph.model.model import Model
from shiftgraph.workbench.dataset import ImageDataset
from shiftgraph.workbench.label_state import NO_EVENT, LabelArrays

Cell = tuple[str, str]  # A domain and a class.

_CLUSTER_GROUP_PREFIX = "named-together-"


def assign_groups(dataset: ImageDataset, arrays: LabelArrays, indices: np.ndarray) -> np.ndarray:
    """Return the images' groups. Those with none that were labelled as one cluster form a group.

    The images of a cluster are not independent. If cross-validation split them, each would confirm
    the others' label, and every class would seem to have a cluster's low variance.
    """
    groups = dataset.groups[indices]
    event_ids = arrays.cluster_event_ids[indices]
    needs_group = pd.isna(groups) & (event_ids != NO_EVENT)
    groups[needs_group] = [
        f"{_CLUSTER_GROUP_PREFIX}{event_id}" for event_id in event_ids[needs_group]
    ]
    return groups


def compute_decision_ids(arrays: LabelArrays, indices: np.ndarray) -> np.ndarray:
    """Number the labelled images from 0, with one id for those labelled together as a cluster."""
    cluster_event_ids = arrays.cluster_event_ids[indices]
    # An image that was relabelled since has left its cluster.
    label_codes = pd.factorize(arrays.labels[indices])[0]
    cluster_keys = cluster_event_ids * len(indices) + label_codes
    return pd.factorize(np.where(cluster_event_ids == NO_EVENT, -1 - indices, cluster_keys))[0]


def get_labelled_samples(
    dataset: ImageDataset, arrays: LabelArrays, indices: np.ndarray
) -> EmbeddedSamples:
    """Return the images at `indices` with their current labels and `assign_groups`' groups."""
    samples = dataset.get_samples(indices, arrays.labels)
    return replace(samples, group=assign_groups(dataset, arrays, indices))


def get_samples_to_predict(
    dataset: ImageDataset, indices: np.ndarray, model: Model
) -> EmbeddedSamples:
    """Return the images at `indices`, without any domain that `model` has not seen."""
    samples = dataset.get_samples(indices)
    return replace(samples, domain=mask_unseen_domains(samples.domain, model.domains))


def get_cell_counts(model: Model) -> dict[Cell, int]:
    """Return the number of training labels in each cell that has any."""
    return {
        (domain, label): count
        for domain, label_counts in model.training_state.counts.items()
        for label, count in label_counts.items()
    }


def has_class(labels: np.ndarray) -> bool:
    return bool(set(labels) - {None, UNKNOWN})


def build_training_set(
    dataset: ImageDataset, arrays: LabelArrays, indices: np.ndarray
) -> EmbeddedSamples | None:
    """Return the images among `indices` to fit on, or None if none of them has a class.

    The default method treats unlabelled images that differ from their domain's labelled ones as a
    novel class. That needs representative labels, so a domain's unlabelled images are left out if
    most of its labels were selected by active learning.
    """
    if not has_class(arrays.labels[indices]):
        return None
    is_labelled = arrays.is_labelled[indices]
    is_representative = (arrays.has_initial_label | arrays.is_blind_tested)[indices]
    domain_indices = dataset.domain_indices[indices]
    label_counts = np.bincount(domain_indices, is_labelled)
    representative_counts = np.bincount(domain_indices, is_labelled & is_representative)
    keeps_unlabelled = 2 * representative_counts >= label_counts
    return get_labelled_samples(
        dataset, arrays, indices[is_labelled | keeps_unlabelled[domain_indices]]
    )


def attach_patch_detector(
    model: Model, dataset: ImageDataset, arrays: LabelArrays, indices: np.ndarray
) -> Model:
    """Return a model that `train_model` fitted with the patch detector that `fit` would give it."""
    training_set = build_training_set(dataset, arrays, indices)
    if training_set is None or any(training_set.is_precomputed):
        return model
    return add_patch_detector(model, training_set)


def train_model(
    dataset: ImageDataset, arrays: LabelArrays, indices: np.ndarray, base_model: Model | None = None
) -> Model | None:
    """Fit a model on the images at `indices`, or adapt `base_model` with the labelled ones.

    Returns None if there is no base model, and no image has a class.
    """
    if base_model is None:
        training_set = build_training_set(dataset, arrays, indices)
        if training_set is None:
            return None
        return fit_samples(
            training_set,
            dataset.encoder,
            groups_per_site=dataset.groups_per_site,
            is_provisional=True,
        )
    labelled_indices = indices[arrays.is_labelled[indices]]
    if not len(labelled_indices):
        return base_model
    samples = get_labelled_samples(dataset, arrays, labelled_indices)
    return base_model.adapt_samples(samples, groups_per_site=dataset.groups_per_site)

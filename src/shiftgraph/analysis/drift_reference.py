"""The reference distribution for drift detection: a domain's training samples and predictions."""

import weakref
from dataclasses import dataclass
from functools import cached_property
from typing import cast

import numpy as np

from shiftgraph.data.names import UNKNOWN
from shiftgraph.methods.base import Method
from shiftgraph.methods.training_state.sample_index import SampleIndex
from shiftgraph.methods.training_state.vocabulary import UNLABELLED_INDEX, encode_names
from shiftgraph.stats.proportions import Proportion
from shiftgraph.stats.two_sample_test import ReferenceSet

_MAX_REFERENCE_SAMPLES = 4096


@dataclass(frozen=True)
class _ReferencePredictions:
    """Predictions that did not use the sample's own label. Each array has shape (n_samples,)."""

    cell_ids: np.ndarray
    labels: np.ndarray
    weights: np.ndarray
    group_ids: np.ndarray

    def compute_rate(self, label: str, weights: np.ndarray) -> Proportion:
        """Return the rate of `label`. Without samples it is 1, which no test rate exceeds."""
        if not weights.any():
            return Proportion(1, 1)
        return Proportion.from_samples(self.labels == label, self.group_ids, weights)


class DriftReference:
    """The stored training samples of one domain, or of all domains if `domain` is None.

    Samples are stratified by cell: their domain, and their label or else their predicted label.
    Every attribute is computed on first use.
    """

    def __init__(self, method: Method, domain: str | None) -> None:
        self.domain = domain
        self._method = method
        self._training_state = method.training_state_
        self._unknown_threshold = method.effective_unknown_threshold
        self._label_names = np.array([*method.classes_, UNKNOWN], object)

    def __len__(self) -> int:
        return len(self._records)

    def is_current(self) -> bool:
        """Return whether the method has not been refitted or given another threshold since."""
        return (
            self._method.training_state_ is self._training_state
            and self._method.effective_unknown_threshold == self._unknown_threshold
        )

    @cached_property
    def reference_set(self) -> ReferenceSet:
        """The samples for the two-sample test, whose classes are the cells."""
        features = self._training_state.embeddings[self._records.embedding_indices]
        cell_indices = np.searchsorted(self._distinct_cell_ids, self._cell_ids)
        return ReferenceSet(features, cell_indices, self._records.fold_hashes)

    @cached_property
    def absent_classes(self) -> list[str]:
        """The classes that the model knows only from other domains."""
        present_labels = set(self._label_names[self._distinct_cell_ids % len(self._label_names)])
        return [name for name in self._label_names[:-1] if name not in present_labels]

    def compute_label_rate(self, label: str) -> Proportion:
        """Return the rate at which the reference samples are predicted as `label`."""
        return self._predictions.compute_rate(label, self._predictions.weights)

    def compute_unknown_rate(self, cell_prior: np.ndarray) -> Proportion:
        """Return the rate of `unknown` under a prior over the classes of `reference_set`."""
        cell_indices = np.searchsorted(self._distinct_cell_ids, self._predictions.cell_ids)
        weights = cell_prior[cell_indices] / np.bincount(cell_indices)[cell_indices]
        return self._predictions.compute_rate(UNKNOWN, weights)

    @cached_property
    def _records(self) -> SampleIndex:
        """A pseudo-random subsample of the stored samples."""
        if self.domain is None:
            records = self._training_state.index[self._training_state.index.is_stored]
        else:
            records = self._training_state.get_stored(self.domain)
        return records[np.argsort(records.sort_keys)[:_MAX_REFERENCE_SAMPLES]]

    @cached_property
    def _cell_ids(self) -> np.ndarray:
        records = self._records
        unknown_index = len(self._label_names) - 1
        label_indices = np.where(records.label_indices >= 0, records.label_indices, unknown_index)
        is_unlabelled = records.label_indices == UNLABELLED_INDEX
        if is_unlabelled.any():
            unlabelled = records[is_unlabelled]
            features = self._training_state.embeddings[unlabelled.embedding_indices]
            labels = self._method.predict(features, unlabelled.get_domain_names())
            label_indices[is_unlabelled] = encode_names(labels, self._label_names)
        return self._encode_cells(records.domain_indices, label_indices)

    @cached_property
    def _distinct_cell_ids(self) -> np.ndarray:
        return np.unique(self._cell_ids)

    @cached_property
    def _predictions(self) -> _ReferencePredictions:
        """The samples without a class, and the out-of-fold predictions for the others."""
        has_no_class = self._records.label_indices < 0
        cell_ids = self._cell_ids[has_no_class]
        labels = self._label_names[cell_ids % len(self._label_names)]
        weights, group_ids = np.ones(len(cell_ids)), self._records.fold_hashes[has_no_class]
        out_of_fold = self._method.held_out()
        if out_of_fold is None:
            return _ReferencePredictions(cell_ids, labels, weights, group_ids)

        labelled_ids = self._encode_cells(out_of_fold.domain_indices, out_of_fold.class_indices)
        in_reference = np.isin(labelled_ids, self._distinct_cell_ids)
        out_of_fold = out_of_fold[in_reference]
        is_unknown = out_of_fold.unknown_score > self._unknown_threshold
        top_classes = self._label_names[out_of_fold.top_class_indices]
        return _ReferencePredictions(
            cell_ids=np.append(cell_ids, labelled_ids[in_reference]),
            labels=np.append(labels, np.where(is_unknown, UNKNOWN, top_classes)),
            weights=np.append(weights, out_of_fold.weights),
            group_ids=np.append(group_ids, out_of_fold.fold_hashes),
        )

    def _encode_cells(self, domain_indices: np.ndarray, label_indices: np.ndarray) -> np.ndarray:
        return domain_indices * len(self._label_names) + label_indices


_CACHE: weakref.WeakKeyDictionary[Method, dict[str | None, DriftReference]]
_CACHE = weakref.WeakKeyDictionary()


def get_drift_reference(method: Method, domain: str | None) -> DriftReference:
    """Return the reference of `domain`, which is cached for as long as `method` exists."""
    references = _CACHE.setdefault(method, {})
    if domain not in references or not references[domain].is_current():
        # A strong reference from the cached value would keep `method` alive for ever.
        references[domain] = DriftReference(cast(Method, weakref.proxy(method)), domain)
    return references[domain]

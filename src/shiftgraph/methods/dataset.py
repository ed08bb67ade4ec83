"""`TrainingSet`: training samples whose classes and domains are encoded as indices."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from shiftgraph.methods.training_state import SampleIndex
from shiftgraph.methods.training_state.vocabulary import UNKNOWN_INDEX, UNLABELLED_INDEX
from shiftgraph.stats.cell_statistics import CellStatistics

__all__ = ["UNKNOWN_INDEX", "UNLABELLED_INDEX", "TrainingContext", "TrainingSet"]


@dataclass(frozen=True, eq=False)
class TrainingContext:
    """What `shiftgraph.fit` passes to a method besides arrays, since methods never open files.

    Attributes:
        backbone: An encoder to fine-tune, with the training images. See `methods.gradient`.
        checkpoint: Storage from which interrupted gradient training resumes.
        digests: The digest of each sample's file or None, shape (n_samples,).
        domain_classes: For some domains, the only classes that occur there.
        is_provisional: Whether labelling is in progress, so that too few labels are no error.
    """

    backbone: Any = None
    checkpoint: Any = None
    digests: np.ndarray | None = None
    domain_classes: Mapping[str, Collection[str]] | None = None
    is_provisional: bool = False


@dataclass(eq=False)
class TrainingSet:
    """Training samples. Every array but `features` has shape (n_samples,).

    Attributes:
        features: float32, shape (n_samples, feature_count).
        class_indices: Indices into the method's `classes_`, `UNLABELLED_INDEX`, or `UNKNOWN_INDEX`
            for a sample labelled "unknown".
        domain_indices: Indices into the method's `domains_`.
        fold_hashes: Equal within a group, so a split by this value keeps groups together.
        sort_keys: A pseudo-random order that depends on neither row order nor rounding.
        seen_by_encoder: Whether a fine-tuned encoder was trained on the sample's group.
        class_count: The number of classes, including any that these samples lack.
        domain_count: The number of domains, likewise.
        context: Refers to all the samples, so a selection of them has an empty one.
        rng: Seeded with the method's `seed`. Use it for every random draw of a fit.
    """

    features: np.ndarray
    class_indices: np.ndarray
    domain_indices: np.ndarray
    fold_hashes: np.ndarray
    sort_keys: np.ndarray
    seen_by_encoder: np.ndarray
    class_count: int
    domain_count: int
    context: TrainingContext = field(default_factory=TrainingContext)
    rng: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))

    @classmethod
    def from_index(cls, index: SampleIndex, features: np.ndarray, **other_fields: Any) -> Self:
        """Combine the records of `index` with `features`, which has one row for each record."""
        return cls(
            features=features,
            class_indices=index.label_indices,
            domain_indices=index.domain_indices,
            fold_hashes=index.fold_hashes,
            sort_keys=index.sort_keys,
            seen_by_encoder=index.seen_by_encoder,
            class_count=len(index.classes),
            domain_count=len(index.domains),
            **other_fields,
        )

    @property
    def has_class(self) -> np.ndarray:
        """Which samples are labelled with a class, and not unlabelled or labelled "unknown"."""
        return self.class_indices >= 0

    @property
    def grid_shape(self) -> tuple[int, int]:
        """The shape of an array with one element for each cell: (domain_count, class_count)."""
        return self.domain_count, self.class_count

    def get_observed_cells(self) -> np.ndarray:
        """Return which cells have a labelled sample, with shape `grid_shape`."""
        is_observed = np.zeros(self.grid_shape, bool)
        is_observed[self.domain_indices[self.has_class], self.class_indices[self.has_class]] = True
        return is_observed

    def compute_cell_statistics(self) -> CellStatistics:
        """Return the count and mean of each cell. Every sample must have a class."""
        return CellStatistics.from_samples(self.features, self.class_indices, self.domain_indices)

    def subsample_by_class(self, max_count: int) -> Self:
        """Return at most `max_count` pseudo-random samples for each value of `class_indices`."""
        order = np.lexsort((self.sort_keys, self.class_indices))
        sorted_classes = self.class_indices[order]
        ranks = np.arange(len(order)) - np.searchsorted(sorted_classes, sorted_classes)
        return self[order[ranks < max_count]]

    def concatenate(self, *others: "TrainingSet") -> Self:
        """Return these samples followed by those of `others`, which share their vocabularies."""
        arrays: dict[str, Any] = {
            name: np.concatenate([getattr(part, name) for part in (self, *others)])
            for name in _SAMPLE_FIELDS
        }
        return replace(self, **arrays, context=TrainingContext())

    def __len__(self) -> int:
        return len(self.class_indices)

    def __getitem__(self, selection: np.ndarray | slice) -> Self:
        """Select samples by a mask, indices or a slice."""
        arrays = {name: getattr(self, name)[selection] for name in _SAMPLE_FIELDS}
        return replace(self, **arrays, context=TrainingContext())


_SAMPLE_FIELDS = (
    "features",
    "class_indices",
    "domain_indices",
    "fold_hashes",
    "sort_keys",
    "seen_by_encoder",
)

"""One record for each training sample: its domain, its label and hashes that recognise it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from secrets import token_hex
from typing import Any

import numpy as np
import pandas as pd

from shiftgraph.data.dataframes import to_object_array
from shiftgraph.data.embedded_samples import EmbeddedSamples
from shiftgraph.data.names import UNKNOWN
from shiftgraph.methods.training_state.hashing import (
    NO_HASH,
    compute_embedding_hashes,
    compute_fold_hashes,
    compute_sort_keys,
    hash_names,
)
from shiftgraph.methods.training_state.vocabulary import (
    UNLABELLED_INDEX,
    build_vocabulary,
    decode_labels,
    encode_labels,
    encode_names,
)
from shiftgraph.utils.indexing import group_indices

NOT_STORED = -1
# The workbench's name for images that were labelled in one action, optionally as DOMAIN/GROUP.
_GENERATED_GROUP = re.compile(r"(.*/)?named-together-\d+")
# The fields of `SampleIndex` that describe a sample's group, and so must change together.
GROUP_FIELDS = ("group_hashes", "fold_hashes", "has_generated_group")


@dataclass(frozen=True, eq=False)
class SampleIndex:
    """A table with one record for each sample at each domain. It holds no path or group name.

    Attributes:
        classes: Object array of the names that `label_indices` refers to.
        domains: Object array of the names that `domain_indices` refers to.
        salt: Salts `file_hashes` and `group_hashes`. Only indexes with equal salts are comparable.

    The remaining attributes have shape (n_samples,):
        domain_indices: -1 where no domain is given, which never happens in a `TrainingState`.
        label_indices: A class index, `UNLABELLED_INDEX` or `UNKNOWN_INDEX`.
        embedding_hashes: The hash of the embedding's exact bits.
        file_hashes: The hash of the file's digest, or `NO_HASH`.
        group_hashes: The hash of the group's name, or `NO_HASH`.
        has_generated_group: Whether the workbench named the group, and not the user.
        sort_keys: A pseudo-random order that is stable under rounding. See `compute_sort_keys`.
        fold_hashes: Equal within a group, and independent of the salt.
        seen_by_encoder: Whether a fine-tuned encoder was trained on the sample's group.
        embedding_indices: The sample's row in an embedding matrix, or `NOT_STORED`.
    """

    classes: np.ndarray
    domains: np.ndarray
    salt: str
    domain_indices: np.ndarray
    label_indices: np.ndarray
    embedding_hashes: np.ndarray
    file_hashes: np.ndarray
    group_hashes: np.ndarray
    has_generated_group: np.ndarray
    sort_keys: np.ndarray
    fold_hashes: np.ndarray
    seen_by_encoder: np.ndarray
    embedding_indices: np.ndarray

    @classmethod
    def build(
        cls,
        features: np.ndarray,
        label_indices: np.ndarray,
        domain_indices: np.ndarray,
        classes: Iterable[Any],
        domains: Iterable[str],
        groups: np.ndarray | None = None,
        digests: np.ndarray | None = None,
        salt: str | None = None,
    ) -> "SampleIndex":
        """Hash some samples. Each record's embedding index is its row in `features`.

        Args:
            features: Shape (n_samples, n_features), float32.
            label_indices, domain_indices: Indices into `classes` and `domains`.
            classes, domains: Names.
            groups, digests: Object arrays of shape (n_samples,), with None where not given.
            salt: By default a new random one.
        """
        sample_count = len(features)
        salt = token_hex(16) if salt is None else salt
        groups = np.full(sample_count, None) if groups is None else groups
        digests = np.full(sample_count, None) if digests is None else digests
        sort_keys = compute_sort_keys(features, digests)
        return cls(
            classes=to_object_array(list(classes)),
            domains=to_object_array(list(domains)),
            salt=salt,
            domain_indices=np.asarray(domain_indices, np.int64),
            label_indices=np.asarray(label_indices, np.int64),
            embedding_hashes=compute_embedding_hashes(features),
            file_hashes=hash_names(salt, "file", digests),
            group_hashes=hash_names(salt, "group", groups),
            has_generated_group=_is_generated_group(groups),
            sort_keys=sort_keys,
            fold_hashes=compute_fold_hashes(groups, sort_keys),
            seen_by_encoder=np.zeros(sample_count, bool),
            embedding_indices=np.arange(sample_count),
        )

    @classmethod
    def from_samples(cls, samples: EmbeddedSamples, salt: str | None = None) -> "SampleIndex":
        """Like `build`, for samples whose labels and domains are names."""
        classes = build_vocabulary(set(samples.label) - {UNKNOWN})
        domains = build_vocabulary(samples.domain)
        return cls.build(
            samples.x,
            encode_labels(samples.label, classes),
            encode_names(samples.domain, domains),
            classes,
            domains,
            samples.group,
            samples.digest,
            salt,
        )

    @classmethod
    def create_empty(cls, salt: str | None = None) -> "SampleIndex":
        no_indices = np.empty(0, np.int64)
        return cls.build(np.empty((0, 1), np.float32), no_indices, no_indices, (), (), salt=salt)

    @property
    def is_labelled(self) -> np.ndarray:
        """Mask of the records that have a class or the label "unknown"."""
        return self.label_indices != UNLABELLED_INDEX

    @property
    def has_class(self) -> np.ndarray:
        return self.label_indices >= 0

    @property
    def is_stored(self) -> np.ndarray:
        return self.embedding_indices != NOT_STORED

    @property
    def has_named_group(self) -> np.ndarray:
        """Which records have a group that the user named."""
        return (self.group_hashes != NO_HASH) & ~self.has_generated_group

    @property
    def group_rank(self) -> np.ndarray:
        """2 for a group that the user named, 1 for a generated group and 0 for none."""
        return 2 * (self.group_hashes != NO_HASH) - self.has_generated_group

    def get_label_names(self) -> np.ndarray:
        """Return each record's class, "unknown" or None."""
        return decode_labels(self.label_indices, self.classes)

    def get_domain_names(self) -> np.ndarray:
        """Return each record's domain, or None."""
        return np.append(self.domains, [None])[self.domain_indices]

    def is_at_domain(self, domain: str) -> np.ndarray:
        return np.isin(self.domain_indices, np.flatnonzero(self.domains == domain))

    def get_cell_ids(self) -> np.ndarray:
        """Return a non-negative number for each pair of a domain and a label, unlabelled too."""
        label_count = len(self.classes) + 2
        return self.domain_indices * label_count + self.label_indices % label_count

    def split_by_domain(self) -> dict[str, "SampleIndex"]:
        """Return the records of each domain that has any."""
        by_index = group_indices(self.domain_indices, self.domain_indices >= 0)
        return {self.domains[domain]: self[members] for domain, members in by_index.items()}

    def reindex(self, classes: np.ndarray, domains: np.ndarray) -> "SampleIndex":
        """Return the same records with indices into other vocabularies that have their names."""
        label_map = encode_labels([*self.classes, UNKNOWN, None], classes)
        domain_map = encode_names([*self.domains, None], domains)
        return replace(
            self,
            classes=to_object_array(list(classes)),
            domains=to_object_array(list(domains)),
            label_indices=label_map[self.label_indices],
            domain_indices=domain_map[self.domain_indices],
        )

    def align(self, other: "SampleIndex") -> tuple["SampleIndex", "SampleIndex"]:
        """Return this index and `other`, both with the union of their vocabularies."""
        classes = build_vocabulary(self.classes, other.classes)
        domains = build_vocabulary(self.domains, other.domains)
        return self.reindex(classes, domains), other.reindex(classes, domains)

    def concatenate(self, other: "SampleIndex") -> "SampleIndex":
        first, second = self.align(other)
        second_columns = second._get_columns()
        columns: dict[str, Any] = {
            name: np.concatenate([column, second_columns[name]])
            for name, column in first._get_columns().items()
        }
        return replace(first, **columns)

    def copy_fields(
        self, fields: Iterable[str], indices: np.ndarray, source: "SampleIndex"
    ) -> "SampleIndex":
        """Return a copy in which the records at `indices` take `fields` from those of `source`."""
        columns = {name: getattr(self, name).copy() for name in fields}
        for name, column in columns.items():
            column[indices] = getattr(source, name)
        return replace(self, **columns)

    def __len__(self) -> int:
        return len(self.label_indices)

    def __getitem__(self, selection: Any) -> "SampleIndex":
        """Select records by a mask, indices or a slice. The vocabularies are unchanged."""
        columns = {name: column[selection] for name, column in self._get_columns().items()}
        return replace(self, **columns)

    def _get_columns(self) -> dict[str, Any]:
        metadata = ("classes", "domains", "salt")
        return {name: column for name, column in vars(self).items() if name not in metadata}


def _is_generated_group(groups: np.ndarray) -> np.ndarray:
    group_indices, names = pd.factorize(groups)
    is_generated = [_GENERATED_GROUP.fullmatch(str(name)) is not None for name in names]
    return np.array([*is_generated, False])[group_indices]

"""The training state: a sample index, exemplars, and sufficient statistics of the other samples."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from shiftgraph.data.dataframes import to_object_array
from shiftgraph.data.embedded_samples import EmbeddedSamples
from shiftgraph.data.names import UNKNOWN
from shiftgraph.errors import ShiftgraphError
from shiftgraph.methods.training_state import exemplars
from shiftgraph.methods.training_state.duplicates import deduplicate
from shiftgraph.methods.training_state.hashing import hash_names, is_known_hash
from shiftgraph.methods.training_state.legacy import LegacyState
from shiftgraph.methods.training_state.sample_index import NOT_STORED, SampleIndex
from shiftgraph.methods.training_state.statistics import SufficientStatistics
from shiftgraph.methods.training_state.vocabulary import build_vocabulary
from shiftgraph.utils.formatting import format_list
from shiftgraph.utils.indexing import group_indices

DomainClasses = Mapping[str, Collection[str]]


@dataclass(frozen=True, eq=False)
class TrainingState:
    """Everything that a model keeps of its training samples. It is immutable.

    A domain's part is never larger than its samples, and depends on no other domain.

    Attributes:
        index: A record of every sample. Its vocabularies are the model's classes and domains.
        embeddings: One per exemplar, shape (n_stored, n_features). See `index.embedding_indices`.
        aggregated: Domain -> statistics of its records that have a class but are not stored.
        shared: Domain -> statistics from its .site file, whose samples have no records.
        domain_classes: Domain -> the only classes that occur there, as declared by the user.
        former_domain_names: Domain -> its names before it was renamed. A group that is numbered
            per domain is hashed as DOMAIN/GROUP, under the domain's name at that time.
        limits: On the number of exemplars.
        legacy: The remainder of a format-1 model.
    """

    index: SampleIndex
    embeddings: np.ndarray
    aggregated: Mapping[str, SufficientStatistics] = field(default_factory=dict)
    shared: Mapping[str, SufficientStatistics] = field(default_factory=dict)
    domain_classes: DomainClasses = field(default_factory=dict)
    former_domain_names: Mapping[str, Sequence[str]] = field(default_factory=dict)
    limits: exemplars.ExemplarLimits = field(default_factory=lambda: exemplars.DEFAULT_LIMITS)
    legacy: LegacyState = field(default_factory=LegacyState)

    @classmethod
    def create_empty(cls, feature_count: int, salt: str | None = None) -> "TrainingState":
        return cls(SampleIndex.create_empty(salt), np.empty((0, feature_count), np.float32))

    @classmethod
    def from_index(
        cls,
        index: SampleIndex,
        features: np.ndarray | None,
        domain_classes: DomainClasses | None = None,
    ) -> "TrainingState":
        """Return the state of some samples.

        Args:
            index: Their records, as `SampleIndex.build` returns them.
            features: Their embeddings, or None for a method that keeps only the records.
            domain_classes: See `declare_domain_classes`.
        """
        if features is None:
            index = replace(index, embedding_indices=np.full(len(index), NOT_STORED))
            state = cls(deduplicate(index), np.empty((0, 0), np.float32))
        else:
            state = cls.create_empty(features.shape[1], index.salt).add_samples(index, features)
        return state.declare_domain_classes(domain_classes or {})

    @property
    def feature_count(self) -> int:
        return self.embeddings.shape[1]

    @property
    def classes(self) -> list[str]:
        """Sorted, and without "unknown"."""
        return list(self.index.classes)

    @property
    def domains(self) -> list[str]:
        return list(self.index.domains)

    @cached_property
    def counts(self) -> dict[str, dict[str, int]]:
        """Domain -> label -> the number of samples, with "unknown" and without the unlabelled."""
        labelled = self.index[self.index.is_labelled]
        _, first_records, sizes = np.unique(
            labelled.get_cell_ids(), return_index=True, return_counts=True
        )
        cells = labelled[first_records]
        counts: dict[str, Counter[str]] = {}
        names = zip(cells.get_domain_names(), cells.get_label_names(), strict=True)
        for (domain, label), size in zip(names, sizes.tolist(), strict=True):
            counts.setdefault(domain, Counter())[label] = size
        for domain, statistics in self.shared.items():
            counts.setdefault(domain, Counter()).update(statistics.class_counts)
        for domain, legacy_counts in self.legacy.counts.items():
            counts.setdefault(domain, Counter()).update(legacy_counts)
        return {domain: dict(counts[domain]) for domain in sorted(counts)}

    @cached_property
    def allowed_classes(self) -> np.ndarray:
        """Mask of shape (n_domains, n_classes) that is False where a class is declared absent.

        Every row has a True entry, and every labelled cell is True.
        """
        mask = np.ones((len(self.index.domains), len(self.index.classes)), bool)
        classes = pd.Index(self.index.classes, dtype=object)
        for domain_index, domain in enumerate(self.index.domains):
            if domain in self.domain_classes:
                mask[domain_index] = classes.isin(self.domain_classes[domain])
        return mask

    def get_observed_cells(self) -> set[tuple[str, str]]:
        """Return the (domain, label) pairs that have a sample, including the label "unknown"."""
        return {(domain, label) for domain, labels in self.counts.items() for label in labels}

    def get_stored(self, domain: str) -> SampleIndex:
        """Return the records of a domain's exemplars."""
        return self.index[self._stored_by_domain.get(domain, np.empty(0, np.int64))]

    def get_scatter_factors(self) -> list[np.ndarray]:
        """Return the scatter factors of all samples that have a class but are not exemplars."""
        by_domain = sorted([*self.aggregated.items(), *self.shared.items()], key=lambda p: p[0])
        factors = [self.legacy.scatter_factor, *(pair[1].scatter_factor for pair in by_domain)]
        return [factor for factor in factors if len(factor)]

    def compute_statistics(self, domain: str) -> SufficientStatistics:
        """Return the statistics of a domain's records that have a class, stored or not."""
        stored = self.get_stored(domain)
        stored = stored[stored.has_class]
        statistics = self._get_aggregated(domain)
        if not len(stored):
            return statistics
        return statistics.add(self.embeddings[stored.embedding_indices], stored.get_label_names())

    def index_samples(self, samples: EmbeddedSamples) -> SampleIndex:
        """Return records of `samples` whose hashes are comparable with those of `index`."""
        samples = replace(samples, group=self._restore_former_group_names(samples.group))
        return SampleIndex.from_samples(samples, self.index.salt)

    def is_labelled_sample(self, samples: EmbeddedSamples) -> np.ndarray:
        """Return the mask of `samples` that were labelled in training, under any name."""
        queries, labelled = self.index_samples(samples), self.index[self.index.is_labelled]
        same_embedding = pd.Index(queries.embedding_hashes).isin(labelled.embedding_hashes)
        same_file = is_known_hash(queries.file_hashes, labelled.file_hashes)
        return same_embedding | same_file | self.legacy.is_labelled_sample(queries)

    def is_labelled_group(
        self, groups: np.ndarray, domains: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the mask of `groups` that had a labelled sample: at `domains`, or anywhere."""
        hashes = hash_names(self.index.salt, "group", self._restore_former_group_names(groups))
        labelled = self.index[self.index.is_labelled]
        if domains is None:
            return is_known_hash(
                hashes, np.concatenate([labelled.group_hashes, self.legacy.hashes])
            )
        queries = pd.MultiIndex.from_arrays([domains, hashes])
        known = pd.MultiIndex.from_arrays([labelled.get_domain_names(), labelled.group_hashes])
        return queries.isin(known) & pd.notna(groups)

    def add_samples(self, records: SampleIndex, features: np.ndarray) -> "TrainingState":
        """Return the state with these samples too, whatever their order and multiplicity.

        Args:
            records: With the salt of `index`, and `embedding_indices` that refer to `features`.
            features: Shape (n_rows, n_features), float32.
        """
        shifted_indices = records.embedding_indices + len(self.embeddings)
        index = deduplicate(
            self.index.concatenate(replace(records, embedding_indices=shifted_indices))
        )
        if len(self.embeddings):
            features = np.concatenate([self.embeddings, features])
        return replace(self, index=index, embeddings=features).enforce_size_limits()

    def enforce_size_limits(self) -> "TrainingState":
        """Return the state with the exemplars beyond the limits moved into `aggregated`."""
        is_exemplar = exemplars.select_exemplars(self.index, self.limits)
        evicted = self.index[self.index.is_stored & ~is_exemplar & self.index.has_class]
        aggregated = dict(self.aggregated)
        for domain, records in evicted.split_by_domain().items():
            aggregated[domain] = self._get_aggregated(domain).add(
                self.embeddings[records.embedding_indices], records.get_label_names()
            )
        embedding_indices = np.where(is_exemplar, self.index.embedding_indices, NOT_STORED)
        index = replace(self.index, embedding_indices=embedding_indices)
        return replace(self, index=index, aggregated=aggregated).compact()

    def remove_records(
        self, deletion_mask: np.ndarray, embeddings: Mapping[int, np.ndarray]
    ) -> "TrainingState":
        """Return the state without some records. Call `compact` once the update is complete.

        Args:
            deletion_mask: Over the records of `index`.
            embeddings: Record index -> embedding, for `find_records_to_subtract(deletion_mask)`.
        """
        still_aggregated = self._find_aggregated_domains(~deletion_mask)
        aggregated = {domain: self.aggregated[domain] for domain in still_aggregated}
        to_subtract = np.flatnonzero(self.find_records_to_subtract(deletion_mask))
        for domain_index, members in group_indices(self.index.domain_indices[to_subtract]).items():
            domain, record_indices = self.index.domains[domain_index], to_subtract[members]
            aggregated[domain] = aggregated[domain].subtract(
                np.stack([embeddings[record_index] for record_index in record_indices]),
                self.index[record_indices].get_label_names(),
            )
        return replace(self, index=self.index[~deletion_mask], aggregated=aggregated)

    def find_records_to_subtract(self, deletion_mask: np.ndarray) -> np.ndarray:
        """Return the mask of the records to delete that must be subtracted from `aggregated`.

        Their embeddings are not stored, so the caller must supply them. Statistics that lose all
        their samples are dropped instead.
        """
        domains = pd.Index(self.index.domains, dtype=object)
        still_aggregated = domains.isin(self._find_aggregated_domains(~deletion_mask))
        is_aggregated = self.index.has_class & ~self.index.is_stored
        return deletion_mask & is_aggregated & still_aggregated[self.index.domain_indices]

    def compact(self) -> "TrainingState":
        """Return the state without the embeddings, classes and domains that nothing refers to."""
        used_labels = (label for labels in self.counts.values() for label in labels)
        classes = build_vocabulary(set(used_labels) - {UNKNOWN})
        indexed_domains = self.index.domains[pd.unique(self.index.domain_indices)]
        domains = build_vocabulary(indexed_domains, self.counts)

        is_stored = self.index.is_stored
        embeddings = self.embeddings[self.index.embedding_indices[is_stored]]
        embedding_indices = np.where(is_stored, is_stored.cumsum() - 1, NOT_STORED)
        index = replace(self.index.reindex(classes, domains), embedding_indices=embedding_indices)

        known_classes = set(classes)
        domain_classes = {
            domain: remaining
            for domain in domains
            if (remaining := known_classes.intersection(self.domain_classes.get(domain, ())))
        }
        former_names = {
            domain: self.former_domain_names[domain]
            for domain in domains
            if domain in self.former_domain_names
        }
        return replace(
            self,
            index=index,
            embeddings=embeddings,
            domain_classes=domain_classes,
            former_domain_names=former_names,
        )

    def declare_domain_classes(self, domain_classes: DomainClasses) -> "TrainingState":
        """Return the state with these declarations in place of any for the same domains.

        Args:
            domain_classes: Domain -> the only classes that occur there. All names must be known.

        Raises:
            ShiftgraphError: If a label contradicts a new or an earlier declaration.
        """
        declarations = {**self.domain_classes, **domain_classes}
        for domain, allowed in sorted(declarations.items()):
            if contradicting := sorted(self.counts.get(domain, {}).keys() - {*allowed, UNKNOWN}):
                raise ShiftgraphError(
                    f"The site '{domain}' has images labelled {format_list(contradicting)}, but "
                    f"its declared classes are {format_list(sorted(allowed))}. Correct the "
                    "labels, or list all the site's classes in `domain_classes=`."
                )
        return replace(self, domain_classes=declarations) if domain_classes else self

    @cached_property
    def _stored_by_domain(self) -> dict[str, np.ndarray]:
        by_index = group_indices(self.index.domain_indices, self.index.is_stored)
        return {self.index.domains[index]: records for index, records in by_index.items()}

    def _restore_former_group_names(self, groups: np.ndarray) -> np.ndarray:
        """Replace each DOMAIN/GROUP by FORMER_NAME/GROUP if the index has it under that name."""
        if not self.former_domain_names:
            return groups
        name_indices, names = pd.factorize(groups)
        restored_names = np.append(names.astype(object), [None])
        for domain, former_names in self.former_domain_names.items():
            known_hashes = self.index.group_hashes[self.index.is_at_domain(domain)]
            at_domain = np.flatnonzero([str(name).startswith(f"{domain}/") for name in names])
            for former_name in former_names:
                candidates = to_object_array(
                    former_name + name.removeprefix(domain) for name in names[at_domain]
                )
                is_known = np.isin(hash_names(self.index.salt, "group", candidates), known_hashes)
                restored_names[at_domain[is_known]] = candidates[is_known]
        return restored_names[name_indices]

    def _get_aggregated(self, domain: str) -> SufficientStatistics:
        return self.aggregated.get(domain) or SufficientStatistics.create_empty(self.feature_count)

    def _find_aggregated_domains(self, record_mask: np.ndarray) -> list[str]:
        """Return the domains whose aggregated statistics would not be empty with these records."""
        is_aggregated = record_mask & self.index.has_class & ~self.index.is_stored
        domains = self.index.domains[pd.unique(self.index.domain_indices[is_aggregated])]
        return sorted({*domains, *self.legacy.counts} & self.aggregated.keys())

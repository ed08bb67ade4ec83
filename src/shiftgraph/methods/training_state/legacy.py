"""What remains of a model of format 1, and the operations that it therefore cannot support.

Format 1 (shiftgraph 0.2 and earlier) had no sample index. It stored exemplars without their file
or group, one unordered set of hashes, and one scatter matrix for all domains.
"""

from dataclasses import dataclass, field

import numpy as np

from shiftgraph.errors import ShiftgraphError
from shiftgraph.methods.training_state.hashing import (
    NO_HASH,
    hash_groups_to_folds,
    hash_names,
    is_known_hash,
)
from shiftgraph.methods.training_state.sample_index import SampleIndex
from shiftgraph.utils.formatting import format_count

_REASON = "The model was first saved by shiftgraph 0.2 or earlier"


@dataclass(frozen=True, eq=False)
class LegacyState:
    """The format-1 remainder of a training state. The defaults are those of any other model.

    Attributes:
        is_migrated: Whether the model was first saved in format 1.
        hashes: Salted hashes of labelled files, embeddings and groups, tied to no record.
        counts: Domain -> label -> the number of samples that have no record.
        scatter_factor: The scatter factor of those samples, pooled over the domains.
    """

    is_migrated: bool = False
    hashes: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    counts: dict[str, dict[str, int]] = field(default_factory=dict)
    scatter_factor: np.ndarray = field(default_factory=lambda: np.empty((0, 0), np.float32))

    @property
    def sample_count(self) -> int:
        return sum(sum(counts.values()) for counts in self.counts.values())

    def is_labelled_sample(self, samples: SampleIndex) -> np.ndarray:
        """Return the mask of `samples` whose file or embedding is in `hashes`."""
        if not len(self.hashes):
            return np.zeros(len(samples), bool)
        by_embedding = hash_names(samples.salt, "row", samples.embedding_hashes.tolist())
        by_file = samples.file_hashes
        return is_known_hash(by_file, self.hashes) | is_known_hash(by_embedding, self.hashes)

    def validate_repeated_samples(self, samples: SampleIndex, digests: np.ndarray) -> None:
        """Raise if a labelled sample that is known only by a hash has a new label or domain."""
        is_unchanged = ~samples.is_labelled
        for namespace, names in (("file", digests), ("row", samples.embedding_hashes)):
            is_unchanged |= is_known_hash(hash_examples(samples, namespace, names), self.hashes)
        if changed_count := int((~is_unchanged).sum()):
            raise ShiftgraphError(
                f"{_REASON}, and has only sufficient statistics of "
                f"{format_count(changed_count, 'image')} whose label or site `data` changes. "
                "Fit it again on the corrected data."
            )

    def validate_group_deletion(
        self, candidates: SampleIndex, group_names: list[str], has_indexed_members: bool
    ) -> None:
        """Raise if a group may have members that cannot be found by the group's name."""
        if not self.is_migrated:
            return
        is_anonymous = (candidates.file_hashes == NO_HASH) & (candidates.group_hashes == NO_HASH)
        fold_hashes = hash_groups_to_folds(group_names)
        may_be_member = is_anonymous & np.isin(candidates.fold_hashes, fold_hashes)
        is_hashed = np.isin(hash_names(candidates.salt, "group", group_names), self.hashes).any()
        if may_be_member.any() or (is_hashed and not has_indexed_members):
            raise ShiftgraphError(
                f"{_REASON}, which did not record the images' groups. Pass the images of "
                f"'{group_names[0]}' as `data`, without `group=`."
            )

    def delete(
        self, records: SampleIndex, unindexed: SampleIndex, domain: str | None
    ) -> "LegacyState":
        """Return what may be kept once some samples are deleted.

        Args:
            records: The records to delete.
            unindexed: Samples to delete that match no record.
            domain: A domain to delete whole, if any.

        Raises:
            ShiftgraphError: If some of the samples may be in the pooled scatter matrix.
        """
        may_be_hashed = records.is_labelled & (records.file_hashes == NO_HASH)
        may_be_hashed |= is_known_hash(records.file_hashes, self.hashes)  # corrected since
        affects_hashes = bool(len(self.hashes) and may_be_hashed.any())
        is_pooled = domain in self.counts or self.is_labelled_sample(unindexed).any()
        if is_pooled or (affects_hashes and self.counts):
            raise ShiftgraphError(
                f"{_REASON}, and has only pooled statistics of some of its images, from which "
                "these cannot be subtracted. Fit it again without them."
            )
        # The deleted samples' hashes cannot be identified, so all are dropped.
        return LegacyState(is_migrated=True) if affects_hashes else self

    def validate_renaming(self) -> None:
        """Raise if `hashes` or `counts` depend on class and domain names."""
        if self.counts:
            raise ShiftgraphError(
                f"{_REASON}, and has only hashes and pooled statistics of some of its images, "
                "which cannot be renamed. Fit it again with the new names."
            )


def hash_examples(samples: SampleIndex, namespace: str, names: np.ndarray) -> np.ndarray:
    """Return format 1's hash of each sample's name together with its domain and label."""
    fields = zip(names.tolist(), samples.get_domain_names(), samples.get_label_names(), strict=True)
    examples = (f"{name}\n{domain}\n{label}" for name, domain, label in fields)
    return hash_names(samples.salt, namespace, examples)

"""Upsert: new samples are added to a training state, and known ones are corrected."""

from dataclasses import dataclass, replace

import numpy as np

from shiftgraph.methods.training_state.hashing import NO_HASH, is_known_hash
from shiftgraph.methods.training_state.matching import match_samples
from shiftgraph.methods.training_state.sample_index import GROUP_FIELDS, SampleIndex
from shiftgraph.methods.training_state.shared import remove_superseded_statistics
from shiftgraph.methods.training_state.state import DomainClasses, TrainingState


@dataclass(frozen=True)
class UpsertSummary:
    """What an upsert changed, apart from adding samples.

    Attributes:
        relabelled_count: Records whose label was replaced.
        moved_count: Records whose domain was replaced.
        superseded_domains: Domains whose images replaced the statistics of their .site file.
        possibly_overlapping_domains: Domains whose images were added beside their .site file,
            although a few of them might be in it.
    """

    relabelled_count: int
    moved_count: int
    superseded_domains: list[str]
    possibly_overlapping_domains: list[str]


def upsert_samples(
    state: TrainingState,
    incoming: SampleIndex,
    features: np.ndarray,
    digests: np.ndarray | None = None,
    domain_classes: DomainClasses | None = None,
) -> tuple[TrainingState, UpsertSummary]:
    """Add samples to `state`, replacing the records of those that it already has.

    A known sample keeps its label, group and file hash if `incoming` has none for it. A generated
    group never replaces one that the user named.

    Args:
        state: The current state.
        incoming: With the salt of `state`, and one record for each row of `features`.
        features: Shape (n_samples, n_features), float32.
        digests: The file digests that `incoming` was built from, if any.
        domain_classes: New declarations. See `TrainingState.declare_domain_classes`.

    Raises:
        ShiftgraphError: If a sample cannot be matched unambiguously, might count twice, or has a
            label that contradicts the declared classes of its domain.
    """
    existing, incoming = state.index.align(incoming)
    sample_indices, record_indices = match_samples(state, incoming, features)
    # A migrated model knows some samples only by a hash. They can be repeated but not corrected.
    is_repeated = state.legacy.is_labelled_sample(incoming)
    is_repeated[sample_indices] = False
    digests = np.full(len(incoming), None) if digests is None else digests
    state.legacy.validate_repeated_samples(incoming[is_repeated], digests[is_repeated])
    incoming = _inherit_missing_fields(incoming, existing, sample_indices, record_indices)

    # These masks have one value for each matched pair of a sample and a record.
    new, old = incoming[sample_indices], existing[record_indices]
    same_domain = new.domain_indices == old.domain_indices
    same_label = new.label_indices == old.label_indices
    is_unchanged = same_domain & same_label & (new.group_hashes == old.group_hashes)
    # An image may really be at two domains. Giving it again at one leaves the other's record.
    has_record_at_domain = np.isin(sample_indices, sample_indices[same_domain])
    is_other_copy = has_record_at_domain & ~same_domain & (same_label | ~old.is_labelled)
    is_replaced = ~np.isin(record_indices, record_indices[is_unchanged | is_other_copy])

    deletion_mask = np.zeros(len(existing), bool)
    deletion_mask[record_indices[is_replaced]] = True
    replaced_pairs = zip(sample_indices[is_replaced], record_indices[is_replaced], strict=True)
    replaced_embeddings = {record: features[sample] for sample, record in replaced_pairs}
    is_repeated[sample_indices[is_unchanged]] = True
    added = incoming[~is_repeated]

    declarations = {**state.domain_classes, **(domain_classes or {})}
    state = state.remove_records(deletion_mask, replaced_embeddings).add_samples(added, features)
    state, superseded, possibly_overlapping = remove_superseded_statistics(state, added, features)
    is_relabelled = is_replaced & old.is_labelled & ~same_label
    return state.declare_domain_classes(declarations).compact(), UpsertSummary(
        relabelled_count=len(np.unique(record_indices[is_relabelled])),
        moved_count=len(np.unique(record_indices[is_replaced & ~has_record_at_domain])),
        superseded_domains=superseded,
        possibly_overlapping_domains=possibly_overlapping,
    )


def find_recorded_domains(
    state: TrainingState, incoming: SampleIndex, features: np.ndarray
) -> np.ndarray:
    """Return the name of the domain at which `state` has each incoming sample, or None."""
    existing, incoming = state.index.align(incoming)
    sample_indices, record_indices = _choose_best_records(
        incoming, existing, *match_samples(state, incoming, features)
    )
    domains = np.full(len(incoming), None)
    domains[sample_indices] = existing[record_indices].get_domain_names()
    return domains


def _choose_best_records(
    incoming: SampleIndex,
    existing: SampleIndex,
    sample_indices: np.ndarray,
    record_indices: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Keep one pair for each sample, preferring a record at its domain and then a labelled one."""
    other_domain = (
        incoming.domain_indices[sample_indices] != existing.domain_indices[record_indices]
    )
    best_first = np.lexsort((~existing.is_labelled[record_indices], other_domain))
    distinct_samples, first_pairs = np.unique(sample_indices[best_first], return_index=True)
    return distinct_samples, record_indices[best_first][first_pairs]


def _inherit_missing_fields(
    incoming: SampleIndex,
    existing: SampleIndex,
    sample_indices: np.ndarray,
    record_indices: np.ndarray,
) -> SampleIndex:
    """Return `incoming`, in which each matched sample has what it lacked from its record."""
    sample_indices, record_indices = _choose_best_records(
        incoming, existing, sample_indices, record_indices
    )
    new, old = incoming[sample_indices], existing[record_indices]
    lacks_group = (new.group_hashes == NO_HASH) | (new.group_rank < old.group_rank)
    for fields, is_missing in (
        (["label_indices"], ~new.is_labelled),
        (["file_hashes", "sort_keys"], new.file_hashes == NO_HASH),
        (GROUP_FIELDS, lacks_group),
    ):
        incoming = incoming.copy_fields(fields, sample_indices[is_missing], old[is_missing])

    seen_groups = existing.group_hashes[existing.seen_by_encoder]
    seen_by_encoder = is_known_hash(incoming.group_hashes, seen_groups)
    seen_by_encoder[sample_indices] |= old.seen_by_encoder
    return replace(incoming, seen_by_encoder=seen_by_encoder)

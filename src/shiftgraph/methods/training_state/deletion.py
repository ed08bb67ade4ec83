"""Deletion of samples, a group or a domain from a training state."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from shiftgraph.data.embedded_samples import EmbeddedSamples
from shiftgraph.data.groups import qualify_group
from shiftgraph.errors import ShiftgraphError
from shiftgraph.methods.training_state.hashing import hash_names
from shiftgraph.methods.training_state.matching import match_samples
from shiftgraph.methods.training_state.membership import is_membership_conclusive, may_contain
from shiftgraph.methods.training_state.sample_index import SampleIndex
from shiftgraph.methods.training_state.state import TrainingState
from shiftgraph.utils.formatting import format_count, format_list


@dataclass(frozen=True)
class Deletion:
    """The result of `delete_samples`.

    Attributes:
        state: What remains.
        deleted: The records that were removed.
        unmatched_count: Samples to delete that the state never had.
        dropped_legacy_hashes: Whether a migrated model lost the hashes of all its groups.
    """

    state: TrainingState
    deleted: SampleIndex
    unmatched_count: int
    dropped_legacy_hashes: bool


def delete_samples(
    state: TrainingState,
    samples: EmbeddedSamples | None = None,
    group: str | None = None,
    domain: str | None = None,
) -> Deletion:
    """Delete `group` if it is given, or else `samples`, or else `domain`.

    Args:
        state: The current state.
        samples: Beside `group`, they supply that group's embeddings that are not stored.
        group: A group's name.
        domain: Beside `group` or `samples`, it restricts the deletion to that domain.

    Raises:
        ShiftgraphError: If any part of the samples would remain in the model.
    """
    index = state.index
    in_scope = np.ones(len(index), bool) if domain is None else index.is_at_domain(domain)
    whole_domain = domain if samples is None and group is None else None
    deletion_mask = in_scope & (whole_domain is not None)
    embeddings: dict[int, np.ndarray] = {}
    unmatched, unmatched_features = index[:0], state.embeddings[:0]

    if samples is not None:
        incoming = state.index_samples(samples)
        sample_indices, record_indices = match_samples(state, incoming, samples.x)
        pairs = zip(sample_indices, record_indices, strict=True)
        embeddings = {record: samples.x[sample] for sample, record in pairs}
        is_requested = np.ones(len(samples), bool) if group is None else samples.group == group
        is_deleted = is_requested[sample_indices] & in_scope[record_indices]
        deletion_mask[record_indices[is_deleted]] = True
        is_requested[sample_indices] = False
        unmatched, unmatched_features = incoming[is_requested], samples.x[is_requested]
    if group is not None:
        deletion_mask |= _find_group_members(state, group, in_scope, bool(deletion_mask.any()))

    deleted = index[deletion_mask]
    legacy = state.legacy.delete(deleted, unmatched, whole_domain)
    shared = {name: statistics for name, statistics in state.shared.items() if name != whole_domain}
    remaining = replace(state, legacy=legacy, shared=shared)
    _validate_removable(state, deletion_mask, embeddings)
    _validate_not_shared(remaining, deletion_mask, embeddings, unmatched_features)
    return Deletion(
        remaining.remove_records(deletion_mask, embeddings).compact(),
        deleted,
        unmatched_count=len(unmatched),
        dropped_legacy_hashes=legacy is not state.legacy,
    )


def _find_group_members(
    state: TrainingState, group: str, in_scope: np.ndarray, images_are_given: bool
) -> np.ndarray:
    """Return the mask of the records of `group`, or of DOMAIN/GROUP where groups are per domain."""
    index = state.index
    prefixes = {*state.domains, *chain.from_iterable(state.former_domain_names.values())}
    names = [group, *(str(qualify_group(prefix, group)) for prefix in sorted(prefixes))]
    hashes = hash_names(index.salt, "group", names)
    is_member = in_scope & np.isin(index.group_hashes, hashes)
    member_domains = sorted(set(index[is_member].get_domain_names()))
    if len(member_domains) > 1 and (index.group_hashes[is_member] != hashes[0]).any():
        raise ShiftgraphError(
            f"The sites {format_list(member_domains)} each have their own group '{group}'. "
            "Choose one with `domain=`."
        )
    if not images_are_given:
        state.legacy.validate_group_deletion(index[in_scope], names, bool(is_member.any()))
    return is_member


def _validate_removable(
    state: TrainingState, deletion_mask: np.ndarray, embeddings: Mapping[int, np.ndarray]
) -> None:
    if seen_count := int(state.index.seen_by_encoder[deletion_mask].sum()):
        raise ShiftgraphError(
            f"The model's encoder was fine-tuned on {seen_count:,} of these images, and cannot "
            "unlearn them. Fit it again without them."
        )
    to_subtract = np.flatnonzero(state.find_records_to_subtract(deletion_mask))
    if missing_count := len(set(to_subtract) - embeddings.keys()):
        raise ShiftgraphError(
            f"The model has only sufficient statistics of {format_count(missing_count, 'image')} "
            "of this group, and subtracting them requires their embeddings. Pass the group's "
            "images as `data` too."
        )


def _validate_not_shared(
    state: TrainingState,
    deletion_mask: np.ndarray,
    embeddings: Mapping[int, np.ndarray],
    unmatched_features: np.ndarray,
) -> None:
    """Raise if a sample to delete may be in a .site file, whether or not it also has a record."""
    if not state.shared:
        return
    index = state.index
    record_indices = np.flatnonzero(deletion_mask)
    has_embedding = index.is_stored[record_indices] | np.isin(record_indices, list(embeddings))
    testable = record_indices[has_embedding]
    features = np.empty((len(testable), state.feature_count), np.float32)
    for row, record in enumerate(testable):
        is_given = record in embeddings
        features[row] = (
            embeddings[record] if is_given else state.embeddings[index.embedding_indices[record]]
        )

    for domain, statistics in state.shared.items():
        at_domain = index.is_at_domain(domain)
        # A record at another domain is presumed to be another image unless the test is conclusive.
        is_suspect = at_domain[testable] | is_membership_conclusive(statistics)
        suspects = np.concatenate([features[is_suspect], unmatched_features])
        is_untestable = at_domain[record_indices[~has_embedding]].any()
        if is_untestable or may_contain(statistics, suspects).any():
            raise ShiftgraphError(
                f"Some of these images may be in the statistics of the .site file of '{domain}', "
                "from which they cannot be subtracted. Remove the whole site with "
                f"`model.forget(domain={domain!r})`. Or adapt with exactly the images and labels "
                "that the file was made of, and then forget these."
            )

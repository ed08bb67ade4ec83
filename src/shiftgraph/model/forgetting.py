"""The steps of `forget`: delete samples from a training state and from the embedding cache."""

from pathlib import Path

import numpy as np
import pandas as pd

from shiftgraph.data.embedded_samples import EmbeddedSamples
from shiftgraph.data.embeddings import EncoderId
from shiftgraph.data.groups import qualify_group
from shiftgraph.data.names import clean_name
from shiftgraph.encoding.cache import (
    erase_embeddings,
    iterate_cached_embeddings,
    list_cached_digests,
)
from shiftgraph.encoding.encoder import Encoder
from shiftgraph.errors import ShiftgraphError, build_not_found_error
from shiftgraph.methods.training_state import SampleIndex, TrainingState
from shiftgraph.methods.training_state.deletion import Deletion, delete_samples
from shiftgraph.methods.training_state.hashing import (
    NO_HASH,
    compute_embedding_hashes,
    hash_names,
    is_known_hash,
)
from shiftgraph.model.embedding import embed_samples
from shiftgraph.model.model_store import delete_stale_files
from shiftgraph.utils.formatting import format_count, format_list
from shiftgraph.utils.progress import logger


def complete_interrupted_save(directory: Path | None) -> None:
    """Delete the parts of an earlier model, which may hold what an interrupted `forget` removed."""
    if directory is not None and delete_stale_files(directory):
        logger.warning("Deleted the files that an interrupted save had left in %s.", directory)


def validate_forget_request(
    state: TrainingState, has_data: bool, group: str | None, domain: str | None
) -> None:
    if any(name is not None and not clean_name(name) for name in (group, domain)):
        raise ShiftgraphError("The name of the group or site is empty. Fill it in.")
    if not has_data and group is None and domain is None:
        raise ShiftgraphError("Say what to forget: pass `data`, `group=` or `domain=`.")
    if domain is not None and clean_name(domain) not in state.domains:
        raise build_not_found_error("site", domain, state.domains)


def embed_samples_to_forget(
    table: pd.DataFrame, group: str | None, encoder: Encoder | None, encoder_id: EncoderId
) -> EmbeddedSamples:
    """Embed `table`, or beside `group` only its rows that may be of that group."""
    if group is not None:
        domains_and_groups = zip(table["domain"], table["group"], strict=True)
        may_be_member = [
            name in (None, group, qualify_group(domain, group))
            for domain, name in domains_and_groups
        ]
        table = table[may_be_member]
        if table.empty:
            raise ShiftgraphError(
                f"`data` has no image of the group '{group}'. Check the spelling."
            )
    samples = embed_samples(table, encoder, encoder_id)
    if len(unreadable := samples[~samples.readable]):
        raise ShiftgraphError(
            f"{format_count(len(unreadable), 'image')} cannot be read, and so cannot be "
            f"recognised. The first is {unreadable.path[0]}: {unreadable.error[0]}. Restore them, "
            "or pass `group=` or `domain=` alone."
        )
    return samples


def forget_samples(
    state: TrainingState,
    encoder_id: EncoderId,
    samples: EmbeddedSamples | None,
    group: str | None,
    domain: str | None,
) -> TrainingState:
    """Apply `delete_samples`, erase the same images from the cache, and log the result.

    Raises:
        ShiftgraphError: If nothing matches, or no labelled sample would remain.
    """
    if samples is not None:
        samples.validate_feature_count(state.feature_count, encoder_id)
    deletion = delete_samples(state, samples, group, domain)
    if not len(deletion.deleted) and deletion.state.shared.keys() == state.shared.keys():
        subject = "none of these images" if group is None else f"no group '{group}'"
        location = "" if domain is None else f" at '{domain}'"
        raise ShiftgraphError(
            f"The model has learned from {subject}{location}, so there is nothing to forget. "
            "Check the spelling, and that this is the right model."
        )
    if not deletion.state.classes:
        raise ShiftgraphError("No labelled image would be left. Delete the model instead.")

    digests = _find_cached_digests(deletion.deleted, encoder_id, state.feature_count)
    if samples is not None:
        requested = samples if group is None else samples[samples.group == group]
        digests |= set(requested.digest) - {None}
    erase_embeddings(digests)
    _log_deletion(state, deletion)
    return deletion.state


def _find_cached_digests(
    records: SampleIndex, encoder_id: EncoderId, feature_count: int
) -> set[str]:
    """Return the digests under which the cache has these records' images, for any encoder."""
    cached_digests = list_cached_digests()
    cached_hashes = hash_names(records.salt, "file", cached_digests)
    digests = set(cached_digests[is_known_hash(cached_hashes, records.file_hashes)])
    if encoder_id.fingerprint and (records.file_hashes == NO_HASH).any():
        # A record that came without a digest can be found only by its embedding.
        for batch_digests, embeddings in iterate_cached_embeddings(
            encoder_id.fingerprint, feature_count
        ):
            is_match = np.isin(compute_embedding_hashes(embeddings), records.embedding_hashes)
            digests |= set(batch_digests[is_match])
    return digests


def _log_deletion(before: TrainingState, deletion: Deletion) -> None:
    if len(deletion.deleted):
        logger.info("Forgot %s.", format_count(len(deletion.deleted), "image"))
    if deletion.unmatched_count:
        images = format_count(deletion.unmatched_count, "image")
        logger.warning("The model had not learned from %s.", images)
    if removed_classes := sorted(set(before.classes) - set(deletion.state.classes)):
        names = format_list(removed_classes)
        logger.warning("No labelled image is left of %s, so it is no longer a class.", names)
    if removed_domains := sorted(set(before.domains) - set(deletion.state.domains)):
        logger.info("The model no longer knows the site %s.", format_list(removed_domains))
    if deletion.dropped_legacy_hashes:
        logger.warning(
            "This model was first saved by shiftgraph 0.2 or earlier, so the hashes of all its "
            "files and groups were deleted too. For `evaluate` to leave out their groups again, "
            "`adapt` it once with the images that remain."
        )

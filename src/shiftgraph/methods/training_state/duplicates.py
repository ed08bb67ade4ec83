"""Exact duplicates: samples with the same embedding bits or the same file content."""

import numpy as np
import pandas as pd

from shiftgraph.data.embedded_samples import EmbeddedSamples
from shiftgraph.methods.training_state.hashing import NO_HASH
from shiftgraph.methods.training_state.sample_index import GROUP_FIELDS, SampleIndex


def deduplicate(index: SampleIndex) -> SampleIndex:
    """Return `index` with each image once in a cell, and unlabelled only where it has no label.

    The result does not depend on the order of the records. A record that remains takes the group
    of a duplicate if its own is absent or generated, so that deleting that group finds it.
    """
    candidates = _find_candidates(index)
    if not len(candidates):
        return index
    for hashes in (index.embedding_hashes, index.file_hashes):
        index = _inherit_groups(index, candidates[hashes[candidates] != NO_HASH], hashes)
    return index[find_distinct_records(index)]


def find_distinct_records(index: SampleIndex) -> np.ndarray:
    """Return the mask of the records that `deduplicate` keeps."""
    candidates = _find_candidates(index)
    records = index[candidates]
    preferences = [  # most significant first; the record with the lowest values is kept
        ~records.is_labelled,
        records.is_stored,  # the other is in the sufficient statistics and cannot be dropped
        ~records.seen_by_encoder,
        records.file_hashes == NO_HASH,
        -records.group_rank,
        records.fold_hashes,
        records.sort_keys,
        records.embedding_hashes,
    ]
    candidates = candidates[np.lexsort(preferences[::-1])]
    records = index[candidates]

    is_distinct = np.ones(len(index), bool)
    has_file = records.file_hashes != NO_HASH
    for hashes, has_hash in ((records.embedding_hashes, True), (records.file_hashes, has_file)):
        table = pd.DataFrame(
            {"domain": records.domain_indices, "label": records.label_indices, "hash": hashes}
        )
        repeats_in_cell = table.duplicated().to_numpy()
        repeats_at_domain = table.duplicated(["domain", "hash"]).to_numpy()
        is_duplicate = repeats_in_cell | (repeats_at_domain & ~records.is_labelled)
        is_distinct[candidates[is_duplicate & has_hash]] = False
    return is_distinct


def drop_duplicate_samples(samples: EmbeddedSamples) -> EmbeddedSamples:
    """Return the samples that a training state would count."""
    return samples[find_distinct_records(SampleIndex.from_samples(samples, salt=""))]


def _find_candidates(index: SampleIndex) -> np.ndarray:
    """Return the indices of the records that share a hash with another record."""
    shares_embedding = pd.Index(index.embedding_hashes).duplicated(keep=False)
    shares_file = pd.Index(index.file_hashes).duplicated(keep=False)
    return np.flatnonzero(shares_embedding | (shares_file & (index.file_hashes != NO_HASH)))


def _inherit_groups(index: SampleIndex, candidates: np.ndarray, hashes: np.ndarray) -> SampleIndex:
    """Give each candidate the group of highest rank among its duplicates at the same domain."""
    rank = index.group_rank
    candidates = candidates[np.lexsort((index.fold_hashes[candidates], -rank[candidates]))]
    keys = [index.domain_indices[candidates], hashes[candidates]]
    source_indices = pd.Series(candidates).groupby(keys).transform("first").to_numpy(np.int64)
    inherits = rank[source_indices] > rank[candidates]
    return index.copy_fields(GROUP_FIELDS, candidates[inherits], index[source_indices[inherits]])

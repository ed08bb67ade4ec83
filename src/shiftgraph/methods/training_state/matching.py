"""Matching of incoming samples to the records of a training state."""

import numpy as np
import pandas as pd

from shiftgraph.errors import ShiftgraphError
from shiftgraph.methods.training_state.hashing import NO_HASH
from shiftgraph.methods.training_state.sample_index import SampleIndex
from shiftgraph.methods.training_state.state import TrainingState
from shiftgraph.utils.formatting import format_count

# Distances are fractions of the embedding's norm. Up to the first, only float32 rounding separates
# two embeddings. Up to the second, a lower inference precision or a small edit of the image may.
_MAX_ROUNDING_DISTANCE = 5e-5
_MAX_AMBIGUOUS_DISTANCE = 0.12
# Under a fixed camera all images are near, but none is this many times nearer than the next.
_MIN_NEIGHBOUR_RATIO = 3
_MAX_BLOCK_ELEMENTS = 2**22


def match_samples(
    state: TrainingState, incoming: SampleIndex, features: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Find the pairs of an incoming sample and a record that are the same image.

    Args:
        state: Holds the records.
        incoming: With the salt of `state`, and `embedding_indices` that refer to `features`.
        features: Shape (n_rows, n_features).

    Returns:
        Indices into `incoming` and into `state.index`, each of shape (n_pairs,).

    Raises:
        ShiftgraphError: If a file is near, but not equal to, a record that has no file hash.
    """
    by_embedding = _join(incoming.embedding_hashes, state.index.embedding_hashes)
    has_file = incoming.file_hashes != NO_HASH
    by_file = _join(incoming.file_hashes, state.index.file_hashes, has_file)
    pairs = np.concatenate([by_embedding, by_file])

    has_file[pairs[:, 0]] = False
    unmatched = np.flatnonzero(has_file)
    nearest = _match_by_distance(
        state, features, incoming.embedding_indices[unmatched], pairs[:, 1]
    )
    by_distance = np.column_stack([unmatched, nearest])[nearest >= 0]
    sample_indices, record_indices = np.unique(np.concatenate([pairs, by_distance]), axis=0).T
    return sample_indices, record_indices


def _join(
    sample_hashes: np.ndarray, record_hashes: np.ndarray, sample_mask: np.ndarray | None = None
) -> np.ndarray:
    """Return the (sample index, record index) pairs with equal hashes, shape (n_pairs, 2)."""
    samples = pd.DataFrame({"sample": np.arange(len(sample_hashes)), "hash": sample_hashes})
    records = pd.DataFrame({"record": np.arange(len(record_hashes)), "hash": record_hashes})
    samples = samples if sample_mask is None else samples[sample_mask]
    return samples.merge(records)[["sample", "record"]].to_numpy(np.int64)


def _match_by_distance(
    state: TrainingState, features: np.ndarray, rows: np.ndarray, matched_records: np.ndarray
) -> np.ndarray:
    """Return the index of the equal exemplar without a file hash for each of `rows`, or -1."""
    matches = np.full(len(rows), -1)
    candidates = np.flatnonzero(state.index.is_stored & (state.index.file_hashes == NO_HASH))
    if not len(rows) or not len(candidates):
        return matches
    exemplars = state.embeddings[state.index.embedding_indices[candidates]].astype(np.float64)
    squared_norms = np.square(exemplars).sum(axis=1)
    is_available = ~np.isin(candidates, matched_records)
    ambiguous_count = 0
    block_size = max(_MAX_BLOCK_ELEMENTS // len(candidates), 1)
    for start in range(0, len(rows), block_size):
        block = slice(start, start + block_size)
        queries = features[rows[block]].astype(np.float64)
        query_norms = np.linalg.norm(queries, axis=1)
        squared = query_norms[:, None] ** 2 + squared_norms - 2 * queries @ exemplars.T
        distances = np.sqrt(squared.clip(0))
        nearest = distances.argmin(axis=1)
        nearest_distances = distances.min(axis=1)
        distances[np.arange(len(queries)), nearest] = np.inf
        is_isolated = _MIN_NEIGHBOUR_RATIO * nearest_distances < distances.min(axis=1)

        is_same = nearest_distances <= _MAX_ROUNDING_DISTANCE * query_norms
        is_near = is_isolated & (nearest_distances < _MAX_AMBIGUOUS_DISTANCE * query_norms)
        matches[block] = np.where(is_same & is_available[nearest], candidates[nearest], -1)
        ambiguous_count += int((is_near & ~is_same & is_available[nearest]).sum())
    if ambiguous_count:
        raise ShiftgraphError(
            f"For {format_count(ambiguous_count, 'image')} in `data`, the model has a nearly equal "
            "embedding that came without a file digest, so it cannot tell whether that is the same "
            "image. To refer to the model's images, pass the embeddings that it was fitted on. "
            "Otherwise fit it again on images, or on embeddings with their 'digest' column."
        )
    return matches

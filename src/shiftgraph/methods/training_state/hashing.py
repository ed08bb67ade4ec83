"""The hashes by which a model recognises samples and groups without storing their names."""

from collections.abc import Iterable
from hashlib import blake2b
from zlib import crc32

import numpy as np
import pandas as pd

NO_HASH = 0  # of a file or group that was not given
SORT_KEY_BITS = 63
# Enough distinct values to split groups into folds, and too few to identify a group's name.
FOLD_HASH_COUNT = 251

_BLOCK_SIZE = 256  # samples; a block converted to 64 bits fits in the CPU cache
# High enough that the keys are uniform for embeddings with cosine similarities up to 0.9999, and
# low enough that float32 rounding moves a key by about 1e-6 of its range.
_PROJECTION_FREQUENCY = 64


def hash_names(salt: str, namespace: str, names: Iterable[object]) -> np.ndarray:
    """Return a salted one-way int64 hash of each name, or `NO_HASH` for None."""
    name_indices, distinct_names = pd.factorize(np.fromiter(names, object))
    messages = (
        f"{salt}{namespace} {name}".encode(errors="surrogateescape") for name in distinct_names
    )
    digests = b"".join(blake2b(message, digest_size=8).digest() for message in messages)
    return np.append(np.frombuffer(digests, "<i8"), NO_HASH)[name_indices]


def is_known_hash(hashes: np.ndarray, known_hashes: np.ndarray) -> np.ndarray:
    """Return the mask of `hashes` that are in `known_hashes`. `NO_HASH` matches nothing."""
    return pd.Index(hashes).isin(known_hashes) & (hashes != NO_HASH)


def compute_embedding_hashes(embeddings: np.ndarray) -> np.ndarray:
    """Return a non-negative int64 hash of the exact bits of each float32 embedding.

    It identifies exact duplicates. Use `compute_sort_keys` for any choice among samples.
    """
    words = np.ascontiguousarray(embeddings, np.float32).view(np.uint32)
    odd_multipliers = np.random.PCG64(0).random_raw(words.shape[1]) | np.uint64(1)
    hashes = np.empty(len(words), np.uint64)
    for start in range(0, len(words), _BLOCK_SIZE):
        block = slice(start, start + _BLOCK_SIZE)
        hashes[block] = words[block] @ odd_multipliers
    return (hashes >> np.uint64(1)).astype(np.int64)


def compute_sort_keys(embeddings: np.ndarray, digests: np.ndarray | None = None) -> np.ndarray:
    """Return keys that put samples in a pseudo-random order that does not depend on rounding.

    A sample with a file digest is keyed by that digest. Any other is keyed by the fractional part
    of a fixed random projection of its embedding. That is continuous in the embedding, so compare
    keys and never read their low bits.

    Args:
        embeddings: Shape (n_samples, n_features).
        digests: Object array of shape (n_samples,), with None where there is no file.

    Returns:
        Values in [0, 2**63), shape (n_samples,), int64.
    """
    has_digest = np.zeros(len(embeddings), bool) if digests is None else pd.notna(digests)
    keys = np.empty(len(embeddings), np.int64)
    if digests is not None and has_digest.any():
        digest_hashes = pd.util.hash_array(
            np.asarray(digests, object)[has_digest], categorize=False
        )
        keys[has_digest] = digest_hashes >> np.uint64(1)

    direction = np.sin(np.arange(1, embeddings.shape[1] + 1, dtype=np.float64) ** 2)
    without_digest = np.flatnonzero(~has_digest)
    for start in range(0, len(without_digest), _BLOCK_SIZE):
        sample_indices = without_digest[start : start + _BLOCK_SIZE]
        block = embeddings[sample_indices].astype(np.float64)
        norms = np.sqrt(np.einsum("ij,ij->i", block, block)).clip(np.finfo(np.float32).tiny)
        # The log norm separates embeddings that have the same direction.
        phases = _PROJECTION_FREQUENCY * (block @ direction / norms + np.log(norms))
        phase_bits = (phases % 1 * 2**32).astype(np.int64) % 2**32
        keys[sample_indices] = phase_bits << (SORT_KEY_BITS - 32)
    return keys


def hash_groups_to_folds(groups: Iterable[object]) -> np.ndarray:
    """Return an unsalted hash in [0, `FOLD_HASH_COUNT`) of each group name, or -1 for None."""
    group_indices, names = pd.factorize(np.fromiter(groups, object))
    hashes = [crc32(str(name).encode()) % FOLD_HASH_COUNT for name in names]
    return np.array([*hashes, -1], np.int64)[group_indices]


def compute_fold_hashes(groups: np.ndarray, sort_keys: np.ndarray) -> np.ndarray:
    """Return values in [0, `FOLD_HASH_COUNT`) that are equal within a group.

    A sample whose group is None takes the high bits of its sort key.
    """
    group_hashes = hash_groups_to_folds(groups)
    sample_hashes = ((sort_keys >> 32) * FOLD_HASH_COUNT) >> (SORT_KEY_BITS - 32)
    return np.where(group_hashes < 0, sample_hashes, group_hashes)

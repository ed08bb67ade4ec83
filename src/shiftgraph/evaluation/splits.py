"""Train/test splits and cross-validation folds that keep groups together."""

import numpy as np
import pandas as pd

from shiftgraph.data.embedded_samples import EmbeddedSamples
from shiftgraph.methods.training_state.hashing import compute_embedding_hashes
from shiftgraph.stats.near_duplicates import find_near_duplicate_clusters, merge_groups


def split_by_cell(table: pd.DataFrame, seed: int, train_fraction: float = 0.8) -> np.ndarray:
    """Return a mask of the training rows: `train_fraction` of each cell, rounded down.

    `table` needs `path`, `domain` and `label`. The result does not depend on its row order.
    """
    rng = np.random.default_rng(seed)
    is_train = np.zeros(len(table), bool)
    sorted_table = table.reset_index(drop=True).sort_values("path", kind="stable")
    for _, cell in sorted_table.groupby(["domain", "label"]):
        train_count = int(train_fraction * len(cell))
        is_train[rng.permutation(cell.index.to_numpy())[:train_count]] = True
    return is_train


def split_by_group(table: pd.DataFrame, seed: int, train_fraction: float = 0.8) -> np.ndarray:
    """Apply `split_by_cell` to the first row of each `group`, and give its side to the others."""
    is_first = (table["group"].isna() | ~table["group"].duplicated()).to_numpy()
    is_train = np.zeros(len(table), bool)
    is_train[is_first] = split_by_cell(table[is_first], seed, train_fraction)
    return is_train | table["group"].isin(table["group"][is_train].dropna()).to_numpy()


def find_independent_groups(samples: EmbeddedSamples) -> np.ndarray:
    """Return an index for each readable sample that its group and its (near-)duplicates share.

    The links are transitive: a duplicate that is listed under two patients merges their groups.
    """
    _, first_indices, duplicate_indices = np.unique(
        compute_embedding_hashes(samples.x), return_index=True, return_inverse=True
    )
    distinct = samples[first_indices]
    cluster_ids = find_near_duplicate_clusters(
        distinct.x,
        pd.factorize(distinct.label)[0],
        pd.factorize(distinct.domain, use_na_sentinel=False)[0],
    )
    return merge_groups(samples.group, samples.digest, cluster_ids[duplicate_indices])


def assign_folds(
    samples: EmbeddedSamples, group_indices: np.ndarray, fold_count: int, seed: int
) -> np.ndarray:
    """Return each sample's fold, assigning whole groups round-robin by class and by domain.

    A group is stratified by its rarest class, so that rare classes are spread over the folds.
    """
    table = pd.DataFrame({"group": group_indices, "label": samples.label, "domain": samples.domain})
    table["class_size"] = table.groupby("label")["group"].transform("size")
    random_ranks = np.random.default_rng(seed).permutation(group_indices.max() + 1)
    table["random_rank"] = random_ranks[group_indices]
    ordered = table.sort_values(["class_size", "label", "domain", "random_rank"])
    return pd.Index(ordered["group"].unique()).get_indexer(group_indices) % fold_count

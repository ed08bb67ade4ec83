"""Grouped cross-validation folds. A group and its near-duplicates are always in one fold."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from shiftgraph.methods.dataset import TrainingSet
from shiftgraph.methods.prototype.hyperparameters import Hyperparameters
from shiftgraph.methods.prototype.pooling import PooledStatistics, compute_cells_and_scatter
from shiftgraph.stats.cell_statistics import CellStatistics
from shiftgraph.stats.near_duplicates import find_near_duplicate_clusters, merge_groups

_NO_FOLD = -1


@dataclass(frozen=True, eq=False)
class Fold:
    """One train/test split.

    Attributes:
        is_held_out: Which exemplars are excluded from training, shape (n_samples,).
        cells: The statistics of all other labelled samples, including those that are not exemplars.
        scatter: Their within-cell scatter matrix.
    """

    is_held_out: np.ndarray
    cells: CellStatistics
    scatter: np.ndarray


@dataclass(frozen=True, eq=False)
class FoldPlan:
    """The folds, and each exemplar's role in them. Arrays have shape (n_samples,) unless stated.

    Attributes:
        samples: The pooled exemplars, with one fold hash for each value of `group_ids`.
        group_ids: The user's groups, merged where near-duplicates link them.
        duplicate_counts: The size of each sample's near-duplicate cluster, 1 if it has none.
        folds: Empty folds, and folds that leave no label to train on, are omitted.
        is_scored: The samples that receive an out-of-fold score.
        has_cell_score: The scored labelled samples whose cell has labels in the training folds.
        is_reported: The scored labelled samples that are not synthetic and whose class has labels
            in the training folds. They become the model's out-of-fold predictions.
        is_allowed: False where a class is declared absent, shape (n_domains, n_classes).
    """

    samples: TrainingSet
    group_ids: np.ndarray
    duplicate_counts: np.ndarray
    folds: list[Fold]
    is_scored: np.ndarray
    has_cell_score: np.ndarray
    is_reported: np.ndarray
    is_allowed: np.ndarray

    @property
    def near_duplicate_count(self) -> int:
        """The number of labelled samples that have a near-duplicate."""
        return int(((self.duplicate_counts > 1) & self.samples.has_class).sum())

    def select_first_fold(self) -> Self:
        """Return the plan restricted to its first fold."""
        is_held_out = self.folds[0].is_held_out
        return replace(
            self,
            folds=self.folds[:1],
            is_scored=self.is_scored & is_held_out,
            has_cell_score=self.has_cell_score & is_held_out,
            is_reported=self.is_reported & is_held_out,
        )


def build_fold_plan(pooled: PooledStatistics, hyperparameters: Hyperparameters) -> FoldPlan:
    """Assign the exemplars of `pooled` to folds, and compute each fold's training statistics."""
    cluster_ids = _find_near_duplicates(pooled, hyperparameters)
    duplicate_counts = np.bincount(cluster_ids)[cluster_ids]
    group_ids = merge_groups(pooled.group_ids, cluster_ids)
    samples = _unify_groups(pooled.samples, group_ids)
    has_class = samples.has_class
    # Aggregated samples cannot be held out, so they would leak near-duplicates into every fold.
    common_fraction = hyperparameters.near_duplicates.common_fraction
    exemplars_only = (duplicate_counts[has_class] > 1).sum() > common_fraction * has_class.sum()

    folds = []
    fold_indices = _assign_folds(samples, hyperparameters.fold_count)
    for fold_index in np.unique(fold_indices[fold_indices != _NO_FOLD]):
        is_held_out = fold_indices == fold_index
        if exemplars_only:
            cells, scatter = compute_cells_and_scatter(samples[has_class & ~is_held_out])
        else:
            cells, scatter = pooled.subtract(samples[has_class & is_held_out])
        if len(cells):
            folds.append(Fold(is_held_out, cells, scatter))

    in_fold, class_in_train, cell_in_train = _find_fold_coverage(samples, folds)
    max_scored = max(
        hyperparameters.max_score_count // samples.class_count, hyperparameters.min_scored_samples
    )
    is_scored = _subsample_mask(in_fold & has_class, samples.sort_keys, max_scored)
    is_scored |= _subsample_mask(in_fold & ~has_class, samples.sort_keys, max_scored)
    return FoldPlan(
        samples=samples,
        group_ids=group_ids,
        duplicate_counts=duplicate_counts,
        folds=folds,
        is_scored=is_scored,
        has_cell_score=is_scored & cell_in_train,
        is_reported=is_scored & class_in_train & ~pooled.is_synthetic,
        is_allowed=pooled.is_allowed,
    )


def _find_near_duplicates(pooled: PooledStatistics, hyperparameters: Hyperparameters) -> np.ndarray:
    """Return each exemplar's near-duplicate cluster. A synthetic sample is always alone."""
    samples = pooled.samples
    private_domains = samples.domain_count + np.arange(len(samples))
    domain_indices = np.where(pooled.is_synthetic, private_domains, samples.domain_indices)
    return find_near_duplicate_clusters(
        samples.features, samples.class_indices, domain_indices, hyperparameters.near_duplicates
    )


def _unify_groups(samples: TrainingSet, group_ids: np.ndarray) -> TrainingSet:
    """Give each group one member's fold hash. If the encoder saw any member, it saw them all."""
    order = np.lexsort((samples.sort_keys, ~samples.seen_by_encoder))
    first_positions = np.unique(group_ids[order], return_index=True)[1]
    representatives = order[first_positions][group_ids]
    return replace(
        samples,
        fold_hashes=samples.fold_hashes[representatives],
        seen_by_encoder=samples.seen_by_encoder[representatives],
    )


def _assign_folds(samples: TrainingSet, fold_count: int) -> np.ndarray:
    """Return each sample's fold. Samples that a fine-tuned encoder saw are in none.

    Labelled fold hashes are assigned round-robin, so that the unlabelled samples do not affect
    the folds of the labelled ones.
    """
    fold_hashes = samples.fold_hashes
    labelled_hashes = np.unique(fold_hashes[samples.has_class & ~samples.seen_by_encoder])
    ranks = np.searchsorted(labelled_hashes, fold_hashes)
    fold_indices = np.where(np.isin(fold_hashes, labelled_hashes), ranks, fold_hashes) % fold_count
    return np.where(samples.seen_by_encoder, _NO_FOLD, fold_indices)


def _find_fold_coverage(
    samples: TrainingSet, folds: list[Fold]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return which samples are held out, and which of those have their class, or cell, trained."""
    in_fold, class_in_train, cell_in_train = np.zeros((3, len(samples)), bool)
    for fold in folds:
        in_fold |= fold.is_held_out
        indices = np.flatnonzero(fold.is_held_out & samples.has_class)
        class_indices = samples.class_indices[indices]
        is_observed = fold.cells.to_count_grid(*samples.grid_shape) > 0
        class_in_train[indices] = np.any(is_observed, axis=0)[class_indices]
        cell_in_train[indices] = is_observed[samples.domain_indices[indices], class_indices]
    return in_fold, class_in_train, cell_in_train


def _subsample_mask(mask: np.ndarray, sort_keys: np.ndarray, max_count: int) -> np.ndarray:
    """Keep the `max_count` true elements of `mask` that have the lowest pseudo-random keys."""
    if mask.sum() <= max_count:
        return mask
    return mask & (sort_keys <= np.partition(sort_keys[mask], max_count - 1)[max_count - 1])

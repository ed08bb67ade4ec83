"""Chooses labelled cells to remove from a fold, so that they simulate the missing cells."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from shiftgraph.methods.prototype.cross_validation import CrossValidationScores
from shiftgraph.methods.prototype.folds import FoldPlan
from shiftgraph.methods.prototype.hyperparameters import Hyperparameters

_NO_ROUND = -1


class CellMask(NamedTuple):
    """One masking round in one fold.

    Attributes:
        fold_index: The fold.
        is_masked: The cells to remove from its training data, shape (n_domains, n_classes).
        sample_indices: The fold's held-out exemplars in those cells.
    """

    fold_index: int
    is_masked: np.ndarray
    sample_indices: np.ndarray


def iterate_cell_masks(
    cv_scores: CrossValidationScores, label_counts: np.ndarray, hyperparameters: Hyperparameters
) -> Iterator[CellMask]:
    """Yield the masking rounds of every fold, or none if no domain with labels lacks a class."""
    plan, samples = cv_scores.plan, cv_scores.plan.samples
    is_missing = plan.is_allowed & (label_counts == 0)
    if not is_missing[label_counts.any(axis=1)].any():
        return
    group_counts = _estimate_group_counts(plan, label_counts)
    is_maskable = _find_maskable_cells(group_counts, group_counts, hyperparameters)
    round_count = hyperparameters.masking_rounds
    round_indices = _assign_rounds(plan, is_maskable, round_count)
    cell_count = int(np.count_nonzero(label_counts))
    max_rounds_in_budget = hyperparameters.max_masking_cell_count // cell_count
    rounds_per_fold = min(max(max_rounds_in_budget, 1), round_count)

    for fold_index, fold_model in enumerate(cv_scores.fold_models):
        fold = fold_model.fold
        indices = np.flatnonzero(fold.is_held_out & plan.is_reported)
        # Each fold continues from the previous fold's last round, so that all rounds get a turn.
        for step in range(fold_index * rounds_per_fold, (fold_index + 1) * rounds_per_fold):
            is_masked = round_indices == step % round_count
            unmasked_counts = group_counts * ~is_masked
            is_masked &= _find_maskable_cells(group_counts, unmasked_counts, hyperparameters)
            in_mask = is_masked[samples.domain_indices[indices], samples.class_indices[indices]]
            masks_all_cells = is_masked[fold.cells.domain_indices, fold.cells.class_indices].all()
            if in_mask.any() and not masks_all_cells:
                yield CellMask(fold_index, is_masked, indices[in_mask])


def _find_maskable_cells(
    group_counts: np.ndarray, unmasked_counts: np.ndarray, hyperparameters: Hyperparameters
) -> np.ndarray:
    """Return the cells whose domain and class have enough groups in other, unmasked cells."""
    other_in_domain = unmasked_counts.sum(axis=1, keepdims=True) - unmasked_counts
    other_in_class = unmasked_counts.sum(axis=0, keepdims=True) - unmasked_counts
    min_groups = hyperparameters.min_remaining_groups
    class_fractions = hyperparameters.min_remaining_class_fraction * group_counts.sum(axis=0)
    return (
        (group_counts > 0)
        & (other_in_domain >= min_groups)
        & (other_in_class >= np.maximum(class_fractions, min_groups))
    )


def _estimate_group_counts(plan: FoldPlan, label_counts: np.ndarray) -> np.ndarray:
    """Estimate each cell's number of independent groups from its exemplars."""
    samples, has_class = plan.samples, plan.samples.has_class
    cell_keys = (samples.domain_indices * samples.class_count + samples.class_indices)[has_class]
    distinct_pairs = np.unique(cell_keys * len(samples) + plan.group_ids[has_class])
    exemplar_counts = np.bincount(cell_keys, minlength=label_counts.size)
    distinct_counts = np.bincount(distinct_pairs // len(samples), minlength=label_counts.size)
    groups_per_sample = distinct_counts / np.maximum(exemplar_counts, 1)
    return label_counts * groups_per_sample.reshape(label_counts.shape)


def _assign_rounds(plan: FoldPlan, is_maskable: np.ndarray, round_count: int) -> np.ndarray:
    """Return each cell's round, or `_NO_ROUND`, with shape (n_domains, n_classes).

    Rounds are assigned round-robin by the exemplars' sort keys, so that names do not affect them.
    """
    samples, has_class = plan.samples, plan.samples.has_class
    cell_keys = (samples.domain_indices * samples.class_count + samples.class_indices)[has_class]
    max_sort_keys = np.full(is_maskable.size, -1)
    np.maximum.at(max_sort_keys, cell_keys, samples.sort_keys[has_class])
    is_eligible = is_maskable.ravel() & (max_sort_keys >= 0)
    # A cell that a fine-tuned encoder was trained on does not simulate a missing cell.
    is_eligible[cell_keys[samples.seen_by_encoder[has_class]]] = False
    eligible_cells = np.flatnonzero(is_eligible)
    ordered_cells = eligible_cells[np.argsort(max_sort_keys[eligible_cells], kind="stable")]
    round_indices = np.full(is_maskable.size, _NO_ROUND)
    round_indices[ordered_cells] = np.arange(len(ordered_cells)) % round_count
    return round_indices.reshape(is_maskable.shape)

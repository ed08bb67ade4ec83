"""Selection of the exemplars: the samples whose embeddings a training state stores.

This is bottom-k sampling by sort key (Cohen and Kaplan, 2007), so the selection depends neither on
the order in which samples arrive nor on the rounding of their embeddings.
"""

from dataclasses import dataclass

import numpy as np

from shiftgraph.methods.training_state.hashing import NO_HASH, SORT_KEY_BITS
from shiftgraph.methods.training_state.sample_index import SampleIndex


@dataclass(frozen=True)
class ExemplarLimits:
    """Bounds on the number of exemplars. A model saves its own, and updates keep to them.

    Attributes:
        labelled_per_domain: The limit for samples that have a class.
        unlabelled_per_domain: The limit for unlabelled samples, and separately for "unknown" ones.
        min_per_cell: Takes precedence over `labelled_per_domain` where there are many classes.
        group_chunk_size: Smaller groups are selected whole, since cross-validation cannot hold out
            the members of a group that are only in the statistics. Larger ones compete in chunks
            of this size, so that one group cannot fill a cell.
    """

    labelled_per_domain: int = 2048
    unlabelled_per_domain: int = 4096
    min_per_cell: int = 6
    group_chunk_size: int = 16

    def get_cell_limit(self, cell_sizes: np.ndarray) -> int:
        """Return the largest cell size with which one domain's cells fit `labelled_per_domain`.

        This is the max-min fair allocation: cells below the limit stay whole.
        """
        sizes = np.sort(cell_sizes)
        remaining_capacity = self.labelled_per_domain - (sizes.cumsum() - sizes)
        equal_quotas = remaining_capacity // np.arange(len(sizes), 0, -1)
        exceeds_quota = sizes > equal_quotas
        limit = equal_quotas[exceeds_quota][0] if exceeds_quota.any() else sizes[-1]
        return max(self.min_per_cell, int(limit))


DEFAULT_LIMITS = ExemplarLimits()


def select_exemplars(index: SampleIndex, limits: ExemplarLimits) -> np.ndarray:
    """Return the mask of the stored records that remain stored within `limits`."""
    _, first_records, cells, cell_sizes = np.unique(
        index.get_cell_ids(), return_index=True, return_inverse=True, return_counts=True
    )
    cell_limits = _compute_cell_limits(index[first_records], cell_sizes, limits)
    stored_counts = np.bincount(cells[index.is_stored], minlength=len(cell_sizes))
    is_selected = index.is_stored
    overfull_indices = np.flatnonzero((stored_counts > cell_limits)[cells])
    if len(overfull_indices):
        order = _rank_records(
            index[overfull_indices], cells[overfull_indices], limits.group_chunk_size
        )
        ranked = overfull_indices[order]
        ranked = ranked[is_selected[ranked]]
        rank_in_cell = np.arange(len(ranked)) - np.searchsorted(cells[ranked], cells[ranked])
        is_selected[ranked] = rank_in_cell < cell_limits[cells[ranked]]
    return is_selected


def _compute_cell_limits(
    cells: SampleIndex, cell_sizes: np.ndarray, limits: ExemplarLimits
) -> np.ndarray:
    """Return each cell's maximum exemplar count. `cells` has one record of each cell."""
    cell_limits = np.where(cells.has_class, cell_sizes, limits.unlabelled_per_domain)
    labelled_counts = np.bincount(cells.domain_indices, cell_sizes * cells.has_class)
    for domain_index in np.flatnonzero(labelled_counts > limits.labelled_per_domain):
        in_domain = cells.has_class & (cells.domain_indices == domain_index)
        cell_limits[in_domain] = limits.get_cell_limit(cell_sizes[in_domain])
    return cell_limits


def _rank_records(index: SampleIndex, cells: np.ndarray, chunk_size: int) -> np.ndarray:
    """Return the order of the records by cell, and within a cell by priority."""
    group_ids = np.where(index.group_hashes == NO_HASH, index.embedding_hashes, index.group_hashes)
    by_group = np.lexsort((index.sort_keys, group_ids, cells))
    cells, group_ids, sort_keys = cells[by_group], group_ids[by_group], index.sort_keys[by_group]
    starts_group = np.append(True, (cells[1:] != cells[:-1]) | (group_ids[1:] != group_ids[:-1]))
    group_starts, group_indices = np.flatnonzero(starts_group), starts_group.cumsum() - 1

    chunk_indices = (np.arange(len(cells)) - group_starts[group_indices]) // chunk_size
    # A modular sum of keys is uniform whatever the group's size, and independent of the salt.
    group_keys = np.add.reduceat(sort_keys, group_starts) & (2**SORT_KEY_BITS - 1)
    return by_group[np.lexsort((group_keys[group_indices], chunk_indices, cells))]

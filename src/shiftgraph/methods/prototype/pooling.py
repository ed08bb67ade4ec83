"""Pools the training state of all domains into the statistics that a fit reads."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from shiftgraph.methods.dataset import TrainingSet
from shiftgraph.methods.training_state import SufficientStatistics, TrainingState
from shiftgraph.methods.training_state.hashing import FOLD_HASH_COUNT, NO_HASH, SORT_KEY_BITS
from shiftgraph.methods.training_state.vocabulary import encode_labels
from shiftgraph.stats.cell_statistics import CellStatistics

# A difference of float32 sums below this fraction of the minuend is rounding error.
_CANCELLATION_TOLERANCE = 1e-5


@dataclass(frozen=True, eq=False)
class PooledStatistics:
    """The input of `fit_prototype_model`. It depends on neither row order nor the model's salt.

    Attributes:
        cells: The counts and means of all labelled samples, whether stored or aggregated.
        scatter: Their within-cell scatter matrix.
        samples: The exemplars, sorted by domain, class and sort key.
        group_ids: Equal for the exemplars of one group, shape (n_samples,).
        is_synthetic: Which exemplars were generated for a domain that shared only statistics.
        is_allowed: False where a class is declared absent, shape (n_domains, n_classes).
        is_declared: The domains whose classes are declared, shape (n_domains,).
    """

    cells: CellStatistics
    scatter: np.ndarray
    samples: TrainingSet
    group_ids: np.ndarray
    is_synthetic: np.ndarray
    is_allowed: np.ndarray
    is_declared: np.ndarray

    @classmethod
    def from_state(cls, state: TrainingState) -> Self:
        """Pool the exemplars and the sufficient statistics of `state`."""
        index = state.index[state.index.is_stored]
        index = index[np.lexsort((index.sort_keys, index.label_indices, index.domain_indices))]
        samples = TrainingSet.from_index(index, state.embeddings[index.embedding_indices])
        has_group = index.group_hashes != NO_HASH
        group_ids = pd.factorize(np.where(has_group, index.group_hashes, index.embedding_hashes))[0]

        cells, scatter = compute_cells_and_scatter(samples[samples.has_class])
        if state.aggregated or state.shared:
            parts = [cells, *_list_aggregated_cells(state)]
            cells = cells.merge(*parts[1:])
            scatter += cells.compute_between_scatter(CellStatistics.concatenate(parts))
            for factor in state.get_scatter_factors():
                scatter += factor.T @ factor
        pooled = cls(
            cells=cells,
            scatter=scatter,
            samples=samples,
            group_ids=group_ids,
            is_synthetic=np.zeros(len(samples), bool),
            is_allowed=state.allowed_classes,
            is_declared=np.array([domain in state.domain_classes for domain in state.domains]),
        )
        return pooled._add_synthetic_samples(state) if state.shared else pooled

    def subtract(self, labelled: TrainingSet) -> tuple[CellStatistics, np.ndarray]:
        """Return the cells and the scatter matrix without the samples in `labelled`."""
        removed = labelled.compute_cell_statistics()
        remaining = self.cells.merge(replace(removed, counts=-removed.counts))
        remaining = remaining[remaining.counts > 0]
        removed_scatter = self.cells.compute_scatter(
            labelled.features, labelled.class_indices, labelled.domain_indices
        )
        mean_shift_scatter = self.cells.compute_between_scatter(remaining)
        scatter = self.scatter - removed_scatter - mean_shift_scatter

        # A feature that varied only among the removed samples is left with rounding error, which
        # whitening would amplify. Restore its exact values.
        tolerances = _CANCELLATION_TOLERANCE * self.scatter.diagonal()
        is_constant = scatter.diagonal() <= tolerances
        scatter[is_constant, :] = scatter[:, is_constant] = 0
        if is_constant.any() and len(remaining):
            has_equal_means = remaining.means.var(axis=0) <= _CANCELLATION_TOLERANCE * tolerances
            columns = is_constant & has_equal_means
            remaining.means[:, columns] = remaining.means[0, columns]
        return remaining, scatter

    def _add_synthetic_samples(self, state: TrainingState) -> Self:
        """Add exemplars for the domains in `state.shared`, so that they can be cross-validated."""
        features, class_indices, domain_indices = [], [], []
        for domain, statistics in sorted(state.shared.items()):
            domain_features, labels = statistics.generate_synthetic_samples(state.limits)
            features.append(domain_features)
            class_indices.append(encode_labels(labels, state.classes))
            domain_indices.append(np.full(len(labels), state.domains.index(domain)))
        real_count, synthetic_count = len(self.samples), sum(map(len, features))
        synthetic = replace(
            self.samples,
            features=np.concatenate(features),
            class_indices=np.concatenate(class_indices),
            domain_indices=np.concatenate(domain_indices),
            fold_hashes=np.arange(synthetic_count) % FOLD_HASH_COUNT,
            sort_keys=np.random.default_rng(0).integers(2**SORT_KEY_BITS, size=synthetic_count),
            seen_by_encoder=np.zeros(synthetic_count, bool),
        )
        samples = self.samples.concatenate(synthetic)
        group_ids = np.concatenate([self.group_ids, np.arange(real_count, len(samples))])
        order = np.lexsort((samples.class_indices, samples.domain_indices))
        return replace(
            self,
            samples=samples[order],
            group_ids=group_ids[order],
            is_synthetic=order >= real_count,
        )


def compute_cells_and_scatter(labelled: TrainingSet) -> tuple[CellStatistics, np.ndarray]:
    """Return the cell statistics and the within-cell scatter of samples that all have a class."""
    cells = labelled.compute_cell_statistics()
    scatter = cells.compute_scatter(
        labelled.features, labelled.class_indices, labelled.domain_indices
    )
    return cells, scatter


def _list_aggregated_cells(state: TrainingState) -> list[CellStatistics]:
    """Return the cells of the labelled samples that are not exemplars, in the order of domains."""
    domain_indices = {domain: index for index, domain in enumerate(state.domains)}

    def convert(domain: str, statistics: SufficientStatistics) -> CellStatistics:
        class_indices = encode_labels(statistics.labels, state.index.classes)
        return CellStatistics(
            np.full(len(class_indices), domain_indices[domain]),
            class_indices,
            statistics.counts,
            statistics.means,
        )

    by_domain = sorted([*state.aggregated.items(), *state.shared.items()], key=lambda pair: pair[0])
    return [convert(domain, statistics) for domain, statistics in by_domain]

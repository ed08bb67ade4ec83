"""`GroupSplit`: the 60/40 split by group that every task of the field suite starts from."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from shiftgraph.benchmark.split import Split
from shiftgraph.data.dataframes import to_object_series
from shiftgraph.methods.training_state.hashing import compute_embedding_hashes

_TRAIN_FRACTION = 0.6
_MAX_TARGET_DOMAINS = 4


class TargetDomain(NamedTuple):
    """Masks for one domain in the role of a new site."""

    is_target: np.ndarray  # in the domain
    is_source: np.ndarray  # a training sample of another domain
    is_shared: np.ndarray  # in the domain, and of a class that the source samples have


class GroupSplit:
    """A seeded split of a labelled sample table. Every mask has one element per row of `table`.

    Args:
        table: Has `path`, `domain`, `label`, `group`, and `embedding_hash` or `embedding`.
        seed: Determines the split and every selection.

    Attributes:
        table: The sample table, sorted by path.
        is_train: About 60% of the groups. A sample without a group is a group of its own.
        is_test: The other samples, without exact duplicates of training samples.
    """

    def __init__(self, table: pd.DataFrame, seed: int) -> None:
        self.table, self.seed = table.sort_values("path", kind="stable"), seed
        self.domains = self.table["domain"].to_numpy(object)
        self.labels = self.table["label"].to_numpy(object)

        group_keys = self.table["group"].fillna(self.table["path"]).astype(object)
        group_keys = group_keys.where(group_keys.notna(), np.arange(len(table)))
        self.group_indices, groups = pd.factorize(group_keys)
        draws_by_group = np.random.default_rng(seed).random((2, len(groups)))
        split_draws, self._subset_draws = draws_by_group[:, self.group_indices]
        self.is_train = split_draws < _TRAIN_FRACTION

        if "embedding_hash" in table:
            hashes = self.table["embedding_hash"].to_numpy()
        else:
            hashes = compute_embedding_hashes(np.stack(self.table["embedding"]))
        self.is_test = ~np.isin(hashes, hashes[self.is_train])

    def build_split(
        self, is_labelled: np.ndarray, is_unlabelled: np.ndarray | None, is_scored: np.ndarray
    ) -> Split:
        """Return the split of three masks. A sample in both training masks keeps its label.

        The training samples are shuffled, because their order by path would reveal their classes.
        If a test domain has no training sample, the domains of all test samples are inferred.
        """
        labels = to_object_series(np.where(is_labelled, self.labels, None), self.table.index)
        is_given = is_labelled if is_unlabelled is None else is_labelled | is_unlabelled
        order = np.random.default_rng(self.seed).permutation(len(labels))
        train = self.table.assign(label=labels).iloc[order[is_given[order]]]
        test = self.table[is_scored]
        return Split(train, test, infer_domains=not test["domain"].isin(train["domain"]).all())

    def list_classes(self, mask: np.ndarray) -> np.ndarray:
        """Return the sorted classes of the samples in `mask`."""
        return np.unique(self.labels[mask])

    def select_classes_of(self, mask: np.ndarray) -> np.ndarray:
        """Return a mask of all samples whose class occurs in `mask`."""
        return np.isin(self.labels, self.list_classes(mask))

    def select_training_groups(self, fraction: float) -> np.ndarray:
        """Return a mask of about `fraction` of the training groups."""
        return self.is_train & (self._subset_draws < fraction)

    def select_novel_classes(self) -> np.ndarray:
        """Return a mask of the samples of every third class."""
        return np.isin(self.labels, np.unique(self.labels)[self.seed % 3 :: 3])

    def select_observed_cells(self) -> np.ndarray:
        """Return a mask of each class's samples in half of the domains that have the class."""
        is_observed = np.zeros(len(self.labels), bool)
        for class_index, class_name in enumerate(np.unique(self.labels)):
            is_class = self.labels == class_name
            domains = np.roll(np.unique(self.domains[is_class]), -class_index - self.seed)
            is_observed |= is_class & np.isin(self.domains, domains[: max(1, len(domains) // 2)])
        return is_observed

    def select_shots(self, is_candidate: np.ndarray, shot_count: int) -> np.ndarray:
        """Return a mask of up to `shot_count` candidates per class, each from a different group.

        The selection for a larger `shot_count` contains that for a smaller one.
        """
        order = np.random.default_rng(self.seed).permutation(np.flatnonzero(is_candidate))
        candidates = pd.DataFrame(
            {"label": self.labels[order], "group": self.group_indices[order]}, index=order
        )
        shots = candidates.drop_duplicates().groupby("label").head(shot_count)
        return np.isin(np.arange(len(self.labels)), shots.index)

    def select_rotating_domain(self) -> np.ndarray:
        """Return a mask of one domain. Consecutive seeds select consecutive domains."""
        domain_names = np.unique(self.domains)
        return self.domains == domain_names[self.seed % len(domain_names)]

    def iterate_target_domains(self) -> Iterator[TargetDomain]:
        """Yield each of the first four domains that has test samples of two shared classes."""
        for domain in np.unique(self.domains)[:_MAX_TARGET_DOMAINS]:
            is_target = self.domains == domain
            is_source = self.is_train & ~is_target
            is_shared = is_target & self.select_classes_of(is_source)
            if len(self.list_classes(is_shared & self.is_test)) > 1:
                yield TargetDomain(is_target, is_source, is_shared)

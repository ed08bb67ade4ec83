"""`LabelGrid`: the label counts of the domain by class table, and the class priors they imply."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from shiftgraph.methods.prototype.hyperparameters import Hyperparameters

_ABSENT_CLASS_COUNT = 1e-9  # positive, so that its logarithm is finite


@dataclass(frozen=True, eq=False)
class LabelGrid:
    """What is known about each cell. Arrays have shape (n_domains, n_classes) unless stated.

    Attributes:
        counts: The labelled samples in each cell.
        is_allowed: False where the user declared that the class does not occur in the domain.
        is_declared: The domains whose classes the user declared, shape (n_domains,).
    """

    counts: np.ndarray
    is_allowed: np.ndarray
    is_declared: np.ndarray
    hyperparameters: Hyperparameters

    @cached_property
    def has_labels(self) -> np.ndarray:
        """Which domains have a label, shape (n_domains,)."""
        return np.any(self.counts, axis=1)

    @cached_property
    def labels_per_cell(self) -> np.ndarray:
        """Each domain's mean count over the cells that have labels, shape (n_domains,)."""
        return self.counts.sum(axis=1) / np.maximum(np.count_nonzero(self.counts, axis=1), 1)

    @cached_property
    def missingness(self) -> np.ndarray:
        """1 for an allowed cell without labels, falling linearly to 0 as the cell gains labels.

        Labels often arrive a few at a time, and the first few estimate prevalence poorly.
        """
        counts = self.counts
        # The size of the cell that contains a random labelled sample of the domain.
        typical_counts = np.square(counts).sum(axis=1) / np.maximum(counts.sum(axis=1), 1)
        sufficient_counts = self.hyperparameters.sparse_cell_fraction * typical_counts.clip(min=1)
        return np.maximum(1 - counts / sufficient_counts[:, None], 0) * self.is_allowed

    @cached_property
    def coverage(self) -> np.ndarray:
        """The complement of `missingness` in the allowed cells, and 0 in the others."""
        return self.is_allowed - self.missingness

    @cached_property
    def label_sufficiency(self) -> np.ndarray:
        """From 0 to 1: how far a domain's labels favour its own classes, shape (n_domains,).

        With a few labels a class, a missing class is at little disadvantage and needs no offset.
        """
        squared_counts = np.square(self.labels_per_cell)
        return squared_counts / (squared_counts + self.hyperparameters.sufficient_cell_count**2)

    def estimate_occurrence(self, saturating_fraction: float) -> np.ndarray:
        """Return the probability that a domain's missing classes occur there, shape (n_domains,).

        If few cells of the labelled domains are missing, labelling was probably complete and those
        classes are absent. The probability reaches 1 at the missing fraction `saturating_fraction`.
        """
        missing_fraction = self.missingness[self.has_labels].mean()
        return np.where(self.is_declared, 1, min(missing_fraction / saturating_fraction, 1) ** 2)

    def impute_class_counts(self) -> np.ndarray:
        """Return `counts` with a positive pseudo-count in each missing cell.

        The pseudo-count is the harmonic mean of the domain's cells, since a domain with rare
        classes more probably lacks labels for a rare one, times the probability that the class
        occurs. A domain without labels gets 1 for each class.
        """
        reciprocal_sums = (self.coverage / np.maximum(self.counts, 1)).sum(axis=1)
        harmonic_means = self.coverage.sum(axis=1) / np.where(self.has_labels, reciprocal_sums, 1)
        occurrence = self.estimate_occurrence(self.hyperparameters.missing_fraction_threshold)
        pseudo_counts = np.where(self.has_labels, harmonic_means * occurrence, 1)
        imputed_counts = np.where(self.counts > 0, self.counts, pseudo_counts[:, None])
        return np.where(self.is_allowed, imputed_counts, _ABSENT_CLASS_COUNT)

    def compute_log_decision_prior(self, unlabelled_counts: np.ndarray) -> np.ndarray:
        """Return the unnormalised log prior that chooses the top class.

        It lies between the label frequencies and uniform, which protects the recall of rare
        classes like logit adjustment (Menon et al., 2021). A missing class counts as a typical
        one, times the probability that it occurs. That probability is 1 if the class has half of
        the mean of `unlabelled_counts`, each cell's expected number of unlabelled samples.
        """
        hyperparameters = self.hyperparameters
        typical_counts = self.counts.sum(axis=1) / np.maximum(self.coverage.sum(axis=1), 1)
        imputed_counts = self.counts + self.missingness * typical_counts[:, None]
        occurrence = self.estimate_occurrence(hyperparameters.missing_fraction_threshold)
        occurrence = np.where(self.is_declared, 1, occurrence * self.label_sufficiency)
        occurrence = np.maximum(occurrence, hyperparameters.min_occurrence)
        totals = unlabelled_counts.sum(axis=1, keepdims=True) + hyperparameters.neighbour_count
        relative_prevalence = (
            unlabelled_counts / totals * self.is_allowed.sum(axis=1, keepdims=True)
        )
        log_occurrence = np.log(np.clip(2 * relative_prevalence, occurrence[:, None], 1))
        log_frequencies = hyperparameters.decision_prior_exponent * np.log1p(imputed_counts)
        return log_frequencies + self.missingness * log_occurrence * self.has_labels[:, None]

    def compute_sample_weights(
        self, class_indices: np.ndarray, domain_indices: np.ndarray
    ) -> np.ndarray:
        """Return how many of its cell's labels each given sample represents: (n_samples,)."""
        cell_keys = domain_indices * self.counts.shape[1] + class_indices
        given_counts = np.bincount(cell_keys)[cell_keys]
        return self.counts[domain_indices, class_indices] / given_counts.astype(np.float32)

    def remove_cells(self, is_removed: np.ndarray) -> Self:
        """Return the grid without the labels of the cells that are true in `is_removed`."""
        return replace(self, counts=self.counts * ~is_removed)

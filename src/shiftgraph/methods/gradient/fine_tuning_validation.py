"""The samples that are held out from fine-tuning, and the comparison that they decide."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from sklearn.base import clone

from shiftgraph.methods.base import Method
from shiftgraph.methods.dataset import TrainingSet

_HOLDOUT_PERIOD = 4  # one group in four is held out, and at most one cell in four is masked


def select_held_out_groups(training_set: TrainingSet) -> np.ndarray:
    """Return the mask of the samples in a random quarter of the labelled groups."""
    fold_hashes = np.unique(training_set.fold_hashes[training_set.class_indices >= 0])
    held_out_hashes = training_set.rng.permutation(fold_hashes)[1::_HOLDOUT_PERIOD]
    return np.isin(training_set.fold_hashes, held_out_hashes)


def select_masked_cells(observed_cells: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the mask of some observed cells to withhold, as a proxy for the missing cells.

    At most one cell of each domain and of each class is selected, and never its only one. Both
    masks have shape (n_domains, n_classes).
    """
    is_masked = np.zeros_like(observed_cells)
    cells = np.argwhere(observed_cells)
    for domain_index, class_index in rng.permutation(cells):
        if is_masked.sum() >= len(cells) / _HOLDOUT_PERIOD:
            break
        domain_has_other = observed_cells[domain_index].sum() > 1
        class_has_other = observed_cells[:, class_index].sum() > 1
        conflicts_with_mask = is_masked[domain_index].any() or is_masked[:, class_index].any()
        is_masked[domain_index, class_index] = (
            domain_has_other and class_has_other and not conflicts_with_mask
        )
    return is_masked


def score_samples(method: Method, train: TrainingSet, test: TrainingSet) -> np.ndarray:
    """Fit a copy of `method` on `train`. Return whether its top class is correct on `test`."""
    fitted = clone(method).fit(
        train.features, train.class_indices, train.domain_indices, train.fold_hashes
    )
    is_known_domain = np.isin(test.domain_indices, train.domain_indices)
    domains = np.where(is_known_domain, test.domain_indices.astype(object), np.array(None))
    return fitted.predict_details(test.features, domains).closest == test.class_indices


@dataclass(frozen=True)
class AccuracyComparison:
    """The balanced accuracies of the frozen and the tuned encoder on the same samples.

    Attributes:
        standard_error: The standard error of their difference, with each group as one observation.
    """

    frozen_accuracy: float
    tuned_accuracy: float
    standard_error: float

    @classmethod
    def from_outcomes(
        cls,
        frozen_is_correct: np.ndarray,
        tuned_is_correct: np.ndarray,
        class_indices: np.ndarray,
        group_ids: np.ndarray,
    ) -> Self:
        """All arrays have shape (n_samples,). `group_ids` are non-negative integers."""
        class_sizes = np.bincount(class_indices)
        weights = 1 / (class_sizes[class_indices] * np.count_nonzero(class_sizes))
        differences = tuned_is_correct.astype(float) - frozen_is_correct
        residuals = weights * (differences - weights @ differences)
        return cls(
            frozen_accuracy=float(weights @ frozen_is_correct),
            tuned_accuracy=float(weights @ tuned_is_correct),
            standard_error=float(np.linalg.norm(np.bincount(group_ids, residuals))),
        )

    @property
    def is_improvement(self) -> bool:
        """Whether tuning gained more than one standard error."""
        return self.tuned_accuracy - self.frozen_accuracy > self.standard_error

    def __str__(self) -> str:
        return f"{self.frozen_accuracy:.1%} frozen and {self.tuned_accuracy:.1%} tuned"

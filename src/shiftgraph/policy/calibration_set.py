"""Out-of-fold predictions, weighted to represent the images that a model will be given."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from shiftgraph.methods.decision_rule import Decision, DecisionRule
from shiftgraph.methods.network import NetworkOutput
from shiftgraph.methods.out_of_fold import OutOfFoldPredictions


@dataclass(frozen=True)
class CalibrationSet:
    """The samples on which a policy's thresholds are chosen and verified.

    Masked-cell predictions are an extrapolation, and are never included.

    Attributes:
        predictions: The out-of-fold predictions.
        weights: The fraction of all expected images that each one represents, shape (n_samples,).
        prior: The assumed class prior, shape (n_domains, n_classes).
        untested_weights: The fraction of all expected images that is in each cell without
            out-of-fold predictions, and 0 in the other cells. Shape (n_domains, n_classes).
    """

    predictions: OutOfFoldPredictions
    weights: np.ndarray
    prior: np.ndarray
    untested_weights: np.ndarray

    @classmethod
    def from_predictions(cls, predictions: OutOfFoldPredictions, prior: np.ndarray) -> Self:
        """Weight each cell by its `prior` times its domain's number of labels."""
        domain_sizes = predictions.label_counts.sum(axis=1, keepdims=True, dtype=float)
        cell_weights = prior * domain_sizes / max(domain_sizes.sum(), 1)
        cells = predictions.domain_indices, predictions.class_indices
        represented_counts = np.zeros(prior.shape)
        np.add.at(represented_counts, cells, predictions.weights)
        weights = predictions.weights * cell_weights[cells] / represented_counts[cells]
        untested_weights = np.where(represented_counts > 0, 0, cell_weights)
        return cls(predictions, weights, prior, untested_weights)[weights > 0]

    def __len__(self) -> int:
        return len(self.weights)

    def __getitem__(self, selection: np.ndarray) -> Self:
        return replace(
            self, predictions=self.predictions[selection], weights=self.weights[selection]
        )

    @property
    def class_indices(self) -> np.ndarray:
        return self.predictions.class_indices

    @property
    def domain_indices(self) -> np.ndarray:
        return self.predictions.domain_indices

    @property
    def group_ids(self) -> np.ndarray:
        return self.predictions.fold_hashes

    def apply_rule(self, rule: DecisionRule) -> Decision:
        """Return the decisions that `predict` would make for the samples under `rule`."""
        return rule.decide(self._build_output(), self.domain_indices)

    def compute_margins(self, rule: DecisionRule) -> np.ndarray:
        """Return each sample's true-class score minus its best other score, under `rule`."""
        scores = rule.compute_decision_scores(self._build_output(), self.domain_indices)
        is_true_class = np.arange(scores.shape[1]) == self.class_indices[:, None]
        return scores[is_true_class] - np.where(is_true_class, -np.inf, scores).max(axis=1)

    def _build_output(self) -> NetworkOutput:
        logits = self.predictions.logits.astype(np.float64)
        return NetworkOutput(
            logits=logits,
            unknown_score=self.predictions.unknown_score.astype(np.float64),
            features=logits[:, :0],
            logit_adjustment=self.predictions.logit_adjustment,
        )


def clip_missing_cell_prior(
    predictions: OutOfFoldPredictions, is_allowed: np.ndarray
) -> np.ndarray:
    """Return the model's class prior, with a lower limit for each allowed cell without labels.

    The model may infer that such a class is absent, and a guarantee must not depend on that. The
    limit is the harmonic mean of the priors of the domain's labelled classes, which is near the
    rarest of them. `is_allowed` and the result have shape (n_domains, n_classes).
    """
    prior = predictions.class_prior.astype(np.float64) * is_allowed
    is_labelled = (predictions.label_counts > 0) & (prior > 0)
    inverse_sums = np.divide(1, prior, out=np.zeros_like(prior), where=is_labelled).sum(axis=1)
    harmonic_means = is_labelled.sum(axis=1) / np.maximum(inverse_sums, 1)
    prior = np.where(is_allowed & ~is_labelled, np.maximum(prior, harmonic_means[:, None]), prior)
    return prior / prior.sum(axis=1, keepdims=True)

"""Bias-corrected temperature scaling (Alexandari et al., ICML 2020) for one domain.

Prevalence estimation sums small biases towards a class that no single prediction reveals.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy
from scipy.special import log_softmax, logsumexp, softmax

_MIN_LOG_RATIO = -30.0  # log-likelihoods further below a sample's maximum are clipped
# The standard deviations of the normal priors on the change of scale, and on each class's bias.
_SCALE_PRIOR_SD = 0.3
_BIAS_PRIOR_SD = 0.7


@dataclass(frozen=True)
class Recalibration:
    """A `scale` for log-likelihoods, and additive `biases` of shape (n_classes,)."""

    scale: float
    biases: np.ndarray

    @classmethod
    def fit(cls, log_likelihoods: np.ndarray, class_indices: np.ndarray) -> Self:
        """Return the maximum a posteriori parameters for some out-of-fold predictions.

        Args:
            log_likelihoods: Up to a constant per sample, shape (n_samples, n_classes).
            class_indices: The true classes, shape (n_samples,). There may be none.
        """
        biases = np.zeros(log_likelihoods.shape[1])
        if not len(class_indices):
            return cls(1, biases)
        log_ratios = _subtract_maximum(log_likelihoods)
        labelled_classes, targets = np.unique(class_indices, return_inverse=True)
        log_counts = np.log(np.bincount(targets))
        scale, biases[labelled_classes] = _fit_parameters(
            log_ratios[:, labelled_classes], log_counts, targets
        )

        # The mean likelihood ratio of an absent class is at most 1. A class without labels that
        # has a higher one would be estimated to occur even among these labelled samples.
        scores = scale * log_ratios + biases
        log_marginals = logsumexp(scores[:, labelled_classes] + log_counts, axis=1, keepdims=True)
        excess_log_ratios = logsumexp(scores - log_marginals, axis=0).clip(0)
        excess_log_ratios[labelled_classes] = 0
        return cls(scale, biases - excess_log_ratios)

    def compute_likelihoods(self, log_likelihoods: np.ndarray) -> np.ndarray:
        """Return recalibrated likelihoods that sum to 1 for each sample."""
        return softmax(self.scale * _subtract_maximum(log_likelihoods) + self.biases, axis=1)


def _fit_parameters(
    log_ratios: np.ndarray, log_counts: np.ndarray, targets: np.ndarray
) -> tuple[float, np.ndarray]:
    class_count = len(log_counts)
    if class_count == 1:
        return 1, np.zeros(1)
    one_hot = np.eye(class_count)[targets]
    prior_variances = np.r_[_SCALE_PRIOR_SD, np.full(class_count, _BIAS_PRIOR_SD)] ** 2

    def compute_loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        logits = (1 + parameters[0]) * log_ratios + parameters[1:] + log_counts
        log_probabilities = log_softmax(logits, axis=1)
        residuals = np.exp(log_probabilities) - one_hot
        penalty_gradient = parameters / prior_variances
        loss = parameters @ penalty_gradient / 2 - (log_probabilities * one_hot).sum()
        return loss, np.r_[(residuals * log_ratios).sum(), residuals.sum(axis=0)] + penalty_gradient

    initial_parameters = np.zeros(1 + class_count)
    result = scipy.optimize.minimize(
        compute_loss_and_gradient, initial_parameters, jac=True, method="L-BFGS-B"
    )
    return 1 + result.x[0], result.x[1:]


def _subtract_maximum(log_likelihoods: np.ndarray) -> np.ndarray:
    return (log_likelihoods - log_likelihoods.max(axis=1, keepdims=True)).clip(_MIN_LOG_RATIO)

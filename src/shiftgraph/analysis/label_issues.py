"""The probability that each label is wrong, given the labels of all other groups.

A leave-one-group-out kernel ridge regression scores the classes. A softmax of those scores, mixed
with uniform label noise (Bootkrajang and Kaban, ECML 2012), is then fitted to the given labels.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.sparse import csr_array
from scipy.special import softmax
from sklearn.preprocessing import normalize

from shiftgraph.data.embedded_samples import EmbeddedSamples
from shiftgraph.evaluation.splits import find_independent_groups
from shiftgraph.methods.training_state.hashing import compute_sort_keys
from shiftgraph.stats.kernel_ridge import compute_nystrom_features, predict_leave_group_out

LABEL_ISSUE_THRESHOLD = 0.5  # the error probability from which a label is reported

# The kernel is exp(_KERNEL_SHARPNESS * (cosine - 1)). On real images, a sharpness from 1 to 3 and
# a penalty from 0.3 to 1 all rank wrong labels within one point of average precision.
_KERNEL_SHARPNESS = 2.0
_RIDGE_PENALTY = 0.5
_LANDMARK_COUNT = 1024  # makes the time linear in the number of samples
_LANDMARK_JITTER = 1e-2
_MAX_ALTERNATIVE_COUNT = 8  # the classes besides the given one that are considered
_MAX_CALIBRATION_SAMPLES = 10_000
_PRIOR_NOISE_RATE, _NOISE_PSEUDO_COUNT = 0.02, 50  # a beta prior on the label noise rate
_NOISE_RATE_BOUNDS = (1e-5, 0.45)
_COEFFICIENT_PRIOR_SD = 10.0  # keeps the probabilities uncertain when there are few labels


@dataclass(frozen=True)
class _Candidates:
    """For each sample, its given class and then the other classes with the highest scores.

    Attributes:
        class_indices: Shape (n_samples, n_candidates).
        logit_terms: A linear combination is the logit. Shape (n_samples, n_candidates, n_terms).
        given_class_frequency: The fraction of all labels in the given class, shape (n_samples,).
        class_count: The number of classes.
    """

    class_indices: np.ndarray
    logit_terms: np.ndarray
    given_class_frequency: np.ndarray
    class_count: int

    def __getitem__(self, selection: np.ndarray) -> Self:
        return replace(
            self,
            class_indices=self.class_indices[selection],
            logit_terms=self.logit_terms[selection],
            given_class_frequency=self.given_class_frequency[selection],
        )


def find_label_issues(samples: EmbeddedSamples) -> pd.DataFrame:
    """Rank the readable, labelled `samples` by the probability that their label is wrong.

    A sample whose class occurs in no other group cannot be scored, and is omitted.

    Returns:
        The columns `row` (an index into `samples`), `suggested` (the most probable other class)
        and `chance` (the error probability), with the highest `chance` first.
    """
    is_usable = samples.readable & samples.labelled
    sample_indices, samples = np.flatnonzero(is_usable), samples[is_usable]
    class_indices, classes = pd.factorize(samples.label, sort=True)
    no_issues = pd.DataFrame(
        {"row": sample_indices[:0], "suggested": classes[:0], "chance": np.empty(0)}
    )
    if len(classes) < 2:
        return no_issues
    groups = find_independent_groups(samples)
    can_be_scored = _count_in_other_groups(class_indices, class_indices, groups) > 0
    if not can_be_scored.any():
        return no_issues

    # A pseudo-random order that does not depend on the order of the input.
    order = np.argsort(compute_sort_keys(samples.x, samples.digest))
    kernel_features = _compute_kernel_features(samples.x, order[:_LANDMARK_COUNT])
    domain_indices = pd.factorize(samples.domain, use_na_sentinel=False)[0]
    candidates = _build_candidates(kernel_features, class_indices, domain_indices, groups)
    calibration_indices = order[can_be_scored[order]][:_MAX_CALIBRATION_SAMPLES]
    coefficients, noise_rate = _fit_noise_model(candidates[calibration_indices])

    if_correct, if_wrong = _compute_label_likelihoods(candidates, coefficients, noise_rate)
    best_alternatives = 1 + (candidates.logit_terms[:, 1:] @ coefficients).argmax(axis=1)
    suggested_indices = candidates.class_indices[np.arange(len(samples)), best_alternatives]
    issues = pd.DataFrame(
        {
            "row": sample_indices,
            "suggested": classes[suggested_indices],
            "chance": if_wrong / (if_correct + if_wrong),
        }
    )
    return issues[can_be_scored].sort_values(
        "chance", ascending=False, kind="stable", ignore_index=True
    )


def _compute_kernel_features(features: np.ndarray, landmark_indices: np.ndarray) -> np.ndarray:
    deviations = features.std(axis=0)
    standardised = (features - features.mean(axis=0)) / np.where(deviations == 0, 1, deviations)
    unit_features = normalize(standardised, copy=False)
    kernel = unit_features @ unit_features[landmark_indices].T
    # In place, because this is the largest array.
    kernel -= 1
    kernel *= _KERNEL_SHARPNESS
    np.exp(kernel, out=kernel)
    return compute_nystrom_features(kernel, landmark_indices, _LANDMARK_JITTER)


def _build_candidates(
    features: np.ndarray, class_indices: np.ndarray, domain_indices: np.ndarray, groups: np.ndarray
) -> _Candidates:
    sample_count, class_count = len(features), int(class_indices.max()) + 1
    candidate_count = min(class_count, 1 + _MAX_ALTERNATIVE_COUNT)
    one_hot = csr_array((np.ones(sample_count), (np.arange(sample_count), class_indices)))
    candidate_indices = np.empty((sample_count, candidate_count), np.int64)
    scores = np.empty((sample_count, candidate_count))
    for batch, class_scores in predict_leave_group_out(features, one_hot, groups, _RIDGE_PENALTY):
        sort_keys = -class_scores
        sort_keys[np.arange(len(batch)), class_indices[batch]] = -np.inf
        top = np.argpartition(sort_keys, np.arange(candidate_count), axis=1)[:, :candidate_count]
        candidate_indices[batch] = top
        scores[batch] = np.take_along_axis(class_scores, top, axis=1)

    cell_ids = domain_indices * class_count + class_indices
    candidate_cell_ids = domain_indices * class_count + candidate_indices.T
    cell_counts = _count_in_other_groups(candidate_cell_ids, cell_ids, groups).T
    # The squared term lets one high score outweigh several low ones.
    terms = np.stack([scores, scores.clip(min=0) ** 2, np.log(cell_counts + 0.5)], axis=2)
    given_class_frequency = np.bincount(class_indices)[class_indices] / sample_count
    return _Candidates(candidate_indices, terms, given_class_frequency, class_count)


def _count_in_other_groups(queries: np.ndarray, keys: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Count the samples outside each sample's group whose key equals that sample's query.

    `keys` and `groups` have shape (n_samples,), and `queries` has shape (..., n_samples).
    """

    def count_occurrences(values: np.ndarray, population: np.ndarray) -> np.ndarray:
        ordered = np.sort(population)
        return ordered.searchsorted(values, "right") - ordered.searchsorted(values, "left")

    group_count = groups.max(initial=0) + 1
    in_own_group = count_occurrences(queries * group_count + groups, keys * group_count + groups)
    return count_occurrences(queries, keys) - in_own_group


def _compute_label_likelihoods(
    candidates: _Candidates, coefficients: np.ndarray, noise_rate: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the joint probabilities of each given label and its being correct, and being wrong."""
    logits = candidates.logit_terms @ coefficients
    # The last candidate also represents the classes with lower scores.
    logits[:, -1] += np.log1p(candidates.class_count - logits.shape[1])
    probabilities = softmax(logits, axis=1)
    # Noise is uniform over the other classes, but is at most half the labels of a rare class.
    flip_probability = np.minimum(
        noise_rate / (candidates.class_count - 1), candidates.given_class_frequency / 2
    )
    if_correct = probabilities[:, 0] * (1 - noise_rate)
    return if_correct, probabilities[:, 1:].sum(axis=1) * flip_probability


def _fit_noise_model(candidates: _Candidates) -> tuple[np.ndarray, float]:
    """Return the maximum a posteriori coefficients of the logit terms, and label noise rate."""

    def compute_loss(parameters: np.ndarray) -> float:
        coefficients, noise_rate = parameters[:-1], np.exp(parameters[-1])
        if_correct, if_wrong = _compute_label_likelihoods(candidates, coefficients, noise_rate)
        noise_log_prior = _NOISE_PSEUDO_COUNT * (
            _PRIOR_NOISE_RATE * np.log(noise_rate) + (1 - _PRIOR_NOISE_RATE) * np.log1p(-noise_rate)
        )
        penalty = np.square(coefficients / _COEFFICIENT_PRIOR_SD).sum() / 2
        return penalty - np.log(if_correct + if_wrong).sum() - noise_log_prior

    initial_parameters = np.array([5.0, 0, 0, np.log(_PRIOR_NOISE_RATE)])
    bounds = [(0, None), (0, None), (0, 1), tuple(np.log(_NOISE_RATE_BOUNDS))]
    parameters = minimize(compute_loss, initial_parameters, method="L-BFGS-B", bounds=bounds).x
    return parameters[:-1], float(np.exp(parameters[-1]))

"""Quantification: the table of class prevalence in each domain that `count` returns."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from shiftgraph.analysis.prevalence import ScoredSamples, estimate_prevalence
from shiftgraph.data.embedded_samples import EmbeddedSamples
from shiftgraph.data.groups import compute_group_indices
from shiftgraph.data.names import UNKNOWN
from shiftgraph.evaluation.splits import find_independent_groups
from shiftgraph.methods.base import Method
from shiftgraph.methods.out_of_fold import OutOfFoldPredictions
from shiftgraph.methods.predictions import Predictions
from shiftgraph.methods.training_state.vocabulary import encode_names
from shiftgraph.stats.intervals import (
    IntervalEstimate,
    compute_proportion_interval,
    compute_wilson_interval,
)
from shiftgraph.stats.sample_size import compute_kish_sample_size
from shiftgraph.utils.formatting import format_list
from shiftgraph.utils.indexing import group_indices
from shiftgraph.utils.progress import logger

_MIN_PROBABILITY = 1e-300  # replaces a probability of 0, whose logarithm is taken
_MIN_KNOWN_PROBABILITY = 1e-6  # keeps the weights positive if every sample is novel
_DEFAULT_ERROR_RATE = 0.5  # in a missing cell, where no masked cell suggests one
_MAX_ERROR_RATE = 0.99  # at which every interval is already 0 to 1
_ZERO = IntervalEstimate(0, 0, 0)


@dataclass(frozen=True)
class _DomainModel:
    """What is known about the model's behaviour in one domain."""

    classes: np.ndarray
    is_allowed: np.ndarray  # false for a class that is declared absent, shape (n_classes,)
    log_prior: np.ndarray  # the prior in the model's probabilities, shape (n_classes,)
    out_of_fold: OutOfFoldPredictions
    false_unknown_rate: IntervalEstimate
    missing_cell_error_rate: float

    def to_log_likelihoods(self, log_probabilities: np.ndarray) -> np.ndarray:
        return np.where(self.is_allowed, log_probabilities - self.log_prior, -np.inf)


def count_classes(
    method: Method,
    out_of_fold: OutOfFoldPredictions,
    samples: EmbeddedSamples,
    predictions: Predictions,
) -> pd.DataFrame:
    """Return the table that `Model.count` describes.

    Args:
        method: The fitted method.
        out_of_fold: Its out-of-fold predictions.
        samples: Readable samples. Those that have a label are taken as known.
        predictions: For `samples`, with probabilities, and without a policy.
    """
    error_rate = _estimate_missing_cell_error_rate(out_of_fold.masked)
    out_of_fold = out_of_fold[out_of_fold.cell_in_train]
    is_rejected = out_of_fold.unknown_score > method.effective_unknown_threshold
    pooled_rejection_rate = compute_proportion_interval(is_rejected, out_of_fold.fold_hashes)
    calibration_indices_by_domain = group_indices(out_of_fold.domain_indices)

    tables, uncalibrated_domains = [], []
    for domain, indices in sorted(group_indices(predictions.domain).items()):
        domain_index = int(method.domains_.searchsorted(domain))
        calibration_indices = calibration_indices_by_domain.get(domain_index, np.arange(0))
        calibration = out_of_fold[calibration_indices]
        if not len(calibration) and not samples.labelled[indices].all():
            uncalibrated_domains.append(domain)
        rejection_rate = compute_proportion_interval(
            is_rejected[calibration_indices], calibration.fold_hashes
        )
        model = _DomainModel(
            classes=method.classes_,
            is_allowed=method.training_state_.allowed_classes[domain_index],
            log_prior=np.log(
                out_of_fold.class_prior[domain_index].astype(float) + _MIN_PROBABILITY
            ),
            out_of_fold=calibration,
            false_unknown_rate=rejection_rate or pooled_rejection_rate or _ZERO,
            missing_cell_error_rate=max(error_rate, 0 if calibration else _DEFAULT_ERROR_RATE),
        )
        table = _count_domain(model, samples[indices], predictions[indices])
        table.insert(0, "domain", domain)
        tables.append(table)
    if uncalibrated_domains:
        logger.warning(
            "No label at %s shows the model's errors there, so its shares are uncorrected counts. "
            "Label some of its images, and `adapt`.",
            format_list(uncalibrated_domains),
        )
    return pd.concat(tables, ignore_index=True)


def _count_domain(
    model: _DomainModel, samples: EmbeddedSamples, predictions: Predictions
) -> pd.DataFrame:
    """Return a row for each class, for each other label, and for `unknown` if it occurs."""
    assert predictions.probabilities is not None
    groups = compute_group_indices(samples.group)
    weights = 1 / np.bincount(groups)[groups]
    cluster_ids = groups
    if pd.isna(samples.group).any():  # Near-duplicates are searched within each predicted cell.
        predicted = replace(samples, label=predictions.closest, domain=predictions.domain)
        cluster_ids = find_independent_groups(predicted)

    is_labelled = samples.labelled
    labels = np.where(is_labelled, samples.label, predictions.closest)
    class_indices = encode_names(labels, model.classes)
    has_novel_label = class_indices < 0
    novel_rows, novel_prevalence, novel_probabilities = _count_novel_samples(
        samples.label,
        has_novel_label,
        predictions.label == UNKNOWN,
        weights,
        cluster_ids,
        model.false_unknown_rate,
    )
    known_probabilities = (1 - novel_probabilities).clip(_MIN_KNOWN_PROBABILITY)

    calibration = model.out_of_fold
    estimate = estimate_prevalence(
        ScoredSamples(
            model.to_log_likelihoods(np.log(predictions.probabilities + _MIN_PROBABILITY)),
            class_indices,
            is_labelled,
            weights * known_probabilities,
            cluster_ids,
        ),
        _assign_memberships(class_indices, is_labelled, predictions, model.is_allowed),
        ScoredSamples(
            model.to_log_likelihoods(calibration.logits),
            calibration.class_indices,
            np.ones(len(calibration), bool),
            calibration.weights,
            calibration.fold_hashes,
        ),
        model.missing_cell_error_rate,
    )
    can_occur = model.is_allowed | np.isin(
        np.arange(len(model.classes)), class_indices[is_labelled]
    )
    class_rows = {
        "label": model.classes,
        "share": estimate.prevalence * (1 - novel_prevalence.value) * can_occur,
        "low": estimate.low * (1 - novel_prevalence.high) * can_occur,
        "high": estimate.high * (1 - novel_prevalence.low) * can_occur,
        "images": known_probabilities @ estimate.memberships,
    }
    table = pd.DataFrame([*pd.DataFrame(class_rows).to_dict("records"), *novel_rows])
    return table.assign(images=_round_preserving_sum(table["images"].to_numpy()))


def _assign_memberships(
    class_indices: np.ndarray,
    is_labelled: np.ndarray,
    predictions: Predictions,
    is_allowed: np.ndarray,
) -> np.ndarray:
    """Return what each sample adds to the uncorrected count, shape (n_samples, n_classes).

    That is 1 for its label or top class. The top class of a rejected sample is unreliable, so such
    a sample is divided by its probabilities, as is any sample without a possible known class.
    """
    assert predictions.probabilities is not None
    probabilities = (predictions.probabilities + _MIN_PROBABILITY) * is_allowed
    probabilities /= probabilities.sum(axis=1, keepdims=True)
    is_accepted = (predictions.label != UNKNOWN) & is_allowed[class_indices]
    has_one_class = (class_indices >= 0) & (is_labelled | is_accepted)
    one_hot = class_indices[:, None] == np.arange(len(is_allowed))
    return np.where(has_one_class[:, None], one_hot, probabilities)


def _count_novel_samples(
    labels: np.ndarray,
    has_novel_label: np.ndarray,
    is_rejected: np.ndarray,
    weights: np.ndarray,
    cluster_ids: np.ndarray,
    false_unknown_rate: IntervalEstimate,
) -> tuple[list[dict[str, object]], IntervalEstimate, np.ndarray]:
    """Count the samples that belong to none of the model's classes.

    Returns:
        A row for each novel label that occurs, the last of which is `unknown`; their total
        prevalence; and each sample's probability of being novel.
    """
    # The rejection rate is measured before review, which may have labelled the rejected samples.
    lacks_novel_label = ~has_novel_label
    novel_fraction = _estimate_novel_fraction(
        is_rejected[lacks_novel_label],
        weights[lacks_novel_label],
        cluster_ids[lacks_novel_label],
        false_unknown_rate,
    )
    is_unverified_rejection = is_rejected & pd.isna(labels)
    sample_size = compute_kish_sample_size(weights, cluster_ids)
    rejected_fraction = np.average(is_unverified_rejection, weights=weights)

    def estimate_novel_prevalence(
        is_member: np.ndarray, fraction: IntervalEstimate
    ) -> IntervalEstimate:
        labelled_prevalence = np.average(is_member, weights=weights)
        estimates = labelled_prevalence + rejected_fraction * np.array(fraction)
        value, low, high = estimates.clip(0, 1)
        if not value:
            return _ZERO
        sampling = compute_wilson_interval(value, sample_size)
        return IntervalEstimate(value, min(low, sampling.low), max(high, sampling.high))

    rows: list[dict[str, object]] = []
    for name in [*sorted(set(labels[has_novel_label]) - {UNKNOWN}), UNKNOWN]:
        is_member, fraction = labels == name, novel_fraction if name == UNKNOWN else _ZERO
        prevalence, low, high = estimate_novel_prevalence(is_member, fraction)
        if prevalence:
            images = is_member.sum() + is_unverified_rejection.sum() * fraction.value
            rows.append(
                {"label": name, "share": prevalence, "low": low, "high": high, "images": images}
            )
    probabilities = has_novel_label + is_unverified_rejection * novel_fraction.value
    return rows, estimate_novel_prevalence(has_novel_label, novel_fraction), probabilities


def _estimate_novel_fraction(
    is_rejected: np.ndarray,
    weights: np.ndarray,
    cluster_ids: np.ndarray,
    false_unknown_rate: IntervalEstimate,
) -> IntervalEstimate:
    """Return the novel samples per rejected sample, or 0 if false positives explain them all."""
    interval = compute_proportion_interval(is_rejected, cluster_ids)
    if interval is None:
        return _ZERO
    rate = float(np.average(is_rejected, weights=weights))
    low, high = min(interval.low, rate), max(interval.high, rate)
    if low <= false_unknown_rate.high:
        return _ZERO

    def remove_false_positives(rejection_rate: float, false_positive_rate: float) -> float:
        return (rejection_rate - false_positive_rate) / (1 - false_positive_rate) / rate

    return IntervalEstimate(
        remove_false_positives(rate, false_unknown_rate.value),
        remove_false_positives(low, false_unknown_rate.high),
        remove_false_positives(high, false_unknown_rate.low),
    )


def _estimate_missing_cell_error_rate(masked: OutOfFoldPredictions | None) -> float:
    if not masked:
        return _DEFAULT_ERROR_RATE
    return min(float(np.mean(masked.top_class_indices != masked.class_indices)), _MAX_ERROR_RATE)


def _round_preserving_sum(counts: np.ndarray) -> np.ndarray:
    """Round `counts` to integers by the largest remainder method."""
    rounded = np.floor(counts).astype(int)
    remainder = round(counts.sum()) - rounded.sum()
    rounded[np.argsort(rounded - counts, kind="stable")[:remainder]] += 1
    return rounded

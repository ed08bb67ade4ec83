"""The metrics of a decision rule on the calibration set."""

from collections.abc import Sequence
from typing import Any, TypedDict

import numpy as np

from shiftgraph.methods.decision_rule import DecisionRule
from shiftgraph.policy.calibration_set import CalibrationSet

_MIN_SAMPLE_COUNT = 10  # for a class or domain to be named as the weakest
_REJECTED = -1  # the predicted class index of `unknown`


class ConstrainedClassMetrics(TypedDict):
    """The metrics of a class that has a recall target."""

    recall: float | None
    weakest_site: list[Any] | None  # the domain with the lowest recall, and that recall
    false_alarms: float | None  # the false positive rate
    precision: float | None


class OperatingPoint(TypedDict):
    """What `Policy.price` holds. The keys are saved in model.json.

    A rate is from 0 to 1, or None if no sample measures it.
    """

    review: float | None  # the fraction of images marked for review
    accuracy: float | None  # of the other images
    weakest_class: list[Any] | None  # the class with the lowest such accuracy, and that accuracy
    weakest_site: list[Any] | None
    false_unknowns: float | None
    missing_share: float  # the expected fraction of images in cells without labels
    caught: dict[str, ConstrainedClassMetrics]


def compute_operating_point(
    calibration: CalibrationSet, rule: DecisionRule, classes: Sequence[str], domains: Sequence[str]
) -> OperatingPoint:
    """Return the weighted metrics of `rule` on a `calibration` set that is not empty."""
    decision = calibration.apply_rule(rule)
    weights, y_true = calibration.weights, calibration.class_indices
    y_pred = np.where(decision.is_unknown, _REJECTED, decision.top_class_indices)
    is_correct, is_unreviewed = y_pred == y_true, ~decision.needs_review

    def compute_rate(outcomes: np.ndarray, mask: np.ndarray) -> float | None:
        return float(np.average(outcomes[mask], weights=weights[mask])) if mask.any() else None

    def find_weakest(keys: np.ndarray, names: Sequence[str], mask: np.ndarray) -> list[Any] | None:
        candidates = np.flatnonzero(np.bincount(keys[mask]) >= _MIN_SAMPLE_COUNT)
        if len(candidates) < 2:
            return None
        correct_weights = np.bincount(keys[mask], weights[mask] * is_correct[mask])
        accuracies = (
            correct_weights[candidates] / np.bincount(keys[mask], weights[mask])[candidates]
        )
        return [names[candidates[accuracies.argmin()]], float(accuracies.min())]

    constrained_metrics: dict[str, ConstrainedClassMetrics] = {}
    for class_index in (
        [] if rule.is_constrained is None else np.flatnonzero(rule.is_constrained).tolist()
    ):
        is_actual, is_predicted = y_true == class_index, y_pred == class_index
        constrained_metrics[classes[class_index]] = {
            "recall": compute_rate(is_correct, is_actual),
            "weakest_site": find_weakest(calibration.domain_indices, domains, is_actual),
            "false_alarms": compute_rate(is_predicted, ~is_actual),
            "precision": compute_rate(is_correct, is_predicted),
        }
    untested_weight = calibration.untested_weights[np.unique(calibration.domain_indices)].sum()
    return {
        "review": float(np.average(decision.needs_review, weights=weights)),
        "accuracy": compute_rate(is_correct, is_unreviewed),
        "weakest_class": find_weakest(y_true, classes, is_unreviewed),
        "weakest_site": find_weakest(calibration.domain_indices, domains, is_unreviewed),
        "false_unknowns": float(np.average(decision.is_unknown, weights=weights)),
        "missing_share": float(untested_weight / (untested_weight + weights.sum())),
        "caught": constrained_metrics,
    }

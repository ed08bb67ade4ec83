"""The confidence thresholds that give unreviewed predictions their target accuracy.

This is selective classification with a guaranteed risk (Geifman and El-Yaniv, NeurIPS 2017),
verified in each domain. An expected image of a cell without out-of-fold predictions counts as
unreviewed and wrong, so no extrapolation supports the guarantee.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy

from shiftgraph.methods.decision_rule import DecisionRule
from shiftgraph.policy.calibration_set import CalibrationSet
from shiftgraph.policy.guarantee import Shortfall, compute_domain_bound
from shiftgraph.stats.intervals import compute_lower_bound
from shiftgraph.stats.sample_size import compute_effective_sample_size
from shiftgraph.utils.indexing import group_indices

_MAX_THRESHOLD_COUNT = 200
_CONFIDENCE_TOLERANCE = 1e-7  # the rounding error of a probability in float32
# Label requests use a bound at this level. A sample of that size passes the 95% bound with a
# probability of 80%, because the two normal quantiles, 1.645 and 0.842, add up to this level's.
_PLANNING_CONFIDENCE_LEVEL = 0.9936
_PLANNING_SAMPLE_SIZES = np.geomspace(2, 10**6, 150)
_MIN_LABELS_PER_CLASS = 5


class AccuracySolution(NamedTuple):
    """The confidence threshold for all domains, and by domain index where it is guaranteed."""

    min_confidence: float
    domain_min_confidence: dict[int, float]


@dataclass(frozen=True)
class _AccuracyCurve:
    """The unreviewed samples of some domains. Each array has a value for each threshold."""

    accuracy: np.ndarray
    sample_size: np.ndarray  # effective, and 0 where no sample is left
    tested_fraction: np.ndarray  # of the unreviewed images, those that the samples represent
    label_count: int  # reviewed or not

    def compute_lower_bounds(self) -> np.ndarray:
        sample_size = np.maximum(self.sample_size, 1)
        return compute_lower_bound(self.accuracy, sample_size) * self.tested_fraction

    def project_label_count(self, target: float) -> float:
        """Return the labels with which this curve would meet `target` in one domain, or inf."""
        is_candidate = (self.accuracy >= target) & (self.sample_size > 0)
        accuracies, inverse = np.unique(self.accuracy[is_candidate], return_inverse=True)
        lower_bounds = compute_lower_bound(
            accuracies[:, None], _PLANNING_SAMPLE_SIZES, _PLANNING_CONFIDENCE_LEVEL
        )
        is_sufficient = lower_bounds >= compute_domain_bound(target)
        required_sizes = np.where(is_sufficient, _PLANNING_SAMPLE_SIZES, np.inf).min(axis=1)
        growth_factors = required_sizes[inverse] / self.sample_size[is_candidate]
        return float((self.label_count * growth_factors).min(initial=np.inf))


class AccuracySearch:
    """The accuracy of a rule's unreviewed predictions at each confidence threshold.

    Args:
        calibration: The out-of-fold predictions.
        rule: Everything that it already marks for review stays marked.
    """

    def __init__(self, calibration: CalibrationSet, rule: DecisionRule) -> None:
        decision = calibration.apply_rule(rule)
        self._calibration = calibration
        self._untested_weights = calibration.untested_weights.sum(axis=1)
        self._confidence = np.where(decision.needs_review, -np.inf, decision.confidence)
        self._is_correct = decision.top_class_indices == calibration.class_indices
        # Unlike the errors, these show the correlation within groups even if there is no error.
        self._margin_ranks = scipy.stats.rankdata(calibration.compute_margins(rule))
        ordered = np.sort(decision.confidence[~decision.needs_review])
        step = len(ordered) // _MAX_THRESHOLD_COUNT + 1
        self._thresholds = np.unique(ordered[::step]) if len(ordered) else np.zeros(1)
        self._curves = {
            domain_index: self._compute_curve(indices, self._untested_weights[domain_index])
            for domain_index, indices in group_indices(calibration.domain_indices).items()
        }
        self._lower_bounds = {
            domain_index: curve.compute_lower_bounds()
            for domain_index, curve in self._curves.items()
        }

    def search_thresholds(self, target: float) -> AccuracySolution | None:
        """Return the lowest thresholds that guarantee `target`, or None if no domain has one."""
        is_valid = {
            domain_index: (curve.accuracy * curve.tested_fraction >= target)
            & (self._lower_bounds[domain_index] >= compute_domain_bound(target))
            for domain_index, curve in self._curves.items()
        }
        for first_index in range(len(self._thresholds)):
            solution = self._select_thresholds(is_valid, first_index)
            if not solution.domain_min_confidence:
                break
            if self._compute_pooled_bound(solution) >= target:
                return solution
        return None

    def verify_threshold(self, target: float) -> AccuracySolution:
        """Return thresholds that add the fewest reviews for each domain to reach its bound."""
        is_valid = {
            domain_index: lower_bounds >= compute_domain_bound(target)
            for domain_index, lower_bounds in self._lower_bounds.items()
        }
        return self._select_thresholds(is_valid, 0)

    def find_max_target(self) -> float | None:
        """Return a whole percentage that can be guaranteed, the highest that bisection finds."""
        feasible, infeasible = 0, 100
        while infeasible - feasible > 1:
            middle = (feasible + infeasible) // 2
            if self.search_thresholds(middle / 100) is None:
                infeasible = middle
            else:
                feasible = middle
        return feasible / 100 or None

    def explain_shortfalls(
        self, target: float, domain_indices: Sequence[int], classes: Sequence[str]
    ) -> dict[int, Shortfall]:
        """Return why each of `domain_indices` has no threshold, and the labels that it needs."""
        if not len(domain_indices):
            return {}
        pooled_curve = self._compute_curve(np.arange(len(self._calibration)), 0)
        pooled_label_count = pooled_curve.project_label_count(target)
        return {
            domain_index: self._explain_shortfall(target, domain_index, pooled_label_count, classes)
            for domain_index in domain_indices
        }

    def _explain_shortfall(
        self, target: float, domain_index: int, pooled_label_count: float, classes: Sequence[str]
    ) -> Shortfall:
        """A domain's own curve is noisy, so it needs at least as many labels as the pooled one."""
        curve = self._curves.get(domain_index)
        label_count = curve.label_count if curve else 0
        projections = [pooled_label_count, curve.project_label_count(target) if curve else np.inf]
        required_count = max((count for count in projections if count < np.inf), default=0)
        additional_count = math.ceil(required_count - label_count)

        is_untested = self._calibration.untested_weights[domain_index] > 0
        untested_prior = self._calibration.prior[domain_index, is_untested].sum()
        labelled_class_count = int((self._calibration.prior[domain_index, ~is_untested] > 0).sum())
        if curve and untested_prior > 0 and (untested_prior > 1 - target or additional_count <= 0):
            count_per_class = math.ceil(label_count / max(labelled_class_count, 1))
            return Shortfall(
                "untested_classes",
                max(count_per_class, _MIN_LABELS_PER_CLASS),
                [classes[index] for index in np.flatnonzero(is_untested).tolist()],
            )
        if additional_count > 0:
            return Shortfall("too_few_labels", additional_count)
        min_label_count = max(label_count, _MIN_LABELS_PER_CLASS * len(classes))
        reaches_target = curve is None or projections[1] < np.inf
        return Shortfall("too_few_labels" if reaches_target else "too_many_errors", min_label_count)

    def _select_thresholds(
        self, is_valid: dict[int, np.ndarray], first_index: int
    ) -> AccuracySolution:
        """Give each domain its lowest valid threshold from `first_index` on, if it has one."""
        thresholds = self._thresholds[first_index:] - _CONFIDENCE_TOLERANCE
        domain_thresholds = {
            domain_index: float(thresholds[mask[first_index:].argmax()])
            for domain_index, mask in is_valid.items()
            if mask[first_index:].any()
        }
        return AccuracySolution(float(thresholds[0]), domain_thresholds)

    def _compute_pooled_bound(self, solution: AccuracySolution) -> float:
        domain_indices = list(solution.domain_min_confidence)
        thresholds = np.full(len(self._untested_weights), np.inf)
        thresholds[domain_indices] = list(solution.domain_min_confidence.values())
        indices = np.flatnonzero(self._confidence >= thresholds[self._calibration.domain_indices])
        untested_weight = self._untested_weights[domain_indices].sum()
        accuracy, sample_size, tested_fraction = self._measure(indices, untested_weight)
        return float(compute_lower_bound(accuracy, sample_size) * tested_fraction)

    def _compute_curve(self, indices: np.ndarray, untested_weight: float) -> _AccuracyCurve:
        indices = indices[np.argsort(self._confidence[indices], kind="stable")]
        thresholds = self._thresholds - _CONFIDENCE_TOLERANCE
        starts = np.searchsorted(self._confidence[indices], thresholds)
        distinct_starts, inverse = np.unique(starts, return_inverse=True)
        points = [self._measure(indices[start:], untested_weight) for start in distinct_starts]
        accuracy, sample_size, tested_fraction = np.array(points)[inverse].T
        return _AccuracyCurve(accuracy, sample_size, tested_fraction, len(indices))

    def _measure(self, indices: np.ndarray, untested_weight: float) -> tuple[float, float, float]:
        """Return the accuracy, effective size and tested fraction of some unreviewed samples."""
        if not len(indices):
            return 0, 0, 0
        weights, group_ids = (
            self._calibration.weights[indices],
            self._calibration.group_ids[indices],
        )
        return (
            weights @ self._is_correct[indices] / weights.sum(),
            compute_effective_sample_size(weights, group_ids, self._margin_ranks[indices]),
            weights.sum() / (weights.sum() + untested_weight),
        )

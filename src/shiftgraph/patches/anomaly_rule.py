"""The rule that combines patch scores with a method's decision. ONNX export traces it too."""

from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np
from scipy.special import betainc, expit, logit, stdtrit

from shiftgraph.methods.base import Method
from shiftgraph.methods.decision_rule import Decision, DecisionRule
from shiftgraph.methods.network import SavedArrays, saved_array
from shiftgraph.patches.detector import PatchDetector

_SCORE_LIMITS = (1e-9, 1 - 1e-9)  # keeps the logit of an `unknown_score` finite
# As a fraction of the threshold. Identical images would otherwise make rounding an anomaly.
_MIN_RELATIVE_DEVIATION = 0.01
_MIN_DEVIATION = 0.1
_DEVIATIONS_PER_DOUBLING = 2  # of a heat map's value


@dataclass(frozen=True, eq=False)
class AnomalyRule(SavedArrays):
    """Re-examines the samples that the method puts in the normal class.

    Attributes:
        logit_at_threshold: The logit of the `unknown_score` that a score at its threshold gets.
        whole_image_threshold: The method's own `unknown_score` counts only above this.
        may_relabel: Whether a match with a known defect replaces the class. A policy's guarantees
            were measured without that, so under one the sample is `unknown`.
        has_bank: Shape (n_domains,).
        thresholds: The two scores that normal images exceed at their target rates, (n_domains, 2).
        deviations: The standard deviation of those images' scores, with the same shape.
        is_normal: Shape (n_classes,).
        is_allowed: Where a class may occur, shape (n_domains, n_classes).
    """

    logit_at_threshold: float
    whole_image_threshold: float
    may_relabel: bool
    has_bank: np.ndarray = saved_array("has_bank")
    thresholds: np.ndarray = saved_array("thresholds")
    deviations: np.ndarray = saved_array("deviations")
    is_normal: np.ndarray = saved_array("is_normal")
    is_allowed: np.ndarray = saved_array("is_allowed")

    @classmethod
    def fit(
        cls,
        detector: PatchDetector,
        method: Method,
        rate: float,
        score_at_rate: float,
        may_relabel: bool,
    ) -> Self:
        """Set thresholds so that `rate` of normal images score over `score_at_rate`."""
        settings, domain_count = detector.settings, len(method.domains_)
        has_bank = np.isin(np.arange(domain_count), detector.bank_domains)
        thresholds, deviations = np.zeros((domain_count, 2)), np.ones((domain_count, 2))
        rate_fractions = settings.distance_rate_share, settings.signature_rate_share
        for index, column in product(np.flatnonzero(has_bank), range(2)):
            scores = detector.held_out_scores[detector.bank_domains == index, column].astype(float)
            threshold = estimate_threshold(scores, rate_fractions[column] * rate)
            min_deviation = max(_MIN_RELATIVE_DEVIATION * threshold, _MIN_DEVIATION)
            thresholds[index, column] = max(threshold, np.median(scores) + min_deviation)
            deviations[index, column] = max(scores.std(), min_deviation)

        is_normal = method.classes_ == detector.normal_class
        whole_image_threshold, held_out = score_at_rate, method.held_out()
        if held_out is not None and len(normal := held_out[is_normal[held_out.class_indices]]) > 1:
            logits = logit(normal.unknown_score.astype(float).clip(*_SCORE_LIMITS))
            threshold = estimate_threshold(logits, settings.whole_image_rate_share * rate)
            whole_image_threshold = max(float(expit(threshold)), score_at_rate)
        return cls(
            float(logit(np.clip(score_at_rate, *_SCORE_LIMITS))),
            whole_image_threshold,
            may_relabel,
            has_bank,
            thresholds,
            deviations,
            is_normal,
            method.training_state_.allowed_classes,
        )

    def standardise_scores(
        self, scores: np.ndarray, domain_indices: np.ndarray | int
    ) -> np.ndarray:
        """Return the most standard deviations by which either score exceeds its threshold."""
        excess = scores - self.thresholds[domain_indices]
        return (excess / self.deviations[domain_indices]).max(axis=-1)

    def compute_heatmap(self, scores: np.ndarray, domain_index: int) -> np.ndarray:
        """Return patch scores on the scale of all heat maps: positive, and 1 at the threshold."""
        exponents = self.standardise_scores(scores, domain_index) / _DEVIATIONS_PER_DOUBLING
        # Linear above the threshold, so that a large defect cannot overflow.
        return np.where(exponents > 0, 1 + exponents, 2 ** exponents.clip(max=0)).astype(np.float32)

    def decide(
        self,
        rule: DecisionRule,
        probabilities: np.ndarray,
        top_class_indices: np.ndarray,
        unknown_score: np.ndarray,
        domain_indices: np.ndarray,
        image_scores: np.ndarray,
        class_masks: np.ndarray,
    ) -> tuple[Decision, np.ndarray]:
        """Return the combined decision and `unknown_score`.

        Args:
            rule: The model's decision rule.
            probabilities, top_class_indices, unknown_score, domain_indices: From the method.
            image_scores: Each sample's highest patch scores, shape (n_samples, 2).
            class_masks: See `PatchInspection`. Shape (n_samples, n_classes).
        """
        is_reexamined = self.has_bank[domain_indices] & self.is_normal[top_class_indices]
        standardised = self.standardise_scores(image_scores, domain_indices)
        patch_score = expit(standardised + self.logit_at_threshold)
        is_whole_image_anomaly = unknown_score > self.whole_image_threshold
        combined_score = np.where(
            is_whole_image_anomaly, np.maximum(patch_score, unknown_score), patch_score
        )
        unknown_score = np.where(is_reexamined, combined_score, unknown_score)

        if self.may_relabel:
            class_masks = class_masks * self.is_allowed[domain_indices]
            is_anomalous = is_reexamined & (patch_score > rule.unknown_threshold)
            is_known_defect = is_anomalous & (class_masks.sum(axis=1) > 0)
            normal_probability = (probabilities * self.is_normal).sum(axis=1)
            transferred_mass = is_known_defect * patch_score * normal_probability
            class_changes = class_masks - self.is_normal
            probabilities = probabilities + transferred_mass[:, None] * class_changes
            matched_indices = class_masks.argmax(axis=1)
            top_class_indices = np.where(is_known_defect, matched_indices, top_class_indices)
            known_score = np.minimum(1 - patch_score, rule.unknown_threshold)
            unknown_score = np.where(is_known_defect, known_score, unknown_score)
        decision = rule.complete_decision(
            probabilities, top_class_indices, unknown_score, domain_indices
        )
        return decision, unknown_score


def estimate_threshold(scores: np.ndarray, rate: float) -> float:
    """Return the value that a new score exceeds at `rate` on average.

    This is the conformal quantile, smoothed over neighbouring order statistics as by Harrell and
    Davis (Biometrika 1982). With too few `scores` it is Student's prediction bound.
    """
    count = len(scores)
    if rate * (count + 1) < 1:
        margin = -stdtrit(count - 1, rate) * np.sqrt(1 + 1 / count) * scores.std(ddof=1)
        return float(max(scores.max(), scores.mean() + margin))
    level = ((1 - rate) * (count + 1) - 0.5) / count
    edges = betainc(level * (count + 1), (1 - level) * (count + 1), np.linspace(0, 1, count + 1))
    return float(np.diff(edges) @ np.sort(scores))

"""Applies a model's patch detector to samples that its method has predicted."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from shiftgraph.data.embedded_samples import EmbeddedSamples
from shiftgraph.data.names import UNKNOWN
from shiftgraph.encoding.encoder import Encoder
from shiftgraph.methods.base import Method
from shiftgraph.methods.decision_rule import DecisionRule
from shiftgraph.methods.predictions import NO_CLUSTER, Predictions
from shiftgraph.patches.anomaly_rule import AnomalyRule
from shiftgraph.patches.detector import PatchDetector, PatchInspection
from shiftgraph.patches.tokens import find_samples_with_images, map_tokens
from shiftgraph.policy.policy import Policy

_DEFAULT_UNKNOWN_THRESHOLD = 0.5  # the `unknown_score` at which a method's own rate holds


@dataclass(frozen=True, eq=False)
class PatchInspector:
    """A patch detector with the thresholds for one method and policy."""

    detector: PatchDetector
    anomaly_rule: AnomalyRule
    method: Method

    @classmethod
    def build(cls, detector: PatchDetector, method: Method, policy: Policy | None) -> Self:
        rate, score_at_rate = method.get_params()["false_unknowns"], _DEFAULT_UNKNOWN_THRESHOLD
        if policy and policy.targets.false_unknowns and policy.infeasible_reason is None:
            rate, score_at_rate = policy.targets.false_unknowns, policy.thresholds.unknown_threshold
        may_relabel = policy is None and len(detector.signatures.patches) > 0
        return cls(
            detector, AnomalyRule.fit(detector, method, rate, score_at_rate, may_relabel), method
        )

    def compute_heatmaps(
        self, encoder: Encoder, samples: EmbeddedSamples, domains: np.ndarray
    ) -> dict[int, np.ndarray]:
        """Return by sample index the heat map of each image at a domain that has a bank."""
        domain_indices = self.method.encode_domains(domains, len(samples))
        inspections = self._inspect(encoder, samples, domain_indices, samples.readable)
        return {
            index: self.anomaly_rule.compute_heatmap(inspection.scores, domain_indices[index])
            for index, inspection in inspections.items()
            if not isinstance(inspection, str)
        }

    def revise_predictions(
        self,
        encoder: Encoder,
        rule: DecisionRule,
        samples: EmbeddedSamples,
        predictions: Predictions,
    ) -> Predictions:
        """Return `predictions` with the images of the normal class re-examined, in place.

        An image that can no longer be read loses its prediction, so that it cannot pass unseen.
        """
        method, detector = self.method, self.detector
        domain_indices = method.encode_domains(predictions.domain, len(samples))
        is_normal = (predictions.closest == detector.normal_class) & pd.isna(samples.no_detection)
        inspections, errors = {}, samples.error.copy()
        for index, result in self._inspect(encoder, samples, domain_indices, is_normal).items():
            if isinstance(result, str):
                errors[index] = result
                predictions[[index]] = Predictions.create_empty(
                    1, len(method.classes_) if predictions.probabilities is not None else None
                )
            else:
                inspections[index] = result
        if inspections:
            indices = np.array(list(inspections))
            features, domains = samples.x[indices], predictions.domain[indices]
            whole_image = method.predict_details(features, domains, True, rule)
            assert whole_image.probabilities is not None
            decision, unknown_score = self.anomaly_rule.decide(
                rule,
                whole_image.probabilities,
                np.full(len(indices), self.anomaly_rule.is_normal.argmax()),
                predictions.unknown_score[indices],
                domain_indices[indices],
                np.stack(
                    [inspection.scores.max(axis=(0, 1)) for inspection in inspections.values()]
                ),
                np.stack([inspection.class_mask for inspection in inspections.values()]),
            )
            closest = method.classes_[decision.top_class_indices]
            clusters = method.predictor_.assign_clusters(method.transform(features, domains))
            predictions[indices] = Predictions(
                label=np.where(decision.is_unknown, UNKNOWN, closest.astype(object)),
                closest=closest,
                confidence=decision.confidence,
                unknown_score=unknown_score,
                domain=domains,
                cluster=np.where(decision.is_unknown, clusters, NO_CLUSTER),
                review=decision.needs_review,
                probabilities=decision.probabilities,
            )
        return replace(predictions, error=errors)

    def _inspect(
        self,
        encoder: Encoder,
        samples: EmbeddedSamples,
        domain_indices: np.ndarray,
        mask: np.ndarray,
    ) -> dict[int, PatchInspection | str]:
        has_bank = self.anomaly_rule.has_bank[domain_indices]
        indices = np.flatnonzero(mask & has_bank & find_samples_with_images(samples))
        results = map_tokens(
            lambda index, tokens: self.detector.inspect(tokens, int(domain_indices[index])),
            samples,
            indices,
            encoder,
            self.detector.settings,
        )
        return dict(zip(indices.tolist(), results, strict=True))

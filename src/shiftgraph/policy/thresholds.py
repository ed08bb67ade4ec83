"""The thresholds of a policy, by class and domain name."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from shiftgraph.methods.decision_rule import DecisionRule

_REVIEW_EVERYTHING = 2.0  # a confidence threshold that no probability reaches


@dataclass(frozen=True)
class Thresholds:
    """The parameters of the decision rule that meets a policy's targets.

    Attributes:
        unknown_threshold: A higher `unknown_score` is rejected.
        min_confidence: A less confident prediction is marked for review.
        domain_min_confidence: Replaces `min_confidence` in the domains that need a higher one.
        class_biases: Added to the score of each class that has a recall target.
        domain_class_biases: By class and then by domain. Replaces `class_biases` there.
        review_domains: The domains in which every image is marked for review.
    """

    unknown_threshold: float
    min_confidence: float = 0
    domain_min_confidence: dict[str, float] = field(default_factory=dict)
    class_biases: dict[str, float] = field(default_factory=dict)
    domain_class_biases: dict[str, dict[str, float]] = field(default_factory=dict)
    review_domains: list[str] = field(default_factory=list)

    def to_rule(
        self, classes: Sequence[str], domains: Sequence[str], logit_shift: np.ndarray | None
    ) -> DecisionRule:
        """Return the rule for a method with these `classes` and `domains`, in this order."""
        confidence_by_domain = self.domain_min_confidence | dict.fromkeys(
            self.review_domains, _REVIEW_EVERYTHING
        )
        min_confidence = np.array(
            [confidence_by_domain.get(domain, self.min_confidence) for domain in domains], float
        )
        if not self.class_biases:
            return DecisionRule(self.unknown_threshold, logit_shift, min_confidence=min_confidence)
        class_bias = np.zeros((len(domains), len(classes)))
        for name, bias in self.class_biases.items():
            bias_by_domain = self.domain_class_biases.get(name, {})
            class_bias[:, classes.index(name)] = [bias_by_domain.get(d, bias) for d in domains]
        is_constrained = np.array([name in self.class_biases for name in classes])
        return DecisionRule(
            self.unknown_threshold, logit_shift, class_bias, is_constrained, min_confidence
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the thresholds under their keys in model.json."""
        return {
            "unknown_above": self.unknown_threshold,
            "least_confidence": self.min_confidence,
            "domain_min_confidence": self.domain_min_confidence,
            "boosts": self.class_biases,
            "site_boosts": self.domain_class_biases,
            "unmeasured_sites": self.review_domains,
        }

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> Self:
        """Invert `to_dict`. Model format 2 has no "domain_min_confidence"."""
        return cls(
            unknown_threshold=saved["unknown_above"],
            min_confidence=saved["least_confidence"],
            domain_min_confidence=saved.get("domain_min_confidence", {}),
            class_biases=saved["boosts"],
            domain_class_biases=saved["site_boosts"],
            review_domains=saved["unmeasured_sites"],
        )

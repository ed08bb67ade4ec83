"""The rule that turns scores into decisions. `predict`, policies and ONNX export all use it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from shiftgraph.methods.network import NetworkOutput
from shiftgraph.utils.array_math import compute_softmax


class Decision(NamedTuple):
    """The decisions for a batch. Every array but `probabilities` has shape (n_samples,).

    Attributes:
        probabilities: Shape (n_samples, n_classes).
        top_class_indices: The top-1 known class.
        confidence: The probability of that class.
        is_unknown: Whether the sample is rejected as belonging to no known class.
        needs_review: Whether a person should check the sample.
    """

    probabilities: np.ndarray
    top_class_indices: np.ndarray
    confidence: np.ndarray
    is_unknown: np.ndarray
    needs_review: np.ndarray


@dataclass(frozen=True, eq=False)
class DecisionRule:
    """With only `unknown_threshold`, this is the method's own rule. A policy sets the rest.

    Attributes:
        unknown_threshold: A sample whose `unknown_score` is higher is rejected.
        logit_shift: Adapts the logits to another class prior, and replaces the network's logit
            adjustment. Shape (n_domains, n_classes).
        class_bias: Added only to choose the top class. Shape (n_domains, n_classes).
        is_constrained: The classes that have a recall target, and so are never replaced by
            `unknown`. Shape (n_classes,).
        min_confidence: A less confident prediction needs review. Shape (n_domains,).
    """

    unknown_threshold: float
    logit_shift: np.ndarray | None = None
    class_bias: np.ndarray | None = None
    is_constrained: np.ndarray | None = None
    min_confidence: np.ndarray | None = None

    def map_arrays(self, function: Callable[[np.ndarray], Any]) -> Self:
        """Return a copy in which `function` has been applied to each array."""
        arrays = {
            name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)
        }
        return replace(self, **{name: function(array) for name, array in arrays.items()})

    def decide(self, output: NetworkOutput, domain_indices: np.ndarray) -> Decision:
        """Return the decisions for `output`, whose samples are in these domains."""
        logits = output.logits
        if self.logit_shift is not None:
            logits = logits + self.logit_shift[domain_indices]
        top_class_indices = self.compute_decision_scores(output, domain_indices).argmax(axis=1)
        return self.complete_decision(
            compute_softmax(logits), top_class_indices, output.unknown_score, domain_indices
        )

    def compute_decision_scores(
        self, output: NetworkOutput, domain_indices: np.ndarray
    ) -> np.ndarray:
        """Return the scores whose argmax is the top class, shape (n_samples, n_classes)."""
        if self.logit_shift is None:
            scores = output.decision_scores
        else:
            scores = output.logits + self.logit_shift[domain_indices]
        return scores if self.class_bias is None else scores + self.class_bias[domain_indices]

    def complete_decision(
        self,
        probabilities: np.ndarray,
        top_class_indices: np.ndarray,
        unknown_score: np.ndarray,
        domain_indices: np.ndarray,
    ) -> Decision:
        """Apply the rejection and review thresholds to samples whose top class is known."""
        confidence = np.take_along_axis(probabilities, top_class_indices[:, None], axis=1)[:, 0]
        is_unknown = needs_review = unknown_score > self.unknown_threshold
        if self.is_constrained is not None:
            is_unknown = is_unknown & ~self.is_constrained[top_class_indices]
        if self.min_confidence is not None:
            needs_review = needs_review | (confidence < self.min_confidence[domain_indices])
        return Decision(probabilities, top_class_indices, confidence, is_unknown, needs_review)

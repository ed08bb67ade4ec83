"""`Policy`: a user's targets, the thresholds that meet them, and the resulting decision rule."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from shiftgraph.methods.base import Method
from shiftgraph.methods.decision_rule import DecisionRule
from shiftgraph.policy import description
from shiftgraph.policy.class_prior import compute_assumed_prior
from shiftgraph.policy.guarantee import Shortfall
from shiftgraph.policy.operating_point import OperatingPoint
from shiftgraph.policy.targets import Targets
from shiftgraph.policy.thresholds import Thresholds

_MIN_PRIOR = 1e-30  # replaces a prior of 0, whose logarithm is taken


@dataclass(frozen=True)
class Policy:
    """The result of `Model.with_policy`.

    Attributes:
        targets: What the user requested.
        thresholds: What meets the targets.
        price: The cross-validated metrics in the domains that are not wholly reviewed.
        infeasible_reason: Why the targets no longer hold after an update. Every image is then
            marked for review, and `price` is None.
        shortfalls: The labels that are needed in each domain that is wholly reviewed.
    """

    targets: Targets
    thresholds: Thresholds
    price: OperatingPoint | None = None
    infeasible_reason: str | None = None
    shortfalls: dict[str, Shortfall] = field(default_factory=dict)

    def sentences(self) -> list[str]:
        """Return the guarantees, their cost and the labels that would extend them, for users."""
        if self.infeasible_reason is not None:
            return description.describe_infeasible_policy(self.infeasible_reason)
        return [
            *description.describe_guarantees(self.targets, self.price),
            *description.describe_shortfalls(self.shortfalls),
        ]

    def to_dict(self) -> dict[str, Any]:
        """Return the policy under its keys in model.json."""
        return {
            "targets": self.targets.to_dict(),
            "cuts": self.thresholds.to_dict(),
            "price": self.price,
            "out_of_reach": self.infeasible_reason,
            "shortfalls": {name: entry.to_dict() for name, entry in self.shortfalls.items()},
        }

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> Self:
        """Invert `to_dict`. To load a model, use `restore_policy`, which also checks format 2."""
        shortfalls = saved.get("shortfalls", {})
        return cls(
            targets=Targets.from_dict(saved["targets"]),
            thresholds=Thresholds.from_dict(saved["cuts"]),
            price=saved["price"],
            infeasible_reason=saved["out_of_reach"],
            shortfalls={name: Shortfall.from_dict(entry) for name, entry in shortfalls.items()},
        )


def build_decision_rule(method: Method, policy: Policy) -> DecisionRule:
    """Return the rule that applies `policy` to the scores of the `method` it was fitted for."""
    classes, domains = list(method.classes_), list(method.domains_)
    logit_shift = None
    if policy.targets.mix is not None:
        predictions = method.held_out()
        assert predictions is not None
        model_prior = predictions.class_prior.astype(np.float64)
        is_allowed = method.training_state_.allowed_classes
        prior = compute_assumed_prior(policy.targets.mix, model_prior, is_allowed, classes, domains)
        logit_shift = np.log(prior.clip(_MIN_PRIOR) / model_prior.clip(_MIN_PRIOR))
    return policy.thresholds.to_rule(classes, domains, logit_shift)

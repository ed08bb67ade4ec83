"""What it takes to guarantee a target, and the reasons why a domain can fall short.

A target is guaranteed in a set of domains if out-of-fold predictions show both of these:

1. Over those domains together, the one-sided 95% lower bound reaches the target.
2. In each domain alone, the measured value reaches the target, and the lower bound reaches
   `compute_domain_bound(target)`.

Every image of any other domain is marked for review.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from shiftgraph.errors import ShiftgraphError

_MAX_DOMAIN_TOLERANCE = 0.05


class InfeasibleTargetError(ShiftgraphError):
    """The out-of-fold predictions do not support a target in any domain."""


@dataclass(frozen=True)
class Shortfall:
    """Why a target cannot be guaranteed in one domain, and the labels that are needed there.

    Attributes:
        reason: "too_few_labels" to measure the target; "untested_classes" that are expected in the
            domain but have no out-of-fold predictions there; or "too_many_errors".
        label_count: The estimated number of additional labelled images. With "too_many_errors" it
            is a lower limit.
        classes: The classes that each need `label_count` images. If empty, the images should be a
            random sample of the domain.
    """

    reason: Literal["too_few_labels", "untested_classes", "too_many_errors"]
    label_count: int
    classes: list[str] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        """Return the fields under their keys in model.json."""
        return {"reason": self.reason, "label_count": self.label_count, "classes": self.classes}

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> Self:
        """Invert `to_dict`."""
        return cls(saved["reason"], saved["label_count"], saved["classes"])


def compute_domain_bound(target: float) -> float:
    """Return the value that one domain's lower bound must reach, such as 0.85 for 0.9.

    It allows an error rate of 1.5 times the target's, and at most 5 points more.
    """
    return target - min((1 - target) / 2, _MAX_DOMAIN_TOLERANCE)

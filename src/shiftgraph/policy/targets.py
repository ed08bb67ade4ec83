"""The targets that a user sets for a policy."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, Self

from shiftgraph.data.names import UNKNOWN, clean_name
from shiftgraph.errors import ShiftgraphError
from shiftgraph.policy.class_prior import (
    ClassPriorLike,
    DomainPriors,
    parse_class_prior,
    resolve_name,
)


@dataclass(frozen=True)
class Targets:
    """The validated arguments of `Model.with_policy`.

    Attributes:
        accuracy: The minimum accuracy of the predictions that are not marked for review.
        catch: The minimum recall of each named class.
        mix: The class prior to assume.
        false_unknowns: The rate at which images of known classes may be rejected.
    """

    accuracy: float | None = None
    catch: dict[str, float] = field(default_factory=dict)
    mix: str | DomainPriors | None = None
    false_unknowns: float | None = None

    @property
    def has_guarantee(self) -> bool:
        """Whether there is a target that must be verified in each domain."""
        return self.accuracy is not None or bool(self.catch)

    def to_dict(self) -> dict[str, Any]:
        """Return the targets under their keys in model.json."""
        return {
            "accuracy": self.accuracy,
            "catch": self.catch,
            "mix": self.mix,
            "false_unknowns": self.false_unknowns,
        }

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> Self:
        """Invert `to_dict`."""
        return cls(
            accuracy=saved["accuracy"],
            catch=saved["catch"],
            mix=saved["mix"],
            false_unknowns=saved["false_unknowns"],
        )


def validate_targets(
    classes: Sequence[str],
    domains: Sequence[str],
    accuracy: float | None,
    catch: Mapping[str, float] | None,
    mix: ClassPriorLike,
    false_unknowns: float | None,
) -> Targets:
    """Check the arguments of `Model.with_policy` against a model's `classes` and `domains`.

    Raises:
        ShiftgraphError: If a value is out of range, or a name is not the model's.
    """
    if not isinstance(catch, Mapping | None):
        raise ShiftgraphError(
            f"Give a recall for each class, as in `catch={ {classes[0]: 0.95} }`."
        )
    if len(classes) == 1 and (accuracy is not None or catch or mix is not None):
        raise ShiftgraphError(
            f"This model has one class, {classes[0]}, so its only target is `false_unknowns=`. "
            "Label some images of other classes to set the others."
        )
    recall_targets = {}
    for name, recall in (catch or {}).items():
        if clean_name(name) == UNKNOWN:
            raise ShiftgraphError(
                "No label measures the recall of `unknown`. A higher `false_unknowns=` finds more "
                "unknown images."
            )
        class_name = resolve_name("class", name, classes)
        recall_targets[class_name] = _validate_fraction(f"The recall of {class_name}", recall, 0.95)
    if accuracy is not None:
        accuracy = _validate_fraction("`accuracy=`", accuracy, 0.95)
    if false_unknowns is not None:
        false_unknowns = _validate_fraction("`false_unknowns=`", false_unknowns, 0.02)
    class_prior = parse_class_prior(mix, classes, domains)
    return Targets(accuracy, recall_targets, class_prior, false_unknowns)


def _validate_fraction(subject: str, value: Any, example: float) -> float:
    if not (isinstance(value, Real) and 0 < float(value) < 1):
        raise ShiftgraphError(
            f"{subject} must be above 0 and below 1, such as {example}, not {value}."
        )
    return float(value)

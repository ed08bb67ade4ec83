"""The inputs from which a model's assessment is derived."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from shiftgraph.data.names import UNKNOWN
from shiftgraph.evaluation.quality_levels import EMPTY_COUNTS, RecallTable, build_recall_table
from shiftgraph.evaluation.results import CellKind, CrossValidationEstimate, EvaluationResult


class DistributionShift(NamedTuple):
    """A difference between the recent images of some domains and their training images.

    Attributes:
        domains: The affected domains.
        status: The drift status: "pictures" (covariate shift), "new" (novel images) or "mix"
            (a change of the class prior).
        message: The description for users.
        is_tested: Whether the scored images have this shift, so that test metrics reflect it.
    """

    domains: Sequence[str]
    status: str
    message: str
    is_tested: bool


@dataclass(frozen=True)
class AssessmentInputs:
    """Everything that is known about a model's accuracy.

    Attributes:
        classes: The model's classes, without `unknown`.
        domains: The model's domains, and any others that the test images come from.
        label_counts: The labelled training images by domain and then by class.
        cv_estimate: From `estimate_cv_accuracy`.
        test_result: From `evaluate_predictions`, on images that the model was not fitted on.
        shifts: The drift that was detected in those images.
        has_policy: Whether the model has a policy, which `cv_estimate` does not include.
        shared_domains: The domains that are known only from .site files.
        domain_classes: The classes that can occur in a domain. Other domains can have any class.
        drift_unchecked_domains: The domains that have too few images for the drift check.
    """

    classes: Sequence[str]
    domains: Sequence[str]
    label_counts: Mapping[str, Mapping[str, int]]
    cv_estimate: CrossValidationEstimate | None = None
    test_result: EvaluationResult | None = None
    shifts: Sequence[DistributionShift] = ()
    has_policy: bool = False
    shared_domains: Sequence[str] = ()
    domain_classes: Mapping[str, Collection[str]] = field(default_factory=dict)
    drift_unchecked_domains: Sequence[str] = ()

    @cached_property
    def recall_table(self) -> RecallTable:
        return build_recall_table(self.cv_estimate, self.test_result, self.drifted_domains)

    @cached_property
    def drifted_domains(self) -> set[str]:
        """The domains with covariate shift, for which cross-validation no longer applies."""
        shifts = (shift for shift in self.shifts if shift.status == "pictures")
        return {domain for shift in shifts for domain in shift.domains}

    @cached_property
    def cell_kinds(self) -> list[CellKind]:
        """The kinds of cell that exist. A class that cannot occur in a domain is not missing."""
        observed_count = sum(
            name != UNKNOWN for class_counts in self.label_counts.values() for name in class_counts
        )
        cell_count = sum(len(self.get_possible_classes(domain)) for domain in self.domains)
        return ["observed", "missing"] if observed_count < cell_count else ["observed"]

    def get_possible_classes(self, domain: str) -> Sequence[str]:
        """Return the model's classes that can occur in `domain`."""
        if domain not in self.domain_classes:
            return self.classes
        declared_classes = set(self.domain_classes[domain])
        return [name for name in self.classes if name in declared_classes]

    def is_domain_tested(self, domain: str) -> bool:
        """Return whether `domain` has enough test images for a level."""
        counts = self.recall_table.domains.get(domain, EMPTY_COUNTS)
        return counts.is_measured and counts.has_enough_groups

    def list_untested_shift_domains(self, status: str) -> list[str]:
        """Return the domains with a shift of this `status` that no test metric reflects."""
        shifts = (shift for shift in self.shifts if shift.status == status and not shift.is_tested)
        return [domain for shift in shifts for domain in shift.domains]

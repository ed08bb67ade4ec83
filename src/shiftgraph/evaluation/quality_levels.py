"""The quality level of each cell, class and domain: good, fair, poor or untested."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Literal, Self, TypeVar

from shiftgraph.data.names import UNKNOWN
from shiftgraph.evaluation.results import (
    CellEstimate,
    CellMetrics,
    ClassMetrics,
    CrossValidationEstimate,
    EvaluationResult,
)
from shiftgraph.stats.intervals import IntervalEstimate, compute_wilson_interval

QualityLevel = Literal["good", "fair", "poor", "untested"]
Cell = tuple[str, str]  # a domain and a class
Key = TypeVar("Key")

MIN_GROUP_COUNT = 5  # with fewer independent groups, a recall gets no level
_MIN_GOOD_RECALL = 0.85
_MIN_FAIR_RECALL = 0.7
_MAX_INTERVAL_WIDTH = 0.5  # a wider confidence interval does not distinguish the levels
LEVEL_RANKS: dict[QualityLevel, int] = {"poor": 0, "fair": 1, "untested": 2, "good": 3}
LEVEL_DESCRIPTIONS = {
    "good": f"{_MIN_GOOD_RECALL:.0%} or more",
    "fair": f"{_MIN_FAIR_RECALL:.0%} to {_MIN_GOOD_RECALL:.0%}",
    "poor": f"under {_MIN_FAIR_RECALL:.0%}",
    "untested": "not known yet",
}


def get_quality_level(recall: IntervalEstimate) -> QualityLevel:
    """Return the level of `recall`. A wide interval is untested, unless it is all below good."""
    if recall.high - recall.low > _MAX_INTERVAL_WIDTH and recall.high >= _MIN_GOOD_RECALL:
        return "untested"
    return _get_level_of_value(recall.value)


def _get_level_of_value(recall: float) -> QualityLevel:
    displayed_recall = round(recall, 2)  # so that a printed 85% is never called fair
    if displayed_recall >= _MIN_GOOD_RECALL:
        return "good"
    return "fair" if displayed_recall >= _MIN_FAIR_RECALL else "poor"


@dataclass(frozen=True)
class RecallCounts:
    """The held-out predictions for one cell, class or domain.

    `is_measured` is true for test images, and false for cross-validation on the training labels.
    A cross-validation result may have a `small_test`, which has too few groups to replace it.
    """

    correct_count: int = 0
    image_count: int = 0
    group_count: int = 0
    is_measured: bool = False
    small_test: "RecallCounts | None" = None

    @classmethod
    def from_result(
        cls, result: CellEstimate | CellMetrics | ClassMetrics, is_measured: bool
    ) -> Self:
        group_count = result.get("groups", result["images"])
        return cls(result["right"], result["images"], group_count, is_measured)

    @property
    def recall(self) -> float:
        return self.correct_count / self.image_count

    @property
    def has_enough_groups(self) -> bool:
        return self.group_count >= MIN_GROUP_COUNT

    @property
    def level(self) -> QualityLevel:
        """The level of the recall, with each group counted as one trial."""
        if not self.has_enough_groups:
            return "untested"
        return get_quality_level(compute_wilson_interval(self.recall, self.group_count))

    @property
    def is_inconclusive_failure(self) -> bool:
        """Whether test images gave a poor recall, but are too few for a level."""
        is_inconclusive = self.is_measured and self.level == "untested"
        return is_inconclusive and _get_level_of_value(self.recall) == "poor"


EMPTY_COUNTS = RecallCounts()


@dataclass(frozen=True)
class RecallTable:
    """Recall counts for the cells, classes and domains that have held-out images of their own."""

    cells: dict[Cell, RecallCounts]
    classes: dict[str, RecallCounts]
    domains: dict[str, RecallCounts]  # over the known classes

    def list_counts(self) -> list[RecallCounts]:
        return [*self.cells.values(), *self.classes.values(), *self.domains.values()]


def build_recall_table(
    cv_estimate: CrossValidationEstimate | None,
    test_result: EvaluationResult | None = None,
    drifted_domains: Collection[str] = (),
) -> RecallTable:
    """Combine cross-validation and test counts. An estimate never hides a worse test.

    Args:
        cv_estimate: From `estimate_cv_accuracy`. Its masked cells are ignored.
        test_result: From `evaluate_predictions`.
        drifted_domains: The domains for which cross-validation no longer applies.
    """
    cv_cells = {
        (cell["domain"], cell["class"]): RecallCounts.from_result(cell, is_measured=False)
        for cell in (cv_estimate["cells"] if cv_estimate else [])
        if not cell["hidden"] and cell["domain"] not in drifted_domains
    }
    test_cells = {
        (cell["domain"], cell["class"]): RecallCounts.from_result(cell, is_measured=True)
        for cell in (test_result["cells"] if test_result else [])
    }
    test_classes = {
        metrics["class"]: RecallCounts.from_result(metrics, is_measured=True)
        for metrics in (test_result["classes"] if test_result else [])
        if metrics["images"]
    }
    known_test_cells = {cell: counts for cell, counts in test_cells.items() if cell[1] != UNKNOWN}
    cv_classes = _pool_counts(cv_cells, lambda cell: cell[1])
    cv_domains = _pool_counts(cv_cells, lambda cell: cell[0])
    test_domains = _pool_counts(known_test_cells, lambda cell: cell[0])
    return RecallTable(
        cells=_merge_counts(test_cells, cv_cells),
        classes=_merge_counts(test_classes, cv_classes),
        domains=_merge_counts(test_domains, cv_domains),
    )


def _pool_counts(
    cells: dict[Cell, RecallCounts], get_key: Callable[[Cell], str]
) -> dict[str, RecallCounts]:
    totals: dict[str, RecallCounts] = {}
    for cell, counts in cells.items():
        total = totals.get(get_key(cell), EMPTY_COUNTS)
        totals[get_key(cell)] = RecallCounts(
            total.correct_count + counts.correct_count,
            total.image_count + counts.image_count,
            total.group_count + counts.group_count,
            counts.is_measured,
        )
    return totals


def _merge_counts(
    test_counts: dict[Key, RecallCounts], cv_counts: dict[Key, RecallCounts]
) -> dict[Key, RecallCounts]:
    return cv_counts | {
        key: _combine_counts(counts, cv_counts.get(key, EMPTY_COUNTS))
        for key, counts in test_counts.items()
    }


def _combine_counts(test: RecallCounts, estimate: RecallCounts) -> RecallCounts:
    """Prefer `test`. With too few groups, it replaces `estimate` only if its recall is worse."""
    if test.has_enough_groups or estimate.level == "untested":
        return test
    is_worse = LEVEL_RANKS[_get_level_of_value(test.recall)] < LEVEL_RANKS[estimate.level]
    return test if is_worse else replace(estimate, small_test=test)

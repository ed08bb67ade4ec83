"""The comparison that `adapt` prints."""

from shiftgraph.model.comparison import AccuracyChange, compare_cv_accuracy
from shiftgraph.model.model import Model
from shiftgraph.utils.formatting import format_count, format_list, format_table

_MAX_LISTED_NAMES = 20


def describe_accuracy_changes(before: Model, after: Model) -> str:
    """Return each site's accuracy before and after, and the sites and classes that got worse."""
    domain_changes = compare_cv_accuracy(before, after, "domain")
    class_changes = compare_cv_accuracy(before, after, "class")
    if all(change.before is None and change.after is None for change in domain_changes):
        return "Too few labels to compare cross-validated accuracy before and after."

    rows = [
        (change.name, _format_accuracy(change.before), _format_accuracy(change.after))
        for change in domain_changes
    ]
    lines = [
        "Cross-validated accuracy, on each model's own labelled images:",
        format_table(("site", "before", "after"), rows),
    ]
    for noun, changes in (("site", domain_changes), ("class", class_changes)):
        if descriptions := [_describe_change(change) for change in _rank_regressions(changes)]:
            listed = format_list(descriptions, _MAX_LISTED_NAMES)
            lines.append(f"{format_count(len(descriptions), noun)} got worse: {listed}.")
    if not _rank_regressions(domain_changes + class_changes):
        lines.append("No site or class got worse.")
    return "\n".join(lines)


def _rank_regressions(changes: list[AccuracyChange]) -> list[AccuracyChange]:
    """Return the changes that are for the worse, the largest first."""
    worse = [change for change in changes if change.is_worse]
    return sorted(worse, key=lambda change: (change.after or 0) - (change.before or 0))


def _describe_change(change: AccuracyChange) -> str:
    return f"{change.name} ({_format_accuracy(change.before)} to {_format_accuracy(change.after)})"


def _format_accuracy(accuracy: float | None) -> str:
    return "not measured" if accuracy is None else f"{round(100 * accuracy)}%"

"""Recognises inspection data: one class is normal, and the others are deviations from it."""

from collections import Counter
from collections.abc import Iterable, Mapping

from shiftgraph.data.names import UNKNOWN, normalise_name

# "normal" and "healthy" are absent: anatomy varies too much for an unusual patch to be a finding.
_NORMAL_CLASS_NAMES = frozenset({"good", "ok", "pass", "no defect", "defect free", "defect-free"})
_MIN_MAJORITY = 0.8


def find_named_normal_class(classes: Iterable[str]) -> str | None:
    """Return the only class with a name like `good`, or None."""
    named = [name for name in classes if normalise_name(name) in _NORMAL_CLASS_NAMES]
    return named[0] if len(named) == 1 else None


def find_majority_class(counts: Mapping[str, Mapping[str, int]]) -> str | None:
    """Return the class that has 80% of the labels in `counts`, by domain and label, or None."""
    totals = sum(map(Counter, counts.values()), Counter[str]())
    del totals[UNKNOWN]
    ((most_frequent, count),) = totals.most_common(1)
    return most_frequent if count >= _MIN_MAJORITY * totals.total() else None

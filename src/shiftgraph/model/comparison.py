"""Cross-validated accuracy before and after an update of a model."""

from collections import Counter
from dataclasses import dataclass
from typing import Literal

from shiftgraph.model.model import Model


@dataclass(frozen=True)
class AccuracyChange:
    """One site's accuracy or one class's recall. A value is None where it was not measured."""

    name: str
    before: float | None
    after: float | None

    @property
    def is_worse(self) -> bool:
        """Whether it fell, in whole percentages."""
        if self.before is None or self.after is None:
            return False
        return round(100 * self.after) < round(100 * self.before)


def compare_cv_accuracy(
    before: Model, after: Model, key: Literal["domain", "class"]
) -> list[AccuracyChange]:
    """Return the change for each domain or each class of `after`, in the order of their names."""
    old_accuracies, new_accuracies = (_compute_cv_accuracies(m, key) for m in (before, after))
    return [
        AccuracyChange(name, old_accuracies.get(name), new_accuracies.get(name))
        for name in (after.domains if key == "domain" else after.classes)
    ]


def _compute_cv_accuracies(model: Model, key: Literal["domain", "class"]) -> dict[str, float]:
    """Average the recalls of the labelled cells, each weighted by its number of training images."""
    correct_counts: dict[str, float] = {}
    image_counts: Counter[str] = Counter()
    for cell in model.rehearsal["cells"] if model.rehearsal else ():
        if cell["hidden"]:  # a masked cell, which is an extrapolation and no measurement
            continue
        image_count = model.training_state.counts[cell["domain"]][cell["class"]]
        recall = cell["right"] / cell["images"]
        correct_counts[cell[key]] = correct_counts.get(cell[key], 0) + recall * image_count
        image_counts[cell[key]] += image_count
    return {name: correct_counts[name] / image_counts[name] for name in image_counts}

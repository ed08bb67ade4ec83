"""A task: one page of images for the user to label."""

from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

TaskKind = Literal[
    "review",  # Images that the base model marks for review.
    "cluster",  # Similar images, far from the labelled ones.
    "uncertain",  # The images whose labels would improve the model most.
    "missing_cell",  # Likely examples of classes that one domain has no label for.
    "unknown",  # Similar images that the model predicts as "unknown".
    "label_issue",  # The labels that are most probably wrong.
    "blind_test",  # A random sample, without suggestions.
]

PAGE_SIZE = 18


@dataclass(frozen=True)
class Task:
    """One page. Every array has shape (n_page_images,).

    Attributes:
        kind: Why the images were selected.
        indices: The images' indices in the data set.
        suggestions: The class that is offered for acceptance, or None.
        is_batch: Whether the images probably share a class, so that one name labels them all.
        known_classes: If given, the task is obsolete once a class outside this set exists.
        missing_classes: For "missing_cell", the class that each image may be an example of.
        error_probabilities: For "label_issue", the probability that each label is wrong.
    """

    kind: TaskKind
    indices: np.ndarray
    suggestions: np.ndarray
    is_batch: bool = False
    known_classes: frozenset[str] | None = None
    missing_classes: np.ndarray | None = None
    error_probabilities: np.ndarray | None = None

    def select_images(self, mask: np.ndarray) -> Self:
        arrays = {
            name: value[mask] for name, value in vars(self).items() if isinstance(value, np.ndarray)
        }
        return replace(self, **arrays)

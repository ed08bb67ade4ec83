"""The latest results of the background jobs, which the HTTP routes read."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from shiftgraph.model.model import Model
from shiftgraph.workbench.evaluation import Evaluation
from shiftgraph.workbench.label_state import NO_EVENT


@dataclass(frozen=True)
class ImagePredictions:
    """One model's prediction for each image, as None, NaN or False where it has made none.

    Attributes:
        labels, top_classes, confidences: `predict`'s label, closest and confidence columns.
        needs_review: Whether the model's policy marks the image for review. Without a policy,
            whether the prediction is "unknown".
        model: The model that made the predictions.
        event_id: The latest event that the model was trained on. Its class names are as of then.
    """

    labels: np.ndarray
    top_classes: np.ndarray
    confidences: np.ndarray
    needs_review: np.ndarray
    model: Model | None = None
    event_id: int = NO_EVENT

    @classmethod
    def create_empty(
        cls, image_count: int, model: Model | None = None, event_id: int = NO_EVENT
    ) -> Self:
        return cls(
            labels=np.full(image_count, None),
            top_classes=np.full(image_count, None),
            confidences=np.full(image_count, np.nan),
            needs_review=np.zeros(image_count, bool),
            model=model,
            event_id=event_id,
        )


@dataclass(frozen=True)
class LabelIssue:
    """A label that may be wrong, with the most probable other class."""

    index: int
    label: str
    suggestion: str
    error_probability: float


@dataclass
class ModelState:
    """Each attribute has one writing thread, which replaces it whole, so readers need no lock.

    Attributes:
        base_model: The model that the session started from, if any.
        predictions: By `base_model` if there is one, and otherwise by `model`. A policy's guarantee
            holds for that model, and the review queue must not change during a review.
        model: The model of the latest labels, or None if there is no class yet.
        saved_model: The latest one written to disk, which may also have a patch detector.
        label_issues: Most probable first.
    """

    base_model: Model | None
    predictions: ImagePredictions
    model: Model | None = None
    saved_model: Model | None = None
    evaluation: Evaluation | None = None
    label_issues: list[LabelIssue] = field(default_factory=list)

"""Finds images by filters, and by similarity to one image."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from shiftgraph.analysis.active_learning import normalise_within_domains
from shiftgraph.workbench.label_state import LabelArrays
from shiftgraph.workbench.session import Session

ImageState = Literal["labelled", "unlabelled", "review", "disputed", "misclassified", "unreadable"]

_SIMILAR_IMAGE_COUNT = 8
_MAX_COMPARED_COUNT = 10_000
_DOMAIN_MEAN_SAMPLE_SIZE = 2000


@dataclass(frozen=True)
class ImageQuery:
    """The filters of the Find view. An image must pass all that are given.

    Attributes:
        site, label, prediction: Values that must match exactly.
        state: "disputed" is a label that differs from the prediction. "misclassified" is an error
            that the accuracy estimate counts.
        text: Words that the file or group name must contain.
        order: The data's order, the latest label first, or the least confident prediction first.
    """

    site: str | None = None
    label: str | None = None
    prediction: str | None = None
    state: ImageState | None = None
    text: str = ""
    order: Literal["file", "recent", "confidence"] = "file"


def find_images(session: Session, query: ImageQuery) -> tuple[np.ndarray, bool]:
    """Return the matching images' indices, and whether more may match once loading finishes."""
    is_pending = _is_pending(session, query)
    if not session.jobs.are_labels_restored and is_pending:
        return np.empty(0, int), True
    dataset, predictions = session.dataset, session.model_state.predictions
    with session.store.lock:
        state = session.store.state
        arrays = state.arrays.copy()
        predicted_labels = state.get_current_names(predictions.labels, predictions.event_id)

    is_match = dataset.match_names(query.text) if query.text else np.ones(len(dataset), bool)
    for values, expected in (
        (dataset.domains, query.site),
        (arrays.labels, query.label),
        (predicted_labels, query.prediction),
    ):
        if expected is not None:
            is_match &= values == expected
    if query.state is not None:
        is_match &= _get_state_mask(session, query.state, arrays, predicted_labels)

    indices = np.flatnonzero(is_match)
    if query.order != "file":
        sort_values = predictions.confidences if query.order == "confidence" else -arrays.event_ids
        indices = indices[np.argsort(sort_values[indices], kind="stable")]
    return indices, is_pending


def _get_state_mask(
    session: Session, state: ImageState, arrays: LabelArrays, predicted_labels: np.ndarray
) -> np.ndarray:
    match state:
        case "labelled":
            return arrays.is_labelled
        case "unlabelled":
            return ~arrays.is_labelled
        case "review":
            return session.scheduler.review_queue.get_pending_mask()
        case "disputed":
            is_comparable = arrays.is_labelled & pd.notna(predicted_labels)
            return is_comparable & (predicted_labels != arrays.labels)
        case "misclassified":
            evaluation = session.model_state.evaluation
            error_indices = list(evaluation.errors) if evaluation else []
            return np.isin(np.arange(len(predicted_labels)), error_indices)
        case "unreadable":
            return pd.notna(session.dataset.errors)


def _is_pending(session: Session, query: ImageQuery) -> bool:
    """Return whether `query` depends on a result that a job has not finished computing."""
    jobs, model_state = session.jobs, session.model_state
    # Upstream workers come first, so that none can finish and trigger one already checked.
    if query.state == "misclassified":
        is_busy = any(job.is_busy for job in (jobs.loading, jobs.training, jobs.evaluation))
        return is_busy and model_state.evaluation is None
    if query.prediction or query.state in ("review", "disputed") or query.order == "confidence":
        is_busy = any(job.is_busy for job in (jobs.loading, jobs.training, jobs.prediction))
        lacks_prediction = pd.isna(model_state.predictions.labels) & pd.isna(session.dataset.errors)
        return is_busy and bool(lacks_prediction.any())
    if query.state == "unreadable":
        return jobs.loading.is_busy
    uses_labels = bool(query.label or query.state) or query.order == "recent"
    return uses_labels and jobs.loading.is_busy and not jobs.are_labels_restored


def find_similar_images(session: Session, index: int) -> np.ndarray:
    """Return the indices of the labelled images that are most similar to an image, best first."""
    dataset, snapshot = session.dataset, session.store.take_snapshot()
    arrays = snapshot.arrays
    is_other_image = arrays.content_keys != arrays.content_keys[index]
    candidates = np.flatnonzero(snapshot.is_usable & arrays.is_labelled & is_other_image)
    if not snapshot.is_embedded[index] or not len(candidates):
        return candidates[:0]
    newest_first = np.lexsort((arrays.sort_keys[candidates], -arrays.event_ids[candidates]))
    candidates = candidates[newest_first[:_MAX_COMPARED_COUNT]]

    # Labelled images alone would give biased domain means, so add a sample of all images.
    stride = 1 + len(dataset) // _DOMAIN_MEAN_SAMPLE_SIZE
    indices = np.concatenate([candidates, np.flatnonzero(snapshot.is_embedded)[::stride], [index]])
    features = normalise_within_domains(dataset.features[indices], dataset.domain_indices[indices])
    similarities = features[: len(candidates)] @ features[-1]
    return candidates[np.argsort(-similarities)[:_SIMILAR_IMAGE_COUNT]]

"""The JSON responses that the page reads. Every key is written out here, and pinned by a test."""

import os
import shlex
from base64 import b64encode
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from subprocess import list2cmdline
from typing import Any

import numpy as np

from shiftgraph.data.names import UNKNOWN
from shiftgraph.evaluation.quality_levels import LEVEL_DESCRIPTIONS
from shiftgraph.utils.formatting import format_count
from shiftgraph.workbench.evaluation import Evaluation, LearningCurve, Score
from shiftgraph.workbench.events import Event
from shiftgraph.workbench.heatmaps import HeatmapPreview
from shiftgraph.workbench.session import Session
from shiftgraph.workbench.tasks import Task
from shiftgraph.workbench.training import get_cell_counts

JsonObject = dict[str, Any]


def serialize_status(session: Session) -> JsonObject:
    """Return what the page polls: counts, classes, and the state of the background jobs."""
    store, dataset, jobs = session.store, session.dataset, session.jobs
    evaluation = session.model_state.evaluation
    learning_curve = evaluation.learning_curve if evaluation else None
    model_path = _quote_for_shell(session.output_directory.model_path)
    with store.lock:
        state = store.state
        review_count = int(session.scheduler.review_queue.get_pending_mask().sum())
        return {
            "revision": store.revision,
            "task_revision": jobs.task_revision,
            "event_id": state.latest_event_id,
            "output_directory": str(session.output_directory.path),
            "predict_command": f"shiftgraph predict {model_path} NEW_IMAGES",
            "image_count": len(dataset),
            "processed_count": int(np.count_nonzero(dataset.is_processed)),
            "labelled_count": len(dataset) - state.label_counts[None],
            "unknown_count": state.label_counts[UNKNOWN],
            "review_count": None if session.model_state.base_model is None else review_count,
            "classes": [
                {
                    "name": name,
                    "image_count": state.label_counts[name],
                    "index": state.class_indices[name],
                }
                for name in state.classes
            ],
            "renames": [
                {"event_id": event_id, "old_name": rename.old_name, "new_name": rename.new_name}
                for event_id, rename in state.renames.items()
            ],
            "sites": dataset.domain_names.tolist(),
            "available_tasks": session.scheduler.get_available_kinds(),
            "undo": state.events[state.latest_event_id].describe() if state.events else None,
            "redo": store.redo_stack[-1][1].describe() if store.redo_stack else None,
            "model_state": _get_model_state(session),
            "is_busy": any(worker.is_busy for worker in jobs.workers),
            "accuracy": _serialize_score(evaluation.accuracy) if evaluation else None,
            "coverage": evaluation.coverage if evaluation else None,
            "trend": learning_curve.trend if learning_curve else None,
            "errors": [worker.error_message for worker in jobs.workers if worker.error_message],
            "warnings": _list_warnings(session),
        }


def serialize_images(session: Session, indices: Sequence[int]) -> list[JsonObject]:
    dataset, store = session.dataset, session.store
    predictions, evaluation = session.model_state.predictions, session.model_state.evaluation
    store.identify_images(indices)

    def get_cv_prediction(index: int) -> str | None:
        if evaluation is None:
            return None
        return store.state.get_current_name(evaluation.errors.get(index), evaluation.event_id)

    with store.lock:
        state = store.state
        return [
            {
                "id": index,
                "name": dataset.get_name(index),
                "site": dataset.domains[index],
                "group": dataset.groups[index],
                "label": state.arrays.labels[index],
                "event_id": int(state.arrays.event_ids[index]),
                "is_blind_tested": bool(state.arrays.is_blind_tested[index]),
                "prediction": state.get_current_name(
                    predictions.labels[index], predictions.event_id
                ),
                "confidence": float(np.nan_to_num(predictions.confidences[index])),
                "cv_prediction": get_cv_prediction(index),
            }
            for index in indices
        ]


def serialize_heatmap(preview: HeatmapPreview) -> JsonObject:
    image_url = f"data:image/jpeg;base64,{b64encode(preview.jpeg).decode()}"
    return {"image_url": image_url, "class_name": preview.class_name}


def serialize_task(session: Session, task: Task) -> JsonObject:
    indices = task.indices.tolist()
    return {
        "kind": task.kind,
        "is_batch": task.is_batch,
        "event_id": session.store.state.latest_event_id,
        "images": serialize_images(session, indices),
        "suggestions": dict(zip(indices, task.suggestions, strict=True)),
        "missing_classes": _to_list(task.missing_classes),
        "error_probabilities": _to_list(task.error_probabilities),
    }


def serialize_event(session: Session, event: Event) -> JsonObject:
    """Return the response to a change, an undo or a redo of `event`."""
    with session.store.lock:
        indices = session.store.state.get_image_indices(event)
    return {
        "description": event.describe(),
        "images": serialize_images(session, indices),
        "status": serialize_status(session),
    }


def serialize_model_report(session: Session) -> JsonObject:
    """Return the content of the Model view."""
    is_stale = session.jobs.training.is_busy or session.jobs.evaluation.is_busy
    snapshot = session.store.take_snapshot()
    evaluation, arrays = session.model_state.evaluation, snapshot.arrays
    labelled_domains = session.dataset.domains[arrays.is_labelled]
    cell_counts = Counter(zip(labelled_domains, arrays.labels[arrays.is_labelled], strict=True))
    base_model = session.model_state.base_model
    base_cells = () if base_model is None else get_cell_counts(base_model)
    return {
        "evaluation": _serialize_evaluation(evaluation) if evaluation else None,
        "label_counts": [
            {"site": domain, "label": label, "image_count": image_count}
            for (domain, label), image_count in cell_counts.items()
        ],
        "base_model_cells": [
            {"site": domain, "label": snapshot.class_renames.get(label, label)}
            for domain, label in base_cells
        ],
        "levels": LEVEL_DESCRIPTIONS,
        "is_stale": is_stale,
    }


def _serialize_evaluation(evaluation: Evaluation) -> JsonObject:
    curve = evaluation.learning_curve
    return {
        "accuracy": _serialize_score(evaluation.accuracy),
        "cells": [
            {"site": domain, "label": label, "score": _serialize_score(score)}
            for (domain, label), score in evaluation.cell_recalls.items()
        ],
        "classes": [
            {"site": None, "label": label, "score": _serialize_score(score)}
            for label, score in evaluation.class_recalls.items()
        ],
        "blind_test_count": evaluation.blind_test_count,
        "excluded_count": evaluation.excluded_count,
        "coverage": evaluation.coverage,
        "learning_curve": _serialize_learning_curve(curve) if curve else None,
    }


def _serialize_score(score: Score) -> JsonObject:
    estimate, lower_bound, upper_bound = score.interval
    return {
        "estimate": estimate,
        "lower_bound": lower_bound,
        "upper_bound": upper_bound,
        "correct_count": score.correct_count,
        "image_count": score.image_count,
        "level": score.level,
    }


def _serialize_learning_curve(curve: LearningCurve) -> JsonObject:
    return {
        "half_label_count": curve.half_label_count,
        "full_label_count": curve.full_label_count,
        "half_accuracy": curve.half_accuracy,
        "full_accuracy": curve.full_accuracy,
        "half_width": curve.half_width,
        "trend": curve.trend,
    }


def _get_model_state(session: Session) -> str | None:
    if session.jobs.training.is_busy:
        return "fitting"
    return None if session.model_state.model is None else "saved"


def _list_warnings(session: Session) -> list[str]:
    dataset, warnings = session.dataset, []
    if unreadable_count := int(np.count_nonzero(dataset.is_processed & ~dataset.is_embedded)):
        warnings.append(
            f"Could not read {format_count(unreadable_count, 'image')}. "
            "Find lists them under “Unreadable”, with the cause."
        )
    if orphaned_count := session.jobs.orphaned_label_count:
        warnings.append(
            f"Your data no longer holds {format_count(orphaned_count, 'image')} that you labelled. "
            "Those labels are kept, and apply again when the images are back."
        )
    base_model = session.model_state.base_model
    if base_model is not None and base_model.policy is None:
        warnings.append(
            "This model has no policy, so only “unknown” predictions are marked for review. "
            "“shiftgraph policy” with an accuracy target also marks those with low confidence."
        )
    return warnings


def _to_list(array: np.ndarray | None) -> list | None:
    return None if array is None else array.tolist()


def _quote_for_shell(path: Path) -> str:
    return list2cmdline([path]) if os.name == "nt" else shlex.quote(str(path))

"""The contents of labels.csv and results.csv."""

import numpy as np
import pandas as pd

from shiftgraph.data.dataframes import build_object_frame, build_typed_frame
from shiftgraph.data.extra_columns import join_extra_columns
from shiftgraph.data.names import DEFAULT_DOMAIN
from shiftgraph.workbench.label_state import NO_EVENT
from shiftgraph.workbench.label_store import LabelStore
from shiftgraph.workbench.model_state import ModelState
from shiftgraph.workbench.training import assign_groups


def build_label_table(store: LabelStore) -> pd.DataFrame:
    """Return the path, domain, label and training group of each labelled image."""
    dataset, arrays = store.dataset, store.take_snapshot().arrays
    indices = np.flatnonzero(arrays.is_labelled)
    is_domain_unnamed = dataset.is_domain_inferred & (dataset.domains == DEFAULT_DOMAIN)
    return build_object_frame(
        {
            "path": dataset.paths[indices],
            "domain": np.where(is_domain_unnamed, np.array(None), dataset.domains)[indices],
            "label": arrays.labels[indices],
            "group": assign_groups(dataset, arrays, indices),
        }
    )


def build_results_table(store: LabelStore, model_state: ModelState) -> pd.DataFrame:
    """Return a row for every image, in the data's order, followed by the data's own columns.

    `label` is the image's label where `verified` is true, and otherwise the prediction of the
    model or of a detector. A session with a base model adds `review`, which is true for the
    rows that are not final yet.
    """
    dataset, base_model = store.dataset, model_state.base_model
    with store.lock:
        predictions, state = model_state.predictions, store.state
        labels = state.arrays.labels.copy()
        is_detector_label = dataset.has_detector_label & (state.arrays.event_ids == NO_EVENT)
        predicted_labels = state.get_current_names(predictions.labels, predictions.event_id)
        top_classes = state.get_current_names(predictions.top_classes, predictions.event_id)
        needs_review = predictions.needs_review.copy()
    is_labelled = pd.notna(labels)

    is_domain_unnamed = dataset.is_domain_inferred & (dataset.domains == DEFAULT_DOMAIN)
    if base_model is not None:
        # The model would reject a directory's name as a site, where it can infer an empty one.
        is_domain_unnamed |= dataset.is_domain_inferred
    columns = {
        "path": dataset.paths,
        "domain": np.where(is_domain_unnamed, np.array(None), dataset.domains),
        "group": dataset.groups,
        "label": np.where(is_labelled, labels, predicted_labels),
        "verified": is_labelled & ~is_detector_label,
        "closest": top_classes,
        "confidence": predictions.confidences,
        "error": dataset.errors,
    }
    if base_model is not None:
        lacks_prediction = pd.isna(predicted_labels) & pd.isna(dataset.errors)
        columns["review"] = ~is_labelled & (needs_review | lacks_prediction)
    return join_extra_columns(build_typed_frame(columns), dataset.extra_columns)

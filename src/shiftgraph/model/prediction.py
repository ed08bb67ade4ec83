"""The implementation of `Model.predict`: from a sample table to a table of predictions."""

import numpy as np
import pandas as pd

from shiftgraph.analysis.drift import detect_drift, get_drift_tolerance
from shiftgraph.data.dataframes import to_object_series
from shiftgraph.data.embedded_samples import EmbeddedSamples
from shiftgraph.data.extra_columns import get_extra_columns, join_extra_columns
from shiftgraph.data.groups import compute_group_indices, qualify_groups_by_domain
from shiftgraph.data.options import ReadOptions
from shiftgraph.errors import ShiftgraphError
from shiftgraph.methods.predictions import Predictions
from shiftgraph.model.embedding import embed_samples, warn_unreadable
from shiftgraph.model.file_sorting import (
    choose_subdirectories,
    copy_images,
    validate_sort_directory,
)
from shiftgraph.model.group_aggregation import aggregate_groups, find_representative_indices
from shiftgraph.model.inference import InferenceModel
from shiftgraph.utils.atomic_write import PathOrUrl
from shiftgraph.utils.progress import logger

OTHER_LABELS_SEPARATOR = "; "


def predict_table(
    model: InferenceModel,
    table: pd.DataFrame,
    domain: str | None,
    options: ReadOptions,
    probabilities: bool,
    by_group: bool,
    sort_into: PathOrUrl | None,
    ray: str | None,
) -> pd.DataFrame:
    """Return the predictions for the sample table `table`. `Model.predict` has the arguments."""
    if by_group and table["group"].isna().all():
        raise ShiftgraphError(
            "`by_group=True` needs groups, and no image has one. Give a table with a `group` "
            'column, or name its column of patients or bursts with `columns={"group": "HEADER"}`.'
        )
    if options.get("groups_per_site"):
        table = qualify_groups_by_domain(table)
    sort_directory = None if sort_into is None else validate_sort_directory(sort_into, table)

    samples = embed_samples(table, model.encoder, model.encoder_id, ray)
    predictions = model.predict_samples(samples, domain, probabilities or by_group)
    warn_about_drift(model, samples, predictions, domain)

    # Each sample belongs to one row of the result: its own, or its group's.
    row_indices = compute_group_indices(samples.group) if by_group else np.arange(len(samples))
    other_labels = None
    if by_group:
        warn_unreadable(samples)  # A group's row does not show its unreadable images.
        predictions, other_labels = aggregate_groups(
            predictions,
            row_indices,
            model.method,
            model.rule,
            pd.notna(samples.no_detection),
        )
    if sort_directory is not None:
        row_directories = choose_subdirectories(predictions, other_labels)
        subdirectories = [
            row_directories[row_index] if is_readable else None
            for row_index, is_readable in zip(row_indices, samples.readable, strict=True)
        ]
        copy_images(sort_directory, subdirectories, list(samples.path), list(samples.image))

    result = predictions.to_frame(list(model.method.classes_) if probabilities else None)
    extra_columns = get_extra_columns(table)
    if other_labels is not None:
        representatives = find_representative_indices(row_indices, samples.readable)
        extra_columns = extra_columns.iloc[representatives]
        image_counts = np.bincount(row_indices, samples.readable).astype(int)
        _insert_group_columns(result, samples.group[representatives], image_counts, other_labels)
    return join_extra_columns(result, extra_columns)


def warn_about_drift(
    model: InferenceModel, samples: EmbeddedSamples, predictions: Predictions, domain: str | None
) -> None:
    """Log a warning for each domain whose `samples` differ from its training images."""
    is_classified = pd.isna(samples.no_detection)
    if not is_classified.all():
        samples, predictions = samples[is_classified], predictions[is_classified]
    tolerance = get_drift_tolerance(model.encoder_id, samples.encoder_id)
    for drift in detect_drift(model.method, samples, predictions, domain, tolerance):
        if drift.alarm:
            logger.warning("%s", drift.message)


def _insert_group_columns(
    result: pd.DataFrame,
    group_names: np.ndarray,
    image_counts: np.ndarray,
    other_labels: list[list[str]],
) -> None:
    result.insert(0, "group", to_object_series(group_names))
    result.insert(1, "images", image_counts)
    joined_labels = (OTHER_LABELS_SEPARATOR.join(labels) or None for labels in other_labels)
    after_review = list(result.columns).index("review") + 1
    result.insert(after_review, "other_labels", to_object_series(joined_labels))

"""Replaces camera-trap frames by the crops that a detector found in them."""

import os
from collections.abc import Iterable, Sequence
from functools import cache

import numpy as np
import pandas as pd

from shiftgraph.data.dataframes import Columns, to_object_array
from shiftgraph.data.formats.megadetector import Detection, DetectorOutput
from shiftgraph.data.names import EMPTY
from shiftgraph.errors import ShiftgraphError
from shiftgraph.imaging.crops import format_crop_path, get_file_path
from shiftgraph.utils.formatting import format_count
from shiftgraph.utils.progress import logger
from shiftgraph.utils.remote_storage import is_url


def apply_detections(
    columns: Columns, outputs: Sequence[DetectorOutput], threshold: float | None
) -> Columns:
    """Return the sample columns with one row for each confident detection of each frame.

    A crop inherits its frame's values, and the crops of a frame without a group form one. A frame's
    label applies only to the crops of its most confident category, so that a vehicle beside a kudu
    is not learned as a kudu. A frame without a confident detection keeps its row, and gets
    `no_detection`. Rows that `outputs` do not cover are unchanged.

    Args:
        columns: The sample table's columns.
        outputs: The detector files.
        threshold: The minimum confidence. By default, the one that each file recommends.
    """
    if threshold is not None and not 0 <= threshold <= 1:
        raise ShiftgraphError(f"`detection_threshold={threshold}` must be between 0 and 1.")
    if not outputs:
        return columns
    resolve_directory = cache(os.path.realpath)

    def get_file_key(path: str) -> tuple[str, str]:
        directory, name = os.path.split(path)
        return directory if is_url(path) else resolve_directory(directory), name

    detections_by_file: dict[tuple[str, str], list[Detection]] = {}
    for output in outputs:
        for path, detections in output.select_confident(threshold):
            if detections_by_file.setdefault(get_file_key(path), detections) != detections:
                raise ShiftgraphError(f"Two detector results differ for {path}. Keep one file.")

    indices, paths, is_frame_label, no_detection = [], [], [], []
    uncovered_count = 0
    for index, path in enumerate(columns["path"]):
        is_image_file = path and columns["embedding"][index] is None
        frame_detections = detections_by_file.get(get_file_key(path)) if is_image_file else None
        uncovered_count += frame_detections is None
        for detection in frame_detections or [None]:  # type: ignore[list-item]
            indices.append(index)
            paths.append(format_crop_path(path, detection.box) if detection else path)
            top_category = frame_detections[0].category if frame_detections else None
            is_frame_label.append(not detection or detection.category == top_category)
            no_detection.append(frame_detections == [] or None)
    if uncovered_count:
        logger.warning(
            "The detector's results do not cover %s, which will be classified uncropped.",
            format_count(uncovered_count, "image"),
        )

    result = {name: values[indices] for name, values in columns.items()}
    has_siblings = np.bincount(indices)[indices] > 1
    needs_group = has_siblings & pd.isna(result["group"])
    result["group"][needs_group] = result["path"][needs_group]
    result["label"][~np.array(is_frame_label)] = None
    return result | {"path": to_object_array(paths), "no_detection": to_object_array(no_detection)}


def has_detections(paths: Iterable[str | None], no_detection: Iterable[object]) -> bool:
    """Return whether these columns of a sample table show that a detector was applied."""
    return any(no_detection) or any(path and get_file_path(path) != path for path in paths)


def label_empty_frames(table: pd.DataFrame) -> pd.DataFrame:
    """Label as `EMPTY` each frame that has neither a detection nor a person's label."""
    is_empty = table["no_detection"].notna()
    if not is_empty.any():
        return table
    return table.assign(label=table["label"].mask(is_empty & table["label"].isna(), EMPTY))

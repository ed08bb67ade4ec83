"""Converts a table under the user's headers to a `SourceTable`."""

import os
import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from shiftgraph.data.column_inference import (
    EMBEDDING_FILE_ROLES,
    ROLES,
    ColumnRoles,
    infer_column_roles,
)
from shiftgraph.data.dataframes import Columns, map_cells, to_object_array
from shiftgraph.data.embeddings import (
    CUSTOM_FEATURES,
    ENCODER_COLUMN,
    get_encoder_id,
    warn_if_preprocessing_is_outdated,
)
from shiftgraph.data.formats.raw_table import RawTable
from shiftgraph.data.label_parsing import (
    ERROR_CELL,
    describe_error_cell,
    is_filled,
    parse_label_cell,
)
from shiftgraph.data.names import cell_to_text, clean_name, to_alphanumeric_key
from shiftgraph.data.one_hot import decode_one_hot
from shiftgraph.data.options import ReadContext
from shiftgraph.data.path_resolution import join_cell_path, prefer_existing_path, resolve_paths
from shiftgraph.data.source_table import SourceTable, complete_columns
from shiftgraph.data.verification import (
    VERIFIED_COLUMN,
    is_prediction_table,
    remove_unverified_labels,
)
from shiftgraph.errors import ShiftgraphError
from shiftgraph.utils.formatting import format_list
from shiftgraph.utils.remote_storage import to_absolute_path

_SHARD_SUFFIX = re.compile(r"-\d{5}-of-\d{5}(-\w+)?$")  # As in train-00000-of-00002.parquet.


def read_manifest(raw: RawTable, table_path: str | None, context: ReadContext) -> SourceTable:
    """Assign the columns of `raw` to roles, and resolve its paths.

    Args:
        raw: The table.
        table_path: The file that `raw` came from, or None for a DataFrame.
        context: The options of the call.
    """
    name = table_path or "the DataFrame"
    frame = raw.frame.drop(columns=ENCODER_COLUMN) if ENCODER_COLUMN in raw.frame else raw.frame
    if index_names := [level for level in frame.index.names if level and level not in frame]:
        frame = frame.reset_index(index_names)
    context = replace(context, columns={**raw.header_by_role, **context.columns})
    roles = infer_column_roles(frame, name, context, raw.annotation_headers)
    has_embeddings = "embedding" in roles

    columns = {role: _read_cells(role, frame, indices) for role, indices in roles.items()}
    positions = np.arange(len(frame)) if has_embeddings else _find_filled_rows(columns)
    if not len(positions):
        raise ShiftgraphError(f"{name} has no rows. List one image in each row below the header.")
    if "label" in roles:
        label_header = frame.columns[roles["label"][0]]
        columns["label"] = remove_unverified_labels(
            columns["label"], label_header, frame, name, context
        )
    if len(positions) < len(frame):
        columns = {role: cells[positions] for role, cells in columns.items()}
        columns["source_row"] = positions.astype(object)

    row_numbers = frame.index[positions]
    if not has_embeddings:
        columns |= _separate_images_from_paths(columns["path"], row_numbers, name)
    for role in {"path", "domain", "group"} & set(columns):
        _validate_no_error_cells(role, columns[role], row_numbers, name)
    if not has_embeddings:
        directory = os.path.dirname(table_path or "")
        columns["path"] = _resolve_file_paths(columns, directory, raw, context)
        _validate_no_missing_paths(columns["path"], row_numbers, name)
    elif "path" in columns:  # An arbitrary identifier, which need not be a file.
        paths = (join_cell_path("", cell_to_text(cell)) for cell in columns["path"])
        columns["path"] = to_object_array(paths)

    source = SourceTable(
        name=name,
        columns=complete_columns(columns),
        description=_describe_roles(raw.format_name, frame, roles),
        location=table_path and _get_location(table_path),
        encoder_id=get_encoder_id(raw.frame) if has_embeddings else CUSTOM_FEATURES,
        headers=list(frame.columns),
        extra_columns=_select_extra_columns(frame, roles, columns),
    )
    if raw.detections is not None:
        source.detections = [raw.detections.with_paths(source.columns["path"].tolist())]
    if source.encoder_id.fingerprint:
        warn_if_preprocessing_is_outdated(raw.frame, source.columns["path"], name)
    return source


def _get_location(table_path: str) -> str:
    return _SHARD_SUFFIX.sub("", os.path.splitext(to_absolute_path(table_path))[0])


def _read_cells(role: str, frame: pd.DataFrame, indices: list[int]) -> np.ndarray:
    """Return one value for each row from the columns of one role."""
    if len(indices) == 1:
        cells = frame.iloc[:, indices[0]].to_numpy(object)
        return map_cells(parse_label_cell, cells) if role == "label" else cells
    columns = frame.iloc[:, indices]
    if role == "label":
        return decode_one_hot(columns)
    return to_object_array(next(filter(clean_name, row), None) for row in columns.to_numpy(object))


def _find_filled_rows(columns: Columns) -> np.ndarray:
    is_row_filled = np.fromiter(map(is_filled, columns["path"]), bool)
    for index in np.flatnonzero(~is_row_filled):
        is_row_filled[index] = any(is_filled(cells[index]) for cells in columns.values())
    return np.flatnonzero(is_row_filled)


def _separate_images_from_paths(cells: np.ndarray, row_numbers: pd.Index, name: str) -> Columns:
    """Split a column whose cells are paths, images, or Hugging Face's {"bytes", "path"} pairs."""
    paths, images = cells.copy(), np.full(len(cells), None)
    for index in [index for index, cell in enumerate(cells) if not isinstance(cell, str)]:
        cell = cells[index]
        is_image = isinstance(cell, bytes | Image.Image | np.ndarray)
        path, image = (None, cell) if is_image else (cell, None)
        if isinstance(cell, dict):
            path, image = cell.get("path"), cell.get("bytes")
        if image is not None:  # Its stored name need not be unique, nor exist as a file.
            path = f"{name}#{row_numbers[index]}" + (f"/{path}" if path else "")
        paths[index], images[index] = cell_to_text(path), image
    return {"path": paths, "image": images}


def _resolve_file_paths(
    columns: Columns, table_directory: str, raw: RawTable, context: ReadContext
) -> np.ndarray:
    paths = columns["path"].copy()
    is_file = np.array([image is None for image in columns["image"]])
    resolved = resolve_paths(
        paths[is_file].tolist(), table_directory, context.image_directory, raw.needs_path_search
    )
    if context.image_directory is None and is_prediction_table(raw.frame.columns):
        # `predict` writes paths as it was given them, wherever its output is saved.
        resolved = list(map(prefer_existing_path, resolved, paths[is_file]))
    paths[is_file] = to_object_array(resolved)
    return paths


def _validate_no_missing_paths(paths: np.ndarray, row_numbers: pd.Index, name: str) -> None:
    if (is_missing := pd.isna(paths)).any():
        raise ShiftgraphError(
            f"Row {row_numbers[is_missing][0]} of {name} has no path. Fill it in or delete the row."
        )


def _validate_no_error_cells(
    role: str, cells: np.ndarray, row_numbers: pd.Index, name: str
) -> None:
    index = next((index for index, cell in enumerate(cells) if _is_error_cell(cell)), None)
    if index is None:
        return
    cell, row_number = cells[index], row_numbers[index]
    if "\0" in cell:
        raise ShiftgraphError(
            f"Row {row_number} of {name} holds a NUL character. Retype its {role}."
        )
    raise ShiftgraphError(
        f"In row {row_number} of {name}, the {role} {describe_error_cell(cell)}. Correct the cell."
    )


def _is_error_cell(cell: Any) -> bool:
    if not isinstance(cell, str):
        return False
    return "\0" in cell or (cell[:1] == "#" and ERROR_CELL.fullmatch(cell) is not None)


def _select_extra_columns(
    frame: pd.DataFrame, roles: ColumnRoles, columns: Columns
) -> pd.DataFrame:
    """Return the columns to carry through to the results, indexed by position."""
    omitted = {
        index for role in ("embedding", *EMBEDDING_FILE_ROLES) for index in roles.get(role, ())
    }
    has_images = any(image is not None for image in columns.get("image", ()))
    for role in ROLES:
        for index in roles.get(role, ()):
            has_standard_header = frame.columns[index] == role
            # `embed` writes the standard headers, so beside embeddings they are not the user's.
            is_redundant = has_standard_header and (role == "path" or "embedding" in roles)
            if is_redundant or (role == "path" and has_images):
                omitted.add(index)
    indices = [
        index
        for index, header in enumerate(frame.columns)
        if index not in omitted and cell_to_text(header).strip()
    ]
    if not indices:
        return pd.DataFrame(index=pd.RangeIndex(len(frame)))
    extra_columns = frame.iloc[:, indices].reset_index(drop=True)
    extra_columns.attrs = {}
    return extra_columns


def _describe_roles(format_name: str, frame: pd.DataFrame, roles: ColumnRoles) -> str:
    """Return a description such as "a table of path, label (dx), not using age"."""
    used = []
    for role, indices in roles.items():
        headers = format_list(frame.columns[indices], max_items=4)
        if role not in EMBEDDING_FILE_ROLES:
            used.append(role if to_alphanumeric_key(headers) == role else f"{role} ({headers})")
    assigned = {index for indices in roles.values() for index in indices}
    unused = []
    for index, header in enumerate(map(cell_to_text, frame.columns)):
        if to_alphanumeric_key(header) == VERIFIED_COLUMN and "label" in roles:
            used.append(VERIFIED_COLUMN)
        elif index not in assigned and header:
            unused.append(header)
    suffix = f", not using {format_list(unused)}" if unused else ""
    return f"{format_name} of {', '.join(used)}{suffix}"

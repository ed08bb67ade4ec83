"""`SourceTable`: the samples of one argument of DATA, before the arguments are joined."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from shiftgraph.data.dataframes import Columns, map_cells, to_object_array
from shiftgraph.data.embeddings import CUSTOM_FEATURES, EncoderId
from shiftgraph.data.formats.megadetector import DetectorOutput
from shiftgraph.data.names import UNKNOWN, clean_name, is_unlabelled, normalise_name

# The columns of the sample table. All have dtype object, with None for a missing value.
COLUMNS = [
    "path",
    "domain",
    "label",
    "group",
    "image",  # An image that was passed in memory.
    "embedding",
    "digest",  # The SHA-256 of the image file.
    "source",  # The short name of the argument of DATA that the row came from.
    "source_row",  # The row's position in DATA, from 0. It is unchanged by merging and filtering.
    "no_detection",  # True for a frame in which a detector found nothing.
]
_FAILED_LOOKUP = "#N/A"  # What a spreadsheet exports for a lookup without a match.


@dataclass
class SourceTable:
    """The samples of one directory, table or list of images.

    Attributes:
        name: The argument, for messages.
        columns: An array for each of `COLUMNS`. `source_row` counts within this source.
        description: How the source was interpreted, for the log.
        location: The absolute path without extension, from which a default domain is named.
        headers: The headers of the tables that were read.
        extra_columns: The table's own columns, indexed by `source_row`.
        detections: The detector output that was found in this source.
    """

    name: str
    columns: Columns
    description: str
    location: str | None = None
    encoder_id: EncoderId = CUSTOM_FEATURES
    headers: list[object] = field(default_factory=list)
    extra_columns: pd.DataFrame | None = None
    detections: list[DetectorOutput] = field(default_factory=list)

    @property
    def row_count(self) -> int:
        """The number of rows in the source, including blank ones that gave no sample."""
        if self.extra_columns is not None:
            return max(len(self.extra_columns), len(self.columns["path"]))
        return len(self.columns["path"])


def complete_columns(partial_columns: dict[str, Any]) -> Columns:
    """Return all of `COLUMNS` from some of them, with cleaned names and None for the rest."""
    row_count = len(next(iter(partial_columns.values())))
    converters = {
        "path": _keep_text,
        "digest": _keep_text,
        "domain": _clean_cell,
        "group": _clean_cell,
        "label": _clean_label,
        "no_detection": _keep_true,
    }
    columns = {}
    for name in COLUMNS:
        if name not in partial_columns:
            is_position = name == "source_row"
            columns[name] = (
                np.arange(row_count).astype(object) if is_position else np.full(row_count, None)
            )
        elif name in ("path", "digest"):  # Distinct in nearly every row, so not worth memoising.
            columns[name] = to_object_array(map(converters[name], partial_columns[name]))
        elif name in converters:
            columns[name] = map_cells(converters[name], partial_columns[name])
        else:
            columns[name] = to_object_array(partial_columns[name])
    return columns


def _keep_text(cell: object) -> str | None:
    return cell if isinstance(cell, str) and cell else None


def _keep_true(cell: object) -> bool | None:
    return True if isinstance(cell, bool | np.bool_) and cell else None


def _clean_cell(cell: object) -> str | None:
    name = clean_name(cell)
    return None if name == _FAILED_LOOKUP else name


def _clean_label(cell: object) -> str | None:
    label = _clean_cell(cell)
    if label is None or is_unlabelled(label):
        return None
    return UNKNOWN if normalise_name(label) == UNKNOWN else label

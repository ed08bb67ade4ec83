"""`RawTable`: a table file's content under its own headers."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from shiftgraph.data.column_inference import build_no_path_column_error, find_header_row
from shiftgraph.data.formats.megadetector import DetectorOutput
from shiftgraph.data.options import ReadContext
from shiftgraph.errors import ShiftgraphError
from shiftgraph.imaging.loading import has_image_extension
from shiftgraph.utils.formatting import format_list

_TOTAL_ROW = re.compile(r"(grand )?total:?", re.IGNORECASE)
_MARKDOWN_FENCE = "```"


@dataclass
class RawTable:
    """The output of every format's reader.

    Attributes:
        frame: The cells, indexed by the row numbers that the user sees.
        format_name: The format, for the log.
        header_by_role: The columns whose role the format defines.
        needs_path_search: The format does not say which directory its paths are relative to.
        annotation_headers: The columns that the format says hold annotations.
        detections: A detector's boxes for each row.
    """

    frame: pd.DataFrame
    format_name: str = "a table"
    header_by_role: Mapping[str, str | None] = field(default_factory=dict)
    needs_path_search: bool = False
    annotation_headers: Sequence[str] = ()
    detections: DetectorOutput | None = None


def build_frame_from_rows(rows: list[list[str]], file: Path, context: ReadContext) -> pd.DataFrame:
    """Find the header in `rows`, and return the rows below it, without blank and total rows."""
    roles, header_index = find_header_row(rows, context)
    if "path" not in roles:
        shown_row = rows[header_index] if roles else next(filter(any, rows), [])
        raise build_no_path_column_error(file, shown_row)
    header = rows[header_index]
    column_count = len(header)
    row_numbers, body = [], []
    for row_number, row in enumerate(rows[header_index + 1 :], start=header_index + 2):
        if len(row) != column_count:
            if any(cell.strip() for cell in row[column_count:]):
                raise ShiftgraphError(
                    f"Row {row_number} of {file} has more cells than the header: "
                    f"{format_list(row)}. Put quotes round any name that holds the separator."
                )
            row = (row + [""] * column_count)[:column_count]
        if any(row) and row != header and not "".join(row).startswith(_MARKDOWN_FENCE):
            row_numbers.append(row_number)
            body.append(row)
    if body and _is_total_row(body[-1]):
        del row_numbers[-1], body[-1]
    return pd.DataFrame(body, index=row_numbers, columns=header, dtype=object)


def build_frame_from_records(records: list[dict[str, Any]]) -> pd.DataFrame:
    """Return a frame with one row for each record, numbered from 1."""
    return pd.DataFrame(records, index=range(1, len(records) + 1), dtype=object)


def _is_total_row(row: list[str]) -> bool:
    return bool(_TOTAL_ROW.fullmatch(row[0].strip())) and not any(map(has_image_extension, row))

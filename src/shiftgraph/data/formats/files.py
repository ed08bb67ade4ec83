"""Chooses the reader of a table file, by its extension and then by its content."""

import csv
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from shiftgraph.data.column_inference import MAX_HEADER_ROW
from shiftgraph.data.formats.camtrap_dp import DESCRIPTOR_NAME, is_camtrap_dp, read_camtrap_dp
from shiftgraph.data.formats.coco import read_coco
from shiftgraph.data.formats.cvat import read_cvat_list
from shiftgraph.data.formats.delimited import LIST_SUFFIXES, read_delimited, read_delimited_rows
from shiftgraph.data.formats.label_studio import is_label_studio, read_label_studio
from shiftgraph.data.formats.megadetector import is_megadetector, parse_megadetector
from shiftgraph.data.formats.parquet import read_parquet
from shiftgraph.data.formats.raw_table import RawTable, build_frame_from_records
from shiftgraph.data.formats.timelapse import join_timelapse_paths
from shiftgraph.data.formats.workbook import read_workbook, read_workbook_rows
from shiftgraph.data.names import to_alphanumeric_key
from shiftgraph.data.options import ReadContext
from shiftgraph.errors import ShiftgraphError
from shiftgraph.utils.remote_storage import get_path_type, join_path, open_local_copy

PARQUET_SUFFIXES = {".parquet", ".pq"}
_WORKBOOK_SUFFIXES = {".xlsx", ".xlsm"}
TABLE_SUFFIXES = {".csv", ".tsv", ".json", ".jsonl"}
TABLE_SUFFIXES |= LIST_SUFFIXES | PARQUET_SUFFIXES | _WORKBOOK_SUFFIXES

_CAMTRAP_DP_TABLES = {"deployments.csv", "media.csv", "observations.csv"}


def read_table_file(path: str, context: ReadContext) -> RawTable:
    """Read a local or remote table of images. Every failure raises `ShiftgraphError`."""
    directory, name = os.path.split(path)
    if name in _CAMTRAP_DP_TABLES and get_path_type(join_path(directory, DESCRIPTOR_NAME)):
        path = join_path(directory, DESCRIPTOR_NAME)  # No table of the package is usable alone.
    with open_local_copy(path) as file, _translate_read_errors(path, file):
        return join_timelapse_paths(_read_by_suffix(file, path, context))


def read_named_columns(
    path: str,
    header_choices: Sequence[Sequence[str]],
    optional_choices: Sequence[Sequence[str]] = (),
) -> pd.DataFrame:
    """Read some columns of a small CSV file or workbook that does not list images.

    Args:
        path: The file. It may have any delimiter, and title rows above the header.
        header_choices: For each column, its accepted headers. Case and punctuation are ignored.
        optional_choices: The same for columns that are returned only if the file has them.

    Returns:
        Stripped text under each column's first header, indexed by row number, without blank rows.
    """

    def find_indices(
        row: Sequence[str], columns: Sequence[Sequence[str]] = header_choices
    ) -> list[int]:
        keys = list(map(to_alphanumeric_key, row))
        matches = (
            [keys.index(key) for key in map(to_alphanumeric_key, choices) if key in keys]
            for choices in columns
        )
        return [indices[0] for indices in matches if indices]

    def count_matches(rows: Sequence[Sequence[str]]) -> int:
        return max((len(find_indices(row)) for row in rows[:MAX_HEADER_ROW]), default=0)

    if get_path_type(path) != "file":
        raise ShiftgraphError(f"There is no file {path}. Check the path.")
    with open_local_copy(path) as file, _translate_read_errors(path, file):
        if file.suffix.lower() in _WORKBOOK_SUFFIXES:
            rows = max(read_workbook_rows(file).values(), key=count_matches)
        else:
            rows = read_delimited_rows(file, count_matches)
    headers = [choices[0] for choices in header_choices]
    for header_index, header_row in enumerate(rows[:MAX_HEADER_ROW]):
        if len(indices := find_indices(header_row)) == len(headers):
            for choices in optional_choices:
                if optional_indices := find_indices(header_row, [choices]):
                    headers.append(choices[0])
                    indices += optional_indices
            cells = {
                row_number: [row[index].strip() if index < len(row) else "" for index in indices]
                for row_number, row in enumerate(rows[header_index + 1 :], start=header_index + 2)
            }
            filled = {row_number: row for row_number, row in cells.items() if any(row)}
            return pd.DataFrame(list(filled.values()), list(filled), headers, dtype=object)
    raise ShiftgraphError(f"{path} needs a header row with the columns {' and '.join(headers)}.")


@contextmanager
def _translate_read_errors(path: str, file: Path) -> Iterator[None]:
    try:
        yield
    except ShiftgraphError:
        raise
    except UnicodeDecodeError as error:
        raise ShiftgraphError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    except Exception as error:  # The ZIP, XML, Arrow and JSON parsers share no exception type.
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        hint = ", and close any open quote" if isinstance(error, csv.Error) else ""
        raise ShiftgraphError(
            f"{path} cannot be read as a {file.suffix.lower()} table ({cause}). Save or copy it "
            f"again{hint}."
        ) from error


def _read_by_suffix(file: Path, path: str, context: ReadContext) -> RawTable:
    """`file` is a local copy of `path`."""
    suffix = file.suffix.lower()
    if suffix in PARQUET_SUFFIXES:
        return RawTable(read_parquet(file))
    if suffix in _WORKBOOK_SUFFIXES:
        return RawTable(read_workbook(file, context))
    if suffix == ".json":
        return _read_json(json.loads(file.read_bytes()), path)
    if suffix == ".jsonl":
        lines = file.read_bytes().splitlines()
        return _read_json([json.loads(line) for line in lines if line.strip()], path)
    return read_cvat_list(file) or RawTable(read_delimited(file, context))


def _read_json(document: Any, path: str) -> RawTable:
    if isinstance(document, dict) and is_camtrap_dp(document):
        return read_camtrap_dp(document, path)
    if isinstance(document, dict) and "images" in document:
        if not is_megadetector(document):
            return read_coco(document)
        detections = parse_megadetector(document)
        frame = build_frame_from_records([{"path": path} for path in detections.paths])
        return RawTable(
            frame, "a MegaDetector table", needs_path_search=True, detections=detections
        )
    if not isinstance(document, list) or not all(isinstance(row, dict) for row in document):
        raise ShiftgraphError(
            f"{path} is not COCO, Camtrap DP, MegaDetector's or Label Studio's JSON, or a list of "
            "rows. Export one of those, or a CSV file."
        )
    if is_label_studio(document):
        return read_label_studio(document)
    return RawTable(build_frame_from_records(document))

"""CSV, TSV, and list files with `PATH LABEL` on each line."""

import csv
import io
import json
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from shiftgraph.data.column_inference import MAX_HEADER_ROW, find_header_row, score_header_row
from shiftgraph.data.csv_export import unescape_formula
from shiftgraph.data.formats.raw_table import build_frame_from_rows
from shiftgraph.data.options import ReadContext
from shiftgraph.errors import ShiftgraphError
from shiftgraph.imaging.decoding import EXTENSIONS

LIST_SUFFIXES = {".txt", ".list", ".lst"}

_DELIMITERS = ",;\t|"
# Both the path and the label may contain spaces, so the image's extension separates them.
_LIST_LINE = re.compile(rf"(.+(?:{'|'.join(map(re.escape, EXTENSIONS))}))(?:\s+(.+))?", re.I)


def read_delimited(file: Path, context: ReadContext) -> pd.DataFrame:
    """Read a table of images, with the delimiter that gives the most plausible header row."""

    def score_header(rows: Sequence[Sequence[str]]) -> tuple[bool, int]:
        return score_header_row(find_header_row(rows, context)[0])

    lines = _read_lines(file)
    delimiter, (has_path_header, _) = _choose_delimiter(lines, score_header)
    if not has_path_header and file.suffix.lower() in LIST_SUFFIXES:
        return _parse_list(lines, file)
    return build_frame_from_rows(_parse_rows(lines, delimiter), file, context)


def read_delimited_rows(
    file: Path, score_header: Callable[[Sequence[Sequence[str]]], Any]
) -> list[list[str]]:
    """Return all rows, split by the delimiter whose first rows get the highest `score_header`."""
    lines = _read_lines(file)
    return _parse_rows(lines, _choose_delimiter(lines, score_header)[0])


def _read_lines(file: Path) -> list[str]:
    """Decode UTF-8, or the UTF-16 of Excel's "Unicode text", keeping line terminators."""
    content = file.read_bytes()
    return io.StringIO(content.decode(json.detect_encoding(content)), newline="").readlines()


def _choose_delimiter(
    lines: list[str], score_header: Callable[[Sequence[Sequence[str]]], Any]
) -> tuple[str, Any]:
    scores = {
        delimiter: score_header(list(csv.reader(lines[:MAX_HEADER_ROW], delimiter=delimiter)))
        for delimiter in _DELIMITERS
    }
    return max(scores.items(), key=lambda item: item[1])


def _parse_rows(lines: list[str], delimiter: str) -> list[list[str]]:
    rows = list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
    if len(rows) < len(lines):  # An unclosed quote would consume the rows below it.
        rows = list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True))
    if any("'" in line for line in lines):
        rows = [[unescape_formula(cell) for cell in row] for row in rows]
    return rows


def _parse_list(lines: list[str], file: Path) -> pd.DataFrame:
    rows = []
    for line_number, line in enumerate(map(str.strip, lines), start=1):
        if match := _LIST_LINE.fullmatch(line):
            rows.append(match.groups())
        elif line and not line.startswith("#"):
            raise ShiftgraphError(
                f"Line {line_number} of {file} is not an image's path and a label: '{line[:80]}'. "
                "Correct it or, if it is a header, name the images' column with "
                '`columns={"path": "HEADER"}`.'
            )
    return pd.DataFrame(rows, columns=["path", "label"], dtype=object)

"""Excel workbooks, with each cell as the text that Excel displays."""

import re
from contextlib import closing
from pathlib import Path
from typing import Any

import pandas as pd

from shiftgraph.data.column_inference import find_header_row, score_header_row
from shiftgraph.data.formats.raw_table import build_frame_from_rows
from shiftgraph.data.label_parsing import UNEVALUATED_FORMULA
from shiftgraph.data.names import cell_to_text
from shiftgraph.data.options import ReadContext
from shiftgraph.errors import ShiftgraphError
from shiftgraph.utils.formatting import format_list

# A number format of digit placeholders and literal text only, such as 0000 or "IMG_"000.
_IDENTIFIER_FORMAT_TOKEN = re.compile(r'0|"[^"]*"|\\.|[- ]')


def read_workbook(file: Path, context: ReadContext) -> pd.DataFrame:
    """Read the one sheet that lists images."""
    rows_by_sheet = read_workbook_rows(file)
    roles_by_sheet = {
        name: find_header_row(rows, context)[0] for name, rows in rows_by_sheet.items()
    }
    image_sheets = [name for name, roles in roles_by_sheet.items() if "path" in roles]
    if len(image_sheets) > 1:
        raise ShiftgraphError(
            f"In {file}, the sheets {format_list(image_sheets)} each list images. Put the rows on "
            "one sheet, or save each sheet as its own file."
        )
    best_sheet = max(roles_by_sheet, key=lambda name: score_header_row(roles_by_sheet[name]))
    return build_frame_from_rows(rows_by_sheet[best_sheet], file, context)


def read_workbook_rows(file: Path) -> dict[str, list[list[str]]]:
    """Return the rows of each sheet. A vertically merged cell is repeated in each of its rows."""
    from openpyxl import load_workbook

    # openpyxl gives either the formulas and merged ranges, or the formulas' saved values.
    formulas = load_workbook(file, keep_links=False)
    with closing(load_workbook(file, read_only=True, data_only=True, keep_links=False)) as values:
        return {
            sheet.title: _read_rows(sheet, formulas[sheet.title]) for sheet in values.worksheets
        }


def _read_rows(value_sheet: Any, formula_sheet: Any) -> list[list[str]]:
    value_sheet.reset_dimensions()  # Some programs record them wrongly.
    rows = [[_format_cell(cell, formula_sheet) for cell in row] for row in value_sheet.iter_rows()]
    column_count = max(map(len, rows), default=0)
    rows = [row + [""] * (column_count - len(row)) if any(row) else [] for row in rows]
    for merged_range in formula_sheet.merged_cells.ranges:
        column = merged_range.min_col - 1
        first_row, *other_rows = rows[merged_range.min_row - 1 : merged_range.max_row] or [[]]
        for row in other_rows:
            if first_row and row and column < column_count:
                row[column] = first_row[column]
    return rows


def _format_cell(cell: Any, formula_sheet: Any) -> str:
    """Return the cell's text. An error becomes text that `label_parsing.ERROR_CELL` matches."""
    if cell.data_type == "e":
        return "#N/A!" if cell.value == "#N/A" else cell_to_text(cell.value)
    # A formula whose saved value is the empty string has the data type "str".
    has_no_value = cell.value is None and cell.data_type != "str" and hasattr(cell, "row")
    if has_no_value and formula_sheet.cell(cell.row, cell.column).data_type == "f":
        return UNEVALUATED_FORMULA
    text = cell_to_text(cell.value)
    if cell.data_type == "n" and text.isdigit():
        return _apply_identifier_format(text, cell.number_format)
    return text


def _apply_identifier_format(digits: str, number_format: str) -> str:
    """Display `digits` in a zero-padding format such as 0000. Other formats change nothing."""
    tokens = _IDENTIFIER_FORMAT_TOKEN.findall(number_format)
    if "".join(tokens) != number_format or "0" not in tokens:
        return digits
    placeholder_count = tokens.count("0")
    padded = digits.zfill(placeholder_count)
    first_length = len(padded) - placeholder_count + 1  # The first placeholder takes any excess.
    pieces = iter([padded[:first_length], *padded[first_length:]])
    return "".join(
        next(pieces) if token == "0" else token.removeprefix("\\").strip('"') for token in tokens
    )

"""Tables as .xlsx bytes, in which no text cell can be evaluated as a formula."""

import io
import math
from typing import Any

import pandas as pd

from shiftgraph.errors import ShiftgraphError

# Excel's limits.
_MAX_XLSX_ROW_COUNT = 1_048_576
_MAX_XLSX_CELL_LENGTH = 32_767


def encode_xlsx(table: pd.DataFrame) -> bytes:
    """Return a workbook with one sheet. Numbers and booleans keep their type; all else is text.

    Raises:
        ShiftgraphError: The table has more rows, or a longer cell, than Excel allows.
    """
    from openpyxl import Workbook  # Slow to import, and needed only for this download.
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

    if len(table) >= _MAX_XLSX_ROW_COUNT:
        raise ShiftgraphError(f"Excel cannot hold {len(table):,} rows. Download the CSV file.")
    workbook = Workbook(write_only=True)
    sheet = workbook.create_sheet("results")
    sheet.freeze_panes = "A2"

    def create_cell(value: Any) -> Any:
        if value is None or (isinstance(value, int | float) and math.isfinite(value)):
            return value
        # XML allows neither control characters nor a file name's undecodable bytes.
        text = str(value).encode(errors="backslashreplace").decode()
        text = ILLEGAL_CHARACTERS_RE.sub("\N{REPLACEMENT CHARACTER}", text)
        if len(text) > _MAX_XLSX_CELL_LENGTH:
            raise ShiftgraphError(
                f"Excel cannot hold a cell of {len(text):,} characters. Download the CSV file."
            )
        cell = WriteOnlyCell(sheet, text)
        cell.data_type = "s"  # openpyxl would take "=..." for a formula and "#N/A" for an error.
        cell.number_format = "@"  # Excel then keeps it as text when it is edited.
        return cell

    sheet.append([create_cell(name) for name in table.columns])
    for row in table.astype(object).where(table.notna(), None).to_numpy():
        sheet.append([create_cell(value) for value in row])
    buffer = io.BytesIO()
    workbook.save(buffer)
    return buffer.getvalue()

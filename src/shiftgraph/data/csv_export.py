"""CSV output that a spreadsheet shows as text, never as formulas, and that reads back unchanged."""

import csv
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd

from shiftgraph.data.dataframes import map_cells
from shiftgraph.errors import ShiftgraphError
from shiftgraph.utils.atomic_write import PathOrUrl, write_atomically

# Leading apostrophes match too, so that `unescape_formula` is the exact inverse of the escape.
_FORMULA_START = re.compile(r"'*\s*[=+\-@\t\r]")
_NUMBER = re.compile(r"-?[0-9]+([.,][0-9]+)?([eE][+-]?[0-9]+)?")
_CHUNK_ROW_COUNT = 2**14
_DECIMALS = 6


def escape_formula(cell: object) -> object:
    """Prefix an apostrophe to text that a spreadsheet would evaluate."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA_START.match(cell) else cell


def unescape_formula(cell: str) -> str:
    """Invert `escape_formula`."""
    return cell[1:] if cell.startswith("'") and _FORMULA_START.match(cell) else cell


def format_csv(table: pd.DataFrame) -> str:
    """Return `table` as CSV text with escaped formulas, rounded floats and no index."""
    lines: list[str] = []
    # The writer quotes a carriage return only if its own line terminator contains one.
    writer = csv.writer(SimpleNamespace(write=lines.append), lineterminator="\r\n")
    writer.writerow(map(escape_formula, table.columns))
    for start in range(0, len(table), _CHUNK_ROW_COUNT):
        chunk = table.iloc[start : start + _CHUNK_ROW_COUNT]
        writer.writerows(zip(*(_format_column(values) for _, values in chunk.items()), strict=True))
    return "".join(line.removesuffix("\r\n") + "\n" for line in lines)


def _format_column(values: pd.Series) -> np.ndarray:
    if pd.api.types.is_float_dtype(values):
        values = values.round(_DECIMALS)
    cells = np.where(values.isna(), np.array(None), values.to_numpy(object))
    if pd.api.types.is_numeric_dtype(values) or _contains_only_numbers(cells):
        return cells
    return map_cells(escape_formula, cells)


def _contains_only_numbers(cells: np.ndarray) -> bool:
    """Return whether all text in `cells` is numeric, so that a minus sign starts no formula."""
    return all(_NUMBER.fullmatch(cell) for cell in cells if isinstance(cell, str) and cell)


def validate_csv_path(destination: PathOrUrl) -> None:
    """Raise if the extension of `destination` suggests a format other than CSV."""
    if Path(destination).suffix.lower() not in (".csv", ".txt", ""):
        raise ShiftgraphError(f"Predictions are written as CSV. End {destination} in .csv.")


def encode_csv(table: pd.DataFrame) -> bytes:
    """Return `format_csv(table)` as UTF-8."""
    # Without the byte-order mark, Excel assumes the legacy encoding of its locale.
    return format_csv(table).encode("utf-8-sig", "surrogateescape")


def write_csv(table: pd.DataFrame, destination: PathOrUrl) -> None:
    """Atomically write `encode_csv(table)`."""
    with write_atomically(destination) as temporary_path:
        temporary_path.write_bytes(encode_csv(table))

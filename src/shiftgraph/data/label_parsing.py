"""Converts table cells to labels, and detects the labels that do not name one class."""

import json
import re
from ast import literal_eval
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from shiftgraph.data.dataframes import to_object_series
from shiftgraph.data.names import cell_to_text, clean_name
from shiftgraph.errors import ShiftgraphError
from shiftgraph.utils.formatting import format_count, format_list
from shiftgraph.utils.progress import logger

UNEVALUATED_FORMULA = "#FORMULA!"  # Stands for a workbook formula that has no saved value.
# A spreadsheet's error values. `#N/A!` stands for a workbook's #N/A error cell.
ERROR_CELL = re.compile(r"#((REF|VALUE|DIV/0|NUM|NULL|SPILL|CALC|ERROR|N/A|FORMULA)!|NAME\?)")
INVALID_FLAG_PREFIX = "#ONE-HOT!"  # Followed by HEADER=VALUE of a one-hot cell that is not 0 or 1.

_PLACEHOLDER = re.compile(r"n/a|\?+|tbd|to ?do|(new|untitled) folder.*", re.IGNORECASE)
_DATE = re.compile(r"(19|20)\d\d([-_.]?)(0[1-9]|1[0-2])\2[0-3]\d")


def parse_label_cell(cell: Any) -> Any:
    """Reduce a list, a Label Studio result, or either as text, to one label.

    Returns:
        The only label, or "" if there is none, or a JSON list if there are several, which
        `handle_invalid_labels` reports. Any other cell is returned unchanged.
    """
    if isinstance(cell, str) and cell.lstrip().startswith(("[", "{")):
        cell = _parse_literal(cell)
    if not isinstance(cell, dict | list | tuple | np.ndarray):
        return cell
    labels = sorted({clean_name(label) or "" for label in _list_labels(cell)} - {""})
    return json.dumps(labels, ensure_ascii=False) if len(labels) > 1 else "".join(labels)


def _parse_literal(text: str) -> Any:
    """Return the list or Label Studio result that `text` holds as a literal, or else `text`."""
    for parse in (json.loads, literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            value = parse(text.strip())
            if isinstance(value, list) or (isinstance(value, dict) and _get_label_keys(value)):
                return value
    return text


def _list_labels(value: Any) -> list[Any]:
    if isinstance(value, list | tuple | np.ndarray):
        return [label for item in value for label in _list_labels(item)]
    if not isinstance(value, dict):
        return [value]
    if "taxonomy" in value:
        return [" > ".join(map(str, branch)) for branch in value["taxonomy"]]
    is_region = "original_width" in value  # A region without a label holds only coordinates.
    keys = _get_label_keys(value) or ([] if is_region else list(value))
    return _list_labels([value[key] for key in keys])


def _get_label_keys(result: dict[Any, Any]) -> list[Any]:
    """Return the keys of a Label Studio result that hold labels, such as `rectanglelabels`."""
    return [key for key in result if key in ("choices", "taxonomy") or str(key).endswith("labels")]


def handle_invalid_labels(table: pd.DataFrame, ignore: bool) -> pd.DataFrame:
    """Raise for labels that do not name one class or, with `ignore`, replace them with None."""
    labels = set(table["label"].dropna().tolist())
    problems = {label: problem for label in labels if (problem := _find_problem(label, labels))}
    if not problems:
        return table
    invalid_rows = table[table["label"].isin(problems)]
    image_count = format_count(len(invalid_rows), "image")
    examples = format_list(
        (
            f"{problems[row.label]} ({row.path or f'row {row.Index}'})"
            for row in invalid_rows.drop_duplicates("label").itertuples()
        ),
        max_items=5,
    )
    if not ignore:
        raise ShiftgraphError(
            f"No single class is given for {image_count}: {examples}. Give each one label or none, "
            "rename any that is a real class, or pass `ignore_odd_labels=True` to read these "
            "images as unlabelled."
        )
    logger.warning("Reading %s as unlabelled: %s.", image_count, examples)
    valid_labels = (None if label in problems else label for label in table["label"])
    return table.assign(label=to_object_series(valid_labels, table.index))


def describe_error_cell(cell: str) -> str:
    """Return the predicate of a sentence about a cell that matches `ERROR_CELL`."""
    if cell == UNEVALUATED_FORMULA:
        return "is a formula with no value until Excel opens and saves the file"
    return "is a spreadsheet's error"


def is_filled(cell: object) -> bool:
    """Return whether a cell holds anything but a missing value or whitespace."""
    if isinstance(cell, str):
        return bool(cell.strip())
    return not pd.api.types.is_scalar(cell) or bool(cell_to_text(cell))


def _find_problem(label: str, all_labels: set[str]) -> str | None:
    """Return why `label` does not name one class, or None if it does."""
    if label.startswith(INVALID_FLAG_PREFIX):
        return f"the cell '{label.removeprefix(INVALID_FLAG_PREFIX)}' is neither 0 nor 1"
    if ERROR_CELL.fullmatch(label):
        return f"'{label}' {describe_error_cell(label)}"
    if label.startswith('["') or _is_joined_labels(label, all_labels):
        return f"'{label}' is several labels"
    if _PLACEHOLDER.fullmatch(label) or _is_missing_value_code(label, all_labels):
        return f"'{label}' usually stands for no label"
    return f"'{label}' is a date" if _DATE.fullmatch(label) else None


def _is_missing_value_code(label: str, all_labels: set[str]) -> bool:
    """Return whether `label` is -1, unless that is a class: beside only +1, or beside -2."""
    if label not in ("-1", "-1.0") or {"-2", "-2.0"} & all_labels:
        return False
    return bool(all_labels - {label, "1", "1.0", "+1"})


def _is_joined_labels(label: str, all_labels: set[str]) -> bool:
    """Return whether `label` joins others. A class name may contain a comma, but rarely a bar."""
    is_label = [part.strip() in all_labels for part in re.split(r"[|;,]", label)]
    return len(is_label) > 1 and (any(is_label) if "|" in label else all(is_label))

"""Finds and decodes one-hot labels: one column of 0 and 1 for each class."""

from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from shiftgraph.data.dataframes import map_cells, to_object_array
from shiftgraph.data.label_parsing import INVALID_FLAG_PREFIX, is_filled, parse_label_cell
from shiftgraph.data.names import UNKNOWN, cell_to_text, normalise_name

_UNCERTAIN = -1  # CheXpert's value for an uncertain finding.
_ISIC_UNKNOWN_HEADER = "UNK"
_PROBE_ROW_COUNT = 200


def is_flag_column(cells: pd.Series) -> bool:
    """Return whether `cells` is not blank, and at least half of its cells are 0, 1, -1 or empty.

    The other cells are tolerated here and reported later, so that a typo cannot drop a class.
    """
    probe = cells.iloc[:: max(len(cells) // _PROBE_ROW_COUNT, 1)]
    flags = _parse_flags(probe)
    if np.isin(flags, (0, 1, _UNCERTAIN)).mean() < 0.5:
        return False
    # A sparse text column is mostly empty too, but holds no flag.
    return any(is_filled(cell) and _parse_flag(cell) in (0, 1) for cell in cells.tolist())


def find_one_hot_columns(
    frame: pd.DataFrame,
    flag_indices: Sequence[int],
    reserved_indices: Collection[int],
    label_indices: Collection[int],
) -> list[int]:
    """Return the flag columns that form a one-hot label, or [] unless most rows have a single 1.

    A column with a reserved header (`train`, `lesion`) or with other numbers (a count) has a second
    interpretation. It is a class only if most of its 1s are in rows that have no other class.

    Args:
        frame: The table.
        flag_indices: The columns that satisfy `is_flag_column`.
        reserved_indices: The flag columns whose header has another meaning.
        label_indices: Columns such as `target`, otherwise read as a binary label. They are
            classes only if that gives every row exactly one class.
    """
    flags = {index: _parse_flags(frame.iloc[:, index]) for index in flag_indices}

    def has_other_numbers(index: int) -> bool:
        return not (np.isin(flags[index], (0, 1, _UNCERTAIN)) | np.isnan(flags[index])).all()

    ambiguous_indices = [
        index for index in flags if index in reserved_indices or has_other_numbers(index)
    ]
    classes = [index for index in flags if index not in ambiguous_indices]
    positive_counts = sum((flags[index] == 1 for index in classes), np.zeros(len(frame), int))
    for index in ambiguous_indices:
        is_positive = flags[index] == 1
        overlap_count = np.count_nonzero(is_positive & (positive_counts > 0))
        if 10 * overlap_count <= np.count_nonzero(is_positive):
            classes.append(index)
            positive_counts = positive_counts + is_positive
    single_class_fraction = np.mean(positive_counts == 1)
    if len(classes) < 2 or single_class_fraction <= 0.5:
        return []
    if any(index in label_indices for index in classes) and single_class_fraction < 1:
        return []
    return sorted(classes)


def decode_one_hot(columns: pd.DataFrame) -> np.ndarray:
    """Return each row's label in the form of `parse_label_cell`.

    A row with a cell that is neither 0 nor 1 gets an invalid label that names the cell.
    """
    headers = [cell_to_text(header).strip() for header in columns.columns]
    class_names = np.array([UNKNOWN if name == _ISIC_UNKNOWN_HEADER else name for name in headers])
    flags = np.column_stack([_parse_flags(cells) for _, cells in columns.items()])
    is_positive, is_valid = flags == 1, np.isin(flags, (0, 1))

    labels = to_object_array(class_names[is_positive.argmax(axis=1)].tolist())
    for row in np.flatnonzero(is_positive.sum(axis=1) != 1):
        labels[row] = parse_label_cell(class_names[is_positive[row]].tolist())
    for row in np.flatnonzero(~is_valid.all(axis=1)):
        column = is_valid[row].argmin()
        labels[row] = f"{INVALID_FLAG_PREFIX}{headers[column]}={columns.iat[row, column]}"
    return labels


def _parse_flags(cells: pd.Series) -> np.ndarray:
    return map_cells(_parse_flag, cells.tolist()).astype(float)


def _parse_flag(cell: object) -> float:
    """Return the cell's number: 0 if it is empty, and NaN if it is not a number or boolean."""
    if not pd.api.types.is_scalar(cell):
        return np.nan
    text = normalise_name(cell_to_text(cell).strip()).replace(",", ".")
    try:
        return float({"": "0", "false": "0", "true": "1"}.get(text, text))
    except ValueError:
        return np.nan

"""Keeps a model's predictions from being read as labels until a person has verified them."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from shiftgraph.data.dataframes import map_cells
from shiftgraph.data.names import cell_to_text, to_alphanumeric_key
from shiftgraph.data.options import ReadContext
from shiftgraph.errors import ShiftgraphError

VERIFIED_COLUMN = "verified"

_PREDICTED_LABEL_KEYS = {"label", "closest"}
# A table that has all the columns of any one set was written by `predict`. A lone `confidence`
# column is not enough, since annotators record one too.
_PREDICTION_SIGNATURES = (
    {"unknownscore"},
    {"closest"},
    {"confidence", "review"},
    {"confidence", "cluster"},
)
# Excel saves a boolean cell in the language of its interface.
_TRUE_WORDS = set(
    "true yes y x 1 ok verified ✓ ✔ wahr vrai verdadero verdadeiro vero waar sant sand sann tosi "  # noqa: SIM905
    "prawda pravda igaz doğru истина".split()
)
_FALSE_WORDS = set(
    "false no n 0 unverified falsch faux falso onwaar falskt falsk usann epätosi fałsz nepravda "  # noqa: SIM905
    "hamis yanliş ложь".split()
)


def is_prediction_table(headers: Sequence[object] | pd.Index) -> bool:
    """Return whether `headers` are those of `predict`'s output, even with some columns deleted."""
    keys = set(map(to_alphanumeric_key, headers))
    has_probabilities = sum(cell_to_text(header).startswith("p:") for header in headers) > 1
    return has_probabilities or any(signature <= keys for signature in _PREDICTION_SIGNATURES)


def remove_unverified_labels(
    labels: np.ndarray, label_header: object, frame: pd.DataFrame, name: str, context: ReadContext
) -> np.ndarray:
    """Return `labels`, with None wherever the table says that no person has verified the label.

    Args:
        labels: One label for each row of `frame`.
        label_header: The column that `labels` came from.
        frame: The table, indexed by row number.
        name: The table's name, for messages.
        context: Its purpose decides whether a table of only predictions is an error.

    Raises:
        ShiftgraphError: Labels are required and every one is an unverified prediction, or a
            `verified` cell is not a boolean.
    """
    has_predictions = is_prediction_table(frame.columns)
    if has_predictions and to_alphanumeric_key(label_header) not in _PREDICTED_LABEL_KEYS:
        return labels  # The user's own labels, beside the predictions.
    keys = list(map(to_alphanumeric_key, frame.columns))
    if VERIFIED_COLUMN not in keys and not has_predictions:
        return labels

    is_verified = np.zeros(len(frame), bool)
    if VERIFIED_COLUMN in keys and context.purpose != "predict":
        is_verified = _parse_booleans(frame.iloc[:, keys.index(VERIFIED_COLUMN)], name)
    if has_predictions and not is_verified.any() and context.purpose in ("learn", "score"):
        raise ShiftgraphError(
            f"{name} holds a model's predictions, and no row is verified. As labels they would "
            "overstate accuracy and reinforce the model's errors. Write true in a column called "
            f"'{VERIFIED_COLUMN}' for each row whose label a person has checked, or select a "
            'column of your own labels with `columns={"label": "HEADER"}`.'
        )
    return np.where(is_verified, labels, np.array(None))


def _parse_booleans(cells: pd.Series, name: str) -> np.ndarray:
    values = map_cells(_parse_boolean, cells)
    if len(invalid_indices := np.flatnonzero(pd.isna(values))):
        index = invalid_indices[0]
        raise ShiftgraphError(
            f"In row {cells.index[index]} of {name}, '{cells.name}' is '{cells.iloc[index]}'. "
            "Write true if a person has checked the label, and false or nothing if not. If the "
            "column has another meaning, rename it."
        )
    return values.astype(bool)


def _parse_boolean(cell: object) -> bool | None:
    """Return None for a cell that is not a boolean. An empty cell is false."""
    word = cell_to_text(cell).strip().casefold().removesuffix(".0").removesuffix(",0")
    if word in _TRUE_WORDS:
        return True
    return False if not word or word in _FALSE_WORDS else None

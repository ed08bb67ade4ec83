"""Validation of typed class names, so that every command reads labels.csv back unchanged."""

import unicodedata
from collections.abc import Collection

import pandas as pd

from shiftgraph.data.label_parsing import handle_invalid_labels, parse_label_cell
from shiftgraph.data.names import UNKNOWN, canonicalise_names, clean_name
from shiftgraph.data.source_table import complete_columns
from shiftgraph.errors import ShiftgraphError

MAX_NAME_LENGTH = 100


def resolve_class_name(typed_name: str, classes: Collection[str]) -> str:
    """Return the existing class that `typed_name` is a spelling of, or else a valid new name.

    Raises:
        ShiftgraphError: The name is empty, is too long, or would not read back from a table.
    """
    name = clean_name(typed_name)
    if name is None:
        raise ShiftgraphError("A class needs a name. Type one.")
    name = canonicalise_names([name], [*classes, UNKNOWN])[0]
    if name in classes:
        return name
    if len(name) > MAX_NAME_LENGTH:
        raise ShiftgraphError(f"A class name can have {MAX_NAME_LENGTH} characters. Shorten it.")
    if not _can_round_trip(name, classes):
        raise ShiftgraphError(
            f"“{name}” cannot be a class, because it would not be read from labels.csv as one "
            "label. Choose another name."
        )
    return name


def _can_round_trip(name: str, classes: Collection[str]) -> bool:
    """Return whether the table reader takes a cell `name`, beside `classes`, for that one label."""
    has_control_character = any(unicodedata.category(character) == "Cc" for character in name)
    if has_control_character:
        return False
    try:
        handle_invalid_labels(pd.DataFrame({"label": [*classes, name], "path": ""}), ignore=False)
    except ShiftgraphError:
        return False
    return complete_columns({"label": [parse_label_cell(name)]})["label"][0] == name

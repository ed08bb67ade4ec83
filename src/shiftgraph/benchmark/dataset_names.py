"""Maps the domain and class names of a data set's release to those that a protocol uses."""

from collections.abc import Collection
from pathlib import PurePath

import pandas as pd

from shiftgraph.data.names import to_alphanumeric_key
from shiftgraph.errors import ShiftgraphError
from shiftgraph.utils.formatting import format_list

# A protocol's name -> its other spellings in releases and papers, as `to_alphanumeric_key` keys.
_ALIASES = {
    "Art": "artistic",
    "Real World": "real",
    "Caltech": "c",
    "ImageNet": "i",
    "Pascal": "p",
    "Bing": "b",
    "airplanes": "aeroplane airplane",
    "bikes": "bike bicycle",
    "car-side": "car",
    "computer-monitor": "monitor",
    "hummingbird": "bird",
    "motorbikes": "motorbike",
    "people": "person",
    "school-bus": "bus",
    "speed-boat": "boat",
    "wine-bottle": "bottle",
    "back_pack": "backpack",
    "laptop_computer": "laptop",
    "validation": "val real",
    "train": "synthetic",
}


def canonicalise_column(column: pd.Series, expected_names: Collection[str]) -> pd.Series:
    """Return `column` spelled as in `expected_names`. Any other name becomes a missing value.

    Raises:
        ShiftgraphError: One of `expected_names` does not occur in `column`.
    """
    name_by_key = {key: name for name in expected_names for key in _ALIASES.get(name, "").split()}
    name_by_key |= {to_alphanumeric_key(name): name for name in expected_names}
    actual_names = sorted(column.unique())
    renamed = column.map(
        {name: name_by_key.get(to_alphanumeric_key(name)) for name in actual_names}
    )
    if absent_names := sorted(set(expected_names) - set(renamed)):
        raise ShiftgraphError(
            f"This protocol needs the {column.name} names {format_list(absent_names)}, but `data` "
            f"has {format_list(actual_names)}. Check the directory, or use the protocol 'custom'."
        )
    return renamed


def replace_numbered_labels(table: pd.DataFrame) -> pd.DataFrame:
    """Take `domain` and `label` from DOMAIN/CLASS/image paths, if every label is a number.

    Public split lists number their classes. Any other `table` is returned unchanged.
    """
    labels = table["label"].dropna().unique()
    if table["path"].isna().any() or not all(label.isdecimal() for label in labels):
        return table
    # Office-31's release has DOMAIN/images/CLASS.
    directories = [
        [name for name in PurePath(path).parent.parts if name != "images"] for path in table["path"]
    ]
    if any(len(names) < 2 for names in directories):
        return table
    return table.assign(
        domain=[names[-2] for names in directories], label=[names[-1] for names in directories]
    )

"""Conversion between class or domain names and their indices."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from shiftgraph.data.dataframes import to_object_array
from shiftgraph.data.names import UNKNOWN
from shiftgraph.errors import ShiftgraphError

# Negative, so that indexing [*classes, "unknown", None] with a label index decodes it.
UNLABELLED_INDEX = -1
UNKNOWN_INDEX = -2


def build_vocabulary(*name_collections: Iterable[Any]) -> np.ndarray:
    """Return the distinct names other than None, sorted, as an object array.

    Raises:
        ShiftgraphError: If the names mix text and numbers.
    """
    try:
        return to_object_array(sorted(set().union(*name_collections) - {None}))
    except TypeError:
        raise ShiftgraphError("The labels mix names and numbers. Give all as text.") from None


def encode_names(names: Iterable[Any], vocabulary: Iterable[Any]) -> np.ndarray:
    """Return each name's index in `vocabulary`, or -1 if it is absent."""
    return pd.Index(vocabulary, dtype=object).get_indexer(pd.Index(names, dtype=object))


def encode_labels(labels: Iterable[Any], classes: Iterable[Any]) -> np.ndarray:
    """Return each label's index in `classes`, `UNKNOWN_INDEX`, or else `UNLABELLED_INDEX`."""
    names = [*classes, UNKNOWN]
    indices = encode_names(labels, names)
    return np.where(indices == len(names) - 1, UNKNOWN_INDEX, indices)


def decode_labels(label_indices: np.ndarray, classes: Iterable[Any]) -> np.ndarray:
    """Return an object array of class names, "unknown" and None: the inverse of `encode_labels`."""
    return to_object_array([*classes, UNKNOWN, None])[label_indices]

"""Conversions between NumPy arrays and DataFrames of dtype object, where None is a missing value.

Building frames from arrays bypasses pandas' type inference, which would turn None into NaN and
dominate the time of a call on one image.
"""

from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

Columns = dict[str, np.ndarray]


def to_object_array(values: Iterable[Any]) -> np.ndarray:
    """Return a 1-D object array with one element per value, even if the values are arrays."""
    return np.fromiter(values, object)


def to_object_series(values: Iterable[Any], index: pd.Index | None = None) -> pd.Series:
    """Return a Series that holds `values` unconverted."""
    return pd.Series(to_object_array(values), index, dtype=object, copy=False)


def map_cells(transform: Callable[[Any], Any], cells: Iterable[Any]) -> np.ndarray:
    """Return `transform` of each cell, calling it once per distinct string or integer."""
    values = to_object_array(cells)
    # Mixed columns are not memoised: 1, 1.0 and True are equal keys, and lists are unhashable.
    if len(values) > 1 and pd.api.types.infer_dtype(values) in ("string", "integer", "empty"):
        transform = {cell: transform(cell) for cell in set(values)}.get
    return to_object_array(map(transform, values))


def to_columns(table: pd.DataFrame) -> Columns:
    """Return a writable copy of each column of `table`."""
    return dict(zip(table.columns.tolist(), table.to_numpy(object, copy=True).T, strict=True))


def build_object_frame(columns: Columns, index: pd.Index | None = None) -> pd.DataFrame:
    """Return a DataFrame of dtype object from object arrays of equal length."""
    cells = np.array(list(columns.values())).T
    return pd.DataFrame(cells, index, _build_header(*columns).view(), dtype=object, copy=False)


def build_typed_frame(columns: dict[str, Any]) -> pd.DataFrame:
    """Return a DataFrame in which each array keeps its own dtype."""
    row_count = len(next(iter(columns.values())))
    arrays = (
        pd.Index(values, object, copy=False) if values.dtype == object else values
        for values in columns.values()
    )
    frame = pd.DataFrame(dict(enumerate(arrays)), pd.RangeIndex(row_count), copy=False)
    frame.columns = _build_header(*columns).view()
    return frame


@cache
def _build_header(*names: str) -> pd.Index:
    return pd.Index(names)

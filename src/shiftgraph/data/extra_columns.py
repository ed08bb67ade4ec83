"""DATA's own columns, such as a time or a part number, carried through to the results."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from shiftgraph.data.dataframes import map_cells
from shiftgraph.data.names import cell_to_text, to_alphanumeric_key

_ATTRS_KEY = "shiftgraph_extra_columns"
_CLASH_PREFIX = "input_"
_PREDICTION_KEYS = {"verified", "review", "otherlabels"}
_REPEATABLE_KEYS = {"path", "domain", "group"}


@dataclass(frozen=True, eq=False)
class _ExtraColumns:
    """The columns of each source table, indexed by the sample table's `source_row`.

    Attributes:
        merged_rows: For each row that was merged into another, the `source_row` of that other.
    """

    frames: Sequence[pd.DataFrame]
    merged_rows: pd.Series | None = None

    def __deepcopy__(self, memo: object) -> "_ExtraColumns":
        return self  # pandas deep-copies `attrs` in most operations.


def set_extra_columns(table: pd.DataFrame, frames: Sequence[pd.DataFrame]) -> None:
    """Attach `frames`, which are indexed by `source_row`, to a sample table."""
    if frames:
        table.attrs[_ATTRS_KEY] = _ExtraColumns(frames)


def record_merged_rows(table: pd.DataFrame, merged_rows: pd.Series) -> None:
    """Record that each `source_row` in the index of `merged_rows` was merged into its value."""
    if (extra := table.attrs.get(_ATTRS_KEY)) is not None:
        table.attrs[_ATTRS_KEY] = _ExtraColumns(extra.frames, merged_rows)


def get_extra_columns(table: pd.DataFrame) -> pd.DataFrame:
    """Return DATA's columns for each row of a sample table, which may be filtered or reordered.

    The result has `table`'s index, and the original headers, order and values. It omits only
    embeddings, in-memory images and a column that is called `path`.
    """
    extra = table.attrs.get(_ATTRS_KEY)
    if extra is None:
        return pd.DataFrame(index=table.index)
    frames = [frame.set_axis(_make_unique(frame.columns), axis=1) for frame in extra.frames]
    if len(frames) > 1 or extra.merged_rows is not None:
        # Missing rows would otherwise turn integer identifiers into floats.
        frames = [frame.astype(object) for frame in frames]
    columns = frames[0] if len(frames) == 1 else pd.concat(frames)
    if extra.merged_rows is not None:
        target_rows = extra.merged_rows.reindex(columns.index).fillna(columns.index.to_series())
        columns = columns.groupby(target_rows.to_numpy(np.int64)).first()
    source_rows = pd.Index(table["source_row"].to_numpy(np.int64))
    if not source_rows.isin(columns.index).all():
        columns = columns.astype(object)
    return columns.reindex(source_rows).set_axis(table.index)


def join_extra_columns(results: pd.DataFrame, extra_columns: pd.DataFrame) -> pd.DataFrame:
    """Append `extra_columns` to `results`, row by row, without losing either side of a clash.

    A column becomes `input_HEADER` if its header clashes with one of `results`, or describes an
    earlier prediction: an old `verified` beside a new label would make that label ground truth.
    A `domain` or `group` column that only repeats the result's is omitted.
    """
    # Readers ignore case and punctuation, so `Label` clashes with `label`.
    header_by_key = {to_alphanumeric_key(header): header for header in results.columns}
    used_headers = {*results.columns, *extra_columns.columns}
    appended = {}
    for header, values in extra_columns.items():
        key = to_alphanumeric_key(header)
        has_clash = key in header_by_key
        if (
            has_clash
            and key in _REPEATABLE_KEYS
            and _is_redundant_column(values, results[header_by_key[key]])
        ):
            continue
        if has_clash or key in _PREDICTION_KEYS or str(header).startswith("p:"):
            while header in used_headers:
                header = f"{_CLASH_PREFIX}{header}"
            used_headers.add(header)
        if pd.api.types.is_float_dtype(values):
            values = values.astype(object)  # `format_csv` rounds float columns.
        appended[header] = values.set_axis(results.index)
    return pd.concat([results, pd.DataFrame(appended)], axis=1) if appended else results


def _is_redundant_column(values: pd.Series, result_values: pd.Series) -> bool:
    """Return whether each of `values` is empty or equal to the result's."""
    texts = map_cells(cell_to_text, values)
    return bool(((texts == "") | (texts == map_cells(cell_to_text, result_values))).all())


def _make_unique(headers: Sequence[object] | pd.Index) -> list[str]:
    """Return the headers as text, with `.1`, `.2` and so on appended to repeats."""
    unique_headers: dict[str, None] = {}
    for header in map(cell_to_text, headers):
        candidate, repeat_count = header, 0
        while candidate in unique_headers:
            repeat_count += 1
            candidate = f"{header}.{repeat_count}"
        unique_headers[candidate] = None
    return list(unique_headers)

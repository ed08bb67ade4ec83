"""Merges the rows of a sample table that refer to the same file."""

import json
import os
from functools import cache

import pandas as pd

from shiftgraph.data.embeddings import CUSTOM_FEATURES, get_encoder_id
from shiftgraph.data.extra_columns import record_merged_rows
from shiftgraph.errors import ShiftgraphError
from shiftgraph.utils.formatting import format_count
from shiftgraph.utils.progress import logger

_MERGED_COLUMNS = ["domain", "label", "group", "embedding", "digest"]


def merge_duplicate_paths(
    table: pd.DataFrame, ignore_label_conflicts: bool = False
) -> pd.DataFrame:
    """Return one row for each file and domain, with the values that any of its rows supplies.

    Args:
        table: A sample table. The result has a new index from 0.
        ignore_label_conflicts: Make a file with two labels unlabelled, instead of raising.

    Raises:
        ShiftgraphError: A file has two labels or two groups.
    """
    table = table.reset_index(drop=True)
    file_ids = compute_file_ids(table)
    is_duplicate = file_ids.notna() & file_ids.duplicated(keep=False)
    if not is_duplicate.any():
        return table
    duplicates = table[is_duplicate].assign(file_id=file_ids)
    if ignore_label_conflicts:
        duplicates = _remove_conflicting_labels(duplicates)
    for column in ("label", "group"):
        _validate_no_conflicts(duplicates, column)

    merged = duplicates.groupby("file_id")[_MERGED_COLUMNS].transform("first")
    merged["domain"] = duplicates["domain"].where(duplicates["domain"].notna(), merged["domain"])
    table = table.copy()
    table.loc[merged.index, _MERGED_COLUMNS] = merged.astype(object).where(merged.notna(), None)

    source_rows = duplicates["source_row"].astype(int)
    keys = [duplicates["file_id"], merged["domain"]]
    first_source_rows = source_rows.groupby(keys, dropna=False).transform("first")
    is_repeat = pd.concat(keys, axis=1).duplicated()
    table = table.drop(index=is_repeat.index[is_repeat]).reset_index(drop=True)
    merged_rows = first_source_rows[is_repeat].set_axis(source_rows[is_repeat])
    record_merged_rows(table, merged_rows[~merged_rows.index.duplicated()])
    return table


def compute_file_ids(table: pd.DataFrame) -> pd.Series:
    """Return a number that is equal for rows whose paths resolve to the same directory entry.

    It is NaN for a row that identifies no file.
    """
    resolve_directory = cache(os.path.realpath)
    first_indices: dict[tuple[str, str], int] = {}
    split_paths = (os.path.split(path) if path else None for path in table["path"].tolist())
    ids = [
        parts and first_indices.setdefault((resolve_directory(parts[0]), parts[1]), index)
        for index, parts in enumerate(split_paths)
    ]
    file_ids = pd.Series(ids, table.index, dtype=float)
    if get_encoder_id(table) != CUSTOM_FEATURES:
        return file_ids
    # Beside custom features a path is only an annotation, which different samples may share.
    has_features = table["embedding"].notna()
    return file_ids.mask(has_features & file_ids.where(has_features).duplicated(keep=False))


def _remove_conflicting_labels(duplicates: pd.DataFrame) -> pd.DataFrame:
    has_conflict = duplicates.groupby("file_id")["label"].transform("nunique") > 1
    if has_conflict.any():
        conflicts = duplicates[has_conflict]
        example = conflicts[conflicts["file_id"] == conflicts["file_id"].iloc[0]]
        logger.warning(
            "Reading %s with several labels as unlabelled, such as %s: %s.",
            format_count(conflicts["file_id"].nunique(), "image"),
            example["path"].iloc[0],
            json.dumps(sorted(set(example["label"].dropna())), ensure_ascii=False),
        )
    return duplicates.assign(label=duplicates["label"].mask(has_conflict, None))


def _validate_no_conflicts(duplicates: pd.DataFrame, column: str) -> None:
    has_conflict = duplicates.groupby("file_id")[column].nunique() > 1
    if has_conflict.any():
        rows = duplicates[duplicates["file_id"] == has_conflict.idxmax()]
        first, second = rows[column].dropna().unique()[:2]
        alternative = ", or pass `ignore_odd_labels=True` to read it as unlabelled"
        raise ShiftgraphError(
            f"{rows['path'].iloc[0]} has two {column}s, '{first}' and '{second}' "
            f"({format_count(has_conflict.sum(), 'such file')}). Keep one {column} for each file"
            f"{alternative if column == 'label' else ''}."
        )

"""The files inside an image directory that describe its images."""

import os
from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd

from shiftgraph.data.formats.camtrap_dp import DESCRIPTOR_NAME
from shiftgraph.data.formats.files import read_table_file
from shiftgraph.data.formats.megadetector import DetectorOutput, may_be_megadetector
from shiftgraph.data.image_tree import ImageTree
from shiftgraph.data.layout import CLASS
from shiftgraph.data.manifest import read_manifest
from shiftgraph.data.options import ReadContext
from shiftgraph.data.source_table import COLUMNS, SourceTable
from shiftgraph.imaging.loading import read_file_start

# File name -> the format's name and the header of its path column.
_METADATA_FORMATS = {
    "metadata.csv": ("a Hugging Face directory", "file_name"),
    "metadata.jsonl": ("a Hugging Face directory", "file_name"),
    "metadata.parquet": ("a Hugging Face directory", "file_name"),
    "_classes.csv": ("a Roboflow directory", "filename"),
}
_MAX_JSON_FILES_PER_DIRECTORY = 8  # More are per-image sidecar files, and too many to open.


def read_metadata_tables(tree: ImageTree, context: ReadContext) -> list[SourceTable]:
    """Read the Hugging Face, Roboflow and Camtrap DP tables in `tree`.

    None are read if the caller has said that the directories give the classes.
    """
    if context.top_level == "classes" or CLASS in (context.layout or ()):
        return []
    tables = []
    for path, parts in tree.listing.files:
        if parts[-1] == DESCRIPTOR_NAME and b"camtrap" in read_file_start(path).lower():
            tables.append(read_manifest(read_table_file(path, context), path, context))
        elif parts[-1] in _METADATA_FORMATS:
            format_name, path_header = _METADATA_FORMATS[parts[-1]]
            first_line = read_file_start(path).partition(b"\n")[0].replace(b"\0", b"")  # UTF-16
            if not path.endswith(".parquet") and path_header.encode() not in first_line:
                continue  # An unrelated file with the same name.
            raw = read_table_file(path, context)
            if path_header in raw.frame:
                raw = replace(raw, format_name=format_name, header_by_role={"path": path_header})
                tables.append(read_manifest(raw, path, context))
    return tables


def read_detections(tree: ImageTree, context: ReadContext) -> list[DetectorOutput]:
    """Read the MegaDetector files in `tree`."""
    files = [(path, parts) for path, parts in tree.listing.files if path.lower().endswith(".json")]
    file_counts = Counter(parts[:-1] for _, parts in files)
    context = replace(context, columns={})
    detections = []
    for path, parts in files:
        is_sidecar = file_counts[parts[:-1]] > _MAX_JSON_FILES_PER_DIRECTORY
        if not is_sidecar and may_be_megadetector(read_file_start(path)):
            detections += read_manifest(read_table_file(path, context), path, context).detections
    return detections


def join_metadata(directory: SourceTable, tables: list[SourceTable]) -> SourceTable:
    """Return the rows of `tables`, followed by the images of `directory` that they omit.

    A listed image takes any name that its table does not give from its directory.
    """
    columns = {name: np.concatenate([table.columns[name] for table in tables]) for name in COLUMNS}
    index_by_path = {
        os.path.normpath(path): index for index, path in enumerate(directory.columns["path"])
    }
    indices = np.array([index_by_path.get(os.path.normpath(path), -1) for path in columns["path"]])
    for name in ("domain", "label", "group"):
        is_gap = pd.isna(columns[name]) & (indices >= 0)
        columns[name][is_gap] = directory.columns[name][indices[is_gap]]

    omitted = np.setdiff1d(np.arange(len(index_by_path)), indices)
    for name in COLUMNS:
        columns[name] = np.concatenate([columns[name], directory.columns[name][omitted]])
    columns["source_row"] = np.arange(len(columns["path"])).astype(object)
    extra_frames = [
        table.extra_columns.iloc[table.columns["source_row"].astype(int)]
        for table in tables
        if table.extra_columns is not None
    ]
    extra_frames = [frame.loc[:, ~frame.columns.duplicated()] for frame in extra_frames]
    return SourceTable(
        name=directory.name,
        columns=columns,
        description=tables[0].description,
        headers=[header for table in tables for header in table.headers],
        extra_columns=pd.concat(extra_frames, ignore_index=True),
    )

"""Reads each argument of DATA as a `SourceTable`, according to its type."""

import os
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from PIL import Image

from shiftgraph.data.column_inference import find_columns
from shiftgraph.data.directory_reader import read_directory
from shiftgraph.data.formats.files import TABLE_SUFFIXES, read_table_file
from shiftgraph.data.formats.raw_table import RawTable
from shiftgraph.data.image_tree import ImageTree
from shiftgraph.data.manifest import read_manifest
from shiftgraph.data.names import clean_name
from shiftgraph.data.options import ReadContext
from shiftgraph.data.source_table import SourceTable, complete_columns
from shiftgraph.errors import ShiftgraphError, build_not_found_error
from shiftgraph.imaging.crops import get_file_path
from shiftgraph.imaging.loading import has_image_extension, is_image_file
from shiftgraph.utils.formatting import format_count
from shiftgraph.utils.progress import logger
from shiftgraph.utils.remote_storage import get_path_type, is_url

Source: TypeAlias = str | os.PathLike[str] | pd.DataFrame | Image.Image | np.ndarray
Data: TypeAlias = Source | Iterable[Source]

SITE_SUFFIX = ".site"  # A file of one site's statistics, which only `fit` and `adapt` accept.


def read_sources(data: Data, context: ReadContext) -> list[SourceTable]:
    """Return a table for each argument in `data`, in order. Consecutive images form one."""
    if (
        context.image_directory is not None
        and get_path_type(context.image_directory) != "directory"
    ):
        raise _build_missing_path_error(context.image_directory, "directory")
    opened: list[SourceTable | ImageTree] = []
    for are_images, run in groupby(flatten_sources(data), _is_single_image):
        if are_images:
            opened.append(_read_images(list(run)))
        else:
            opened += (_open_source(source, context) for source in run)
    if context.layout is not None and not any(isinstance(source, ImageTree) for source in opened):
        logger.warning("`layout=` describes directories, and `data` has none.")

    # Beside other sources, a detector's file only annotates their images and adds none.
    detector_files = [
        source for source in opened if isinstance(source, SourceTable) and source.detections
    ]
    if len(detector_files) == len(opened):
        detector_files = []
    opened = [source for source in opened if not any(source is file for file in detector_files)]
    tables = _read_directories(opened, context)
    for detector_file in detector_files:
        tables[0].detections += detector_file.detections

    _validate_requested_columns(tables, context)
    name_by_location = _shorten_locations({table.location for table in tables if table.location})
    for table in tables:
        table.columns["source"][:] = clean_name(name_by_location.get(table.location or ""))
    return tables


def flatten_sources(data: Data) -> list[Any]:
    """Return the sources in `data`, which is one source or a nested iterable of them."""
    is_image_array = isinstance(data, np.ndarray) and data.ndim in (2, 3)
    if is_image_array or isinstance(data, str | os.PathLike | pd.DataFrame | Image.Image):
        return [data]
    if not isinstance(data, Iterable):
        raise ShiftgraphError(
            f"Cannot read data from {type(data).__name__}. Pass a directory, a table, a DataFrame, "
            "an image, or a list of them."
        )
    sources = [source for item in data for source in flatten_sources(item)]
    if not sources:
        raise ShiftgraphError("There are no images in an empty list. Pass at least one.")
    return sources


def _is_single_image(source: Any) -> bool:
    if not isinstance(source, str | os.PathLike):
        return not isinstance(source, pd.DataFrame)
    path = os.path.expanduser(source)
    if is_url(path) and has_image_extension(path):  # Saves a request.
        return True
    return _get_suffix(path) not in TABLE_SUFFIXES and get_path_type(path) != "directory"


def _get_suffix(path: str) -> str:
    """Return the extension in lower case. It is several times faster than `Path.suffix`."""
    return os.path.splitext(path)[1].lower()


def _open_source(source: Any, context: ReadContext) -> SourceTable | ImageTree:
    if isinstance(source, pd.DataFrame):
        return read_manifest(RawTable(source), None, context)
    path = os.path.expanduser(source)
    if (path_type := get_path_type(path)) is None:
        raise _build_missing_path_error(path)
    if path_type == "directory":
        return ImageTree.scan(path)
    return read_manifest(read_table_file(path, context), path, context)


def _read_directories(
    sources: list[SourceTable | ImageTree], context: ReadContext
) -> list[SourceTable]:
    """Convert each tree to a table, using the names of the less ambiguous sources as evidence."""

    def get_ambiguity(index: int) -> int:
        source = sources[index]
        return 0 if isinstance(source, SourceTable) else 2 if source.depth == 1 else 1

    context = replace(context, is_standalone=context.is_standalone and len(sources) == 1)
    has_trees = any(isinstance(source, ImageTree) for source in sources)
    tables = {}
    for index in sorted(range(len(sources)), key=get_ambiguity):
        source = sources[index]
        table = source if isinstance(source, SourceTable) else read_directory(source, context)
        tables[index] = table
        if has_trees:
            vocabulary = replace(
                context.vocabulary,
                classes=context.vocabulary.classes | set(filter(None, table.columns["label"])),
                domains=context.vocabulary.domains | set(filter(None, table.columns["domain"])),
            )
            context = replace(context, vocabulary=vocabulary)
    return [tables[index] for index in range(len(sources))]


def _read_images(images: list[Any]) -> SourceTable:
    paths = [
        os.path.expanduser(image) if isinstance(image, str | os.PathLike) else None
        for image in images
    ]
    for path in map(get_file_path, filter(None, paths)):
        if (suffix := _get_suffix(path)) == SITE_SUFFIX:
            raise ShiftgraphError(f"{path} holds no images. Only `fit` and `adapt` can use it.")
        # One missing file among several becomes a row with an error. A mistyped directory raises.
        if (len(paths) == 1 or not suffix) and get_path_type(path) is None:
            raise _build_missing_path_error(path)
        if len(paths) == 1 and not is_image_file(path):
            raise ShiftgraphError(
                f"{path} is neither an image nor a table. Pass a directory, an image, or a .csv, "
                ".tsv, .xlsx, .txt, .json, .jsonl or .parquet file."
            )
    in_memory = [None if path else image for path, image in zip(paths, images, strict=True)]
    name = paths[0] if len(paths) == 1 and paths[0] else format_count(len(paths), "input")
    return SourceTable(name, complete_columns({"path": paths, "image": in_memory}), "single images")


def _validate_requested_columns(tables: list[SourceTable], context: ReadContext) -> None:
    """Raise if a header in the `columns` option is in none of the tables."""
    headers = [header for table in tables for header in table.headers]
    for requested in filter(None, context.columns.values()):
        if not find_columns(requested, headers):
            hint = "" if headers else "`columns=` is for tables, and `data` has none."
            raise build_not_found_error("column", requested, headers, hint)


def _shorten_locations(locations: set[str], level: int = 1) -> dict[str, str]:
    """Name each location by its last component or, on a collision, by the nearest that differs.

    `level` is the component to compare, counted from the end.
    """
    locations_by_name = defaultdict(set)
    for location in locations:
        locations_by_name["".join(Path(location).parts[-level:][:1])].add(location)
    names: dict[str, str] = {}
    for name, colliding in locations_by_name.items():
        if len(colliding) == 1 or level > max(len(Path(path).parts) for path in colliding):
            names |= dict.fromkeys(colliding, name)
            continue
        # a/x/t, b/x/t, a/y/t and b/y/t must not become a, b, a and b.
        suffix = f"/{name}" if level > 1 and len(locations_by_name) > 1 else ""
        parent_names = _shorten_locations(colliding, level + 1)
        names |= {location: parent + suffix for location, parent in parent_names.items()}
    return names


def _build_missing_path_error(path: str, category: str = "file or directory") -> ShiftgraphError:
    parent = Path(path).parent
    siblings = parent.iterdir() if parent.is_dir() else []
    return build_not_found_error(category, path, siblings, "Check the path.")

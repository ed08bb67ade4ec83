"""Resolves the paths and ids in a table to image files."""

import filecmp
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable
from pathlib import PurePosixPath

from shiftgraph.data.directory_scan import PathParts, scan_directory
from shiftgraph.data.formats.label_studio import UPLOAD_PREFIX, get_stored_name
from shiftgraph.errors import ShiftgraphError
from shiftgraph.imaging.crops import get_file_path
from shiftgraph.imaging.loading import has_image_extension
from shiftgraph.utils.remote_storage import is_url, join_path

_MAX_SEARCH_DEPTH = 2  # Directories between a table and its images, without the `images` option.


def resolve_paths(
    cells: list[str], table_directory: str, image_directory: str | None, search_missing: bool
) -> list[str | None]:
    """Return the path that each cell refers to, or None for an empty cell.

    Paths are relative to `image_directory`, or else to `table_directory`. An id without an image
    extension is searched for below that directory. With `image_directory` or `search_missing`, so
    is every missing file. A file that is not found keeps its literal path.

    Raises:
        ShiftgraphError: A cell matches two different files, or two cells match one file.
    """
    base = table_directory if image_directory is None else image_directory
    always_search = search_missing or image_directory is not None
    paths, search_keys = [], {}
    for cell in cells:
        stored_name = get_stored_name(cell)
        path = join_cell_path(base, stored_name or cell)
        paths.append(path)
        if path is None or not (always_search or stored_name or not has_image_extension(path)):
            continue
        is_remote = is_url(cell.strip()) and not stored_name and image_directory is None
        if not is_remote and not os.path.isfile(get_file_path(path)):
            name = get_file_path((stored_name or cell).strip()).replace("\\", "/")
            search_keys[cell] = _normalise_parts(PurePosixPath(name).parts)
    if not search_keys or base.startswith(("http://", "https://")):  # HTTP has no listing.
        return paths

    max_depth = None
    if image_directory is None:
        max_depth = _MAX_SEARCH_DEPTH + max(map(len, search_keys.values())) - 1
    matches = _search_files(search_keys, scan_directory(base, max_depth).files)
    return [
        matches[cell] + cell.strip().removeprefix(get_file_path(cell.strip()))
        if cell in matches
        else path
        for cell, path in zip(cells, paths, strict=True)
    ]


def join_cell_path(base: str, cell: str) -> str | None:
    """Join `cell` to `base`: literally if that file exists, or else stripped and with `/`."""
    stripped = cell.strip()
    if is_url(stripped):
        return stripped
    cleaned = stripped.replace("\\", "/")
    if cleaned.startswith("~"):
        cleaned = os.path.expanduser(cleaned)
    if cleaned != cell and stripped and os.path.exists(join_path(base, cell)):
        cleaned = cell
    if not cleaned:
        return None
    return join_path(base, cleaned) if base else cleaned


def prefer_existing_path(path: str | None, cell: str) -> str | None:
    """Return `cell` itself if it is a file relative to the working directory, and `path` is not."""
    if path is None or path == cell or os.path.isfile(get_file_path(path)):
        return path
    return cell if os.path.isfile(get_file_path(cell)) else path


class _FileIndex:
    """Finds image files by a suffix of their path, with or without the extension."""

    def __init__(self, files: list[tuple[str, PathParts]], transform: Callable[[str], str]) -> None:
        """`transform` is applied to each normalised file name before it is indexed."""
        self._by_path: dict[PathParts, list[str]] = defaultdict(list)
        self._by_suffix: dict[PathParts, list[str]] = defaultdict(list)
        for path, parts in files:
            if has_image_extension(path):
                *directories, name = _normalise_parts(parts)
                name = transform(name)
                for key in ((*directories, name), (*directories, os.path.splitext(name)[0])):
                    self._by_path[key].append(path)
                    for start in range(len(key)):
                        self._by_suffix[key[start:]].append(path)

    def find(self, key: PathParts) -> list[str]:
        """Return the files whose path ends with `key`, or else those whose path `key` ends with."""
        if files := self._by_path.get(key) or self._by_suffix.get(key):
            return files
        matches = (self._by_path.get(key[start:]) for start in range(len(key)))
        return next(filter(None, matches), [])


def _search_files(keys: dict[str, PathParts], files: list[tuple[str, PathParts]]) -> dict[str, str]:
    """Return the file for each cell in `keys` that has one."""
    index = _FileIndex(files, str)
    upload_index = None
    matches = {}
    first_match_by_file: dict[str, tuple[str, PathParts]] = {}
    for cell, key in keys.items():
        if not key:
            continue
        original_key = (*key[:-1], UPLOAD_PREFIX.sub("", key[-1]))
        candidates = index.find(key) or index.find(original_key)
        if not candidates and original_key != key:
            upload_index = upload_index or _FileIndex(files, _sanitise_upload_name)
            candidates = upload_index.find(original_key)
        if not candidates:
            continue
        matches[cell] = _select_file(cell, candidates)
        file_cell = get_file_path(cell)
        other_cell, other_key = first_match_by_file.setdefault(matches[cell], (file_cell, key))
        if other_key != key:
            raise ShiftgraphError(
                f"Both '{other_cell}' and '{file_cell}' lead to {matches[cell]}. Pass the "
                "directory that holds both as `images=`, or write their paths in full."
            )
    return matches


def _select_file(cell: str, candidates: list[str]) -> str:
    """Return the first candidate, provided that the others are copies of it."""
    for other in candidates[1:]:
        if is_url(other) or not filecmp.cmp(candidates[0], other, shallow=False):
            raise ShiftgraphError(
                f"'{cell}' could be {candidates[0]} or {other}. Pass the right directory as "
                "`images=`, or write the path in full."
            )
    return candidates[0]


def _normalise_parts(parts: PathParts) -> PathParts:
    """Remove the differences that another file system or an upload introduces."""
    return tuple(
        re.sub(r"\s", "_", unicodedata.normalize("NFC", part)).casefold() for part in parts
    )


def _sanitise_upload_name(name: str) -> str:
    """Delete the punctuation that Label Studio deletes from an uploaded file's name."""
    return re.sub(r"[^-\w.]", "", name)

"""Lists the files below a directory, local or remote, without hidden and system files."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from shiftgraph.utils.remote_storage import is_url, list_remote_files

PathParts = tuple[str, ...]  # The components of a path, relative to the scanned directory.

_IGNORED_NAMES = {
    "#recycle",
    "$recycle.bin",
    "@eadir",
    "__macosx",
    "__pycache__",
    "desktop.ini",
    "dicomdir",
    "lost+found",
    "system volume information",
    "thumbs.db",
}
_HIDDEN_NAME = re.compile(r"\.(?!\d)")  # ".22 LR" is a calibre, and so a plausible class.


@dataclass
class DirectoryListing:
    """The result of `scan_directory`, in sorted order.

    Attributes:
        files: The full path and the relative components of each file.
        directories: Every directory that was entered. Object stores have none.
        hidden_directories: The paths of the hidden directories, which were not entered.
    """

    files: list[tuple[str, PathParts]] = field(default_factory=list)
    directories: list[PathParts] = field(default_factory=list)
    hidden_directories: list[str] = field(default_factory=list)


def scan_directory(root: str, max_depth: int | None = None) -> DirectoryListing:
    """List `root` recursively, following symbolic links except those to an ancestor.

    With `max_depth`, a local scan descends that many levels and skips unreadable directories.
    """
    listing = DirectoryListing()
    if is_url(root):
        files = list_remote_files(root)
        listing.files = [(url, parts) for url, parts in files if not any(map(_is_ignored, parts))]
        return listing

    def visit(directory: str, parts: PathParts, ancestors: frozenset[str]) -> None:
        real_path = os.path.realpath(directory)
        if any(Path(ancestor).is_relative_to(real_path) for ancestor in ancestors):
            return
        listing.directories.append(parts)
        for name in sorted(os.listdir(directory or ".")):
            path = os.path.join(directory, name)
            if not os.path.isdir(path):
                if not _is_ignored(name):
                    listing.files.append((path, (*parts, name)))
            elif _HIDDEN_NAME.match(name):
                listing.hidden_directories.append(path)
            elif not _is_ignored(name) and _should_enter(path, len(parts), max_depth):
                visit(path, (*parts, name), ancestors | {real_path})

    visit(root, (), frozenset())
    return listing


def _should_enter(directory: str, depth: int, max_depth: int | None) -> bool:
    return max_depth is None or (depth < max_depth and os.access(directory, os.R_OK | os.X_OK))


def _is_ignored(name: str) -> bool:
    return _HIDDEN_NAME.match(name) is not None or name.casefold() in _IGNORED_NAMES

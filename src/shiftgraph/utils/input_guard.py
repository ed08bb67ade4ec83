"""Prevents a call from overwriting a file that it reads.

A call that writes a file runs inside `protect_inputs(output_path)`. Every reader reports its files
to `register_inputs`, which raises if one of them is that output. Files are compared by device and
inode, so the spelling of a path and links make no difference.
"""

import os
import posixpath
import stat
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from shiftgraph.errors import ShiftgraphError

_LOCAL_URL_PREFIXES = ("file://", "local://")
_CANONICAL_URL_SCHEMES = {"s3a": "s3", "gcs": "gs", "abfs": "az"}

# (file identity, path as given) of each existing output of the calls in progress.
_outputs: ContextVar[tuple[tuple[Hashable, str], ...]] = ContextVar("outputs", default=())


@contextmanager
def protect_inputs(*output_paths: str | os.PathLike[str] | None) -> Iterator[None]:
    """Within the block, make `register_inputs` raise for any of `output_paths`. None is ignored."""
    outputs = list(_outputs.get())
    for path in (os.fspath(path) for path in output_paths if path):
        # `missing/../a.csv` cannot be opened, but it is written as `a.csv`.
        resolved_path = path if "://" in path else os.path.realpath(os.path.expanduser(path))
        if (identity := _get_file_identity(resolved_path)) is not None:
            outputs.append((identity, path))
    token = _outputs.set(tuple(outputs))
    try:
        yield
    finally:
        _outputs.reset(token)


def register_inputs(input_paths: Iterable[str | os.PathLike[str] | None]) -> None:
    """Declare files that the current call reads. Costs nothing unless an output already exists.

    Raises:
        ShiftgraphError: One of `input_paths` is an output of an enclosing `protect_inputs`.
    """
    output_by_identity = dict(_outputs.get())
    if not output_by_identity:
        return
    for path in (os.fspath(path) for path in input_paths if path):
        if (output_path := output_by_identity.get(_get_file_identity(path))) is not None:
            alias = "" if path == output_path else f" ({path})"
            raise ShiftgraphError(
                f"The output {output_path} is also an input{alias}, which would be lost. "
                "Choose another output file."
            )


def _get_file_identity(path: str) -> Hashable | None:
    """Return a key that is equal for all paths to one file, or None if no regular file is there."""
    scheme, separator, remainder = path.partition("://")
    if path.startswith(_LOCAL_URL_PREFIXES):
        path = remainder
    elif separator and scheme.isalnum():
        return _CANONICAL_URL_SCHEMES.get(scheme, scheme), posixpath.normpath(remainder)
    path = os.path.expanduser(path)
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    if not stat.S_ISREG(status.st_mode):
        return None
    if status.st_ino == 0:  # Some Windows network drives have no inode numbers.
        return os.path.normcase(os.path.realpath(path))
    return status.st_dev, status.st_ino

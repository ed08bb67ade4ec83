"""Writes a file completely or not at all, even if the process is killed or the disk fills."""

import errno
import glob
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from secrets import token_hex
from tempfile import TemporaryDirectory

from shiftgraph.errors import ShiftgraphError
from shiftgraph.utils.file_lock import LockTimeoutError, hold_file_lock
from shiftgraph.utils.file_names import truncate_file_name
from shiftgraph.utils.remote_storage import is_url, upload_file, validate_upload

PathOrUrl = str | os.PathLike[str]

TEMPORARY_SUFFIX = ".partial"
_LOCK_SUFFIX = ".lock"
_TOKEN_BYTES = 4

# Windows error codes. Renaming onto an open file gives either of the first two.
_ERROR_ACCESS_DENIED = 5
_ERROR_SHARING_VIOLATION = 32
_ERROR_LOCK_VIOLATION = 33
_ERROR_FILENAME_EXCED_RANGE = 206
# Virus scanners and search indexers on Windows keep a file open for a moment.
_RENAME_RETRY_DELAYS_SECONDS = (0.05, 0.2, 0.5)


class FileInUseError(ShiftgraphError):
    """Another program, typically Excel on Windows, has the output file open."""


def validate_output_file(destination: PathOrUrl) -> None:
    """Raise `ShiftgraphError` if `destination` cannot be written. Call it before any long work."""
    if is_url(destination):
        validate_upload(str(destination))
        return
    path = Path(destination).expanduser()
    if os.path.isdir(path):
        raise ShiftgraphError(f"{path} is a directory. Give the name of a file to write.")
    if not _is_special_file(path):
        validate_output_directory(path.parent)


def validate_output_directory(directory: Path) -> None:
    """Raise `ShiftgraphError` unless `directory` is writable, or can be created."""
    directory = directory.absolute()
    existing_path = next(filter(os.path.exists, (directory, *directory.parents)), None)
    if existing_path is None:  # A Windows drive or network share that is not connected.
        raise ShiftgraphError(f"There is no drive {directory.anchor}. Check the path.")
    if not existing_path.is_dir() or not os.access(existing_path, os.W_OK):
        raise ShiftgraphError(f"{existing_path} is not a writable directory. Choose another.")


def resolve_local_directory(directory: PathOrUrl) -> Path:
    """Return a model's `directory` with `~` expanded.

    A URL raises `ShiftgraphError`, because an object store cannot replace several files atomically.
    """
    if is_url(directory):
        raise ShiftgraphError(
            f"A model must be in a local directory, not at {directory}. "
            "Give a local directory, and copy it to or from there."
        )
    return Path(directory).expanduser()


@contextmanager
def write_atomically(
    destination: PathOrUrl, like: Path | None = None, *, remove_abandoned: bool = True
) -> Iterator[Path]:
    """Yield a temporary path to write, and then rename it to `destination`, or upload it.

    Args:
        destination: A local path or a URL. Missing parent directories are created.
        like: A file whose owner and permissions to copy. By default, the replaced file.
        remove_abandoned: Delete the temporary files that killed processes left for `destination`.
            This lists the directory, so pass False when writing very many files into one.

    Raises:
        FileInUseError: Another program has `destination` open, on Windows.
        ShiftgraphError: The write failed for another reason. `destination` is unchanged.
    """
    if is_url(destination):
        with TemporaryDirectory() as directory:
            yield Path(directory, "output")
            upload_file(Path(directory, "output"), str(destination))
        return
    validate_output_file(destination)
    path = Path(destination).expanduser()
    if _is_special_file(path):
        yield path
        return
    path = Path(os.path.realpath(path))
    prefix = f".{truncate_file_name(path.name)}."
    temporary_path = path.with_name(f"{prefix}{token_hex(_TOKEN_BYTES)}{TEMPORARY_SUFFIX}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if remove_abandoned:
            _remove_abandoned_files(path.parent, prefix)
        # The lock tells other writers that the temporary file is not abandoned.
        with hold_file_lock(_get_lock_path(temporary_path), 0):
            template = next((file for file in (like, path) if file and file.exists()), None)
            if template:
                temporary_path.touch(0o600)  # Private until it has the template's permissions.
            yield temporary_path
            _sync_to_disk(temporary_path)
            if template:
                _copy_permissions(template, temporary_path)
            _rename_with_retries(temporary_path, path)
    except OSError as error:
        raise build_write_error(path, error) from error
    finally:
        _remove_temporary_file(temporary_path)


def build_write_error(path: Path, error: OSError) -> ShiftgraphError:
    """Return an error that names why writing `path` failed, and the remedy for that cause."""
    if _is_file_in_use(error):
        return FileInUseError(
            f"Could not replace {path}: it is open in another program, such as Excel, or is "
            "read-only. It is unchanged. Close it and try again."
        )
    windows_code = getattr(error, "winerror", None)
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        hint = "Free some space, or choose another directory."
    elif error.errno == errno.ENAMETOOLONG or windows_code == _ERROR_FILENAME_EXCED_RANGE:
        hint = "Choose a shorter path."
    elif error.errno == errno.ENOENT:  # Its directory was just created, so this is MAX_PATH.
        hint = "Choose a shorter path: by default Windows allows 260 characters."
    elif error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
        hint = "Check its permissions, or choose another directory."
    else:
        hint = "Choose another path."
    return ShiftgraphError(
        f"Could not write {path}: {error.strerror or error}. Any earlier version is unchanged. "
        f"{hint}"
    )


def _is_special_file(path: Path) -> bool:
    """Return whether `path` is a pipe or a device, which must be written and not replaced."""
    return os.path.exists(path) and not os.path.isfile(path)


def _is_file_in_use(error: OSError) -> bool:
    windows_code = getattr(error, "winerror", None)
    is_rename = error.filename2 is not None
    return windows_code in (_ERROR_SHARING_VIOLATION, _ERROR_LOCK_VIOLATION) or (
        is_rename and windows_code == _ERROR_ACCESS_DENIED
    )


def _rename_with_retries(source: Path, target: Path) -> None:
    for delay_seconds in _RENAME_RETRY_DELAYS_SECONDS:
        try:
            return os.replace(source, target)
        except OSError as error:
            if not _is_file_in_use(error):
                raise
            time.sleep(delay_seconds)
    os.replace(source, target)


def _sync_to_disk(path: Path) -> None:
    with path.open("rb+") as file:  # Windows requires write access.
        try:
            os.fsync(file.fileno())
        except OSError as error:  # Some FUSE and SMB mounts do not implement it.
            if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS):
                raise


def _copy_permissions(source: Path, target: Path) -> None:
    """Copy the group, owner and mode, as far as the user and the file system allow."""
    if hasattr(os, "chown"):
        status = source.stat()
        for user_id, group_id in ((-1, status.st_gid), (status.st_uid, -1)):
            # EPERM without privilege, and EINVAL for an id that a container does not map.
            with suppress(OSError):
                os.chown(target, user_id, group_id)
    with suppress(OSError):  # Some network drives have no modes.
        shutil.copymode(source, target)


def _get_lock_path(temporary_path: Path) -> Path:
    return Path(f"{temporary_path}{_LOCK_SUFFIX}")


def _remove_abandoned_files(directory: Path, prefix: str) -> None:
    token_pattern = "[0-9a-f]" * (2 * _TOKEN_BYTES)
    for temporary_path in directory.glob(f"{glob.escape(prefix)}{token_pattern}{TEMPORARY_SUFFIX}"):
        with suppress(LockTimeoutError, OSError):
            with hold_file_lock(_get_lock_path(temporary_path), 0):
                pass  # The lock was free, so its writer has ended.
            _remove_temporary_file(temporary_path)


def _remove_temporary_file(temporary_path: Path) -> None:
    for path in (temporary_path, _get_lock_path(temporary_path)):
        with suppress(OSError):
            path.unlink()

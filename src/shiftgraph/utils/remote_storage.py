"""Access to URLs such as s3://bucket/key through fsspec, with retries."""

import errno
import os
import posixpath
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from secrets import token_hex
from tempfile import TemporaryDirectory
from typing import Any, Literal, TypeVar

from shiftgraph.errors import ShiftgraphError
from shiftgraph.utils.file_names import sanitise_file_name
from shiftgraph.utils.input_guard import register_inputs

Response = TypeVar("Response")

MAX_CONCURRENT_REQUESTS = 16
# These retries are in addition to those of the fsspec driver.
_RETRY_DELAYS_SECONDS = (0.5, 2.0, 6.0)
_THROTTLED_RETRY_DELAYS_SECONDS = (*_RETRY_DELAYS_SECONDS, 15.0, 30.0)
_URL_PATTERN = re.compile(r"[a-z][a-z0-9+]+://")
_BUCKET_PATTERN = re.compile(r"(s3a?|gc?s|az|abfs)://[^/]+")


class StorageError(ShiftgraphError):
    """The storage service denied or failed a request. Unlike an unreadable image, this is fatal."""


def is_url(path: object) -> bool:
    return isinstance(path, str) and _URL_PATTERN.match(path) is not None


def to_absolute_path(path: str) -> str:
    return path if is_url(path) else os.path.abspath(path)


def join_path(directory: str, name: str) -> str:
    """Join like `os.path.join`, but never put a Windows backslash in a URL."""
    return (posixpath if is_url(directory) else os.path).join(directory, name)


def get_path_type(path: str) -> Literal["directory", "file"] | None:
    """Return what is at a local path or URL, or None if nothing is."""
    if not is_url(path):
        if os.path.isdir(path):
            return "directory"
        return "file" if os.path.exists(path) else None
    if path.startswith("http") and path.endswith("/"):  # An index page of links.
        return "directory"
    try:
        return _request_with_retries(path, lambda file_system: file_system.info(path)["type"])
    except FileNotFoundError:
        return None


def download_bytes(url: str, first_bytes: int | None = None) -> bytes:
    """Return the content of `url`, or only its `first_bytes` bytes."""

    def download(file_system: Any) -> bytes:
        if first_bytes is None:
            return file_system.cat_file(url)
        if file_system.size(url) == 0:  # A range request for an empty object is an error.
            return b""
        return file_system.cat_file(url, start=0, end=first_bytes)

    return _request_with_retries(url, download)


@contextmanager
def open_local_copy(path: str) -> Iterator[Path]:
    """Yield a local path to read: `path` itself, or a temporary download if it is a URL."""
    register_inputs([path])
    if not is_url(path):
        yield Path(path)
        return
    with TemporaryDirectory() as directory:
        remote_path = PurePosixPath(path)
        local_path = Path(directory, sanitise_file_name(remote_path.stem) + remote_path.suffix)
        _request_with_retries(path, lambda file_system: file_system.get_file(path, str(local_path)))
        yield local_path


def list_remote_files(url: str) -> list[tuple[str, tuple[str, ...]]]:
    """Return (URL, path components relative to `url`) for each file below `url`, sorted."""
    root, names = _request_with_retries(
        url, lambda file_system: (file_system.info(url)["name"], file_system.find(url))
    )
    # A bucket's web console represents a directory by an empty object whose key ends in a slash.
    paths = (PurePosixPath(name).relative_to(root) for name in names if not name.endswith("/"))
    return [(join_path(url, str(path)), path.parts) for path in sorted(paths)]


def validate_upload(url: str) -> None:
    """Raise `ShiftgraphError` if `url` cannot be written.

    Only a write proves write permission, so this creates and deletes an empty hidden file.
    """
    bucket = _BUCKET_PATTERN.match(url)
    with suppress(StorageError):  # Credentials with write permission may lack list permission.
        if bucket and get_path_type(bucket[0]) is None:
            raise ShiftgraphError(f"There is no bucket for {url}. Check its name, or create it.")
    probe_url = join_path(posixpath.dirname(url), f".shiftgraph-{token_hex(4)}")
    _request_write(url, lambda file_system: file_system.pipe_file(probe_url, b""))
    with suppress(Exception):  # They may lack delete permission too.
        _get_file_system(url).rm_file(probe_url)


def upload_file(local_path: Path, url: str) -> None:
    _request_write(url, lambda file_system: file_system.put_file(str(local_path), url))


def _request_write(url: str, request: Callable[[Any], object]) -> None:
    try:
        _request_with_retries(url, request)
    except FileNotFoundError:
        raise StorageError(
            f"There is no directory for {url}. Check its name, or create it."
        ) from None


def _get_file_system(url: str) -> Any:
    import fsspec

    options: dict[str, Any] = {}
    if _BUCKET_PATTERN.match(url):
        # A cached listing lasts as long as the process, and hides the files added after it.
        options["use_listings_cache"] = False
    if url.startswith("s3"):
        # Otherwise s3fs first requests each file's size, to decide whether to download in parts.
        options["max_concurrency"] = 1
    try:
        return fsspec.core.url_to_fs(url, **options)[0]
    except (ImportError, ValueError) as error:
        raise StorageError(f"Cannot reach {url} ({error}). Install fsspec's driver.") from error


def _request_with_retries(url: str, request: Callable[[Any], Response]) -> Response:
    """Return `request(file system of url)`, retrying transient failures.

    Raises:
        FileNotFoundError: There is no such file.
        StorageError: Any other failure.
    """
    file_system = _get_file_system(url)
    retry_count = 0
    while True:
        try:
            return request(file_system)
        except Exception as error:  # Each driver raises its own client library's exceptions.
            cause: BaseException = error
            # The HTTP driver wraps every failure in FileNotFoundError.
            if url.startswith("http") and isinstance(error, FileNotFoundError):
                cause = error.__cause__ or error
            delays_seconds = _get_retry_delays(url, cause)
            if retry_count >= len(delays_seconds):
                raise StorageError(
                    f"The request for {url} failed ({str(cause) or type(cause).__name__}). Check "
                    "the address, or run again later: the embeddings computed so far are cached."
                ) from error
            time.sleep(delays_seconds[retry_count])
            retry_count += 1


def _get_retry_delays(url: str, error: BaseException) -> tuple[float, ...]:
    """Return the retry schedule for `error`. Raise if the file is missing or access is denied."""
    http_status = getattr(error, "status", None)
    if isinstance(error, FileNotFoundError | IsADirectoryError) or http_status in (404, 410):
        raise FileNotFoundError(url) from error
    is_denied = isinstance(error, PermissionError) or http_status in (401, 403)
    if is_denied or "Credential" in type(error).__name__:
        raise StorageError(
            f"Access to {url} was denied ({error}). Check the credentials and their permissions."
        ) from error
    if isinstance(error, ValueError | NotImplementedError):
        return ()
    is_throttled = http_status in (429, 503) or getattr(error, "errno", None) == errno.EBUSY
    return _THROTTLED_RETRY_DELAYS_SECONDS if is_throttled else _RETRY_DELAYS_SECONDS

"""An inter-process lock that also works on file systems without `flock`."""

import errno
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from shiftgraph.errors import ShiftgraphError

MARKER_SUFFIX = ".marker"
_LOCKING_UNSUPPORTED_ERRNOS = (errno.ENOLCK, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP)


class LockTimeoutError(ShiftgraphError):
    """Another process holds the lock."""


@contextmanager
def hold_file_lock(
    lock_path: Path, timeout_seconds: float, timeout_message: str = ""
) -> Iterator[None]:
    """Hold an exclusive lock on `lock_path`, which the operating system releases after a kill.

    Where the file system cannot lock, such as NFS without its lock daemon, the lock is instead the
    exclusive creation of the file `lock_path` + `MARKER_SUFFIX`, which is deleted on release.

    Args:
        lock_path: The lock file. Its directory must exist.
        timeout_seconds: How long to wait for another holder. 0 tries once.
        timeout_message: The message of the `LockTimeoutError`.

    Raises:
        LockTimeoutError: The lock was not free within `timeout_seconds`.
    """
    from filelock import FileLock, SoftFileLock, Timeout  # Slow to import: it loads asyncio.

    message = timeout_message or f"Another process holds {lock_path}. Try again."
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(lock_path, timeout=timeout_seconds))
        except Timeout:
            raise LockTimeoutError(message) from None
        except (OSError, NotImplementedError) as error:  # Older filelock converts ENOSYS.
            if isinstance(error, OSError) and error.errno not in _LOCKING_UNSUPPORTED_ERRNOS:
                raise
            marker_path = f"{lock_path}{MARKER_SUFFIX}"
            try:
                stack.enter_context(SoftFileLock(marker_path, timeout=timeout_seconds))
            except Timeout:
                hint = f"If that process has ended, delete {marker_path}."
                raise LockTimeoutError(f"{message} {hint}") from None
        yield

import errno
import os

import pytest

from shiftgraph.utils.file_lock import LockTimeoutError, hold_file_lock

fcntl = pytest.importorskip("fcntl")


def make_flock_fail(monkeypatch, error_number):
    def flock(*_):
        raise OSError(error_number, os.strerror(error_number))

    monkeypatch.setattr(fcntl, "flock", flock)


@pytest.mark.parametrize("error_number", [None, errno.ENOLCK, errno.EOPNOTSUPP])
def test_lock_is_exclusive_until_released(tmp_path, monkeypatch, error_number):
    if error_number is not None:
        make_flock_fail(monkeypatch, error_number)
    lock_path = tmp_path / ".lock"
    expected_message = "^Busy.$" if error_number is None else r"delete .*\.lock\.marker"
    with (
        hold_file_lock(lock_path, 0),
        pytest.raises(LockTimeoutError, match=expected_message),
        hold_file_lock(lock_path, 0, "Busy."),
    ):
        pass
    with hold_file_lock(lock_path, 0):
        pass
    assert not list(tmp_path.glob("*.marker"))


def test_lock_propagates_other_errors(tmp_path, monkeypatch):
    make_flock_fail(monkeypatch, errno.EIO)
    with pytest.raises(OSError, match="Input/output"), hold_file_lock(tmp_path / ".lock", 0):
        pass

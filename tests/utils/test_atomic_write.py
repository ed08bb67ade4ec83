"""Atomic writes, including failures of other platforms, which are injected."""

import errno
import os
import subprocess
import sys
from stat import S_IMODE

import pytest

from shiftgraph.errors import ShiftgraphError
from shiftgraph.utils import atomic_write
from shiftgraph.utils.atomic_write import FileInUseError, write_atomically

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files")

PAUSED_WRITER_SCRIPT = """
import sys
from shiftgraph.utils.atomic_write import write_atomically
with write_atomically(sys.argv[1]) as temporary_path:
    temporary_path.write_text("half")
    print("ready", flush=True)
    input()
"""


@pytest.fixture
def output(tmp_path):
    path = tmp_path / "a[1].csv"
    path.write_text("old")
    return path


def write_text(path, text="new"):
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text)


def make_failing_function(error_number, windows_code=None):
    def fail(*paths, **_):
        error = OSError(error_number, os.strerror(error_number), paths[0], None, paths[-1])
        error.winerror = windows_code
        raise error

    return fail


def test_write_removes_temporary_files_only_of_dead_writers(output, tmp_path):
    command = [sys.executable, "-c", PAUSED_WRITER_SCRIPT, output]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        assert writer.stdout.readline().strip() == b"ready"
        write_text(output)
        assert len(list(tmp_path.glob(".*.partial"))) == 1
        writer.kill()
    write_text(output)
    assert os.listdir(tmp_path) == [output.name]


@posix_only
def test_write_preserves_mode_and_keeps_temporary_file_private(output):
    output.chmod(0o640)
    with write_atomically(output) as temporary_path:
        temporary_path.write_text("secret")
        assert S_IMODE(temporary_path.stat().st_mode) == 0o600
    assert S_IMODE(output.stat().st_mode) == 0o640


@pytest.mark.parametrize(
    ("function", "error_number"),
    [
        pytest.param("os.chown", errno.EINVAL, marks=posix_only),
        pytest.param("os.chown", errno.EPERM, marks=posix_only),
        pytest.param("fcntl.flock", errno.ENOLCK, marks=posix_only),
        ("os.chmod", errno.ENOTSUP),
        ("os.fsync", errno.EINVAL),
    ],
)
def test_write_tolerates_unsupported_operations(output, monkeypatch, function, error_number):
    monkeypatch.setattr(function, make_failing_function(error_number))
    write_text(output)
    assert output.read_text() == "new"
    assert os.listdir(output.parent) == [output.name]


def test_write_works_without_chown(output, monkeypatch):
    monkeypatch.delattr(os, "chown", raising=False)
    write_text(output)
    assert output.read_text() == "new"


@pytest.mark.parametrize("windows_code", [5, 32])
def test_write_names_a_file_that_is_open_on_windows(output, monkeypatch, windows_code):
    monkeypatch.setattr(atomic_write, "_RENAME_RETRY_DELAYS_SECONDS", (0, 0))
    monkeypatch.setattr(os, "replace", make_failing_function(errno.EACCES, windows_code))
    with pytest.raises(FileInUseError, match="open in another program") as error_info:
        write_text(output)
    assert str(output) in str(error_info.value)
    assert "space" not in str(error_info.value)
    assert output.read_text() == "old"
    assert os.listdir(output.parent) == [output.name]


def test_write_retries_while_a_virus_scanner_has_the_file_open(output, monkeypatch):
    attempts = iter([make_failing_function(errno.EACCES, 32), os.replace])
    monkeypatch.setattr(os, "replace", lambda *paths: next(attempts)(*paths))
    write_text(output)
    assert output.read_text() == "new"


@pytest.mark.parametrize(
    ("error_number", "hint"),
    [
        (errno.ENOSPC, "Free some space"),
        (errno.EROFS, "permissions"),
        (errno.ENAMETOOLONG, "shorter path"),
        (errno.ENOENT, "260 characters"),
        (errno.EIO, "another path"),
    ],
)
def test_write_error_gives_the_hint_for_its_cause(output, monkeypatch, error_number, hint):
    monkeypatch.setattr(os, "fsync", make_failing_function(error_number))
    with pytest.raises(ShiftgraphError, match=hint):
        write_text(output)
    assert output.read_text() == "old"


@posix_only
def test_write_accepts_the_longest_file_name_and_explains_a_longer_one(tmp_path):
    write_text(tmp_path / ("n" * 255))
    with pytest.raises(ShiftgraphError, match="shorter path"):
        write_text(tmp_path / ("n" * 256))
    assert os.listdir(tmp_path) == ["n" * 255]


@posix_only
def test_write_does_not_replace_a_device():
    with write_atomically(os.devnull) as path:
        assert str(path) == os.devnull

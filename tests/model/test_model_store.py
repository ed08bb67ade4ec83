"""Model directories under concurrent writers, readers and killed processes."""

import errno
import signal
import subprocess
import sys
from pathlib import Path
from stat import S_IMODE

import numpy as np
import pytest
from helpers import SyntheticDomains, make_embedding_table

import shiftgraph as sg

from .assertions import read_all_bytes

DOMAINS = SyntheticDomains(feature_count=8)
TEST_TABLE = make_embedding_table(DOMAINS.draw(2, a="AB"))


def draw_site(site):
    return make_embedding_table(DOMAINS.draw(3, **{site: "A"}))


@pytest.fixture
def directory(tmp_path):
    sg.fit(make_embedding_table(DOMAINS.draw(6, a="AB"))).save(tmp_path / "model")
    return tmp_path / "model"


def start_python(code, *arguments):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-c", code, *map(str, arguments)], **pipes)


WRITER_SCRIPT = """
import sys
import numpy as np, pandas as pd, shiftgraph as sg
directory, name = sys.argv[1:]
def draw_site(suffix):
    features = list(np.random.normal(size=(2, 8)))
    return pd.DataFrame({"embedding": features, "label": "A", "domain": f"{name}{suffix}"})
sg.load(directory).adapt(draw_site("warm-up"))
print(flush=True)
input()
for index in range(8):
    try:
        sg.load(directory).adapt(draw_site(index)).save(directory)
        print(f"{name}{index}")
    except sg.ShiftgraphError as error:
        assert "has changed since" in str(error), error
"""


def test_concurrent_updates_are_never_lost_and_readers_see_whole_models(directory):
    writers = [start_python(WRITER_SCRIPT, directory, name) for name in "xy"]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        print(file=writer.stdin, flush=True)
    while any(writer.poll() is None for writer in writers):
        assert len(sg.load(directory).predict(TEST_TABLE)) == len(TEST_TABLE)
    saved_sites = [site for writer in writers for site in writer.communicate()[0].split()]
    assert [writer.returncode for writer in writers] == [0, 0]
    assert len(saved_sites) >= 8
    assert sg.load(directory).domains == sorted(["a", *saved_sites])


def test_save_rejects_sibling_update_and_accepts_chain_of_updates(directory):
    model = sg.load(directory)
    first, sibling = model.adapt(draw_site("b")), model.adapt(draw_site("c"))
    second = first.adapt(draw_site("d"))
    first.save(directory)
    with pytest.raises(sg.ShiftgraphError, match="has changed since"):
        sibling.save(directory)
    second.save(directory)
    second.save(directory)
    assert (sg.load(directory).domains, sg.load(directory).version) == ([*"abd"], second.version)
    sibling.save(directory, overwrite=True)
    assert sg.load(directory).domains == [*"ac"]


@pytest.mark.parametrize("update", ["adapt", "with_policy", "none"])
def test_fitted_model_cannot_undo_later_forget(table, update, tmp_path):
    model = sg.fit(table)
    model.save(tmp_path)
    reduced = sg.load(tmp_path).forget(group="p3")
    reduced.save(tmp_path)
    stale_model = {
        "adapt": lambda: model.adapt(table[:1].assign(label="B")),
        "with_policy": lambda: model.with_policy(mix="even"),
        "none": lambda: model,
    }[update]()
    with pytest.raises(sg.ShiftgraphError, match="has changed since"):
        stale_model.save(tmp_path)
    assert sg.load(tmp_path).version == reduced.version


def test_policies_of_one_model_and_new_fits_may_replace_each_other(table, tmp_path):
    model = sg.fit(table)
    for replacement in (model.with_policy(mix="even"), model, sg.fit(table[1:])):
        replacement.save(tmp_path)
        assert sg.load(tmp_path).version == replacement.version


def test_retried_forget_deletes_what_interrupted_save_left(table, tmp_path, monkeypatch):
    trace = table["embedding"][table["group"] == "p3"].iloc[0].astype(np.float32).tobytes()
    sg.fit(table).save(tmp_path)
    unlink = Path.unlink

    def interrupt_deletion_of_part(path, missing_ok=False):
        if path.suffix == ".safetensors":
            raise KeyboardInterrupt
        unlink(path, missing_ok)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "unlink", interrupt_deletion_of_part)
        sg.load(tmp_path).forget(group="p3").save(tmp_path)
    assert trace in read_all_bytes(tmp_path)
    with pytest.raises(sg.ShiftgraphError, match="nothing to forget"):
        sg.load(tmp_path).forget(group="p3")
    assert trace not in read_all_bytes(tmp_path)


HANGING_SAVE_SCRIPT = """
import os, sys, time
import shiftgraph as sg
model, fsync = sg.load(sys.argv[1]).forget(domain="b"), os.fsync
def hang_on_manifest(descriptor):
    fsync(descriptor)
    if any(name.startswith(".model.json") for name in os.listdir(sys.argv[1])):
        print(flush=True)
        time.sleep(600)
os.fsync = hang_on_manifest
model.save(sys.argv[1])
"""


def test_killed_save_keeps_old_model_and_next_save_cleans_up(directory):
    sg.load(directory).adapt(draw_site("b")).save(directory)
    with start_python(HANGING_SAVE_SCRIPT, directory) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGKILL)
    assert list(directory.glob(".*.partial"))
    model = sg.load(directory)
    assert model.domains == [*"ab"]
    model.save(directory)
    assert sorted(file.name[:6] for file in directory.iterdir()) == [".lock", "method", "model."]


def test_full_disk_keeps_old_model(directory, monkeypatch):
    write_bytes = Path.write_bytes

    def fail_on_manifest(path, content):
        if "model.json" not in path.name:
            return write_bytes(path, content)
        write_bytes(path, content[:9])
        raise OSError(errno.ENOSPC, "No space left on device")

    adapted = sg.load(directory).adapt(draw_site("b"))
    monkeypatch.setattr(Path, "write_bytes", fail_on_manifest)
    with pytest.raises(sg.ShiftgraphError, match="No space left"):
        adapted.save(directory)
    assert sg.load(directory).domains == ["a"]


@pytest.mark.parametrize("file_name", ["notes.txt", "model.json"])
def test_save_never_replaces_other_files(directory, tmp_path, file_name):
    (other_directory := tmp_path / "other").mkdir()
    (other_directory / file_name).write_text("{}")
    for path in (other_directory, other_directory / file_name):
        with pytest.raises(sg.ShiftgraphError, match="not a shiftgraph model"):
            sg.load(directory).save(path)
    assert [file.read_text() for file in other_directory.iterdir()] == ["{}"]


def test_save_keeps_users_files_and_permissions(directory):
    (directory / "notes.txt").write_text("mine")
    for file in directory.iterdir():
        file.chmod(0o600)
    sg.load(directory).adapt(TEST_TABLE).save(directory)
    assert (directory / "notes.txt").read_text() == "mine"
    assert [S_IMODE(file.stat().st_mode) for file in directory.iterdir()] == [0o600] * 4


def test_lock_file_is_writable_by_all_who_may_save(directory, tmp_path):
    (tmp_path / "team").mkdir()
    (tmp_path / "team").chmod(0o770)
    sg.load(directory).save(tmp_path / "team")
    assert S_IMODE((tmp_path / "team" / ".lock").stat().st_mode) == 0o660

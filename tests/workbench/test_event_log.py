"""The format of workbench.sqlite. Never edit tests/released/workbench-1, which 0.3.0 wrote."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import get_args

import numpy as np
import pandas as pd
import pytest

from shiftgraph import ShiftgraphError
from shiftgraph.workbench.event_log import EventLog
from shiftgraph.workbench.events import LabelEvent, LabelSource, RenameEvent
from workbench.client import open_client

RELEASED_DIRECTORY = Path(__file__).parents[1] / "released" / "workbench-1"


@pytest.fixture
def released_output(tmp_path):
    return shutil.copytree(RELEASED_DIRECTORY / "output", tmp_path / "released")


def query(path, statement):
    with closing(sqlite3.connect(path)) as connection:
        return connection.execute(statement).fetchall()


def test_released_log_restores_labels_classes_and_groups(
    released_output, tiny_encoder, disable_training
):
    expected = json.loads((RELEASED_DIRECTORY / "expected.json").read_text())
    expected_table = pd.read_csv(released_output / "labels.csv").drop(columns="path")
    with open_client(
        RELEASED_DIRECTORY / "images", released_output, encoder=tiny_encoder
    ) as client:
        client.wait_until_idle()
        images = {image["name"].replace("\\", "/"): image for image in client.find_images()}
        assert {name: image["label"] for name, image in images.items()} == expected["labels"]
        assert [name for name in images if images[name]["is_blind_tested"]] == expected["checked"]
        assert list(client.get_class_counts()) == expected["classes"]
        assert client.post("undo").json()["description"] == "Labelled 1 image “fern”"
        client.post("redo")
    assert pd.read_csv(released_output / "labels.csv").drop(columns="path").equals(expected_table)
    assert not list(released_output.glob("*edited*"))


def test_released_log_restores_labels_of_custom_features(released_output, disable_training):
    table = pd.DataFrame({"embedding": list(np.arange(12, dtype=np.float32).reshape(3, 4))})
    with open_client(table, released_output) as client:
        assert [image["label"] for image in client.find_images()] == [None, "moss", None]


def test_append_event_writes_exactly_what_the_release_wrote(released_output, tmp_path):
    released_path, new_path = released_output / "workbench.sqlite", tmp_path / "new.sqlite"
    with closing(EventLog(released_path)) as released_log, closing(EventLog(new_path)) as new_log:
        events = list(released_log.read_events().values())
        for event in events:
            new_log.append_event(event)
    label_events = [event for event in events if isinstance(event, LabelEvent)]
    sources = {record.source for event in label_events for record in event.records}
    assert sources == set(get_args(LabelSource)) and RenameEvent("fern", "bracken") in events
    for statement in (
        "SELECT action FROM actions WHERE NOT undone ORDER BY id",
        "SELECT sql FROM sqlite_master",
        "PRAGMA user_version",
    ):
        assert query(new_path, statement) == query(released_path, statement)


def test_event_log_rejects_newer_format(released_output):
    query(released_output / "workbench.sqlite", "PRAGMA user_version = 2")
    with pytest.raises(ShiftgraphError, match="from a newer shiftgraph"):
        EventLog(released_output / "workbench.sqlite")


def test_full_disk_changes_no_label(client):
    connection = client.session.output_directory.event_log._connection
    connection.execute("PRAGMA max_page_count = 1")
    message = client.assign_label(client.find_images(), "red").json()["detail"]
    assert "Not saved" in message and "disk is full" in message and not client.get_class_counts()
    connection.execute("PRAGMA max_page_count = 1000")
    assert client.assign_label(client.find_images(), "red").status_code == 200


def test_deleted_log_is_reported(client, output_directory):
    (output_directory / "workbench.sqlite").unlink()
    assert "is missing" in client.assign_label(client.find_images(), "red").json()["detail"]

"""Label transactions, through the requests that the page sends."""

import shutil
from threading import Event

import numpy as np
import pytest
from helpers import make_image

from shiftgraph.data.loading import load_training_samples
from shiftgraph.workbench.dataset import ImageDataset
from workbench.client import TIMEOUT_SECONDS, open_client, wait_until

pytestmark = pytest.mark.usefixtures("disable_training")


@pytest.fixture
def reopen(output_directory, tiny_encoder):
    return lambda data: open_client(data, output_directory, encoder=tiny_encoder)


@pytest.fixture
def read_saved_labels(output_directory):
    def read():
        table = load_training_samples(output_directory / "labels.csv")
        return dict(zip(table["path"], table["label"], strict=True))

    return read


def test_labels_are_saved_while_embedding(
    image_directory, output_directory, reopen, read_saved_labels, monkeypatch
):
    may_embed, embed_images = Event(), ImageDataset.embed_images
    monkeypatch.setattr(
        ImageDataset,
        "embed_images",
        lambda *arguments: may_embed.wait(TIMEOUT_SECONDS) and embed_images(*arguments),
    )
    with reopen(image_directory) as client:
        assert client.post("next", skipped_ids=[]).json() == {"task": None, "is_pending": True}
        response = client.assign_label(client.find_images(text="red"), "red")
        assert response.json()["status"]["processed_count"] == 0
        wait_until((output_directory / "labels.csv").exists)
        may_embed.set()
        assert client.wait_until_idle()["processed_count"] == 36
        assert len(read_saved_labels()) == 12


def test_labels_follow_moved_files_and_wait_for_missing_ones(
    image_directory, tmp_path, reopen, read_saved_labels
):
    with reopen(image_directory) as client:
        client.assign_label(client.find_images(text="red"), "red")
    moved_directory = image_directory.rename(tmp_path / "moved")
    replaced_path = moved_directory / "a/unlabelled/red-0.png"
    renamed_path = replaced_path.rename(moved_directory / "b/unlabelled/renamed.png")
    make_image("blue", np.random.default_rng(1)).save(replaced_path)
    removed_path = (moved_directory / "a/unlabelled/red-1.png").rename(tmp_path / "removed.png")
    with reopen(moved_directory) as client:
        assert "no longer holds 1 image" in client.wait_until_idle()["warnings"][0]
        labels = read_saved_labels()
        assert len(labels) == 11 and str(renamed_path) in labels
        assert str(replaced_path) not in labels
    shutil.move(removed_path, moved_directory / "a/unlabelled")
    with reopen(moved_directory) as client:
        assert not client.wait_until_idle()["warnings"] and len(read_saved_labels()) == 12


def test_undo_redo_rename_and_merge_persist_across_restart(train_directory, reopen):
    with reopen(train_directory) as client:
        client.wait_until_idle()
        client.assign_label(client.find_images(state="unlabelled")[:2], "pink")
        assert client.rename_class("red", "GREEN").status_code == 409
        client.rename_class("red", "GREEN", allow_merge=True)
        client.rename_class("blue", "Blue")
        client.assign_label(client.find_images(state="unlabelled")[:1], "red")
        assert client.get_class_counts() == {"Blue": 8, "green": 32, "pink": 2, "red": 1}
        assert [entry["index"] for entry in client.get("status")["classes"]] == [0, 1, 3, 4]
        for endpoint in ("undo", "undo", "redo"):
            client.post(endpoint)
    with reopen(train_directory) as client:
        client.wait_until_idle()
        assert client.get_class_counts() == {"Blue": 8, "green": 32, "pink": 2}
        client.post("undo")
        client.post("undo")
        assert client.get_class_counts() == {"blue": 8, "green": 16, "red": 16, "pink": 2}


def test_class_has_one_spelling(image_directory, reopen):
    with reopen(image_directory) as client:
        spellings = ["spring", " Spring", "SPRING."]
        for image, spelling in zip(client.find_images(), spellings, strict=False):
            client.assign_label([image], spelling)
        assert client.get_class_counts() == {"spring": 3}
    (image_directory / "a/Spring").mkdir()
    make_image("red", np.random.default_rng(1)).save(image_directory / "a/Spring/new.png")
    with reopen(image_directory) as client:
        client.wait_until_idle()
        assert client.get_class_counts() == {"Spring": 4}


def test_class_name_is_rejected_or_round_trips(client, output_directory, read_saved_labels):
    valid = ["=1+1", 'a,"b"', "007", "1.0", "NA", "-", "<b>", "猫", "'=x", "a;b", "../up", "TRUE"]
    invalid = [
        "",
        " ",
        "Unlabelled",
        "?",
        "#N/A",
        "['a']",
        "a\0b",
        "x" * 101,
        "007|NA",
        "2024-01-05",
    ]
    for image, name in zip(client.find_images(), valid + invalid, strict=False):
        assert client.assign_label([image], name).status_code == (200 if name in valid else 409), (
            name
        )
    client.wait_until_idle()
    assert list(read_saved_labels().values()) == valid
    assert "'=1+1" in (output_directory / "labels.csv").read_text("utf-8")


def test_change_based_on_stale_label_is_rejected(client):
    stale_images = client.find_images(text="red")
    client.assign_label(stale_images[-1:], "red")
    assert "another tab" in client.assign_label(stale_images, "pink").json()["detail"]
    client.rename_class("red", "crimson")
    assert client.assign_label(stale_images[:1], "red", "accepted").status_code == 409
    assert client.get_class_counts() == {"crimson": 1}


def test_duplicate_files_share_a_label(image_directory, reopen):
    (image_directory / "a/red").mkdir()
    shutil.copy(image_directory / "b/unlabelled/red-0.png", image_directory / "a/red/copy.png")
    with reopen(image_directory) as client:
        client.wait_until_idle()
        assert client.get_class_counts() == {"red": 2}
        client.assign_label(client.find_images(text="copy"), "pink")
        assert client.get_class_counts() == {"pink": 2}

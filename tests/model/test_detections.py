"""Predictions for the boxes in a MegaDetector file."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import make_image
from PIL import Image

import shiftgraph as sg

LEFT_HALF, RIGHT_HALF = [0, 0, 0.5, 1], [0.5, 0, 0.5, 1]
BOXES_BY_FILE = {"0.png": [], "1.png": [LEFT_HALF], "2.png": [], "3.png": [LEFT_HALF, RIGHT_HALF]}


@pytest.fixture
def frames(tmp_path):
    """Four frames that are red on the left and blue on the right, and their detector file."""
    rng, directory = np.random.default_rng(0), tmp_path / "frames"
    directory.mkdir()
    entries = []
    for name, boxes in BOXES_BY_FILE.items():
        halves = [np.asarray(make_image(colour, rng)) for colour in ("red", "blue")]
        Image.fromarray(np.hstack(halves)).save(directory / name)
        detections = [{"category": "1", "conf": 0.9, "bbox": box} for box in boxes]
        entries.append({"file": name, "detections": detections})
    content = {
        "info": {"format_version": "1.4"},
        "detection_categories": {"1": "animal"},
        "images": entries,
    }
    (directory / "md.json").write_text(json.dumps(content))
    return directory


def test_predict_classifies_crops_and_labels_other_frames_empty(model, frames):
    predictions = model.predict(frames / "md.json", "a", probabilities=True)
    assert list(predictions["closest"]) == ["empty", "red", "empty", "red", "blue"]
    empty_frame = predictions.loc[0, ["label", "confidence", "unknown_score", "p:red"]]
    assert list(empty_frame) == ["empty", 1, 0, 0]


def test_by_group_does_not_let_empty_frames_outvote_a_crop(model, frames):
    paths = [str(frames / name) for name in BOXES_BY_FILE]
    table = pd.DataFrame({"path": paths, "group": ["none", "one", "one", "two"]})
    groups = model.predict([table, frames / "md.json"], "a", by_group=True).set_index("group")
    assert list(groups["closest"][["none", "one"]]) == ["empty", "red"]
    assert list(groups["review"][["none", "one", "two"]]) == [False, False, True]


def test_sort_copies_whole_frames(model, frames, tmp_path):
    predictions = model.predict(frames / "md.json", "a", sort_into=tmp_path / "sorted")
    copies = list((tmp_path / "sorted").glob("*/*"))
    names = ["0.png", "1.png", "2.png", "3.png", "3.png"]
    expected = set(zip(predictions["label"], names, strict=True))
    assert {(path.parent.name, path.name) for path in copies} == expected
    assert all(path.read_bytes() == (frames / path.name).read_bytes() for path in copies)


def test_evaluate_scores_empty_frames_as_a_class(model, frames):
    paths = [str(frames / name) for name in ("0.png", "1.png", "2.png")]
    table = pd.DataFrame({"path": paths, "label": ["empty", "red", "blue"]})
    result = model.evaluate([table, frames / "md.json"], "a")
    assert result["confusion"]["empty"] == {"empty": 1}
    assert result["confusion"]["blue"] == {"empty": 1}


def test_count_and_report_accept_empty_frames(model, frames, tmp_path):
    counts = model.count(frames / "md.json", "a").set_index("label")
    assert counts.loc["empty", "share"] == pytest.approx(0.5)
    table = pd.DataFrame({"path": [str(frames / "0.png"), str(frames / "1.png")]})
    data = [table.assign(label=["empty", "red"]), frames / "md.json"]
    sg.write_report(model, data, tmp_path / "report.html", domain="a")
    assert "empty" in (tmp_path / "report.html").read_text("utf-8")


def test_count_takes_frames_without_a_detection_as_empty(model, frames):
    counts = model.count(frames / "md.json", "a").set_index("label")["images"]
    assert counts.to_dict() == {"blue": 1, "green": 0, "red": 2, "empty": 2}


def test_model_of_crops_warns_about_data_without_detections(model, frames, tmp_path, caplog):
    model.adapt(frames / "md.json", "a").save(tmp_path / "model")
    crop_model = sg.load(tmp_path / "model")
    crop_model.predict(frames / "md.json", "a")
    model.predict(frames / "1.png", "a")
    assert "trained on a detector's crops" not in caplog.text
    crop_model.predict(frames / "1.png", "a")
    assert "trained on a detector's crops" in caplog.text


def test_embeddings_file_keeps_the_empty_frames(model, frames, tmp_path):
    sg.embed(frames / "md.json", encoder=model.encoder, output=tmp_path / "frames.parquet")
    predictions = model.predict(tmp_path / "frames.parquet", "a")
    assert list(predictions["closest"]) == ["empty", "red", "empty", "red", "blue"]
    assert "no_detection" not in predictions

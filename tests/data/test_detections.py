"""MegaDetector's boxes turn frames into crops."""

import numpy as np
import pandas as pd
import pytest
from helpers import create_empty_files, make_image

import shiftgraph as sg
from shiftgraph.data.extra_columns import get_extra_columns
from shiftgraph.data.loading import load_samples, load_training_samples

from .table_files import get_rows, write_file

LEFT, RIGHT = [0, 0, 0.5, 1], [0.5, 0, 0.5, 1]
LEFT_CROP, RIGHT_CROP = "#xywh=percent:0,0,50,100", "#xywh=percent:50,0,50,100"


def make_detection(box, confidence=0.9, category="1"):
    return {"category": category, "conf": confidence, "bbox": box}


def write_detections(directory, detections_by_file, name="md.json", **fields):
    images = [{"file": file, "detections": boxes} for file, boxes in detections_by_file.items()]
    return write_file(
        directory, {"images": images, "detection_categories": {"1": "animal"}, **fields}, name
    )


@pytest.fixture
def survey(tmp_path):
    detections = {
        "fox/1.jpg": [make_detection(LEFT, 0.5, category="3"), make_detection(RIGHT)],
        "fox/2.jpg": [],
        "unlabelled\\3.jpg": [make_detection(LEFT, 0.1)],
        "unlabelled/4.jpg": None,  # The detector failed.
    }
    create_empty_files(tmp_path, *(file.replace("\\", "/") for file in detections))
    write_detections(tmp_path, detections)
    return tmp_path


def test_detector_file_in_directory_replaces_frames_with_crops(survey, caplog):
    table = load_training_samples(survey)
    assert get_rows(table, "path", "label", "no_detection", root=survey) == [
        (f"fox/1.jpg{RIGHT_CROP}", "fox", None),
        (f"fox/1.jpg{LEFT_CROP}", None, None),  # A vehicle beside the fox.
        ("fox/2.jpg", "fox", True),  # A person's label overrides the detector.
        ("unlabelled/3.jpg", "empty", True),
        ("unlabelled/4.jpg", None, None),
    ]
    assert list(table["group"]) == [f"{survey}/fox/1.jpg"] * 2 + [None] * 3
    assert "do not cover 1 image" in caplog.text


def test_detector_does_not_supply_labels_to_score_against(survey):
    assert "empty" not in set(load_samples(survey, purpose="score")["label"])


def test_detector_file_lists_frames_alone_and_annotates_beside_table(survey):
    assert len(load_samples(survey / "md.json")) == 5
    labels = write_file(survey, "path,label,time\nfox/1.jpg,wolf,09:00\n")
    table = load_training_samples([survey / "md.json", labels])
    assert get_rows(table, "domain", "label") == [("default", "wolf"), ("default", None)]
    assert list(get_extra_columns(table)["time"]) == ["09:00"] * 2


def test_threshold_comes_from_option_then_from_file(tmp_path):
    create_empty_files(tmp_path, "1.jpg")
    detections = {"1.jpg": [make_detection(LEFT, 0.9), make_detection(RIGHT, 0.5)]}
    write_detections(
        tmp_path, detections, info={"detector_metadata": {"typical_detection_threshold": 0.8}}
    )
    assert len(load_samples(tmp_path)) == 1
    assert len(load_samples(tmp_path, detection_threshold=0.5)) == 2
    with pytest.raises(sg.ShiftgraphError, match="between 0 and 1"):
        load_samples(tmp_path, detection_threshold=80)


def test_conflicting_or_invalid_detector_files_are_rejected(survey):
    other = write_detections(survey, {"fox/2.jpg": [make_detection(LEFT)]}, "other.json")
    with pytest.raises(sg.ShiftgraphError, match="Two detector results differ"):
        load_samples(survey)
    write_detections(survey, {"fox/2.jpg": [make_detection([10, 10, 200, 100])]}, other.name)
    with pytest.raises(sg.ShiftgraphError, match="not in fractions"):
        load_samples(other)


def test_table_of_crops_is_found_after_images_move(tmp_path):
    create_empty_files(tmp_path, "photos/north/1.jpg")
    frame = pd.DataFrame(
        {"path": [f"D:/survey/north/1.jpg{crop}" for crop in (LEFT_CROP, RIGHT_CROP)]}
    )
    table = load_training_samples(frame, images=tmp_path / "photos")
    assert get_rows(table, "path", root=tmp_path) == [
        (f"photos/north/1.jpg{crop}",) for crop in (LEFT_CROP, RIGHT_CROP)
    ]


def test_predict_classifies_each_crop_and_calls_other_frames_empty(model, tmp_path):
    rng = np.random.default_rng(0)
    frame = make_image("red", rng, size=(48, 20))
    frame.paste(make_image("blue", rng), (24, 0))
    frame.save(tmp_path / "1.png")
    make_image("red", rng).save(tmp_path / "2.png")
    write_detections(
        tmp_path, {"1.png": [make_detection(LEFT), make_detection(RIGHT, 0.8)], "2.png": []}
    )
    predictions = model.predict(tmp_path, "a")
    assert list(predictions["closest"]) == ["red", "blue", "empty"]
    assert predictions["label"][2] == "empty"

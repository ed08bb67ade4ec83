"""A prediction is not a label until a person verifies it."""

import pandas as pd
import pytest
from helpers import create_empty_files

import shiftgraph as sg
from shiftgraph.data.csv_export import write_csv
from shiftgraph.data.loading import load_samples

from .table_files import write_file

PREDICTIONS = pd.DataFrame(
    {
        "path": ["1.jpg", "2.jpg"],
        "label": ["cat", "dog"],
        "closest": ["cat", "dog"],
        "confidence": [0.9, 0.6],
        "unknown_score": [0.1, 0.2],
    }
)
EXPECTED_ERROR = r"holds a model's predictions.*Write true in a column called 'verified'"


def test_fit_adapt_and_evaluate_reject_output_of_predict(model, holdout_directory, tmp_path):
    predictions = model.predict(holdout_directory)
    write_csv(predictions, tmp_path / "predictions.csv")
    for data in (predictions, tmp_path / "predictions.csv"):
        for function in (sg.fit, model.adapt, model.evaluate):
            with pytest.raises(sg.ShiftgraphError, match=EXPECTED_ERROR):
                function(data)
    assert model.evaluate(predictions.assign(verified=predictions.index < 5))["images"] == 5


@pytest.mark.parametrize(
    "frame",
    [
        PREDICTIONS.drop(columns=["closest", "confidence"]),
        PREDICTIONS.drop(columns=["unknown_score"]),
        PREDICTIONS.rename(columns=lambda header: header.replace("_", " ").title()),
        PREDICTIONS[["path", "label"]].assign(**{"p:cat": 0.9, "p:dog": 0.1}),
        PREDICTIONS.assign(verified=False),
    ],
)
def test_edited_prediction_table_is_still_rejected(frame):
    with pytest.raises(sg.ShiftgraphError, match=EXPECTED_ERROR):
        load_samples(frame)


def test_predictions_saved_in_another_directory_still_find_their_images(tmp_path, monkeypatch):
    monkeypatch.chdir(create_empty_files(tmp_path, "1.jpg", "2.jpg", "output/2.jpg"))
    write_csv(PREDICTIONS.assign(verified=True), "output/predictions.csv")
    assert list(load_samples("output/predictions.csv")["path"]) == ["1.jpg", "output/2.jpg"]


def test_closest_column_is_a_prediction_too():
    with pytest.raises(sg.ShiftgraphError, match=EXPECTED_ERROR):
        load_samples(PREDICTIONS, columns={"label": "closest"})


@pytest.mark.parametrize("purpose", ["predict", "count", "label", "inspect"])
def test_unverified_predictions_are_unlabelled_where_labels_are_optional(purpose):
    assert list(load_samples(PREDICTIONS, purpose=purpose)["label"]) == [None, None]


@pytest.mark.parametrize(
    ("true", "false"), [("True", "False"), ("TRUE", ""), ("WAHR", "FALSCH"), ("1", "0"), ("x", " ")]
)
def test_only_verified_rows_are_labels_in_csv(tmp_path, true, false):
    content = PREDICTIONS.assign(Verified=[true, false]).to_csv(index=False, sep=";", decimal=",")
    assert list(load_samples(write_file(tmp_path, content))["label"]) == ["cat", None]


@pytest.mark.parametrize("values", [[True, False], [1, None], ["yes", None]])
def test_only_verified_rows_are_labels_in_workbook(tmp_path, values):
    PREDICTIONS.assign(verified=values).to_excel(tmp_path / "results.xlsx", index=False)
    assert list(load_samples(tmp_path / "results.xlsx")["label"]) == ["cat", None]


def test_verified_column_applies_to_any_table():
    frame = pd.DataFrame(
        {"path": ["1.jpg", "2.jpg"], "species": ["cat", "dog"], "verified": [0, 1]}
    )
    assert list(load_samples(frame)["label"]) == [None, "dog"]


def test_verified_cell_that_is_not_boolean_is_named(tmp_path):
    content = "path,label,verified\n1.jpg,cat,true\n2.jpg,dog,maybe\n"
    with pytest.raises(sg.ShiftgraphError, match=r"row 3 .* 'verified' is 'maybe'"):
        load_samples(write_file(tmp_path, content))


def test_human_labels_beside_predictions_or_a_confidence_are_read():
    beside_predictions = PREDICTIONS.assign(truth=["fox", "owl"])
    assert list(load_samples(beside_predictions, columns={"label": "truth"})["label"]) == [
        "fox",
        "owl",
    ]
    assert list(load_samples(PREDICTIONS[["path", "label", "confidence"]])["label"]) == [
        "cat",
        "dog",
    ]

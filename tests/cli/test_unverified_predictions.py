"""The output of `predict` is not ground truth, except in rows marked as verified."""

import json

import pandas as pd
import pytest

import shiftgraph as sg


@pytest.fixture
def predictions(run_cli, model_directory, holdout_directory):
    """Writes predictions.csv, and returns its table."""
    assert run_cli("predict", model_directory, holdout_directory, "-o", "predictions.csv")[0] == 0
    return pd.read_csv("predictions.csv")


@pytest.mark.parametrize(
    "command",
    [
        "evaluate MODEL predictions.csv",
        "adapt MODEL predictions.csv -o new",
        "fit predictions.csv -o new",
        "crossval predictions.csv",
        "label-issues predictions.csv",
        "share predictions.csv --domain a -o a.site",
    ],
)
def test_commands_reject_unverified_predictions(run_cli, model_directory, predictions, command):
    arguments = [model_directory if word == "MODEL" else word for word in command.split()]
    error_message = str(run_cli(*arguments)[0])
    assert "predictions" in error_message
    assert "verified" in error_message


def test_evaluate_rejects_a_prediction_dataframe(model, holdout_directory):
    with pytest.raises(sg.ShiftgraphError, match="verified"):
        model.evaluate(model.predict(holdout_directory))


def test_count_ignores_unverified_labels(model, predictions):
    expected = model.count(predictions[["path", "domain"]])
    pd.testing.assert_frame_equal(model.count(predictions.assign(label="red")), expected)


def test_commands_use_only_verified_rows(run_cli, model, model_directory, predictions):
    predictions.assign(verified=predictions.index < 4).to_csv("checked.csv", index=False)
    metrics = json.loads(run_cli("evaluate", model_directory, "checked.csv", "--json")[1])
    assert (metrics["images"], metrics["left_out"]["unlabelled"]) == (4, 14)

    assert run_cli("adapt", model_directory, "checked.csv", "-o", "new")[0] == 0
    before, after = (sg.inspect(path).counts for path in (model_directory, "new"))
    assert (after - before).loc[model.classes].sum(axis=None) == 4


def test_predict_does_not_carry_verified_over_to_new_labels(model, predictions):
    table = predictions[["path", "domain", "label"]].assign(verified=True)
    with pytest.raises(sg.ShiftgraphError, match="verified"):
        model.evaluate(model.predict(table))

"""Recorded results of the default method, which a refactoring must not change.

After a deliberate change of the algorithm, record them again by running this file with
`PYTHONPATH=tests python tests/methods/test_pinned_outputs.py`.
"""

import json
from pathlib import Path

import pandas as pd
import pytest
from helpers import SyntheticDomains, make_embedding_table

import shiftgraph as sg

RECORDING = Path(__file__).with_name("pinned_outputs.json")
METRICS = ["accuracy", "label.balanced_accuracy", "closest.accuracy", "calibration_error.all"]
SCENARIOS = {
    "imbalanced": lambda source: source.draw(90, a="A", b="A") + source.draw(30, a="BC", b="BC"),
    "missing cells": lambda source: source.draw(50, a="ABC", b="BCD", c="ABD"),
    "open set": lambda source: (
        source.draw(50, a="ABC", b="AB") + source.draw(30, b="ABCE", c="ABCE").without_labels()
    ),
}


def compute_outputs(scenario):
    """Return the results of each operation, as flat lists of names and numbers."""
    source = SyntheticDomains(feature_count=32, noise=1.6)
    model = sg.fit(make_embedding_table(SCENARIOS[scenario](source)))
    classes = "".join(model.classes)
    sample = make_embedding_table(source.draw(1, **dict.fromkeys(model.domains, classes + "E")))
    test = make_embedding_table(source.draw(30, **dict.fromkeys(model.domains, classes)))
    policy_model = model.with_policy(mix="even", false_unknowns=0.2)
    columns = ["label", "closest", "confidence", "unknown_score"]
    tables = {
        "predict": model.predict(sample)[columns],
        "predict without domain": model.predict(sample, "auto")[["domain", *columns]],
        "with_policy": policy_model.predict(sample)[columns],
        "count": model.count(test.drop(columns="label"))[["share"]],
        "evaluate": pd.json_normalize(model.evaluate(test))[METRICS],
    }
    return {name: table.to_numpy().ravel().tolist() for name, table in tables.items()}


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_outputs_match_recording(scenario):
    expected = json.loads(RECORDING.read_text())[scenario]
    for operation, values in compute_outputs(scenario).items():
        assert values == pytest.approx(expected[operation], abs=2e-3), operation


if __name__ == "__main__":
    outputs = {scenario: compute_outputs(scenario) for scenario in SCENARIOS}
    rounded = json.loads(json.dumps(outputs), parse_float=lambda text: round(float(text), 4))
    RECORDING.write_text(json.dumps(rounded) + "\n")

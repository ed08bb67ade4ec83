"""The precision of embeddings is recorded, and drift detection allows for a change of it."""

from dataclasses import replace

import pytest
from helpers import SyntheticDomains, make_embedding_table

import shiftgraph as sg
from shiftgraph.data.embeddings import (
    FLOAT_PRECISION,
    INT8_PRECISION,
    EncoderId,
    add_encoder_column,
)
from shiftgraph.encoding.encoder import Encoder
from shiftgraph.server.drift_monitor import DriftMonitor

FEATURE_MEAN = 200  # large against the noise, as at a site with uniform images


@pytest.fixture
def make_table(tiny_encoder):
    domains = SyntheticDomains()

    def make(precisions, relative_shift=0.0):
        samples = domains.draw(50, a="AB")
        samples = replace(samples, x=samples.x + FEATURE_MEAN * (1 + relative_shift))
        encoder_id = tiny_encoder.encoder_id.with_precisions(precisions)
        return add_encoder_column(make_embedding_table(samples), encoder_id)

    return make


@pytest.mark.parametrize(
    ("training", "serving", "relative_shift", "expected_alarm"),
    [
        (FLOAT_PRECISION, INT8_PRECISION, 0.003, False),
        (INT8_PRECISION, FLOAT_PRECISION, 0.003, False),
        (INT8_PRECISION, INT8_PRECISION, 0.003, True),
        (FLOAT_PRECISION, INT8_PRECISION, 0.01, True),
    ],
)
def test_predict_tolerates_a_small_shift_only_across_precisions(
    make_table, tiny_encoder, caplog, training, serving, relative_shift, expected_alarm
):
    model = sg.fit(make_table(training), encoder=tiny_encoder)
    model.predict(make_table(serving, relative_shift))
    assert ("the pictures have changed" in caplog.text) == expected_alarm


@pytest.mark.parametrize(
    ("training", "expected_alarm"), [(INT8_PRECISION, False), (FLOAT_PRECISION, True)]
)
def test_drift_monitor_tolerates_a_small_shift_only_across_precisions(
    make_table, tiny_encoder, training, expected_alarm
):
    model = sg.fit(make_table(training), encoder=tiny_encoder)
    monitor = DriftMonitor(model)
    for embedding in make_table(FLOAT_PRECISION, 0.003)["embedding"].sample(50, random_state=0):
        monitor.add_embedding(model, "a", embedding)
    assert [drift.alarm for drift in monitor.check_domains()] == [expected_alarm]


def test_precision_survives_parquet_and_save_and_merges_in_adapt(
    train_directory, holdout_directory, tiny_encoder, tmp_path, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setattr(Encoder, "uses_int8", True)
        patch.setenv("SHIFTGRAPH_CACHE", str(tmp_path / "cache"))
        sg.embed(train_directory, encoder=tiny_encoder, output=tmp_path / "int8.parquet")
    sg.fit(tmp_path / "int8.parquet", encoder=tiny_encoder).save(tmp_path / "model")
    model = sg.load(tmp_path / "model")
    assert model.encoder_id.precisions == {"int8"}
    assert model.adapt(holdout_directory).encoder_id.precisions == {"float", "int8"}


def test_encoder_id_saved_without_precisions_is_float():
    saved = {"name": "encoder", "image_size": 224, "fingerprint": "0123abcd"}
    assert EncoderId.from_dict(saved).precisions == {"float"}
    assert EncoderId.from_dict(saved).to_dict() == saved

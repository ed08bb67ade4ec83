"""Saving and loading a model."""

import json
import shutil

import pandas as pd
import pytest
from helpers import FROZEN_ENCODER_METHODS, SyntheticDomains, make_embedding_table, make_fast_method

import shiftgraph as sg
from shiftgraph.methods.linear import NearestMean

from .assertions import read_all_bytes, save_and_load


@pytest.fixture
def directory(model_directory, tmp_path):
    return shutil.copytree(model_directory, tmp_path / "model")


@pytest.mark.parametrize(("seed", "name"), list(enumerate(FROZEN_ENCODER_METHODS)))
def test_round_trip_preserves_predictions_exactly(seed, name, tmp_path):
    domains = SyntheticDomains(feature_count=5 + 3 * seed, seed=seed)
    samples = domains.draw(4 + seed, a="ABC", b="AD") + domains.draw(3, c="ABE").without_labels()
    unusual_names = {"A": "007", "B": "猫", "C": "=1+1", "D": "a/b", None: None}
    table = make_embedding_table(samples, label=[unusual_names[label] for label in samples.y])
    model = sg.fit(table, method=make_fast_method(name, seed=seed))
    loaded = save_and_load(model, tmp_path / "model")
    pd.testing.assert_frame_equal(
        loaded.predict(table, "auto"), model.predict(table, "auto"), check_exact=True
    )
    assert loaded.method.get_params() == model.method.get_params()


def test_loaded_model_predicts_and_adapts_like_original(
    model, model_directory, holdout_directory, train_directory, empty_cache_directory
):
    loaded = sg.load(model_directory)
    pd.testing.assert_frame_equal(
        loaded.predict(holdout_directory), model.predict(holdout_directory)
    )
    pd.testing.assert_frame_equal(
        loaded.adapt(holdout_directory).predict(train_directory),
        model.adapt(holdout_directory).predict(train_directory),
    )


def test_saved_model_holds_no_path_or_group_name(train_directory, tiny_encoder, tmp_path):
    embeddings = sg.embed(train_directory, encoder=tiny_encoder)
    sg.fit(embeddings.assign(group="patient-4711")).save(tmp_path / "model")
    suffixes = {file.suffix for file in (tmp_path / "model").iterdir() if file.stat().st_size}
    assert suffixes == {".json", ".safetensors"}
    for secret in ("patient-4711", str(tmp_path.parent), "0.png", embeddings["digest"][0]):
        assert secret.encode() not in read_all_bytes(tmp_path / "model")


@pytest.mark.parametrize("pattern", ["model.json", "method-*", "encoder-*"])
def test_load_rejects_damaged_file(directory, pattern):
    (file,) = directory.glob(pattern)
    file.write_bytes(file.read_bytes()[:-3] + b"xyz")
    with pytest.raises(sg.ShiftgraphError, match="damaged or incomplete"):
        sg.load(directory)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"shiftgraph_format": 99}, "newer shiftgraph"),
        ({"method": "this:s"}, "not part of this shiftgraph"),
        ({"classes": ["only one"]}, "damaged"),
    ],
)
def test_load_rejects_invalid_manifest(directory, changes, message):
    manifest = json.loads((directory / "model.json").read_text())
    (directory / "model.json").write_text(json.dumps(manifest | changes))
    with pytest.raises(sg.ShiftgraphError, match=message):
        sg.load(directory)


class CustomMethod(NearestMean):
    pass


def test_custom_method_is_saved_and_loaded(table, tmp_path):
    loaded = save_and_load(sg.fit(table, method=CustomMethod()), tmp_path)
    assert isinstance(loaded.method, CustomMethod)

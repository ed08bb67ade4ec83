"""Files that a released version saved must open, whole, in every later one.

tests/released/format-N is never edited. For a new format, add a directory with `write_release`.
"""

import json
import logging
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import COLOURS, make_fast_method, make_image

import shiftgraph as sg
from shiftgraph.defaults import METHODS

RELEASED = Path(__file__).parents[1] / "released"
MODELS = sorted(file.parent for file in RELEASED.glob("format-?/*/model.json"))
REFITTED_MODEL = RELEASED / "format-1" / "prototype-graph"


def predict_fixture(model, directory):
    if model.encoder:
        predictions = model.predict(np.load(directory / "images.npy"))
    else:
        predictions = model.predict(directory / "embeddings.parquet")
    return predictions[["domain", "label", "confidence", "unknown_score"]]


def test_released_models_cover_every_method():
    assert {directory.name for directory in MODELS} >= set(METHODS)


@pytest.mark.parametrize(
    "directory",
    [directory for directory in MODELS if directory != REFITTED_MODEL],
    ids=lambda directory: f"{directory.parent.name}-{directory.name}",
)
def test_released_models_keep_their_predictions(directory, monkeypatch):
    monkeypatch.setenv("SHIFTGRAPH_PRECISION", "float32")
    expected = pd.DataFrame(
        json.loads((directory.parent / "answers.json").read_text())[directory.name]
    )
    actual = predict_fixture(sg.load(directory), directory.parent)
    pd.testing.assert_frame_equal(actual, expected, check_dtype=False, atol=2e-3)


def test_format_1_default_model_is_refitted_with_one_warning(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("shiftgraph"), "propagate", True)
    model = sg.load(REFITTED_MODEL)
    predictions = model.predict(np.load(REFITTED_MODEL.parent / "images.npy"))
    assert list(predictions["label"][:3]) == ["red", "green", "blue"]
    assert model.rehearsal["observed"]["recall"] == 1
    model.save(tmp_path / "model")
    reloaded = sg.load(tmp_path / "model").predict(np.load(REFITTED_MODEL.parent / "images.npy"))
    pd.testing.assert_frame_equal(reloaded, predictions)
    assert caplog.text.count("some predictions may differ") == 1


@pytest.mark.parametrize(
    "directory", sorted(RELEASED.glob("format-?")), ids=lambda directory: directory.name
)
def test_released_model_adapts_and_recognises_its_training_set(directory):
    model, table = (
        sg.load(directory / "prototype-graph"),
        pd.read_parquet(directory / "embeddings.parquet"),
    )
    new_site = table.assign(
        domain="c", label=None, embedding=table["embedding"] * 1.01, digest=None
    )
    assert model.adapt(new_site).domains == [*"abc"]
    with pytest.raises(sg.ShiftgraphError, match="Nothing is left"):
        model.evaluate(table)


def test_released_site_file_can_be_fitted():
    assert sg.fit(RELEASED / "format-2" / "a.site").training_state.counts == {"a": {"red": 24}}


def write_release(directory, encoder):
    """Write the current formats. `encoder` is like the fixture `tiny_encoder`."""
    rng, colours = np.random.default_rng(0), list(COLOURS) * 6
    Path("images").mkdir()
    for index, colour in enumerate(colours):
        make_image(colour, rng).save(f"images/{index}.png")
    table = pd.DataFrame({"path": [f"images/{index}.png" for index in range(24)]})
    table["domain"] = [*"aaaabbbb"] * 3
    table["label"] = [c if c != "yellow" and i < 16 else None for i, c in enumerate(colours)]
    sg.embed(table, encoder=encoder, output=directory / "embeddings.parquet")
    embeddings = pd.read_parquet(directory / "embeddings.parquet").assign(path=table["path"])
    embeddings.attrs["shiftgraph"]["encoder"]["name"] = "tiny"
    embeddings["embedded_by"] = embeddings["embedded_by"].str.replace(
        r"^.* at ", "tiny at ", regex=True
    )
    embeddings.to_parquet(directory / "embeddings.parquet")
    np.save(directory / "images.npy", [np.asarray(make_image(colour, rng)) for colour in COLOURS])
    actual = {}
    for name in METHODS:
        if name in ("prototype-graph", "mixstyle"):
            model = sg.fit(
                table, method=make_fast_method(name), encoder=encoder, fine_tune=name == "mixstyle"
            )
        else:
            model = sg.fit(embeddings, method=make_fast_method(name))
        model.save(directory / name)
        (directory / name / ".lock").unlink()
        actual[name] = predict_fixture(model, directory).round(5).to_dict("list")
    sg.share(embeddings.assign(domain="a", label="red"), directory / "a.site")
    (directory / "answers.json").write_text(json.dumps(actual))

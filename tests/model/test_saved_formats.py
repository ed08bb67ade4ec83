"""Pins every key that release 0.3.0 wrote to a model directory or a .site file.

A format may gain keys. A key that disappears or changes its spelling breaks released files.
"""

import json
import re
from pathlib import Path

import pandas as pd
import pytest
from helpers import FROZEN_ENCODER_METHODS, make_fast_method
from safetensors import safe_open
from safetensors.numpy import load_file

import shiftgraph as sg

RELEASED = Path(__file__).parents[1] / "released"
POLICY_FIXTURE = RELEASED / "format-2-policy"


def list_key_paths(value, prefix=""):
    """Return the dotted path of every key in nested dictionaries."""
    if not isinstance(value, dict):
        return set()
    paths = {f"{prefix}{key}" for key in value}
    return paths.union(*(list_key_paths(child, f"{prefix}{key}.") for key, child in value.items()))


def read_manifest(directory):
    return json.loads((directory / "model.json").read_text())


def read_method_arrays(directory):
    return load_file(next(directory.glob("method-*.safetensors")))


@pytest.mark.parametrize(
    "released",
    [*sorted(file.parent for file in RELEASED.glob("format-2*/*/model.json"))],
    ids=lambda directory: directory.name,
)
def test_save_writes_every_released_key_with_its_value(released, tmp_path):
    sg.load(released).save(tmp_path)
    expected, actual = read_manifest(released), read_manifest(tmp_path)
    assert list_key_paths(actual) >= list_key_paths(expected)
    for key in ("method", "classes", "domains"):
        assert actual[key] == expected[key]
    for key in ("settings", "origin", "encoder"):
        assert all(actual[key][name] == value for name, value in (expected[key] or {}).items())
    actual_arrays = read_method_arrays(tmp_path)
    for key, array in read_method_arrays(released).items():
        assert (key, actual_arrays[key].dtype) == (key, array.dtype)
        assert (actual_arrays[key] == array).all(), key


@pytest.mark.parametrize("name", FROZEN_ENCODER_METHODS)
def test_fit_writes_every_released_setting_and_array_key(name, tmp_path):
    released = RELEASED / "format-2" / name
    table = pd.read_parquet(RELEASED / "format-2" / "embeddings.parquet")
    released_settings = read_manifest(released)["settings"]
    # Each layer has its own keys, and the default layer count is not part of the format.
    depth = {"layers": released_settings["layers"]} if "layers" in released_settings else {}
    sg.fit(table, method=make_fast_method(name, **depth)).save(tmp_path)
    assert read_manifest(tmp_path)["settings"].keys() >= released_settings.keys()
    assert read_method_arrays(tmp_path).keys() >= read_method_arrays(released).keys()


def test_training_state_keys_are_pinned(tmp_path):
    sg.load(POLICY_FIXTURE / "model").save(tmp_path)
    keys = {
        re.sub(r"\.\d+\.", ".DOMAIN.", key.removeprefix("evidence."))
        for key in read_method_arrays(tmp_path)
        if key.startswith("evidence.")
    }
    assert keys == {
        *("salt", "x", "site", "label", "key", "file", "group", "bucket", "slot"),
        *("sort_key", "generated_group", "domain_classes"),
        *("limits.labelled_per_domain", "limits.unlabelled_per_domain"),
        *("limits.min_per_cell", "limits.group_chunk_size"),
        *(f"rest.DOMAIN.{name}" for name in ("label", "count", "mean", "root")),
        *(f"shared.DOMAIN.{name}" for name in ("label", "count", "mean", "root")),
    }


def test_released_policy_keeps_its_predictions_and_review_flags():
    expected = pd.DataFrame(json.loads((POLICY_FIXTURE / "predictions.json").read_text()))
    predictions = sg.load(POLICY_FIXTURE / "model").predict(POLICY_FIXTURE / "test.parquet")
    # The recall of C at site c was only extrapolated, because c has no labels of C.
    expected["review"] |= (predictions["domain"] == "c").to_numpy()
    pd.testing.assert_frame_equal(
        predictions[expected.columns], expected, check_dtype=False, atol=1e-4
    )


def test_share_writes_the_released_site_file_keys(tmp_path):
    table = pd.read_parquet(RELEASED / "format-2" / "embeddings.parquet")
    sg.share(table.assign(domain="a", label="red"), tmp_path / "a.site")

    def read_layout(path):
        with safe_open(path, "np") as file:
            arrays = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
            metadata = {key: json.loads(text) for key, text in file.metadata().items()}
        return metadata, {key: (array.dtype, array.shape) for key, array in arrays.items()}

    assert read_layout(tmp_path / "a.site") == read_layout(RELEASED / "format-2" / "a.site")

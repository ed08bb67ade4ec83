import json
import os
import re
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest
from helpers import make_fast_method, write_image_tree
from PIL import Image

import shiftgraph as sg
from shiftgraph.encoding.encoder import Encoder
from shiftgraph.onnx_export import export

OUTPUT_NAMES = ["probabilities", "unknown", "closest", "unknown_score", "review"]
POLICY_TARGETS = {"accuracy": 0.55, "catch": {"red": 0.6}, "mix": "even", "false_unknowns": 0.3}


@pytest.fixture(autouse=True)
def _use_float32(monkeypatch, empty_cache_directory):
    monkeypatch.setenv("SHIFTGRAPH_PRECISION", "float32")


@pytest.fixture
def encoder(tiny_encoder_directory):
    return Encoder.from_pretrained(tiny_encoder_directory, 32)


@pytest.fixture(scope="module")
def open_set_directory(tmp_path_factory):
    """Has samples labelled unknown and a domain without labels, so every score is in the graph."""
    cells = {"a": ["red", "green", "blue", "unknown"], "b": ["unlabelled"]}
    return write_image_tree(
        tmp_path_factory.mktemp("open"), cells, np.random.default_rng(0), samples_per_cell=24
    )


def run_onnx_runtime(path, pixels, domain_indices):
    session = onnxruntime.InferenceSession(path)
    return session.run(OUTPUT_NAMES, {"pixels": pixels, "domain": domain_indices})


def run_opencv(path, pixels, domain_indices):
    network = cv2.dnn.readNetFromONNX(str(path))
    network.setInput(pixels, "pixels")
    network.setInput(domain_indices.astype(np.float32), "domain")
    return network.forward(OUTPUT_NAMES)


def assert_matches_predict(model, path, directory, run):
    """Compare the file at `path`, as `run` executes it, with `predict` on `directory`."""
    size = model.encoder.encoder_id.image_size
    for domain, domain_index in (("a", 0), ("b", 1), ("auto", -1)):
        expected = model.predict(directory, domain, probabilities=True)
        images = (Image.open(file).resize((size, size), Image.BICUBIC) for file in expected["path"])
        outputs = run(path, np.stack(list(images)), np.full(len(expected), domain_index))
        probabilities, *columns = outputs
        is_unknown, closest, unknown_score, needs_review = map(np.ravel, columns)
        assert probabilities == pytest.approx(expected.filter(like="p:").to_numpy(), abs=5e-3)
        assert unknown_score == pytest.approx(expected["unknown_score"].to_numpy(), abs=5e-3)
        assert [model.classes[int(index)] for index in closest] == list(expected["closest"])
        assert list(is_unknown) == list(expected["label"] == "unknown")
        assert list(needs_review) == list(expected["review"] if model.policy else is_unknown)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("prototype-graph", {}),
        ("association-graph", {"layers": 1}),
        ("association-graph", {"layers": 1, "symmetric": True, "neighbours": 3}),
        ("degaa", {}),
        ("stl", {}),
        ("logistic", {}),
        ("nearest-mean", {}),
    ],
)
def test_onnx_runtime_matches_predict(
    name, settings, train_directory, holdout_directory, encoder, tmp_path
):
    model = sg.fit(train_directory, encoder=encoder, method=make_fast_method(name, **settings))
    path = tmp_path / "model.onnx"
    sg.export_onnx(model, path)
    assert_matches_predict(model, path, holdout_directory, run_onnx_runtime)
    assert str(sg.__path__[0]).encode() not in path.read_bytes()


@pytest.mark.parametrize("uses_default_encoder", [True, False])
def test_policy_model_matches_predict_in_both_runtimes(
    uses_default_encoder, open_set_directory, holdout_directory, encoder, tmp_path
):
    options = {"image_size": 28} if uses_default_encoder else {"encoder": encoder}
    model = sg.fit(open_set_directory, **options).with_policy(**POLICY_TARGETS)
    network = model.method.predictor_.network
    assert len(network.knn_references) and len(network.unknown_centroids)
    path = tmp_path / "model.onnx"
    sg.export_onnx(model, path)

    graph = onnx.load(path)
    onnx.checker.check_model(graph, full_check=True)
    assert graph.ir_version == 7
    assert [opset.version for opset in graph.opset_import] == [13 if uses_default_encoder else 14]
    metadata = {entry.key: entry.value for entry in graph.metadata_props}
    assert json.loads(metadata["classes"]) == model.classes
    assert json.loads(metadata["domains"]) == model.domains
    assert "55%" in metadata["policy"]
    for run in (run_onnx_runtime, run_opencv):
        assert_matches_predict(model, path, holdout_directory, run)


def test_single_class_model_matches_predict(holdout_directory, encoder, tmp_path):
    cells = {"a": ["red"], "b": ["unlabelled"]}
    rng = np.random.default_rng(0)
    directory = write_image_tree(tmp_path / "photos", cells, rng, samples_per_cell=30)
    model = sg.fit(directory, encoder=encoder)
    assert len(model.method.predictor_.network.knn_references) == 30
    sg.export_onnx(model, tmp_path / "model.onnx")
    assert_matches_predict(model, tmp_path / "model.onnx", holdout_directory, run_onnx_runtime)


def test_documented_example_labels_image_file(
    model, holdout_directory, tmp_path, monkeypatch, capsys
):
    page = (Path(__file__).parents[2] / "docs" / "deployment.md").read_text("utf-8")
    [example] = [
        block
        for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL)
        if "onnxruntime" in block
    ]
    monkeypatch.chdir(tmp_path)
    sg.export_onnx(model, "model.onnx")
    Image.open(holdout_directory / "a" / "blue" / "0.png").save("image.png")
    expected = model.predict("image.png", "a").iloc[0]
    capsys.readouterr()
    exec(example.replace("line_1", "a"), {})
    label, confidence = capsys.readouterr().out.split()
    assert label == expected["label"]
    assert float(confidence) == pytest.approx(expected["confidence"], abs=0.02)


def test_export_rejects_oversized_model(model, tmp_path, monkeypatch):
    monkeypatch.setattr(export, "_MAX_WEIGHT_BYTES", 100)
    with pytest.raises(sg.ShiftgraphError, match="smaller `encoder=`"):
        sg.export_onnx(model, tmp_path / "model.onnx")


@pytest.mark.parametrize(("limit", "value"), [("_TOLERANCE", -1), ("_MIN_EMBEDDING_COSINE", 2)])
def test_failed_validation_writes_nothing(limit, value, model, tmp_path, monkeypatch):
    monkeypatch.setattr(export, limit, value)
    with pytest.raises(sg.ShiftgraphError, match="disagrees"):
        sg.export_onnx(model, tmp_path / "model.onnx")
    assert not list(tmp_path.glob("*onnx*"))


def test_telemetry_is_disabled_before_onnx_runtime_is_imported():
    program = (
        "import os, sys, shiftgraph\n"
        "assert os.environ['ORT_DISABLE_TELEMETRY'] == '1' and 'onnxruntime' not in sys.modules"
    )
    environment = {name: value for name, value in os.environ.items() if not name.startswith("ORT_")}
    subprocess.run([sys.executable, "-c", program], env=environment, check=True)
